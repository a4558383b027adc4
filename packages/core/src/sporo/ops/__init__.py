"""Functions on tensors, and the Primitive classes that wrap them."""

# ruff: noqa: F403  # each topic file lists its own public names

__role__ = "functions"

import typing as _typing

from sporo._core import backend as _backend  # noqa: F401  # installs the layer that computes
from sporo._core.graph import formulas as _formulas  # noqa: F401  # installs the compiler of fused ops
from sporo._mindspore import publish as _publish
from sporo.ops._arrays.creation import *
from sporo.ops._arrays.diagonals import *
from sporo.ops._arrays.distributions import *
from sporo.ops._arrays.gather import *
from sporo.ops._arrays.joining import *
from sporo.ops._arrays.padding import *
from sporo.ops._arrays.random import *
from sporo.ops._arrays.sampling import *
from sporo.ops._arrays.scatter import *
from sporo.ops._arrays.scatter_in_place import *
from sporo.ops._arrays.searching import *
from sporo.ops._arrays.segments import *
from sporo.ops._arrays.shape import *
from sporo.ops._arrays.sorting import *
from sporo.ops._arrays.splitting import *
from sporo.ops._arrays.types import *
from sporo.ops._functional.composite import *
from sporo.ops._functional.control import *
from sporo.ops._functional.custom import *
from sporo.ops._functional.derivatives import *
from sporo.ops._functional.mapping import *
from sporo.ops._functional.primitive import *
from sporo.ops._functional.sharding import *
from sporo.ops._functional.state import *
from sporo.ops._functional.taylor import *
from sporo.ops._math.arithmetic import *
from sporo.ops._math.bessel import *
from sporo.ops._math.complex_numbers import *
from sporo.ops._math.einsum import *
from sporo.ops._math.fourier import *
from sporo.ops._math.linalg import *
from sporo.ops._math.logic import *
from sporo.ops._math.norms import *
from sporo.ops._math.overflow import *
from sporo.ops._math.powers import *
from sporo.ops._math.products import *
from sporo.ops._math.reductions import *
from sporo.ops._math.rounding import *
from sporo.ops._math.special import *
from sporo.ops._math.statistics import *
from sporo.ops._math.tapers import *
from sporo.ops._math.trigonometry import *
from sporo.ops._networks.activations import *
from sporo.ops._networks.adaptive_pooling import *
from sporo.ops._networks.boxes import *
from sporo.ops._networks.colours import *
from sporo.ops._networks.convolution import *
from sporo.ops._networks.ctc import *
from sporo.ops._networks.deformable import *
from sporo.ops._networks.dropout import *
from sporo.ops._networks.flash_attention import *
from sporo.ops._networks.images import *
from sporo.ops._networks.inference_attention import *
from sporo.ops._networks.losses import *
from sporo.ops._networks.margins import *
from sporo.ops._networks.normalization import *
from sporo.ops._networks.patches import *
from sporo.ops._networks.pooling import *
from sporo.ops._networks.recurrent import *
from sporo.ops._networks.tokens import *
from sporo.ops._networks.transposed import *
from sporo.ops._sparse.elementwise import *
from sporo.ops._sparse.functions import *
from sporo.ops._updates.operators import *
from sporo.ops._updates.rows import *

if _typing.TYPE_CHECKING:  # for editors; at run time these load on first use
    from sporo.communication._operators import *
    from sporo_insight.collect import HistogramSummary as HistogramSummary
    from sporo_insight.collect import ImageSummary as ImageSummary
    from sporo_insight.collect import ScalarSummary as ScalarSummary
    from sporo_insight.collect import TensorSummary as TensorSummary

_publish(__name__)
