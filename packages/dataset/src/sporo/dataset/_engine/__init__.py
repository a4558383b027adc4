"""Runs a pipeline: blocks of rows, the stages that work on them, and the workers that run the stages."""
