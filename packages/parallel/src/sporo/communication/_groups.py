"""The ranks of a job, and their groups."""

from __future__ import annotations

import os
import socket
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from sporo import get_context, set_context
from sporo._core.extension import Launch, launched, register_job, settings
from sporo.communication._communicator import CommunicationError, Communicator
from sporo.communication._failure import ExitGuard
from sporo.communication._mpi import start_mpi
from sporo.communication._nccl import gpu_count, nccl_alone, nccl_beside

WORLD = HCCL_WORLD_COMM_GROUP = "hccl_world_group"
NCCL_WORLD_COMM_GROUP, MCCL_WORLD_COMM_GROUP = "nccl_world_group", "mccl_world_group"
_WORLD_NAMES = (WORLD, NCCL_WORLD_COMM_GROUP, MCCL_WORLD_COMM_GROUP, None)
_DEFAULT_TIMEOUT = 600.0
_JOINED = "SPORO_RANK_PROCESS"  # tells the children of a rank that they are not it


class GlobalComm:
    """What `init` has set up. Read its attributes from the class.

    `INITED` says whether this process has joined a job. `BACKEND` is "mccl" on the CPU and "nccl" on GPUs.
    `WORLD_COMM_GROUP` is the name of the group of all ranks, for any call that takes a `group`.

    >>> communication.init()
    >>> communication.GlobalComm.INITED, communication.GlobalComm.WORLD_COMM_GROUP
    (True, 'mccl_world_group')
    >>> communication.release()
    """

    BACKEND = "mccl"
    WORLD_COMM_GROUP = WORLD
    INITED = False
    CHECK_ENVS = True


class Group:
    """Ranks, by their numbers in the job. Its Communicators are made at first use, which only members come to."""

    def __init__(self, world: World, ranks: tuple[int, ...], timeout: float) -> None:
        self.world, self.ranks, self.size, self.timeout = world, ranks, len(ranks), timeout
        self._communicators: dict[bool, Communicator] = {}

    @property
    def rank(self) -> int:
        return self.position("this process", self.world.rank)

    def position(self, what: str, rank: int) -> int:
        if type(rank) is not int or rank not in self.ranks:
            raise ValueError(f"{what} is rank {rank!r}, which is not in the group of ranks {list(self.ranks)}.")
        return self.ranks.index(rank)

    def engine(self, on_gpu: bool = False) -> Communicator:
        if os.getpid() != self.world.process:
            raise CommunicationError("A process that a rank has started, such as a data worker, cannot communicate.")
        if on_gpu not in self._communicators:
            self._communicators[on_gpu] = self._for_gpus() if on_gpu else self._for_hosts()
        return self._communicators[on_gpu]

    def _for_hosts(self) -> Communicator:
        whole = self.world.engines[0]
        is_whole = (self.ranks, self.timeout) == (whole.ranks, whole.timeout)
        return whole if is_whole else whole.subgroup(self.ranks, self.timeout)

    def _for_gpus(self) -> Communicator:
        if not self.world.has_mpi:
            return self.engine()
        self.world.engines.append(nccl_beside(self.engine(), len(set(self.world.hosts)) == 1))
        return self.world.engines[-1]

    def meet(self, what: str, number: int = 0) -> list[int]:
        return [number] if self.size == 1 else self.engine().meet(what, number)

    def share(self, what: str, item: Any) -> list[Any]:
        return [item] if self.size == 1 else self.engine().share(what, item)

    def __repr__(self) -> str:
        return f"ranks {list(self.ranks)}"


