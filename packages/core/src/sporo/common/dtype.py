"""The dtypes, often imported as `mstype`."""

from sporo._core.tensor.dtypes import (
    Type,
    bfloat16,
    bool_,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
)
from sporo.common._type_conversions import dtype_to_nptype, dtype_to_pytype, pytype_to_dtype

bool = bool_
byte, short, intc, int, intp, long = int8, int16, int32, int32, int64, int64
ubyte, ushort, uintc, uintp = uint8, uint16, uint32, uint64
half, single, float, double = float16, float32, float32, float64
int_, uint, float_ = int64, uint64, float64
cfloat, cdouble = complex64, complex128
int_type = (int8, int16, int32, int64)
uint_type = (uint8, uint16, uint32, uint64)
float_type = (float16, float32, float64, bfloat16)
complex_type = (complex64, complex128)
number_type = (*int_type, *uint_type, *float_type, *complex_type)

__all__ = [
    "Type",
    "bfloat16",
    "bool",
    "bool_",
    "byte",
    "cdouble",
    "cfloat",
    "complex64",
    "complex128",
    "complex_type",
    "double",
    "dtype_to_nptype",
    "dtype_to_pytype",
    "float",
    "float16",
    "float32",
    "float64",
    "float_",
    "float_type",
    "half",
    "int",
    "int8",
    "int16",
    "int32",
    "int64",
    "int_",
    "int_type",
    "intc",
    "intp",
    "long",
    "number_type",
    "pytype_to_dtype",
    "short",
    "single",
    "string",
    "ubyte",
    "uint",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "uint_type",
    "uintc",
    "uintp",
    "ushort",
]  # fmt: skip
