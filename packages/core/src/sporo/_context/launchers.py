"""What the program that started this process says about the job, through the environment."""

from __future__ import annotations

import os
from typing import NamedTuple


class Launch(NamedTuple):
    launcher: str = ""
    size: int = 1
    rank: int = 0
    local_rank: int = 0  # among the ranks of this host
    has_mpi: bool = False  # whether MPI can join its processes


# The variables of the size, the rank and the local rank. An inner launcher comes before one that may have started it.
_VARIABLES = [
    ("mpiexec", "PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID", True),
    ("mpiexec", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", True),
    ("torchrun", "WORLD_SIZE", "RANK", "LOCAL_RANK", False),
    ("a launcher on each node", "MS_WORKER_NUM", "RANK_ID", "DEVICE_ID", False),
    ("srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID", True),  # a batch script has no step
]


def launched() -> Launch:
    """The largest job that this process is a rank of. With no launcher, that is a job of one."""
    found = [
        Launch(launcher, _number(size), _number(rank), _number(local if local in os.environ else rank), has_mpi)
        for launcher, size, rank, local, has_mpi in _VARIABLES
        if size in os.environ and rank in os.environ
    ]
    return max([Launch(), *found], key=lambda launch: launch.size)


def _number(variable: str) -> int:
    text = os.environ[variable].strip()
    if not text.isdecimal():
        raise ValueError(f"The environment variable {variable} must be a whole number, not {text!r}.")
    return int(text)
