"""Strided batches of matrix products, by cuBLASLt."""

from __future__ import annotations

import ctypes
import functools
import threading
import weakref
from typing import Any, NamedTuple

import numpy as np

from sporo._core.backend.cuda.device import Device
from sporo._core.backend.cuda.libraries import Library, LibraryError

SIGNATURES = {
    "cublasLtCreate": "p",
    "cublasLtMatmulDescCreate": "pii",
    "cublasLtMatrixLayoutCreate": "pizzl",
    "cublasLtMatmulPreferenceCreate": "p",
    **{f"cublasLt{kind}SetAttribute": "pipz" for kind in ("MatmulDesc", "MatrixLayout", "MatmulPreference")},
    **{f"cublasLt{kind}Destroy": "p" for kind in ("MatmulDesc", "MatrixLayout", "MatmulPreference")},
    "cublasLtMatmulAlgoGetHeuristic": "pppppppipp",
    "cublasLtMatmul": "ppppppppppppppzp",
}
CONSTANTS = {
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_64F": 70,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUBLAS_STATUS_NOT_SUPPORTED": 15,
    "CUBLASLT_EPILOGUE_BIAS": 4,
    "CUBLASLT_MATMUL_DESC_TRANSA": 3,
    "CUBLASLT_MATMUL_DESC_TRANSB": 4,
    "CUBLASLT_MATMUL_DESC_EPILOGUE": 7,
    "CUBLASLT_MATMUL_DESC_BIAS_POINTER": 8,
    "CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES": 1,
    "CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK": 3,
    "CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES": 5,
    "CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES": 6,
    "CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES": 7,
    "CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES": 8,
    "CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT": 5,
    "CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET": 6,
    "CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE": 2,
    "CUDA_R_32F": 0,
    "CUDA_R_64F": 1,
    "CUDA_R_16F": 2,
    "CUDA_C_32F": 4,
    "CUDA_C_64F": 5,
    "CUDA_R_16BF": 14,
}
# For each dtype: cuBLAS's name for it, the type of its sums, and the dtype of alpha and beta.
TYPES = {
    "float16": ("CUDA_R_16F", "CUBLAS_COMPUTE_32F", "float32"),
    "bfloat16": ("CUDA_R_16BF", "CUBLAS_COMPUTE_32F", "float32"),
    "float32": ("CUDA_R_32F", "CUBLAS_COMPUTE_32F", "float32"),
    "float64": ("CUDA_R_64F", "CUBLAS_COMPUTE_64F", "float64"),
    "complex64": ("CUDA_C_32F", "CUBLAS_COMPUTE_32F", "complex64"),
    "complex128": ("CUDA_C_64F", "CUBLAS_COMPUTE_64F", "complex128"),
}
_ONE_AND_ZERO = {name: np.array([1, 0], scale) for name, (_, _, scale) in TYPES.items()}
_ALIGNMENT = 16  # bytes, of every tensor


class Choice(ctypes.Structure):
    """An algorithm that cuBLASLt suggests."""

    _fields_ = (
        ("algo", ctypes.c_uint64 * 8),
        ("workspaceSize", ctypes.c_size_t),
        ("state", ctypes.c_int),
        ("wavesCount", ctypes.c_float),
        ("reserved", ctypes.c_int * 4),
    )


class Matrices(NamedTuple):
    """A batch of row-major matrices, or with `is_transposed` of column-major ones. Strides count items."""

    is_transposed: bool
    leading: int
    stride: int


class Gemm(NamedTuple):
    """Dense (count, m, n) results of a (m, k) times b (k, n), perhaps plus a bias (n,)."""

    count: int  # type: ignore[assignment]
    m: int
    k: int
    n: int
    a: Matrices
    b: Matrices
    dtype: str
    result_dtype: str
    allows_tf32: bool
    has_bias: bool


class Cublas:
    def __init__(self, device: Device) -> None:
        device.activate()
        self.device, self.library = device, Library("cublasLt", SIGNATURES, "cublasLtGetStatusString")
        self.handle = self.library.created("cublasLtCreate")
        wishes = {
            "MAX_WORKSPACE_BYTES": ctypes.c_uint64(2**20 * (32 if device.properties["major"] >= 9 else 4)),  # NVIDIA's
            "REDUCTION_SCHEME_MASK": _named("CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE"),  # no partial sum is a half
            **{f"MIN_ALIGNMENT_{operand}_BYTES": ctypes.c_int(_ALIGNMENT) for operand in "ABCD"},
        }
        self.preference = self.described(self, "MatmulPreference", "MATMUL_PREF", wishes)

    def described(self, owner: Any, kind: str, prefix: str, attributes: dict[str, Any], *arguments: int) -> int:
        """A descriptor that lives as long as its owner."""
        descriptor = self.library.created(f"cublasLt{kind}Create", *arguments)
        weakref.finalize(owner, getattr(self.library, f"cublasLt{kind}Destroy"), descriptor)
        for name, value in attributes.items():
            attribute = CONSTANTS[f"CUBLASLT_{prefix}_{name}"]
            getattr(self.library, f"cublasLt{kind}SetAttribute")(
                descriptor, attribute, ctypes.byref(value), ctypes.sizeof(value)
            )
        return descriptor

    def product(self, gemm: Gemm) -> Product | None:
        """None where cuBLAS has no way to do it."""
        try:
            return Product(self, gemm)
        except LibraryError as error:
            if error.status != CONSTANTS["CUBLAS_STATUS_NOT_SUPPORTED"]:
                raise
            return None


