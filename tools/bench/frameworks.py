"""Who is timed, and the environment that each runs in."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


class Unavailable(Exception):
    """A framework could not be installed or run. The text says why."""


@dataclass(frozen=True)
class Framework:
    title: str
    module: str  # its file in this folder
    requirements: tuple[str, ...]  # none for sporo, which runs in the driver's own environment
    rows: dict[str, tuple[str, ...]]  # the variants behind each row of a table; the fastest counts
    first_result: str  # imports it and computes something


FRAMEWORKS = {
    "sporo": Framework(
        title="sporo",
        module="on_mindspore",
        requirements=(),
        rows={"sporo": ("jit",), "sporo PyNative": ("PyNative",)},
        first_result="import sporo as ms; print((ms.Tensor([1.0]) + 1).asnumpy())",
    ),
    "torch": Framework(
        title="PyTorch",
        module="on_torch",
        requirements=("torch==2.13.0", "numpy", "pillow", "transformers"),
        rows={
            "PyTorch eager": ("eager", "eager, channels-last"),
            "PyTorch compiled": ("compiled", "compiled, channels-last"),
            "PyTorch compiled, CUDA graphs": ("compiled, CUDA graphs", "compiled, CUDA graphs, channels-last"),
        },
        first_result="import torch; print((torch.tensor([1.0]) + 1).numpy())",
    ),
    "jax": Framework(
        title="JAX",
        module="on_jax",
        requirements=("jax", "optax"),
        rows={"JAX": ("jit",)},
        first_result="import jax.numpy as jnp; print(jnp.array([1.0]) + 1)",
    ),
    "mindspore": Framework(
        title="MindSpore",
        module="on_mindspore",
        requirements=("mindspore==2.10.0",),
        rows={"MindSpore": ("graph", "graph, default pool", "jit, default pool", "PyNative, default pool")},
        first_result="import mindspore as ms; print((ms.Tensor([1.0]) + 1).asnumpy())",
    ),
}


def interpreter(name: str, environments: Path | None) -> str:
    """The Python that has a framework. A peer's environment is made the first time, and kept. None means this one."""
    requirements = FRAMEWORKS[name].requirements
    if not requirements or environments is None:
        return sys.executable
    python = str(environments / name / "bin/python")
    if not Path(python).exists():
        run([sys.executable, "-m", "venv", str(environments / name)])
    run([python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *requirements])
    return python


def run(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise Unavailable(failure(done.stderr, done.returncode))


def failure(log: str, status: int) -> str:
    """Say in one line why a process failed."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    errors = [line for line in lines if "error" in line.lower()]
    return f"exit status {status}: {(errors or lines or ['no output'])[-1][:200]}"
