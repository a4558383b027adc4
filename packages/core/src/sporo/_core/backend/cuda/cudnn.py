"""Channels-last convolutions and their gradients, by cuDNN."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
import warnings
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sporo._core.backend.cuda.device import Device
from sporo._core.backend.cuda.libraries import Library, LibraryError, MissingLibraryError
from sporo._core.base.settings import settings
from sporo._core.primitives.window import Window
from sporo._core.tensor import dtypes
from sporo._core.tensor.spec import Spec

FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT = "Forward", "BackwardData", "BackwardFilter"
_DIRECTIONS = FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT
SIGNATURES = {
    "cudnnCreate": "p",
    "cudnnSetStream": "pp",
    **{
        f"cudnn{verb}{kind}Descriptor": "p"
        for verb in ("Create", "Destroy")
        for kind in ("Tensor", "Filter", "Convolution")
    },
    "cudnnSetTensorNdDescriptor": "piipp",
    "cudnnSetFilterNdDescriptor": "piiip",
    "cudnnSetConvolutionNdDescriptor": "pipppii",
    "cudnnSetConvolutionGroupCount": "pi",
    "cudnnSetConvolutionMathType": "pi",
    **{f"cudnnFindConvolution{each}AlgorithmEx": "ppppppppipppz" for each in _DIRECTIONS},
    **{f"cudnnGetConvolution{each}WorkspaceSize": "pppppip" for each in _DIRECTIONS},
    **{f"cudnnConvolution{each}": "pppppppipzppp" for each in _DIRECTIONS},
}
CONSTANTS = {
    "CUDNN_DATA_FLOAT": 0,
    "CUDNN_DATA_DOUBLE": 1,
    "CUDNN_DATA_HALF": 2,
    "CUDNN_DATA_BFLOAT16": 9,
    "CUDNN_DEFAULT_MATH": 0,
    "CUDNN_TENSOR_OP_MATH": 1,
    "CUDNN_FMA_MATH": 3,
    "CUDNN_TENSOR_NHWC": 1,
    "CUDNN_CROSS_CORRELATION": 1,
    "CUDNN_DETERMINISTIC": 1,
}
TYPES = {"float16": "HALF", "bfloat16": "BFLOAT16", "float32": "FLOAT", "float64": "DOUBLE"}
MOST_RESULTS = 16  # eight algorithms, each with and without tensor cores
LARGEST_WORKSPACE = 2**29  # bytes
LARGEST_TENSOR = 2**31 - 1  # items


class Timing(ctypes.Structure):
    """What cuDNN's search reports for one algorithm."""

    _fields_ = (
        ("algo", ctypes.c_int),
        ("status", ctypes.c_int),
        ("time", ctypes.c_float),
        ("memory", ctypes.c_size_t),
        ("determinism", ctypes.c_int),
        ("mathType", ctypes.c_int),
        ("reserved", ctypes.c_int * 3),
    )


class Problem(NamedTuple):
    """All three are channels-last. The window pads both sides by `before`."""

    direction: str
    x: Spec
    weight: Spec
    y: Spec
    window: Window
    groups: int


class Cudnn:
    def __init__(self, device: Device) -> None:
        device.activate()
        self.device, self.lock = device, threading.Lock()
        self.library = Library("cudnn", SIGNATURES, "cudnnGetErrorString")
        self.handle, self._has_refused = self.library.created("cudnnCreate"), False

    def convolution(self, problem: Problem) -> Convolution | None:
        """None where cuDNN has no way to do it."""
        if problem.x.dtype._name not in TYPES or max(problem.x.size, problem.y.size) > LARGEST_TENSOR:
            return None
        try:
            return Convolution(self, problem)
        except LibraryError as error:
            if error.status // 1000 == 5:  # cuDNN's class of failures while running; the others are refusals
                raise
            if not self._has_refused:
                self._has_refused = True
                problem_text = f"a convolution of {problem.x} by {problem.weight} ({error})"
                warnings.warn(f"cuDNN refuses {problem_text}. Such ones run without it, much slower.", stacklevel=2)
            return None


@functools.cache
def cudnn_of(device: Device) -> Cudnn | None:
    try:
        return Cudnn(device)
    except (MissingLibraryError, LibraryError) as error:
        warnings.warn(f"{error} Until then, convolutions run without cuDNN, and much slower.", stacklevel=2)
        return None


def _ints(values: Sequence[int]) -> Any:
    return (ctypes.c_int * len(values))(*values)