class World:
    """This process's part in a job. It lasts until the process ends, since MPI cannot start twice."""

    def __init__(self, launch: Launch, timeout: float) -> None:
        self.rank, self.size, self.timeout = launch.rank, launch.size, timeout
        # A spawned worker imports the main module again. It may know its rank, but MPI would kill it for joining.
        self.process = int(os.environ.get(_JOINED, os.getpid()))
        self.has_mpi, self.engines = launch.has_mpi, list[Communicator]()  # the first joins all ranks
        self._groups: dict[tuple[tuple[int, ...], float], Group] = {}
        self.last_rites: list[Callable[[World], None]] = []  # for when the job ends
        self.named: dict[str, Group] = {}
        self.everyone = self.group(range(self.size))
        facts = [(socket.gethostname(), uuid.uuid4().hex)] * self.size
        if self.size > 1 and self.process == os.getpid():
            self._connect(launch)
            os.environ[_JOINED] = str(self.process)
            facts = self.everyone.share("init", facts[0])
        self.hosts, self.identity = [host for host, _ in facts], facts[0][1]

    def _connect(self, launch: Launch) -> None:
        if not launch.has_mpi and settings.gpu is None:
            raise CommunicationError(
                f"init: MPI carries CPU tensors, and cannot join the {self.size} processes that {launch.launcher} "
                f"started. Use `sporo launch --worker_num {self.size} script.py`, once, with `--hosts` for several "
                'machines. For GPUs, set device_target="GPU" before init().'
            )
        engine = start_mpi(self.timeout) if launch.has_mpi else nccl_alone(self.rank, self.size, self.timeout)
        self.engines.append(engine)
        ExitGuard(self.rank, self._leave, self._abort)
        if engine.size != self.size:
            raise CommunicationError(
                f"init: {launch.launcher} started {self.size} processes, but MPI sees {engine.size}. The launcher "
                "must be that of mpi4py's MPI. Use `sporo launch`, or with Slurm `srun --mpi=pmi2`."
            )

    def _leave(self) -> None:
        for engine in reversed(self.engines):
            engine.close()
        for rite in self.last_rites:
            rite(self)

    def _abort(self, status: int) -> None:
        for engine in self.engines:
            engine.abort(status)
        for rite in self.last_rites:
            rite(self)

    def group(self, ranks: Sequence[int], timeout: float | None = None) -> Group:
        key = tuple(ranks), timeout or self.timeout
        if key not in self._groups:
            self._groups[key] = Group(self, *key)
        return self._groups[key]


_world: World | None = None


def joined(backend_name: str | None, timeout: float | None) -> World:
    global _world
    launch, backend = launched(), "mccl" if settings.gpu is None else "nccl"
    if backend_name not in (None, backend):
        raise ValueError(
            f"init: on {settings.target}, backend_name must be {backend!r} or None, not {backend_name!r}. "
            'The engine follows device_target: "mccl" is MPI, for the CPU, and "nccl" is for GPUs.'
        )
    seconds = checked_timeout("init", os.environ.get("MS_TOPO_TIMEOUT") if timeout is None else timeout)
    if _world is None or _world.size == 1:
        _choose_own_gpu(launch)
        _world = World(launch, seconds or _DEFAULT_TIMEOUT)
    elif timeout not in (None, _world.timeout):
        raise ValueError(f"init: the job has started with a timeout of {_world.timeout:g} s, which cannot change.")
    if settings.gpu is not None and _world.size > 1 and _world.process == os.getpid():
        _world.everyone.engine(on_gpu=True)  # it takes all ranks to start NCCL, and its first use may be between two
    GlobalComm.BACKEND, GlobalComm.WORLD_COMM_GROUP, GlobalComm.INITED = backend, f"{backend}_world_group", True
    return _world


def _choose_own_gpu(launch: Launch) -> None:
    if settings.gpu is not None and launch.size > 1 and not get_context("device_id"):
        set_context(device_id=launch.local_rank % gpu_count())


def checked_timeout(call: str, timeout: Any) -> float | None:
    try:
        seconds = None if timeout is None else float(getattr(timeout, "total_seconds", lambda: timeout)())
    except (TypeError, ValueError):
        seconds = 0.0
    if seconds is not None and not 0 < seconds < 1e9:
        raise ValueError(f"{call}: the timeout must be a positive number of seconds, not {timeout!r}.")
    return seconds


def release() -> None:
    """Leave the job: forget the named groups, and train alone from here on.

    `init` may be called again afterwards. A script need not call this before it ends.

    >>> communication.init()
    >>> communication.release()
    >>> communication.GlobalComm.INITED
    False
    """
    if _world is not None:
        _world.named.clear()
    GlobalComm.INITED = False
    register_job(None)


def world(call: str) -> World:
    if _world is None or not GlobalComm.INITED:
        raise RuntimeError(f"{call}: this process has not joined a job. Call communication.init() first.")
    return _world


def group_named(call: str, name: str | None) -> Group:
    job = world(call)
    if not isinstance(name, str | None):
        raise TypeError(f"{call}: group must be the name of a group, not {name!r}.")
    if name in _WORLD_NAMES:
        return job.everyone
    if name not in job.named:
        raise ValueError(f"{call}: there is no group {name!r}. Make it with create_group.")
    return job.named[name]


