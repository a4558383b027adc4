"""Tensors, Parameters, dtypes, initializers and seeds."""

# ruff: noqa: F401, F403  # every name here is public

__role__ = "tensors"

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._mindspore import lazy_names as _lazy_names
from sporo.common import dtype, initializer
from sporo.common._compiling import JitConfig, jit, jit_class, lazy_inline, mutable
from sporo.common._seed import (
    Generator,
    default_generator,
    get_rng_state,
    get_seed,
    initial_seed,
    manual_seed,
    set_rng_state,
    set_seed,
)
from sporo.common._tensor.parameter import Parameter, ParameterTuple
from sporo.common._tensor.row_tensor import RowTensor
from sporo.common._tensor.tensor import Tensor, from_dlpack, from_numpy, is_tensor, tensor, to_dlpack
from sporo.common._utilities import Symbol, enable_dynamic, frombuffer, no_inline, set_recursion_limit, swap_tensors
from sporo.common.dtype import *

ms_function = jit

__all__ = [name for name in globals() if not name.startswith("_")]

if not _TYPE_CHECKING:
    __getattr__ = _lazy_names(__name__)
