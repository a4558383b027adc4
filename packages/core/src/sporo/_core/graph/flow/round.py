"""Tracing one turn of a loop, and finding out whether it can stand for all the turns."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from sporo._core.autodiff.custom import CustomGradient
from sporo._core.base import check, tree
from sporo._core.base.symbolic.numbers import Symbolic, plain
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import running_on
from sporo._core.dispatch.primitive import Primitive
from sporo._core.dispatch.views import root_of
from sporo._core.graph.flow.body import Body, Unfit, base_layer, entered, trace_for_bodies
from sporo._core.graph.flow.primitives import Flow
from sporo._core.graph.flow.turns import Numbers, Turn
from sporo._core.graph.flow.watching import BodyWatcher
from sporo._core.graph.guards import SCALARS, fingerprint
from sporo._core.graph.ir import Var
from sporo._core.graph.signature import mutable_containers
from sporo._core.graph.trace import Slot
from sporo._core.primitives.elementwise import conform
from sporo._core.primitives.writes import assign
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, box, spec_of
from sporo._core.tensor.value import Value

ATTEMPTS = 3  # the first turns may differ from the rest, as when a sum starts from a Python 0
Step = Callable[[Any, Any], tuple[Any, Any]]  # (what is carried, an item) -> what is carried next, and a result


class Items(NamedTuple):
    """What the turns are given: the first one's item, and for each of its leaves that differs, all of them."""

    first: Any = None
    columns: Sequence[Box | list[Box] | Numbers | None] = (None,)


class Ran(NamedTuple):
    """A turn that has become ordinary nodes of the outer trace."""

    carry: Any
    result: Any


@dataclasses.dataclass
class Round:
    """A turn that stands for all. `carried` are the slots that it changes, and `outputs` their next values."""

    body: Body
    carry: tuple[list[Any], tree.Structure]  # the leaves from before the loop
    result: tuple[list[Any], tree.Structure]
    result_values: list[Value]  # of its tensors
    carried: list[Slot]
    outputs: list[Value]
    replaced: list[int]  # the leaves that the first of those slots stand for. The others are written in place
    scanned: dict[Var, Any]  # the inputs for the item's tensors, and their columns

    def starts(self) -> list[Value]:
        return [self.body.sources[slot.var] for slot in self.carried]

    def finish(self, values: Sequence[Value]) -> Any:
        """What is carried after the last turn, given the last values of the slots."""
        leaves, structure = self.carry
        leaves = leaves.copy()
        for at, value in zip(self.replaced, values, strict=False):
            leaves[at] = box(value)
        write_back(self.carried[len(self.replaced) :], values[len(self.replaced) :])
        return tree.unflatten(structure, iter(leaves))


def write_back(slots: Sequence[Slot], values: Sequence[Value]) -> None:
    with running_on(base_layer()):
        for slot, value in zip(slots, values, strict=False):
            assign(slot.tensor, box(value))


def applied(primitive: Primitive, operands: Sequence[Value]) -> tuple[Value, ...]:
    with running_on(layer := base_layer()):
        return layer.apply(primitive, operands)


def is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, Box) and spec_of(leaf).dtype is not dtypes.string


def is_alike(a: Any, b: Any) -> bool:
    """Whether one graph can give either leaf."""
    if not (is_tensor(a) and is_tensor(b)):
        return fingerprint(a) == fingerprint(b)
    return (spec_of(a).shape, spec_of(a).dtype, spec_of(a).device) == (
        spec_of(b).shape,
        spec_of(b).dtype,
        spec_of(b).device,
    )


def can_be_kept(body: Body, results: Sequence[Value]) -> bool:
    """What every body must meet."""
    written = [slot for slot in body.slots.values() if slot.is_written]
    used = {var for node in body.nodes for var in node.inputs}
    used.update(value.buffer for value in (*results, *[slot.value for slot in written]))
    for slot in written:
        if slot.value.spec is not slot.var.spec or (body.has_been_read and slot.var in body.known):
            return False
    for node in body.nodes:
        primitive = node.primitive
        # A gradient may run the body again, and runs no Python. Mixed precision must see where an angle comes from.
        is_needed_effect = (
            primitive.has_effect and not isinstance(primitive, Flow) and not used.isdisjoint(node.outputs)
        )
        if is_needed_effect or isinstance(primitive, CustomGradient) or (primitive.is_periodic and body.joined):
            return False
    return not (body.is_unfit or body.symbols.pinned)


def trace_round(step: Step, carry: Any, items: Items, is_real: bool, users_code: Sequence[Any]) -> Round | Ran | None:
    """None if it cannot be kept and is not real, and then it has left no mark. `users_code` may have side effects."""
    body, (leaves, structure) = Body(is_real), tree.flatten((carry, items.first))
    count = len(leaves) - len(items.columns)
    for leaf in filter(is_tensor, leaves):
        read(leaf)  # a view is derived in the sight of every layer
    try:
        with entered(body):
            columns = [*[None] * count, *items.columns]
            given = [
                body.argument(leaf)
                if is_tensor(leaf) and (at < count or column is not None)
                else leaf
                if column is None
                else Turn(body.symbols, column)  # type: ignore[arg-type]
                for at, (leaf, column) in enumerate(zip(leaves, columns, strict=True))
            ]
            nest = tree.unflatten(structure, iter(given))
            with _Copies(body, nest, (carry, items.first)) as copies, _watching(body, users_code, leaves):
                after, result = step(*nest)
            if not body.has_given_up:
                kept = _as_round(body, carry, given, items, after, result)
                if kept is not None and not body.has_given_up:
                    return kept
            body.give_up()
    except Unfit as unfit:
        if unfit.body is not body:
            raise
        return None
    return Ran(copies.outside(after), copies.outside(result))


