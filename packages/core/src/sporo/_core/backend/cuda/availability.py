"""Whether this machine can use a GPU, and if not, what would fix it."""

from __future__ import annotations

from typing import Any

INSTALL = "install sporo-core with its extra [cuda12] or [cuda13], as `nvidia-smi` shows for the driver"
_NO_DEVICE = 100  # cudaErrorNoDevice


def working_cupy() -> Any:
    """CuPy, on a machine with a driver that suits it and a GPU. Otherwise a RuntimeError of one line."""
    try:
        import cupy
    except ImportError as error:
        reason = "is not installed" if error.name == "cupy" else f"does not load ({_first_line(error)})"
        raise RuntimeError(f"GPU: CuPy {reason}; {INSTALL}.") from None
    runtime = cupy.cuda.runtime
    driver, wanted = runtime.driverGetVersion() // 1000, runtime.runtimeGetVersion() // 1000
    if not driver:
        raise RuntimeError("GPU: no NVIDIA driver was found; install one (in Docker, run with --gpus all), or use CPU.")
    if driver < wanted:
        other = f", or replace cupy-cuda{wanted}x by sporo-core[cuda{driver}]" if driver >= 12 else ""
        raise RuntimeError(f"GPU: the driver is for CUDA {driver}, but CuPy needs {wanted}; update the driver{other}.")
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        fix = "check CUDA_VISIBLE_DEVICES" if error.status == _NO_DEVICE else "check that `nvidia-smi` works"
        raise RuntimeError(f"GPU: the driver offers no device ({_first_line(error)}); {fix}.") from None
    return cupy


def device_count() -> int:
    try:
        return int(working_cupy().cuda.runtime.getDeviceCount())
    except RuntimeError:
        return 0


def _first_line(error: Exception) -> str:
    return next((line.strip() for line in str(error).splitlines() if line.strip("= ")), type(error).__name__)
