"""Differentiation and batching, as layers over `bind`. They know primitives and nothing else."""