def _as_round(body: Body, carry: Any, given: list[Any], items: Items, after: Any, result: Any) -> Round | None:
    (before, structure), (leaves, new_structure), results = map(tree.flatten, (carry, after, result))
    for leaf in (*leaves, *results[0]):
        if isinstance(leaf, Symbolic) and leaf._symbols is body.symbols:
            plain(leaf)
    if new_structure != structure or not all(map(is_alike, before, leaves)):
        return None
    if not all(is_tensor(leaf) or isinstance(leaf, SCALARS) for leaf in results[0]):
        return None
    replaced = [at for at, leaf in enumerate(leaves) if is_tensor(leaf) and leaf is not given[at]]
    carried = [body.slots[id(given[at])] for at in replaced]
    outputs = [read(conform(leaves[at], spec_of(given[at]))) for at in replaced]
    values = [read(leaf) for leaf in results[0] if is_tensor(leaf)]
    pairs = zip(given[len(before) :], items.columns, strict=True)
    scanned: dict[Var, Any] = {
        body.slots[id(leaf)].var: column for leaf, column in pairs if column is not None and is_tensor(leaf)
    }

    # A tensor that is written in place must be the same one in every turn, and be known by no other name.
    written = [slot for slot in body.slots.values() if slot.is_written]
    passed_on = [*[leaves[at] for at in replaced], *filter(is_tensor, results[0])]
    shown = [body.slots.get(id(root_of(leaf))) for leaf in passed_on]
    if any(slot and slot.is_written for slot in (*carried, *shown)) or any(slot.var in scanned for slot in written):
        return None
    roots = {id(root_of(x)) for column in scanned.values() for x in (column if type(column) is list else [column])}
    if any(id(root_of(slot.tensor)) in roots for slot in written) or not can_be_kept(body, outputs + values):
        return None
    outputs += [slot.value for slot in written]
    return Round(body, (before, structure), results, values, carried + written, outputs, replaced, scanned)


@contextlib.contextmanager
def _watching(body: Body, users_code: Sequence[Any], leaves: Sequence[Any]) -> Iterator[None]:
    """Give up the body if its Python does more than compute."""
    if not users_code:
        yield
        return
    trace: Any = trace_for_bodies()
    watcher = BodyWatcher(body, is_strict=trace.may_run and not body.is_real)
    for each in (*users_code, *[leaf for leaf in leaves if not is_tensor(leaf)]):
        watcher.reach(each, "the loop's state")
    try:
        with watcher:
            yield
    finally:
        if trace.exit and trace.on_exit:
            trace.on_exit()
    if (changed := watcher.guards.broken()) and watcher.is_strict:
        problem = f"the loop's body changed {changed[0].label} while it was traced, though this call may not run it"
        raise check.error(RuntimeError, f"{problem}. Keep changing state in a Parameter.")
    if changed or watcher.has_effect or watcher.catches_errors:
        body.give_up()


class _Copies:
    """The lists and dicts that a body is given hold its stand-ins. A change to one must reach the original."""

    def __init__(self, body: Body, nest: Any, original: Any) -> None:
        self.body, self.pairs = body, list(zip(mutable_containers(nest), mutable_containers(original), strict=True))
        self.before = [_contents(copy) for copy, _ in self.pairs]
        self.originals = {id(copy): each for copy, each in self.pairs}
        self.originals |= {key: body.slots[key].tensor for key in body.stand_ins}

    def __enter__(self) -> _Copies:
        return self

    def __exit__(self, *exception: object) -> None:
        for (copy, original), before in zip(self.pairs, self.before, strict=True):
            if list(map(id, _contents(copy))) != list(map(id, before)):
                self.body.give_up()
                self._fill(original, copy)

    def _fill(self, target: Any, source: Any) -> None:
        if isinstance(target, list):
            target[:] = list(map(self.outside, source))
        else:
            items = {key: self.outside(item) for key, item in source.items()}
            target.clear()
            target.update(items)

    def outside(self, thing: Any) -> Any:
        """With the originals in place of all that stood for them."""
        if id(thing) in self.originals:
            return self.originals[id(thing)]
        if tree.flatten(thing)[1] is None:
            return plain(thing) if isinstance(thing, Symbolic) and thing._symbols is self.body.symbols else thing
        if isinstance(thing, tree.Composite):
            return tree.map_leaves(self.outside, thing)
        if isinstance(thing, tuple):
            return getattr(thing, "_make", type(thing))(map(self.outside, thing))
        self._fill(thing, thing)
        return thing


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)
