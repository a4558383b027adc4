"""Derivatives, mapping, control flow, state and custom operators."""