cublas_of = functools.cache(Cublas)


def _named(constant: str) -> ctypes.c_int:
    return ctypes.c_int(CONSTANTS[constant])


class Product:
    """cuBLAS is column-major, and so sees every matrix transposed: it makes out^T = b^T a^T."""

    def __init__(self, cublas: Cublas, gemm: Gemm) -> None:
        self._cublas, self._gemm, self._lock = cublas, gemm, threading.Lock()
        _, compute, scale = TYPES[gemm.dtype]
        compute = "CUBLAS_COMPUTE_32F_FAST_TF32" if gemm.allows_tf32 and gemm.dtype == "float32" else compute
        options: dict[str, Any] = {
            f"TRANS{name}": _named("CUBLAS_OP_T" if matrices.is_transposed else "CUBLAS_OP_N")
            for name, matrices in zip("AB", (gemm.b, gemm.a), strict=True)
        }
        if gemm.has_bias:  # the choice of an algorithm looks at the pointer's alignment
            options |= {"EPILOGUE": _named("CUBLASLT_EPILOGUE_BIAS"), "BIAS_POINTER": ctypes.c_int64(_ALIGNMENT)}
        kinds = CONSTANTS[compute], CONSTANTS[TYPES[scale][0]]
        self._operation = cublas.described(self, "MatmulDesc", "MATMUL_DESC", options, *kinds)
        self._b, self._a = self._layout(gemm.b, gemm.n, gemm.k), self._layout(gemm.a, gemm.k, gemm.m)
        self._out = self._layout(Matrices(False, gemm.n, gemm.m * gemm.n), gemm.n, gemm.m, gemm.result_dtype)
        self._choice, count = Choice(), ctypes.c_int()
        cublas.device.activate()
        cublas.library.cublasLtMatmulAlgoGetHeuristic(
            *(cublas.handle, self._operation, self._b, self._a, self._out, self._out),
            *(cublas.preference, 1, ctypes.byref(self._choice), ctypes.byref(count)),
        )
        if not count.value:
            raise LibraryError("no algorithm suits", CONSTANTS["CUBLAS_STATUS_NOT_SUPPORTED"])
        self.workspace: int = self._choice.workspaceSize
        self._algorithm, scales = ctypes.addressof(self._choice), _ONE_AND_ZERO[gemm.dtype]
        self._one, self._zero = scales.ctypes.data, scales.ctypes.data + scales.itemsize

    def _layout(self, matrices: Matrices, rows: int, columns: int, dtype: str = "") -> int:
        batch = {"BATCH_COUNT": ctypes.c_int(self._gemm.count), "STRIDED_BATCH_OFFSET": ctypes.c_int64(matrices.stride)}
        kind, shape = (
            TYPES[dtype or self._gemm.dtype][0],
            (columns, rows) if matrices.is_transposed else (rows, columns),
        )
        attributes = batch if self._gemm.count > 1 else {}
        return self._cublas.described(
            self, "MatrixLayout", "MATRIX_LAYOUT", attributes, CONSTANTS[kind], *shape, matrices.leading
        )

    def multiply(self, a: int, b: int, out: int, workspace: int, stream: int) -> None:
        self._cublas.library.cublasLtMatmul(
            *(self._cublas.handle, self._operation, self._one, b, self._b, a, self._a),
            *(self._zero, out, self._out, out, self._out, self._algorithm, workspace, self.workspace, stream),
        )

    def multiply_and_add(self, a: int, b: int, bias: int, out: int, workspace: int, stream: int) -> None:
        with self._lock:
            self._cublas.library.cublasLtMatmulDescSetAttribute(
                self._operation, CONSTANTS["CUBLASLT_MATMUL_DESC_BIAS_POINTER"], ctypes.byref(ctypes.c_int64(bias)), 8
            )
            self.multiply(a, b, out, workspace, stream)
