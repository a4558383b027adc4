"""Collectives as primitives. They have effects, so no pass drops, merges or reorders them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sporo._core.extension import (
    Buffer,
    Gradients,
    Plan,
    Primitive,
    Reduce,
    Spec,
    conform,
    dtypes,
    eq,
    full,
    plans,
    reshape,
    settings,
    spec_of,
    unchanged,
    vjp_of,
    where,
)
from sporo.common import Tensor
from sporo.communication._communicator import Communicator, Memory
from sporo.communication._groups import Group
from sporo.communication._nccl import Span


class Collective(Primitive):
    """`purpose` goes into the error when the ranks disagree. Operands have the same order of axes on every rank."""

    group: Group
    purpose: str

    has_effect = True
    is_announced = True  # whether every rank of the group takes part

    def infer(self, x: Spec) -> Any:
        return x

    def perform(self, engine: Communicator, *inputs_and_outputs: Any, **_: Any) -> None:
        raise NotImplementedError

    def summary(self) -> str:
        """The name, with the attributes that all ranks must agree on."""
        return self.name

    def described(self, specs: Sequence[Spec]) -> str:
        return " of ".join([self.summary(), *map(repr, specs[:1])]) + f" for {self.purpose}" * bool(self.purpose)

    def carry_out(self, engine: Communicator, what: str, arrays: Sequence[Memory]) -> None:
        if self.is_announced:
            engine.announce(what)
        self.perform(engine, *arrays)


def in_c_order(x: Tensor) -> Tensor:
    return conform(x, spec_of(x).in_c_order())


class AllReduce(Collective):
    operation: str

    writes_over = 0

    def summary(self) -> str:
        return f"AllReduce({self.operation})"

    def perform(self, engine: Communicator, x: Memory, out: Memory) -> None:
        engine.all_reduce(x, out, self.operation)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        total = AllReduce(self.group, "a gradient", "sum")(in_c_order(grad))
        if self.operation == "sum":
            return (total,)
        if self.operation != "prod":
            return (where(eq(x, out), total, 0),)
        # Dividing the product by this rank's factor would fail at zeros.
        factors = AllGather(self.group, "a gradient")(in_c_order(reshape(x, (1, *x.shape))))
        shares: Any = vjp_of(Reduce("prod", (0,), False), total, [factors], [True])[0]
        return (shares[self.group.rank],)


class AllGather(Collective):
    """Joins along the first axis. Like the next two, it takes and gives C order."""

    def infer(self, x: Spec) -> Spec:
        return Spec((x.shape[0] * self.group.size, *x.shape[1:]), x.dtype)

    def perform(self, engine: Communicator, x: Memory, out: Memory) -> None:
        engine.all_gather(x, out)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (ReduceScatter(self.group, "a gradient")(in_c_order(grad)),)


class ReduceScatter(Collective):
    def infer(self, x: Spec) -> Spec:
        return Spec((x.shape[0] // self.group.size, *x.shape[1:]), x.dtype)

    def perform(self, engine: Communicator, x: Memory, out: Memory) -> None:
        engine.reduce_scatter(x, out)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (AllGather(self.group, "a gradient")(in_c_order(grad)),)


class AllToAll(Collective):
    """Entry i of the first axis goes to rank i."""

    def perform(self, engine: Communicator, x: Memory, out: Memory) -> None:
        engine.all_to_all(x, out)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (AllToAll(self.group, "a gradient")(in_c_order(grad)),)


class Broadcast(Collective):
    root: int

    writes_over = 0

    def summary(self) -> str:
        return f"Broadcast from rank {self.group.ranks[self.root]}"

    def perform(self, engine: Communicator, x: Memory, out: Memory) -> None:
        engine.broadcast(x, out, self.root)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        total = AllReduce(self.group, "a gradient", "sum")(in_c_order(grad))
        return (where(self.group.rank == self.root, total, 0),)  # not None: every rank must go on walking back


class Barrier(Collective):
    is_announced = False

    def infer(self) -> tuple[()]:  # type: ignore[override]
        return ()

    def perform(self, engine: Communicator) -> None:
        engine.meet("Barrier")


class Send(Collective):
    """Gives its operand back, as something to differentiate. The gradient is the one that the peer sends."""

    peer: int
    tag: int

    is_announced = False
    writes_over = 0

    def perform(self, engine: Communicator, x: Memory, out: Memory) -> None:
        engine.post(x, self.peer, self.tag)
        engine.copy(x, out)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (Receive(self.group, "a gradient", self.peer, self.tag, spec_of(x))(grad),)


class Receive(Collective):
    """Its operand only ties it to a tape."""

    peer: int
    tag: int
    spec: Spec

    is_announced = False

    def infer(self, anchor: Spec) -> Spec:
        return self.spec

    def perform(self, engine: Communicator, anchor: Memory, out: Memory) -> None:
        engine.receive(out, self.peer, self.tag)

    def vjp(self, grad: Tensor, out: Tensor, anchor: Tensor) -> Gradients:
        Send(self.group, "a gradient", self.peer, self.tag)(in_c_order(grad))
        return (full(anchor.shape, 0, anchor.dtype),)


class Exchange(Collective):
    """Sends each operand to its peer, and meanwhile receives the results."""

    destinations: tuple[int, ...]
    sources: tuple[tuple[int, Spec], ...]

    is_announced = False

    def infer(self, *sent: Spec) -> tuple[Spec, ...]:
        return tuple([spec for _, spec in self.sources])

    def perform(self, engine: Communicator, *arrays: Memory) -> None:
        sends = list(zip(self.destinations, arrays, strict=False))
        receives = list(zip([peer for peer, _ in self.sources], arrays[len(sends) :], strict=True))
        peers = sorted({engine.ranks[peer] for peer, _ in sends + receives})
        engine.exchange(sends, receives, f"a transfer to or from ranks {peers} for {self.purpose}")

    def vjp(self, grads: Sequence[Tensor | None], outs: Sequence[Tensor], *sent: Tensor) -> Gradients:
        back = [full(out.shape, 0, out.dtype) if grad is None else grad for grad, out in zip(grads, outs, strict=True)]
        sources = tuple(zip(self.destinations, map(spec_of, sent), strict=True))
        returning = Exchange(self.group, "a gradient", tuple([peer for peer, _ in self.sources]), sources)
        return tuple(returning(*map(in_c_order, back)))


_under_way: dict[tuple[Group, int], tuple[Memory, Callable[[], None]]] = {}


class StartSum(Collective):
    """Begins an AllReduce in the background. Only the FinishSum of the same `slot` may read its result."""

    slot: int

    writes_over = 0

    def summary(self) -> str:
        return "AllReduce(sum)"

    def carry_out(self, engine: Communicator, what: str, arrays: Sequence[Memory]) -> None:
        x, out = arrays
        engine.copy(x, out)  # a Program may reuse x's memory meanwhile

        def work() -> None:
            engine.announce(what)
            engine.all_reduce(out, out, "sum")

        _under_way[self.group, self.slot] = out, engine.in_background(work)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (AllReduce(self.group, "a gradient", "sum")(in_c_order(grad)),)


class FinishSum(Collective):
    slot: int

    is_announced = False
    writes_over = 0

    def perform(self, engine: Communicator, started: Memory, out: Memory) -> None:
        total, wait = _under_way.pop((self.group, self.slot))
        wait()
        engine.copy(total, out)

    def vjp(self, grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
        return (grad,)


def specs_of(outputs: Spec | tuple[Spec, ...]) -> tuple[Spec, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


def _span(buffer: Any, dtype: Any, size: int) -> Span:
    return Span(buffer.address, size, np.dtype(dtype), buffer)


def _plan(collective: Collective, *specs: Spec) -> Plan:
    """In a Program it reads and writes the arena itself, so nothing is copied."""
    outputs, what, on_gpu = collective.infer(*specs), collective.described(specs), settings.gpu is not None
    layouts = [(dtypes.numpy_type(spec.dtype), spec.size) for spec in (*specs, *specs_of(outputs))]
    allocate: Any = settings.gpu.memory.allocate if on_gpu else Buffer
    view: Any = _span if on_gpu else np.frombuffer

    def into(*buffers: Any) -> None:
        arrays = [view(buffer, *layout) for buffer, layout in zip(buffers, layouts, strict=True)]
        collective.carry_out(collective.group.engine(on_gpu), what, arrays)

    def run(*buffers: Any) -> Any:
        fresh = buffers if type(collective) is FinishSum else [allocate(spec.nbytes) for spec in specs_of(outputs)]
        into(*buffers, *fresh)
        return tuple(fresh) if isinstance(outputs, tuple) else fresh[0]

    return Plan(outputs, run, into=into, stays_on_gpu=on_gpu)


for kind, back_end in itertools.product(Collective.__subclasses__(), ("CPU", "GPU")):
    plans(kind, unchanged, back_end)(_plan)
