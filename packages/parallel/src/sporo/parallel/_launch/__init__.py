"""`sporo launch`: start the ranks of a job, and end them all when one fails."""

from sporo.parallel._launch.command import main

__all__ = ["main"]
