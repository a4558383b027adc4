"""The libraries that are imported on first use, so that `import sporo.dataset` stays quick."""

from __future__ import annotations

import functools
import sys
from importlib import import_module
from typing import Any


def from_extra(call: str, module: str, extra: str) -> Any:
    """A module that only an extra of this package installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        packages = "protobuf google-crc32c" if extra == "tfrecord" else module.partition(".")[0]
        message = f"{call} needs the extra {extra!r} of sporo-dataset: pip install {packages}"
        raise ModuleNotFoundError(message, name=error.name) from None


@functools.cache
def opencv() -> Any:
    import cv2

    cv2.setNumThreads(0)  # we run it on our own threads, and its pool would hang in a forked worker
    return cv2


def simplejpeg() -> Any:
    import simplejpeg

    return simplejpeg


def pillow() -> Any:
    from PIL import Image

    return Image


def is_pil(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))
