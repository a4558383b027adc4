"""Summaries of training runs, and their dashboard. `sporo_insight.collect` writes them, and needs sporo."""

__version__ = "0.1.0"
