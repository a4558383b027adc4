"""Questions and options for one kind of device."""

from sporo.device_context import gpu

__all__ = ["gpu"]
