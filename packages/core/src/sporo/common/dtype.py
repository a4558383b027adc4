"""The dtypes, often imported as `mstype`."""

from sporo._core.tensor.dtypes import Type as Type
from sporo._core.tensor.dtypes import bfloat16 as bfloat16
from sporo._core.tensor.dtypes import bool_ as bool_
from sporo._core.tensor.dtypes import complex64 as complex64
from sporo._core.tensor.dtypes import complex128 as complex128
from sporo._core.tensor.dtypes import float16 as float16
from sporo._core.tensor.dtypes import float32 as float32
from sporo._core.tensor.dtypes import float64 as float64
from sporo._core.tensor.dtypes import int8 as int8
from sporo._core.tensor.dtypes import int16 as int16
from sporo._core.tensor.dtypes import int32 as int32
from sporo._core.tensor.dtypes import int64 as int64
from sporo._core.tensor.dtypes import string as string
from sporo._core.tensor.dtypes import uint8 as uint8
from sporo._core.tensor.dtypes import uint16 as uint16
from sporo._core.tensor.dtypes import uint32 as uint32
from sporo._core.tensor.dtypes import uint64 as uint64
from sporo._mindspore import publish as _publish
from sporo.common._type_conversions import dtype_to_nptype as dtype_to_nptype
from sporo.common._type_conversions import dtype_to_pytype as dtype_to_pytype
from sporo.common._type_conversions import pytype_to_dtype as pytype_to_dtype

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


_publish(__name__)
