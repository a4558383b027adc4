"""Between sporo's dtypes and those of NumPy and Python."""

from __future__ import annotations

from typing import Any

import numpy as np

from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Type


def dtype_to_nptype(type_: Type) -> type[np.generic]:
    """The NumPy scalar type that matches a dtype.

    >>> ms.dtype_to_nptype(ms.float16) is np.float16
    True
    """
    return dtypes.numpy_type(dtypes.as_dtype(type_)).type


def dtype_to_pytype(type_: Type) -> type:
    """The Python type of a dtype's values."""
    return (bool, int, float, complex, str)[dtypes.kind_of(dtypes.as_dtype(type_))]


def pytype_to_dtype(obj: Any) -> Type:
    """The dtype that matches a Python or NumPy type. Python's `int` gives int64, and its `float` float64.

    >>> print(ms.pytype_to_dtype(float), ms.pytype_to_dtype(np.uint8))
    Float64 UInt8
    """
    return dtypes.as_dtype(obj)
