"""Summaries of training runs, and their dashboard. `sporo_insight.collect` writes them, and needs sporo."""

from sporo_insight._notebook import Dashboard, show

__all__ = ["Dashboard", "show"]
__version__ = "0.1.0"
