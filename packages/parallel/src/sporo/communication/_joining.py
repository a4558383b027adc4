"""`init`, which also gives sporo-nn the job to train in."""

from sporo._core.extension import register_job
from sporo.communication._groups import joined


def init(backend_name: str | None = None, *, timeout: float | None = None) -> None:
    """Join the other processes of the job. With no launcher, the job is this one process and nothing is opened.

    CPU tensors go through MPI, which MindSpore calls "mccl", and GPU tensors through "nccl". `backend_name` only checks
    that this is the engine in use. A collective fails after `timeout` seconds: by default the launcher's
    `--cluster_time_out`, or 600. From here on, an uncaught exception in one rank ends them all.

    For GPUs, call `set_device("GPU")` first. Each rank needs a GPU of its own, and gets the one of its local rank.

    >>> communication.init()
    >>> communication.get_rank(), communication.get_group_size()
    (0, 1)
    >>> communication.release()
    """
    from sporo.parallel._job import Job  # which is built on this package

    register_job(Job(joined(backend_name, timeout)))
