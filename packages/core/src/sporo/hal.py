"""The older home of `runtime`, which also tells what devices there are."""

from sporo._context.runtime import device_count, get_device_name, is_available
from sporo.runtime import *  # noqa: F403
from sporo.runtime import __all__ as _RUNTIME

__all__ = ["device_count", "get_device_name", "is_available", *_RUNTIME]  # noqa: PLE0604
