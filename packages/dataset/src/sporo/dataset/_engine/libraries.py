"""The image libraries, imported on first use so that `import sporo.dataset` stays quick."""

from __future__ import annotations

import functools
import sys
from typing import Any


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
