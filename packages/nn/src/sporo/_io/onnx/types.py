"""ONNX's numbers for element types."""

from sporo import Type
from sporo._core.extension import dtypes

_NAMES = (
    "float32 uint8 int8 uint16 int16 int32 int64 - bool float16 float64 uint32 uint64 complex64 complex128 bfloat16"
)
DTYPES = {code: dtypes.as_dtype(name) for code, name in enumerate(_NAMES.split(), 1) if name != "-"}
CODES = {dtype: code for code, dtype in DTYPES.items()}


def dtype_of(code: int) -> Type:
    if code not in DTYPES:
        raise TypeError(f"element type {code} is a string or a narrow type, and sporo has no such dtype")
    return DTYPES[code]
