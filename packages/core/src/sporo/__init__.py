"""sporo: MindSpore's Python API on a small, fast engine."""

# ruff: noqa: F403  # the path is extended first; every name here is public

import pkgutil as _pkgutil

__path__ = _pkgutil.extend_path(__path__, __name__)  # sporo-nn and the others add their folders to this package

import typing as _typing

from sporo import common as common
from sporo import context as context
from sporo import log as log
from sporo import ops as ops
from sporo._context.diagnostics import run_check as run_check
from sporo._context.options import get_current_device as get_current_device
from sporo._context.options import set_deterministic as set_deterministic
from sporo._context.options import set_device as set_device
from sporo._context.parallel import get_algo_parameters as get_algo_parameters
from sporo._context.parallel import reset_algo_parameters as reset_algo_parameters
from sporo._context.parallel import set_algo_parameters as set_algo_parameters
from sporo._context.runtime import empty_cache as empty_cache
from sporo._context.runtime import max_memory_allocated as max_memory_allocated
from sporo._context.runtime import max_memory_reserved as max_memory_reserved
from sporo._context.runtime import memory_allocated as memory_allocated
from sporo._context.runtime import memory_reserved as memory_reserved
from sporo._context.runtime import memory_stats as memory_stats
from sporo._context.runtime import reset_peak_memory_stats as reset_peak_memory_stats
from sporo._context.runtime import set_memory as set_memory
from sporo._context.runtime import synchronize as synchronize
from sporo._core.dispatch.sharding import Layout as Layout
from sporo._mindspore import install_legacy_paths as _install_legacy_paths
from sporo._mindspore import publish as _publish
from sporo._version import API_VERSION as _API_VERSION
from sporo.common import *
from sporo.common._utilities import _no_grad as _no_grad
from sporo.common._utilities import seed as seed
from sporo.context import *
from sporo.log import get_level as get_level
from sporo.log import get_log_config as get_log_config
from sporo.ops import GradOperation as GradOperation
from sporo.ops import constexpr as constexpr
from sporo.ops import get_grad as get_grad
from sporo.ops import grad as grad
from sporo.ops import jacfwd as jacfwd
from sporo.ops import jacrev as jacrev
from sporo.ops import jvp as jvp
from sporo.ops import recompute as recompute
from sporo.ops import reshard as reshard
from sporo.ops import value_and_grad as value_and_grad
from sporo.ops import vjp as vjp
from sporo.ops import vmap as vmap
from sporo.ops._functional.sharding import shard as shard

__version__ = _API_VERSION

_install_legacy_paths()
if _typing.TYPE_CHECKING:  # for editors; at run time these load on first use
    from sporo import amp as amp
    from sporo import boost as boost
    from sporo import communication as communication
    from sporo import dataset as dataset
    from sporo import device_context as device_context
    from sporo import experimental as experimental
    from sporo import hal as hal
    from sporo import mindrecord as mindrecord
    from sporo import mint as mint
    from sporo import nn as nn
    from sporo import numpy as numpy
    from sporo import parallel as parallel
    from sporo import runtime as runtime
    from sporo import train as train
    from sporo import version as version
    from sporo._context.profiler import Profiler as Profiler
    from sporo.train import *

_publish(__name__)
