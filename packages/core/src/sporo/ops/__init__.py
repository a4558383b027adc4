"""Functions on tensors, and the Primitive classes that wrap them."""

# ruff: noqa: F403  # each topic file lists its own public names

__role__ = "functions"

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo._core import backend as _backend  # noqa: F401  # installs the layer that computes
from sporo._imports import lazy_dir as _lazy_dir
from sporo._imports import lazy_names as _lazy_names
from sporo.ops._activations import *
from sporo.ops._bessel import *
from sporo.ops._channels import *
from sporo.ops._classes.arrays import *
from sporo.ops._classes.boxes import *
from sporo.ops._classes.control import *
from sporo.ops._classes.creation import *
from sporo.ops._classes.images import *
from sporo.ops._classes.matrices import *
from sporo.ops._classes.networks import *
from sporo.ops._classes.optimizers import *
from sporo.ops._classes.plain import *
from sporo.ops._classes.plain_arrays import *
from sporo.ops._classes.plain_math import *
from sporo.ops._classes.rare_arrays import *
from sporo.ops._classes.rare_math import *
from sporo.ops._classes.rare_networks import *
from sporo.ops._classes.writes import *
from sporo.ops._composite import *
from sporo.ops._convolution import *
from sporo.ops._creation import *
from sporo.ops._ctc import *
from sporo.ops._custom import *
from sporo.ops._derivatives import *
from sporo.ops._diagonals import *
from sporo.ops._einsum import *
from sporo.ops._fourier import *
from sporo.ops._gather import *
from sporo.ops._joining import *
from sporo.ops._linalg import *
from sporo.ops._logic import *
from sporo.ops._losses import *
from sporo.ops._mapping import *
from sporo.ops._math import *
from sporo.ops._normalization import *
from sporo.ops._norms import *
from sporo.ops._pooling import *
from sporo.ops._primitive import *
from sporo.ops._products import *
from sporo.ops._random import *
from sporo.ops._rare_activations import *
from sporo.ops._rare_creation import *
from sporo.ops._rare_losses import *
from sporo.ops._rare_math import *
from sporo.ops._rare_pooling import *
from sporo.ops._rare_products import *
from sporo.ops._rare_shape import *
from sporo.ops._reductions import *
from sporo.ops._resampling import *
from sporo.ops._scatter import *
from sporo.ops._searching import *
from sporo.ops._shape import *
from sporo.ops._sorting import *
from sporo.ops._special import *
from sporo.ops._state import *
from sporo.ops._statistics import *
from sporo.ops._synonyms import *
from sporo.ops._tapers import *
from sporo.ops._taylor import *
from sporo.ops._transposed import *

__all__ = [name for name in globals() if not name.startswith("_")]

if _TYPE_CHECKING:  # for editors; at run time these load on first use
    from sporo.communication._operators import *
    from sporo_insight.collect import HistogramSummary, ImageSummary, ScalarSummary, TensorSummary  # noqa: F401
else:
    __getattr__, __dir__ = _lazy_names(__name__), _lazy_dir(__name__)
