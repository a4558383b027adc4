"""NumPy's functions on tensors. Python ints become int32, and floats float32."""

# ruff: noqa: F403  # every name here is public

__role__ = "functions"

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from sporo._mindspore import publish as _publish
from sporo.common.dtype import bool_ as bool_
from sporo.common.dtype import float16 as float16
from sporo.common.dtype import float32 as float32
from sporo.common.dtype import float64 as float64
from sporo.common.dtype import int8 as int8
from sporo.common.dtype import int16 as int16
from sporo.common.dtype import int32 as int32
from sporo.common.dtype import int64 as int64
from sporo.common.dtype import uint8 as uint8
from sporo.common.dtype import uint16 as uint16
from sporo.common.dtype import uint32 as uint32
from sporo.common.dtype import uint64 as uint64
from sporo.numpy._algebra import *
from sporo.numpy._arranging import *
from sporo.numpy._arrays import *
from sporo.numpy._creation import *
from sporo.numpy._elementwise import *
from sporo.numpy._statistics import *

newaxis = None
int_, uint, float_ = int32, uint32, float32

_publish(__name__)
