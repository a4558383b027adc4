"""Tensors, Parameters, dtypes, initializers and seeds."""

# ruff: noqa: F403  # every name here is public

__role__ = "tensors"


from sporo._mindspore import publish as _publish
from sporo.common import dtype as dtype
from sporo.common import initializer as initializer
from sporo.common._compiling import JitConfig as JitConfig
from sporo.common._compiling import jit as jit
from sporo.common._compiling import jit_class as jit_class
from sporo.common._compiling import lazy_inline as lazy_inline
from sporo.common._compiling import mutable as mutable
from sporo.common._declared import Symbol as Symbol
from sporo.common._declared import enable_dynamic as enable_dynamic
from sporo.common._seed import Generator as Generator
from sporo.common._seed import default_generator as default_generator
from sporo.common._seed import get_rng_state as get_rng_state
from sporo.common._seed import get_seed as get_seed
from sporo.common._seed import initial_seed as initial_seed
from sporo.common._seed import manual_seed as manual_seed
from sporo.common._seed import set_rng_state as set_rng_state
from sporo.common._seed import set_seed as set_seed
from sporo.common._tensor.parameter import Parameter as Parameter
from sporo.common._tensor.parameter import ParameterTuple as ParameterTuple
from sporo.common._tensor.tensor import Tensor as Tensor
from sporo.common._tensor.tensor import from_dlpack as from_dlpack
from sporo.common._tensor.tensor import from_numpy as from_numpy
from sporo.common._tensor.tensor import is_tensor as is_tensor
from sporo.common._tensor.tensor import tensor as tensor
from sporo.common._tensor.tensor import to_dlpack as to_dlpack
from sporo.common._utilities import frombuffer as frombuffer
from sporo.common._utilities import no_inline as no_inline
from sporo.common._utilities import set_recursion_limit as set_recursion_limit
from sporo.common._utilities import swap_tensors as swap_tensors
from sporo.common.dtype import *
from sporo.ops._sparse.tensors import COOTensor as COOTensor
from sporo.ops._sparse.tensors import CSRTensor as CSRTensor
from sporo.ops._sparse.tensors import RowTensor as RowTensor
from sporo.ops._sparse.tensors import SparseTensor as SparseTensor

ms_function = jit

_publish(__name__)
