"""What is installed, what it runs on, and whether it computes correctly."""

import numpy as np

from sporo import _native
from sporo._mindspore.tables import PACKAGES
from sporo._version import API_VERSION
from sporo.common import Tensor, jit
from sporo.ops import value_and_grad


def run_check() -> None:
    """Print the versions, instruction set, threads and devices, then check a compiled gradient against NumPy.

    Use it to see that an installation works, and to describe it in a bug report.

    >>> ms.run_check()
    version ...
    check            passed: a compiled matrix product and its gradient match NumPy
    """
    for label, value in _facts().items():
        print(f"{label:<17}{value}")
    _check_computation()
    print(f"{'check':<17}passed: a compiled matrix product and its gradient match NumPy")


def _facts() -> dict[str, str]:
    # Imported here because importlib.metadata is slow to load, and `import sporo` loads this file.
    import platform
    from importlib import metadata

    def installed_version(distribution: str) -> str:
        try:
            return metadata.version(distribution)
        except metadata.PackageNotFoundError:
            return "not installed"

    distributions = [f"sporo-{folder}" for folder in ("core", *PACKAGES)]
    return {
        "version": API_VERSION,
        **{name: installed_version(name) for name in distributions},
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "NumPy": np.__version__,
        "instruction set": f"{_native.instruction_set()} (available: {', '.join(_native.instruction_sets())})",
        "threads": f"{_native.thread_count()} (available cores: {_native.available_cores()})",
        "devices": ", ".join(["CPU", *_gpus()]),
    }


def _gpus() -> list[str]:
    from sporo._core.backend.cuda.availability import working_cupy

    try:
        runtime = working_cupy().cuda.runtime
    except RuntimeError as error:
        return [f"no {error}"]
    return [f"GPU:{n} ({runtime.getDeviceProperties(n)['name'].decode()})" for n in range(runtime.getDeviceCount())]


def _check_computation() -> None:
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    weight = np.arange(8, dtype=np.float32).reshape(4, 2) - 3

    def total(weight: Tensor, x: Tensor) -> Tensor:
        product = x @ weight
        return (product * product).sum()

    value, gradient = jit(value_and_grad(total))(Tensor(weight), Tensor(x))
    product = x @ weight  # small whole numbers, so float32 is exact in any order
    for name, found, expected in [("value", value, (product**2).sum()), ("gradient", gradient, 2 * x.T @ product)]:
        if not np.array_equal(found.asnumpy(), expected):
            raise RuntimeError(f"run_check: the {name} is {found.asnumpy()}, but NumPy gives {expected}.")
