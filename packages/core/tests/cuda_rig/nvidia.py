"""cuBLAS and cuDNN as their manuals describe them, from raw pointers. Each function is called through the C signature
in NVIDIA's header, and gets its arguments by the names there. cuDNN's descriptors are the real library's."""

import ctypes
import functools
import itertools
import traceback
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from cuda_rig import headers, machine

FAILED = {"cublas": 7, "cudnn": 5000}
NOT_SUPPORTED = 3000
_handles = {}
history = []  # the arguments of each product and convolution


def open_library(real_open, name):
    return _Library(name, real_open(name)) if name in FAILED else real_open(name)


class _Library:
    def __init__(self, name, real):
        self._name, self._real = name, real
        _Library.cudnn = real if name == "cudnn" else getattr(_Library, "cudnn", None)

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
                return FAILED[self._name]

        untyped = ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.cast(function, ctypes.c_void_p).value)
        untyped.callback = function
        return untyped


def _create(given):
    machine.refuse_during_capture("creating a handle")
    handle = SimpleNamespace(stream=machine.Stream.null, workspace=None, device=machine.current_device())
    _handles[id(handle)] = handle
    ctypes.c_void_p.from_address(given.handle).value = id(handle)


def _set_stream(given):
    vars(_handles[given.handle]).update(stream=machine.Stream.all[given.streamId], workspace=None)


def _set_workspace(given):
    machine.check_on_device(given.workspace, given.workspaceSizeInBytes)
    assert given.workspace % 256 == 0
    _handles[given.handle].workspace = given.workspace


def _extent(shape, strides, dtype):
    return (1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))) * np.dtype(
        dtype
    ).itemsize


def _strided(address, shape, strides, dtype):
    flat = machine.view(address, _extent(shape, strides, dtype)).view(dtype)
    return np.lib.stride_tricks.as_strided(flat, shape, [stride * flat.itemsize for stride in strides])


def _scalar(address, dtype):
    return machine.view(address, np.dtype(dtype).itemsize).view(dtype)[0]


def _as_tf32(array):
    return (array.astype(np.float32).view(np.uint32) & 0xFFFFE000).view(np.float32)


def _enqueue(handle, name, compute, alpha, beta, first, second, result):
    """result = alpha * compute(first, second) + beta * result. Each operand is (address, shape, strides, dtype)."""
    assert handle.device == machine.current_device(), "the handle belongs to another GPU"
    wide = np.result_type(alpha, np.float64)

    def run():
        machine.launches[name] += 1
        out = _strided(*result)
        with np.errstate(all="ignore"):
            made = alpha * compute(*[_strided(*operand).astype(wide) for operand in (first, second)])
            out[...] = (made + beta * out.astype(wide) if beta else made).astype(alpha.dtype)

    handle.stream.put(run, [(address, _extent(*rest)) for address, *rest in (first, second, result)])


def _gemm(given):
    constant, handle = functools.partial(headers.constant, "cublas"), _handles[given.handle]
    kinds = {"R_16F": np.float16, "R_16BF": ml_dtypes.bfloat16, "R_32F": np.float32, "R_64F": np.float64,
             "C_32F": np.complex64, "C_64F": np.complex128}  # fmt: skip
    kinds = {constant(f"CUDA_{name}"): np.dtype(dtype) for name, dtype in kinds.items()}
    operand, result = kinds[given.Atype], kinds[given.Ctype]
    scale = np.dtype(np.float32) if operand.itemsize == 2 else operand
    sums = ["64F"] if scale in (np.float64, np.complex128) else ["32F", "32F_FAST_TF32"][: 1 + (operand == scale)]
    assert given.Btype == given.Atype and result in (operand, scale), "cuBLAS has no such mix of types"
    assert given.computeType in [constant(f"CUBLAS_COMPUTE_{name}") for name in sums]
    assert handle.stream.captured is None or handle.workspace, "cuBLAS would allocate during the capture"

    def matrices(address, rows, columns, leading, stride, operation, dtype):
        """Column-major, and stored with rows and columns exchanged if the operation transposes."""
        is_plain = [constant("CUBLAS_OP_T"), constant("CUBLAS_OP_N")].index(operation)
        assert leading >= max(rows if is_plain else columns, 1), "a leading dimension is too small"
        return (
            address,
            (given.batchCount, rows, columns),
            (stride, 1, leading) if is_plain else (stride, leading, 1),
            dtype,
        )

    a = matrices(given.A, given.m, given.k, given.lda, given.strideA, given.transa, operand)
    b = matrices(given.B, given.k, given.n, given.ldb, given.strideB, given.transb, operand)
    c = matrices(given.C, given.m, given.n, given.ldc, given.strideC, constant("CUBLAS_OP_N"), result)
    rounded = _as_tf32 if given.computeType == constant("CUBLAS_COMPUTE_32F_FAST_TF32") else np.asarray
    history.append(given)
    scales = _scalar(given.alpha, scale), _scalar(given.beta, scale)
    _enqueue(handle, "cublas", lambda a, b: rounded(a) @ rounded(b), *scales, a, b, c)


