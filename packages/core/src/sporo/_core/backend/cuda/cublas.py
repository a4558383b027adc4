"""Strided batches of matrix products, by cuBLAS."""

from __future__ import annotations

import functools
import threading
from typing import Any, NamedTuple

import numpy as np

from sporo._core.backend.cuda.device import Device
from sporo._core.backend.cuda.libraries import Library

SIGNATURES = {
    "cublasCreate_v2": "p",
    "cublasSetStream_v2": "pp",
    "cublasSetWorkspace_v2": "ppz",
    "cublasSetMathMode": "pi",
    "cublasGemmStridedBatchedEx": "piiiiippiilpiilppiiliii",
}
CONSTANTS = {
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_64F": 70,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
    "CUBLAS_GEMM_DEFAULT": -1,
    "CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION": 16,
    "CUDA_R_32F": 0,
    "CUDA_R_64F": 1,
    "CUDA_R_16F": 2,
    "CUDA_C_32F": 4,
    "CUDA_C_64F": 5,
    "CUDA_R_16BF": 14,
}
# For each dtype: cuBLAS's name for it, the type of its sums, and that of alpha and beta.
TYPES = {
    "float16": ("CUDA_R_16F", "CUBLAS_COMPUTE_32F", np.float32),
    "bfloat16": ("CUDA_R_16BF", "CUBLAS_COMPUTE_32F", np.float32),
    "float32": ("CUDA_R_32F", "CUBLAS_COMPUTE_32F", np.float32),
    "float64": ("CUDA_R_64F", "CUBLAS_COMPUTE_64F", np.float64),
    "complex64": ("CUDA_C_32F", "CUBLAS_COMPUTE_32F", np.complex64),
    "complex128": ("CUDA_C_64F", "CUBLAS_COMPUTE_64F", np.complex128),
}
_ONE_AND_ZERO = {name: np.array([1, 0], scale) for name, (_, _, scale) in TYPES.items()}


class Matrices(NamedTuple):
    """A batch of row-major matrices, or with `is_transposed` of column-major ones. Strides count items."""

    is_transposed: bool
    leading: int
    stride: int


class Gemm(NamedTuple):
    """Dense (count, m, n) results of a (m, k) times b (k, n)."""

    count: int  # type: ignore[assignment]
    m: int
    k: int
    n: int
    a: Matrices
    b: Matrices
    dtype: str
    result_dtype: str
    allows_tf32: bool


class Cublas:
    def __init__(self, device: Device) -> None:
        device.activate()
        self._library = Library("cublas", SIGNATURES, "cublasGetStatusString")
        self._handle = self._library.created("cublasCreate_v2")
        self._library.cublasSetMathMode(self._handle, CONSTANTS["CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION"])
        # With a workspace of ours, cuBLAS allocates nothing during a capture. NVIDIA recommends these sizes.
        self._workspace = device.memory.allocate(2**20 * (32 if device.properties["major"] >= 9 else 4))
        self._stream: int | None = None
        self._lock = threading.Lock()

    def multiply(self, gemm: Gemm, a: int, b: int, out: int, stream: Any) -> None:
        """cuBLAS is column-major, and so sees every matrix transposed: it makes out^T = b^T a^T."""
        kind, compute, _ = TYPES[gemm.dtype]
        compute = "CUBLAS_COMPUTE_32F_FAST_TF32" if gemm.allows_tf32 and gemm.dtype == "float32" else compute
        scales, library = _ONE_AND_ZERO[gemm.dtype], self._library
        with self._lock:
            if self._stream != stream.ptr:
                library.cublasSetStream_v2(self._handle, stream.ptr)  # which forgets the workspace
                library.cublasSetWorkspace_v2(self._handle, self._workspace.address, self._workspace.nbytes)
                self._stream = stream.ptr
            library.cublasGemmStridedBatchedEx(
                self._handle,
                *[CONSTANTS["CUBLAS_OP_T" if each.is_transposed else "CUBLAS_OP_N"] for each in (gemm.b, gemm.a)],
                *(gemm.n, gemm.m, gemm.k),
                scales.ctypes.data,
                *(b, CONSTANTS[kind], gemm.b.leading, gemm.b.stride),
                *(a, CONSTANTS[kind], gemm.a.leading, gemm.a.stride),
                scales.ctypes.data + scales.itemsize,
                *(out, CONSTANTS[TYPES[gemm.result_dtype][0]], gemm.n, gemm.m * gemm.n),
                gemm.count,
                CONSTANTS[compute],
                CONSTANTS["CUBLAS_GEMM_DEFAULT"],
            )


cublas_of = functools.cache(Cublas)
