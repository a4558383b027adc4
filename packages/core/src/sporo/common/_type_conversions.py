"""Between sporo's dtypes and those of NumPy and Python."""

from __future__ import annotations

from typing import Any

import numpy as np

from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Type


def dtype_to_nptype(type_: Type) -> type[np.generic]:
    """The NumPy scalar type of a dtype."""
    return dtypes.numpy_type(dtypes.as_dtype(type_)).type


def dtype_to_pytype(type_: Type) -> type:
    """The Python type of a dtype's values."""
    return (bool, int, float, complex, str)[dtypes.kind_of(dtypes.as_dtype(type_))]


def pytype_to_dtype(obj: Any) -> Type:
    """The dtype of a Python or NumPy type. Python's float is float64."""
    return dtypes.as_dtype(obj)