def own_group(call: str, name: str | None) -> Group:
    group = group_named(call, name)
    group.position(f"{call}: this process", group.world.rank)
    return group


def add_group(call: str, name: str, ranks: Sequence[int], timeout: float | None = None) -> None:
    job = world(call)
    if not isinstance(name, str) or not isinstance(ranks, list | tuple | range):
        raise TypeError(f"{call}: a group needs a name and a list of ranks, not {name!r} and {ranks!r}.")
    if not ranks or any(type(rank) is not int or not 0 <= rank < job.size for rank in ranks):
        raise ValueError(f"{call}: the ranks must be ints from 0 to {job.size - 1}, not {ranks!r}.")
    if len(set(ranks)) != len(ranks):
        raise ValueError(f"{call}: the ranks {ranks!r} list one of them twice.")
    group = job.group(ranks, timeout)
    if name in _WORLD_NAMES or job.named.setdefault(name, group) is not group:
        raise ValueError(f"{call}: the name {name!r} is taken by another group.")


def create_group(group: str, rank_ids: Sequence[int], options: None = None) -> None:
    """Give the name `group` to some of the job's ranks, so that a collective can run among only them.

    Each member must call it, with the same `rank_ids`. These are ranks in the whole job, and a rank's position in the
    list becomes its rank in the group. `options` are for Ascend, and must be None.

    >>> communication.init()
    >>> communication.create_group("first", [0])
    >>> communication.get_group_size("first")
    1
    >>> communication.release()
    """
    if options is not None:
        raise ValueError("create_group: options are for Ascend's library, and must be None.")
    add_group("create_group", group, rank_ids)


def destroy_group(group: str) -> None:
    """Forget a group that `create_group` made."""
    if group in _WORLD_NAMES:
        raise ValueError("destroy_group: the group of all ranks cannot be destroyed; call release().")
    del group_named("destroy_group", group).world.named[group]
    settings.invalidate_programs()


def get_rank(group: str = WORLD) -> int:
    """Return this process's rank: its number, from 0, in the whole job or in the named `group`.

    Call `init` first. A script that is run without a launcher is rank 0. Use the rank as a dataset's `shard_id`, or to
    print from only one process.

    >>> communication.init()
    >>> communication.get_rank()
    0
    >>> communication.release()
    """
    return own_group("get_rank", group).rank


def get_group_size(group: str = WORLD) -> int:
    """Return the number of processes in the whole job, or in the named `group`.

    Call `init` first. For a script that is run without a launcher, it is 1. Use it as a dataset's `num_shards`.

    >>> communication.init()
    >>> communication.get_group_size()
    1
    >>> communication.release()
    """
    return group_named("get_group_size", group).size


def _on_this_host(group: Group) -> list[int]:
    hosts = group.world.hosts
    return [rank for rank in group.ranks if hosts[rank] == hosts[group.world.rank]]


def get_local_rank(group: str = WORLD) -> int:
    """Return this process's number, from 0, among the ranks of the job or of `group` that run on its own machine.

    In a job of two machines with four processes each, rank 5 has the local rank 1. Call `init` first.

    >>> communication.init()
    >>> communication.get_local_rank()
    0
    >>> communication.release()
    """
    found = own_group("get_local_rank", group)
    return _on_this_host(found).index(found.world.rank)


def get_local_rank_size(group: str = WORLD) -> int:
    """How many ranks of the group are on this machine."""
    return len(_on_this_host(group_named("get_local_rank_size", group)))


def get_process_group_ranks(group: str | None = None) -> list[int]:
    """The members of the group, by their numbers in the job."""
    return list(group_named("get_process_group_ranks", group).ranks)


def get_group_rank_from_world_rank(world_rank_id: int, group: str) -> int:
    """The number that a rank of the job has in a group."""
    call = "get_group_rank_from_world_rank"
    return group_named(call, group).position(f"{call}: world_rank_id", world_rank_id)


def get_world_rank_from_group_rank(group: str, group_rank_id: int) -> int:
    """The number that a rank of a group has in the job."""
    found = group_named("get_world_rank_from_group_rank", group)
    return found.ranks[checked_position("get_world_rank_from_group_rank", "group_rank_id", group_rank_id, found)]


def checked_position(call: str, name: str, position: int, group: Group) -> int:
    if type(position) is not int or not 0 <= position < group.size:
        raise ValueError(f"{call}: {name} must be from 0 to {group.size - 1}, the group's ranks, not {position!r}.")
    return position