class Convolution:
    """One problem's descriptors, and the algorithm that was fastest for it."""

    def __init__(self, cudnn: Cudnn, problem: Problem) -> None:
        self._cudnn, self._library, self._direction = cudnn, cudnn.library, problem.direction
        dtype = problem.x.dtype
        self._scales = np.array([1, 0], dtypes.numpy_type(dtypes.widened(dtype)))  # alpha and beta
        x, weight, y = self._image(problem.x), self._filter(problem.weight), self._image(problem.y)
        self._window = self._describe_window(problem)
        # Every call takes two operands, the window and a result.
        self._operands = {FORWARD: (x, weight, y), INPUT_GRADIENT: (weight, y, x), WEIGHT_GRADIENT: (x, y, weight)}[
            problem.direction
        ]
        sizes = {x: problem.x.nbytes, weight: problem.weight.nbytes, y: problem.y.nbytes}
        is_exact = dtype is dtypes.float32 and not settings.conv_allows_tf32
        math = "FMA" if is_exact else "TENSOR_OP" if dtype in dtypes.HALVES else "DEFAULT"
        self._library.cudnnSetConvolutionMathType(self._window, CONSTANTS[f"CUDNN_{math}_MATH"])
        best = self._fastest([sizes[each] for each in self._operands])
        if not is_exact:
            self._library.cudnnSetConvolutionMathType(self._window, best.mathType)
        self._algorithm, self.workspace = best.algo, self._workspace_for(best.algo)

    def _descriptor(self, kind: str) -> int:
        descriptor = self._library.created(f"cudnnCreate{kind}Descriptor")
        weakref.finalize(self, getattr(self._library, f"cudnnDestroy{kind}Descriptor"), descriptor)
        return descriptor

    def _image(self, spec: Spec) -> int:
        """cuDNN wants two spatial axes or three, and true strides for axes of size 1 too."""
        shape, descriptor = _with_two_axes(spec), self._descriptor("Tensor")
        strides, step = [1] * len(shape), shape[1]
        for axis in (*range(len(shape) - 1, 1, -1), 0):
            strides[axis], step = step, step * shape[axis]
        self._library.cudnnSetTensorNdDescriptor(
            descriptor, _type(spec.dtype), len(shape), _ints(shape), _ints(strides)
        )
        return descriptor

    def _filter(self, spec: Spec) -> int:
        shape, descriptor, layout = _with_two_axes(spec), self._descriptor("Filter"), CONSTANTS["CUDNN_TENSOR_NHWC"]
        self._library.cudnnSetFilterNdDescriptor(descriptor, _type(spec.dtype), layout, len(shape), _ints(shape))
        return descriptor

    def _describe_window(self, problem: Problem) -> int:
        window, descriptor = problem.window, self._descriptor("Convolution")
        extra = max(2 - len(window.kernel), 0)
        fields = (0,) * extra + window.before, (1,) * extra + window.stride, (1,) * extra + window.dilation
        mode, sums = CONSTANTS["CUDNN_CROSS_CORRELATION"], _type(dtypes.widened(problem.x.dtype))
        self._library.cudnnSetConvolutionNdDescriptor(descriptor, len(fields[0]), *map(_ints, fields), mode, sums)
        self._library.cudnnSetConvolutionGroupCount(descriptor, problem.groups)
        return descriptor

    def _workspace_for(self, algorithm: int) -> int:
        (first, second, result), size = self._operands, ctypes.c_size_t()
        query = getattr(self._library, f"cudnnGetConvolution{self._direction}WorkspaceSize")
        with self._cudnn.lock:
            query(self._cudnn.handle, first, second, self._window, result, algorithm, ctypes.byref(size))
        return size.value

    def _fastest(self, sizes: list[int]) -> Timing:
        """Time every algorithm on zeros, with as much workspace as any of them wants and the GPU can spare."""
        cudnn, device, needs = self._cudnn, self._cudnn.device, [0]
        buffers = list(map(device.memory.allocate, sizes))
        for buffer in buffers:
            device.zero(buffer.address, buffer.nbytes)
        for algorithm in range(MOST_RESULTS // 2):
            with contextlib.suppress(LibraryError):
                needs.append(self._workspace_for(algorithm))
        for need in sorted([need for need in needs if need <= LARGEST_WORKSPACE], reverse=True):
            with contextlib.suppress(MemoryError):
                workspace = device.memory.allocate(need)
                break
        first, second, result = zip(self._operands, [buffer.address for buffer in buffers], strict=True)
        timings, count = (Timing * MOST_RESULTS)(), ctypes.c_int()
        search = getattr(self._library, f"cudnnFindConvolution{self._direction}AlgorithmEx")
        with cudnn.lock:
            self._library.cudnnSetStream(cudnn.handle, device.stream.ptr)
            found = MOST_RESULTS, ctypes.byref(count), timings
            search(cudnn.handle, *first, *second, self._window, *result, *found, workspace.address, workspace.nbytes)
        for timing in timings[: count.value]:  # fastest first
            if not timing.status and (
                timing.determinism == CONSTANTS["CUDNN_DETERMINISTIC"] or not settings.deterministic
            ):
                return timing
        raise LibraryError("no algorithm suits")

    def run(self, first: int, second: int, result: int, workspace: int, stream: Any) -> None:
        """The operands are x and the weight, the weight and y, or x and y."""
        cudnn, operands, one = self._cudnn, self._operands, self._scales.ctypes.data
        with cudnn.lock:
            self._library.cudnnSetStream(cudnn.handle, stream.ptr)
            getattr(self._library, f"cudnnConvolution{self._direction}")(
                *(cudnn.handle, one, operands[0], first, operands[1], second),
                *(self._window, self._algorithm, workspace, self.workspace),
                *(one + self._scales.itemsize, operands[2], result),
            )


def _type(dtype: dtypes.Type) -> int:
    return CONSTANTS[f"CUDNN_DATA_{TYPES[dtype._name]}"]


def _with_two_axes(spec: Spec) -> tuple[int, ...]:
    return spec.shape if spec.ndim > 3 else (*spec.shape[:2], 1, spec.shape[2])
