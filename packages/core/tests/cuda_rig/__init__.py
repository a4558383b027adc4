"""A GPU for machines that have none: the back end's own code runs, over stand-ins for CuPy, cuBLAS and cuDNN.

With SPORO_REAL_GPU=1 the same tests use the real ones.
"""

import contextlib
import functools
import importlib.util
import os
import shutil
import sys
import warnings
from unittest import mock

import pytest

import sporo as ms

IS_REAL = os.environ.get("SPORO_REAL_GPU") == "1"
only_on_the_rig = pytest.mark.skipif(IS_REAL, reason="it looks inside the stand-ins")


def require_tools():
    if not IS_REAL and not (importlib.util.find_spec("cupy") and shutil.which("g++")):
        pytest.skip("the rig needs g++, and NVIDIA's wheels, which exist only for Linux")


@functools.cache
def _patches():
    from cuda_rig import front_end, kernels, nvidia, stand_in
    from sporo._core.backend.cuda import compiler, launches, libraries

    return [
        (vars(compiler), "cubin_for", functools.partial(kernels.checked_source, compiler.cubin_for)),
        (vars(libraries), "open_library", functools.partial(nvidia.open_library, libraries.open_library)),
        (vars(launches), "_packed", functools.partial(kernels.checked_work, launches._packed)),
        (sys.modules, "cudnn", front_end),
        (sys.modules, "cupy", stand_in.cupy),
        (sys.modules, "cupy.cuda", stand_in.cupy.cuda),
    ]


@contextlib.contextmanager
def plugged_in():
    """The machine has a GPU for a while, but ops still run on the CPU."""
    require_tools()
    if IS_REAL:
        yield
        return
    from cuda_rig import machine

    earlier = [(table, name, table.get(name)) for table, name, _ in _patches()]
    for table, name, replacement in _patches():
        table[name] = replacement
    try:
        yield
        machine.check_guards()
    finally:
        for table, name, original in earlier:
            table.pop(name) if original is None else table.update({name: original})


@contextlib.contextmanager
def on_gpu(number=0, backwards=False):
    """Ops run on the GPU for a while, without TF32. `backwards` is the order in which the rig runs warps and blocks.

    A slow path is an error, unless the test expects its warning.
    """
    from sporo._core.backend.cuda.cudnn import SlowPathWarning

    with plugged_in(), contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="error", category=SlowPathWarning))
        if not IS_REAL:
            stack.enter_context(mock.patch("cuda_rig.kernels.runs_backwards", backwards))
        ms.set_context(device_target="GPU", device_id=number, gpu_config={"conv_allow_tf32": False})
        try:
            yield
        finally:
            ms.set_context(device_target="CPU", device_id=0, gpu_config=None, deterministic="OFF")
            ms.set_context(max_device_memory="1024GB")


@contextlib.contextmanager
def on_cpu():
    """A pause inside `on_gpu`, to ask the CPU."""
    target = ms.get_current_device()
    ms.set_device("CPU")
    try:
        yield
    finally:
        ms.set_device(*target)
