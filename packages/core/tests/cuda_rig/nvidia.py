"""cuBLASLt and the driver's launch as their manuals describe them, from raw pointers. Each function is called through
the C signature in NVIDIA's header, and gets its arguments by the names there. Descriptors are the real library's."""

import ctypes
import functools
import traceback
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from cuda_rig import headers, kernels, machine

FAILED, NOT_SUPPORTED, WORKSPACE = 7, 15, 400
_handles = {}
history = []  # each product
constant = functools.partial(headers.constant, "cublasLt")


def open_library(real_open, name):
    if name == "driver":
        return _Library(name, SimpleNamespace(cuGetErrorString=lambda *_: 0))
    return _Library(name, real_open(name)) if name == "cublasLt" else real_open(name)


class _Library:
    def __init__(self, name, real):
        self._name, self._real = name, real
        if name == "cublasLt":
            _Library.cublas = real

    def __getattr__(self, name):
        if name not in _FUNCTIONS:
            return getattr(self._real, name)
        parameters = headers.parameters(self._name, name)

        @ctypes.CFUNCTYPE(ctypes.c_int, *parameters.values())
        def function(*arguments):
            try:
                given = {name: value or 0 for name, value in zip(parameters, arguments, strict=True)}
                return _FUNCTIONS[name](SimpleNamespace(**given)) or 0
            except Exception:
                traceback.print_exc()
                return FAILED

        untyped = ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.cast(function, ctypes.c_void_p).value)
        untyped.callback = function
        setattr(self, name, untyped)
        return untyped


def _create(given):
    machine.refuse_during_capture("creating a handle")
    handle = SimpleNamespace(device=machine.current_device())
    _handles[id(handle)] = handle
    ctypes.c_void_p.from_address(given.lightHandle).value = id(handle)


def _launch_kernel(given):
    assert (given.gridDimY, given.gridDimZ, given.blockDimY, given.blockDimZ) == (1, 1, 1, 1)
    assert not (given.sharedMemBytes or given.extra)
    stream = machine.Stream.all[given.hStream]
    kernels.Function.all[given.f].launch(given.gridDimX, given.blockDimX, given.kernelParams, stream)


def _extent(shape, strides, dtype):
    return (1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))) * np.dtype(
        dtype
    ).itemsize


def _strided(address, shape, strides, dtype):
    flat = machine.view(address, _extent(shape, strides, dtype)).view(dtype)
    return np.lib.stride_tricks.as_strided(flat, shape, [stride * flat.itemsize for stride in strides])


def _scalar(address, dtype):
    return machine.view(address, np.dtype(dtype).itemsize).view(dtype)[0]


def as_tf32(array):
    return (array.astype(np.float32).view(np.uint32) & 0xFFFFE000).view(np.float32)


def enqueue(stream, name, compute, operands, results):
    """results = compute(*operands), in double precision. Each of them is (address, shape, strides, dtype)."""

    def run():
        machine.launches[name] += 1
        arrays = [_strided(*operand) for operand in operands]
        with np.errstate(all="ignore"):
            made = compute(*[array.astype(complex if array.dtype.kind == "c" else float) for array in arrays])
            for result, array in zip(results, made, strict=True):
                out = _strided(*result)
                out[...] = array.astype(np.float32) if out.itemsize == 2 else array

    stream.put(run, [(address, _extent(*rest)) for address, *rest in (*operands, *results)])


def _attribute(kind, descriptor, name, ctype=ctypes.c_int):
    """Ask the real library."""
    value, size, getter = ctype(), ctypes.c_size_t(ctypes.sizeof(ctype)), f"cublasLt{kind}GetAttribute"
    given = ctypes.c_void_p(descriptor), constant(f"CUBLASLT_{name}"), ctypes.byref(value), size
    assert not getattr(_Library.cublas, getter)(*given, ctypes.byref(ctypes.c_size_t()))
    return value.value


