"""`ops.Custom`: an operator from a NumPy function, from C++ or from CUDA C."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives.host import CudaStep, ForeignStep
from sporo.ops._functional.primitive import Primitive, differentiable, inferred, python_step

__all__ = ["Custom"]

_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu")


def _of_first_input(first: Any, *_: Any) -> Any:
    return first


def _address_in(library: Any, path: str, function: str) -> int:
    import ctypes

    if not hasattr(library, function):
        raise ValueError(f'Custom: {path} has no function {function!r}. Is it declared extern "C"?')
    return ctypes.cast(getattr(library, function), ctypes.c_void_p).value or 0


@functools.cache  # for one version of the file
def _compiled(path: str, source: bytes) -> Any:
    import ctypes
    import shlex
    import subprocess
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        library = os.path.join(folder, "operator.so")
        if path.endswith(".cu"):
            tool, variable, default, options = "nvcc", "CUDACXX", "nvcc", ["-arch=all-major", "-Xcompiler"]
        else:
            tool, variable, default = "a C++ compiler", "CXX", "c++"
            options = ["-x", "c"] if path.endswith(".c") else ["-std=c++17"]
        compiler = shlex.split(os.environ.get(variable, default))
        command = [*compiler, *options, "-fPIC", "-O2", "-shared", path, "-o", library]
        try:
            build = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        except FileNotFoundError:
            raise RuntimeError(f"Custom: compiling {path} needs {tool}; install one, or set {variable}.") from None
        if build.returncode:
            raise RuntimeError(f"Custom: {path} does not compile:\n{build.stderr}")
        return ctypes.CDLL(library)


def _step_for(path: str, function: str) -> Callable[[Any], Any]:
    """What makes the primitive, given the outputs' Specs."""
    import ctypes

    if not os.path.isfile(path):
        raise FileNotFoundError(f"Custom: there is no file {path}.")
    content = Path(path).read_bytes()
    if path.endswith(".cu") and re.search(rf"__global__[^;{{]*\b{re.escape(function)}\s*\(".encode(), content):
        source = content.decode("utf-8-sig", "replace")
        if 'extern "C"' not in source:
            raise ValueError(f'Custom: the kernel {function!r} in {path} must be declared extern "C".')
        return lambda specs: CudaStep(function, specs, path, source)
    address = _address_in(_compiled(path, content) if path.endswith(_SOURCES) else ctypes.CDLL(path), path, function)
    is_for_gpu = path.endswith(".cu") or b".nv_fatbin" in content  # the section in which nvcc puts GPU code
    return lambda specs: ForeignStep(function, specs, address, is_for_gpu)


class Custom(Primitive):
    """An operator that runs the user's code, in both modes.

    With `func_type="pyfunc"`, `func` maps NumPy arrays to arrays. With "aot", it is "path:Function", where the path is
    a shared library or a C++ file, and the executor calls the function without the GIL:

        extern "C" int Function(int nparam, void** params, int* ndims, int64_t** shapes, const char** dtypes,
                                void* stream, void* extra);

    In a .cu file that function launches kernels on `stream`, and nvcc compiles it. Or else the function is the kernel
    itself, which needs no toolkit. It gets at least one thread for each of the first output's `count` elements:

        extern "C" __global__ void Function(const float* input, ..., float* output, ..., long long count);

    `out_shape` and `out_dtype` give the outputs', or are functions of the inputs'; by default they are the first
    input's. `bprop(*inputs, out, dout)` gives a gradient for each input.
    """

    def __init__(
        self,
        func: Callable[..., Any] | str,
        out_shape: Any = None,
        out_dtype: Any = None,
        func_type: str = "hybrid",
        bprop: Callable[..., Any] | None = None,
        reg_info: None = None,
    ) -> None:
        self.func_type = check.choice("func_type", func_type, ("pyfunc", "aot"))
        if reg_info is not None:
            raise ValueError("Custom: reg_info is not supported; the function gets its inputs in their own dtypes.")
        if not (callable(func) if func_type == "pyfunc" else isinstance(func, str) and ":" in func):
            raise TypeError(
                f"Custom: func must be a function for 'pyfunc' and 'path:Function' for 'aot', not {func!r}."
            )
        self.out_shape = _of_first_input if out_shape is None else out_shape
        self.out_dtype = _of_first_input if out_dtype is None else out_dtype
        self.func, self.bprop = func, bprop
        if isinstance(func, str):
            path, _, self.name = func.rpartition(":")
            self._path = os.path.abspath(path)
            self._step = _step_for(self._path, self.name)
        else:
            self.name = getattr(func, "__name__", "Custom")

    def __call__(self, *inputs: Any) -> Any:
        specs, is_single = inferred(self.name, self.out_shape, self.out_dtype, inputs)
        if isinstance(self.func, str):
            results: Any = self._step(specs)(*map(as_tensor, inputs))
        else:
            results = python_step(self.name, self.func, specs, inputs)
        return differentiable(self.name, results[0] if is_single else results, inputs, self.bprop)

    def __reduce__(self) -> tuple[Any, ...]:
        func = f"{self._path}:{self.name}" if isinstance(self.func, str) else self.func  # an address is one process's
        return Custom, (func, self.out_shape, self.out_dtype, self.func_type, self.bprop)
