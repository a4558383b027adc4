"""sporo: MindSpore's Python API on a small, fast engine."""

# ruff: noqa: F401, F403  # the path is extended first; every name here is public

import pkgutil as _pkgutil

__path__ = _pkgutil.extend_path(__path__, __name__)  # sporo-nn and the others add their folders to this package

from typing import TYPE_CHECKING as _TYPE_CHECKING

from sporo import common, context, log, ops
from sporo._context.diagnostics import run_check
from sporo._context.options import get_current_device, set_deterministic, set_device
from sporo._mindspore import install_legacy_paths as _install_legacy_paths
from sporo._mindspore import lazy_dir as _lazy_dir
from sporo._mindspore import lazy_names as _lazy_names
from sporo._version import API_VERSION as _API_VERSION
from sporo.common import *
from sporo.common._utilities import _no_grad, seed
from sporo.context import *
from sporo.log import get_level, get_log_config
from sporo.ops import (
    GradOperation,
    constexpr,
    get_grad,
    grad,
    jacfwd,
    jacrev,
    jvp,
    recompute,
    value_and_grad,
    vjp,
    vmap,
)

__version__ = _API_VERSION
__all__ = [name for name in globals() if not name.startswith("_")]

_install_legacy_paths()
if _TYPE_CHECKING:  # for editors; at run time these load on first use
    from sporo import amp, communication, dataset, device_context, hal, mint, nn, numpy, parallel, runtime, train
    from sporo._context.profiler import Profiler
    from sporo.train import *
else:
    __getattr__, __dir__ = _lazy_names(__name__), _lazy_dir(__name__)
