"""Tensors as bytes, in a model's file or in one beside it."""

from __future__ import annotations

import math
import os
import stat
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sporo import Type
from sporo._core.extension import MAX_DIMENSIONS, Array, dtypes
from sporo._io.files import FormatError
from sporo._io.protobuf import Span

MAX_NESTING = 32  # of graphs in graphs, and of tuples in tuples


def element_count(name: str, shape: Sequence[int]) -> int:
    if len(shape) > MAX_DIMENSIONS or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**56:
        raise FormatError(f"the tensor {name!r} claims the shape {tuple(shape[:MAX_DIMENSIONS])}, which none can have")
    return math.prod(shape)


def array_in(span: Span, name: str, shape: Sequence[int], dtype: Type) -> Array:
    """No memory is taken until the size is known to be that of real bytes."""
    needed = element_count(name, shape) * dtype.itemsize
    if needed != span.size:
        raise FormatError(f"the tensor {name!r} of shape {tuple(shape)} needs {needed} bytes, but has {span.size}")
    data = np.empty(needed, np.uint8)
    span.read_into(data.data)
    return (data != 0 if dtype is dtypes.bool_ else data.view(dtypes.numpy_type(dtype))).reshape(shape)


def external_array(model: Path, location: str, offset: int, name: str, shape: Sequence[int], dtype: Type) -> Array:
    """A link may lead to the folder of the model's own link, as in Hugging Face's cache, but nowhere else."""
    folders = {Path(os.path.realpath(model.parent)), Path(os.path.realpath(model)).parent}
    path = Path(os.path.realpath(model.parent / location)) if "\0" not in location else Path("/")
    if os.path.isabs(location) or folders.isdisjoint(path.parents):
        raise FormatError(f"the data of {name!r} is said to be in {location!r}, which is outside the model's folder")
    try:
        status = path.stat()
    except OSError as error:
        raise FormatError(f"its data file {location!r} cannot be read ({error.strerror})") from None
    end = offset + element_count(name, shape) * dtype.itemsize
    if not stat.S_ISREG(status.st_mode) or offset < 0 or end > status.st_size:
        raise FormatError(f"its data file {location!r} lacks the bytes {offset} to {end} of {name!r}, so it is cut")
    with path.open("rb") as file:
        return array_in(Span(file, offset, end), name, shape, dtype)
