"""Launching jobs from tests. A job in `jobs/` runs many checks, since starting its ranks is most of the cost."""

import importlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import cuda_rig
import pytest

JOBS = Path(__file__).parent / "jobs"
SPORO = [sys.executable, "-m", "sporo"]


def launch(folder, *arguments, ranks=2, timeout=300, **variables):
    command = [*SPORO, "launch", "--worker_num", str(ranks), "--bind_core", "False", *map(str, arguments)]
    environment = os.environ | variables
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=timeout, check=False
    )


def run_job(folder, name, *checks, ranks=2, **variables):
    """Run the named checks of a job, or all of them, and see that every rank came to the end."""
    done = launch(
        folder, "--cluster_time_out", 120, JOBS / f"{name}.py", *checks, ranks=ranks, timeout=800, **variables
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-6000:]
    assert done.stdout.count("all checks passed") == ranks
    return done


def require_gpus(count):
    """NCCL needs a GPU for each rank. The rig has enough."""
    cuda_rig.require_tools()
    if cuda_rig.IS_REAL and (found := importlib.import_module("cupy").cuda.runtime.getDeviceCount()) < count:
        pytest.skip(f"it needs {count} GPUs, and this machine has {found}")


def script(folder, source, name="program.py"):
    (folder / name).write_text(textwrap.dedent(source), encoding="utf-8")
    return folder / name