def _dtype(number):
    kinds = {"R_16F": np.float16, "R_16BF": ml_dtypes.bfloat16, "R_32F": np.float32, "R_64F": np.float64,
             "C_32F": np.complex64, "C_64F": np.complex128}  # fmt: skip
    return next(np.dtype(dtype) for name, dtype in kinds.items() if constant(f"CUDA_{name}") == number)


def _matrices(address, layout, operation):
    """They are column-major, and the operation may transpose them."""
    asked = functools.partial(_attribute, "MatrixLayout", layout)
    rows, columns, leading, stride = (
        asked(f"MATRIX_LAYOUT_{name}", ctypes.c_int64) for name in ("ROWS", "COLS", "LD", "STRIDED_BATCH_OFFSET")
    )
    assert leading >= max(rows, 1), "a leading dimension is too small"
    assert not address % 16
    turned = slice(None, None, [1, -1][[constant("CUBLAS_OP_N"), constant("CUBLAS_OP_T")].index(operation)])
    shape, strides = (asked("MATRIX_LAYOUT_BATCH_COUNT"), *(rows, columns)[turned]), (stride, *(1, leading)[turned])
    return address, shape, strides, _dtype(asked("MATRIX_LAYOUT_TYPE"))


def _has_bias(operation):
    epilogues = [constant("CUBLASLT_EPILOGUE_DEFAULT"), constant("CUBLASLT_EPILOGUE_BIAS")]
    return epilogues.index(_attribute("MatmulDesc", operation, "MATMUL_DESC_EPILOGUE"))


def _suggest(given):
    if _has_bias(given.operationDesc) and _attribute("MatrixLayout", given.Ddesc, "MATRIX_LAYOUT_BATCH_COUNT") > 1:
        return NOT_SUPPORTED  # it may refuse any epilogue
    ctypes.c_size_t.from_address(given.heuristicResultsArray + 64).value = WORKSPACE
    ctypes.c_int.from_address(given.returnAlgoCount).value = 1
    return 0


def _multiply(given):
    assert _handles[given.lightHandle].device == machine.current_device(), "the handle belongs to another GPU"
    asked, stream = functools.partial(_attribute, "MatmulDesc", given.computeDesc), machine.Stream.all[given.stream]
    a = _matrices(given.A, given.Adesc, asked("MATMUL_DESC_TRANSA"))
    b = _matrices(given.B, given.Bdesc, asked("MATMUL_DESC_TRANSB"))
    out = _matrices(given.D, given.Ddesc, constant("CUBLAS_OP_N"))
    scale, compute = _dtype(asked("MATMUL_DESC_SCALE_TYPE")), asked("MATMUL_DESC_COMPUTE_TYPE")
    sums = ["64F"] if scale in (np.float64, np.complex128) else ["32F", "32F_FAST_TF32"][: 1 + (a[3] == scale)]
    assert scale == (np.float32 if a[3].itemsize == 2 else a[3]) and b[3] == a[3] and out[3] in (a[3], scale)
    assert compute in [constant(f"CUBLAS_COMPUTE_{name}") for name in sums]
    assert (_scalar(given.alpha, scale), _scalar(given.beta, scale)) == (1, 0)
    assert given.workspaceSizeInBytes >= WORKSPACE and not given.workspace % 256
    machine.memsetAsync(given.workspace, machine.POISON, WORKSPACE, stream.ptr)
    bias = asked("MATMUL_DESC_BIAS_POINTER", ctypes.c_int64), (out[1][1], 1), (1, 0), out[3]
    operands = [a, b, *[bias] * _has_bias(given.computeDesc)]
    rounded = as_tf32 if compute == constant("CUBLAS_COMPUTE_32F_FAST_TF32") else np.asarray
    history.append(operands)
    enqueue(stream, "cublas", lambda a, b, bias=0: [rounded(a) @ rounded(b) + bias], operands, [out])


_FUNCTIONS = {
    "cuLaunchKernel": _launch_kernel,
    "cublasLtCreate": _create,
    "cublasLtMatmulAlgoGetHeuristic": _suggest,
    "cublasLtMatmul": _multiply,
}