def _described(getter, descriptor, *fields):
    """Ask the real library. Each field is an int, or an array of them."""
    results = [(ctypes.c_int * 8)() for _ in fields]
    room = [] if getter.endswith(("Count", "Type")) else [5]
    assert not getattr(_Library.cudnn, getter)(ctypes.c_void_p(descriptor), *room, *results)
    found = {name: list(each) for name, each in zip(fields, results, strict=True)}
    rank = found.get("rank", [0])[0]
    return SimpleNamespace(**{name: each[:rank] if name.endswith("s") else each[0] for name, each in found.items()})


def _cudnn_dtype(number):
    kinds = {"FLOAT": np.float32, "DOUBLE": np.float64, "HALF": np.float16, "BFLOAT16": ml_dtypes.bfloat16}
    return next(dtype for name, dtype in kinds.items() if headers.constant("cudnn", f"CUDNN_DATA_{name}") == number)


def _problem(given):
    """The three tensors by name, as (address, shape, strides, dtype), and the convolution."""
    named = {name.removeprefix("d").replace("grad", "w"): value for name, value in vars(given).items()}
    found = {}
    for name in "xy":
        image = _described("cudnnGetTensorNdDescriptor", named[f"{name}Desc"], "type", "rank", "sizes", "strides")
        found[name] = named.get(name), image.sizes, image.strides, _cudnn_dtype(image.type)
    weight = _described("cudnnGetFilterNdDescriptor", named["wDesc"], "type", "format", "rank", "sizes")
    order = (
        [0, *range(2, weight.rank), 1]
        if weight.format == headers.constant("cudnn", "CUDNN_TENSOR_NHWC")
        else range(weight.rank)
    )
    strides = np.empty([weight.sizes[axis] for axis in order], np.uint8).transpose(np.argsort(order)).strides
    found["w"] = named.get("w"), weight.sizes, strides, _cudnn_dtype(weight.type)
    conv = _described(
        "cudnnGetConvolutionNdDescriptor", given.convDesc, "rank", "pads", "strides", "dilations", "mode", "type"
    )
    conv.groups = _described("cudnnGetConvolutionGroupCount", given.convDesc, "count").count
    conv.math = _described("cudnnGetConvolutionMathType", given.convDesc, "math").math
    expected = (ctypes.c_int * weight.rank)()
    descriptors = map(ctypes.c_void_p, (given.convDesc, named["xDesc"], named["wDesc"]))
    assert not _Library.cudnn.cudnnGetConvolutionNdForwardOutputDim(*descriptors, weight.rank, expected)
    assert list(expected) == found["y"][1], "y has the wrong shape"
    assert conv.mode == headers.constant("cudnn", "CUDNN_CROSS_CORRELATION")
    assert _cudnn_dtype(conv.type) == (np.float64 if found["x"][3] == np.float64 else np.float32)
    return found, conv


