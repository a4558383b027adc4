"""The level of MindSpore's API, as in `sporo.__version__`."""

from sporo._version import API_VERSION as _API_VERSION

__version__ = _API_VERSION
__all__ = ["__version__"]
