"""The collectives as functions that return their results."""

from sporo.communication._functions import *  # noqa: F403
from sporo.communication._functions import __all__ as __all__