def _convolved(made, shapes, conv, **known):
    """Whichever of x, w and y is `made`, from the other two, tap by tap."""
    (count, channels, *size), (filters, width, *kernel) = shapes["x"], shapes["w"]
    inside = (..., *[slice(pad, pad + each) for pad, each in zip(conv.pads, size, strict=True)])
    x = np.zeros((count, conv.groups, width, *[each + 2 * pad for each, pad in zip(size, conv.pads, strict=True)]))
    w, y = (known.get(name, np.zeros(shapes[name])) for name in "wy")
    w, y = w.reshape(conv.groups, -1, width, *kernel), y.reshape(count, conv.groups, filters // conv.groups, -1)
    if "x" in known:
        x[inside] = known["x"].reshape(x[inside].shape)
    for tap in itertools.product(*map(range, kernel)):
        axes = zip(tap, conv.dilations, conv.strides, shapes["y"][2:], strict=True)
        met = x[(..., *[slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes])]
        if made == "y":
            y += w[(..., *tap)] @ met.reshape(*met.shape[:3], -1)
        elif made == "x":
            met += (w[(..., *tap)].swapaxes(1, 2) @ y).reshape(met.shape)
        else:
            w[(..., *tap)] = (y @ met.reshape(*met.shape[:3], -1).swapaxes(2, 3)).sum(0)
    assert channels == conv.groups * width
    return {"x": x[inside], "w": w, "y": y}[made].reshape(shapes[made])


# The rig's algorithms, fastest first: (number, workspace, whether it is deterministic). Any other is not supported.
ALGORITHMS = [(2, 1000, False), (1, 300, True), (0, 0, False)]


def _workspace_size(given):
    _problem(given)
    sizes = {number: size for number, size, _ in ALGORITHMS}
    if given.algo not in sizes:
        return NOT_SUPPORTED
    ctypes.c_size_t.from_address(given.sizeInBytes).value = sizes[given.algo]
    return 0


def _find(given):
    machine.refuse_during_capture("timing algorithms")
    machine.launches["cudnn search"] += 1
    tensors, conv = _problem(given)
    for address, *rest in tensors.values():
        machine.check_on_device(address, _extent(*rest))
    results = np.frombuffer(machine.view(given.perfResults, given.requestedAlgoCount * TIMING.itemsize), TIMING)
    results[0] = 7, NOT_SUPPORTED, -1, 0, 1, 0, 0
    for place, (number, size, is_deterministic) in enumerate(ALGORITHMS, 1):
        results[place] = (
            number,
            NOT_SUPPORTED * (size > given.workSpaceSizeInBytes),
            place,
            size,
            is_deterministic,
            int(conv.math == 1),
            0,
        )
    ctypes.c_int.from_address(given.returnedAlgoCount).value = 1 + len(ALGORITHMS)


TIMING = np.dtype(
    [("algo", "i4"), ("status", "i4"), ("time", "f4"), ("memory", "u8"), ("determinism", "i4"), ("mathType", "i4"),
     ("reserved", "i4", 3)], align=True,
)  # fmt: skip


def _convolution(made, given):
    tensors, conv = _problem(given)
    needed = {number: size for number, size, _ in ALGORITHMS}[given.algo]
    assert given.workSpaceSizeInBytes >= needed and given.workSpace % 16 == 0
    handle, names, scale = _handles[given.handle], sorted(set("xwy") - {made}), _cudnn_dtype(conv.type)
    if needed:
        machine.memsetAsync(given.workSpace, machine.POISON, needed, handle.stream.ptr)
    is_tf32 = tensors["x"][3] == np.float32 and conv.math != headers.constant("cudnn", "CUDNN_FMA_MATH")
    shapes, rounded = {name: each[1] for name, each in tensors.items()}, _as_tf32 if is_tf32 else np.asarray

    def compute(*operands):
        return _convolved(made, shapes, conv, **dict(zip(names, map(rounded, operands), strict=True)))

    history.append(given)
    scales = _scalar(given.alpha, scale), _scalar(given.beta, scale)
    _enqueue(handle, "cudnn", compute, *scales, *map(tensors.get, names), tensors[made])


_FUNCTIONS = {
    "cublasCreate_v2": _create,
    "cublasSetStream_v2": _set_stream,
    "cublasSetWorkspace_v2": _set_workspace,
    "cublasSetMathMode": lambda given: setattr(_handles[given.handle], "math", given.mode),
    "cublasGemmStridedBatchedEx": _gemm,
    "cudnnCreate": _create,
    "cudnnSetStream": _set_stream,
}
for _direction, _made in {"Forward": "y", "BackwardData": "x", "BackwardFilter": "w"}.items():
    _FUNCTIONS[f"cudnnGetConvolution{_direction}WorkspaceSize"] = _workspace_size
    _FUNCTIONS[f"cudnnFindConvolution{_direction}AlgorithmEx"] = _find
    _FUNCTIONS[f"cudnnConvolution{_direction}"] = functools.partial(_convolution, _made)
