"""Reverse-mode differentiation: a layer that lists what was computed from the watched tensors, and walks it back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from sporo import _native
from sporo._core.autodiff.entries import Entry, as_tuple, outline_of, positions_read, reads_output
from sporo._core.autodiff.sums import Sums, patched
from sporo._core.autodiff.zeros import keeping_zeros
from sporo._core.base import check
from sporo._core.base.callsite import user_line
from sporo._core.dispatch.bind import operand_of, read
from sporo._core.dispatch.layers import Hooks, Layer, as_one_step, state
from sporo._core.dispatch.primitive import Gradients, Patched, PerOperand, Primitive
from sporo._core.dispatch.sites import GRADIENT, Site, revisited
from sporo._core.primitives.elementwise import Convert, add, full_like
from sporo._core.primitives.gather import Take, TakeAlong
from sporo._core.primitives.shape import Reshape, Slice, Transpose, identity
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, Frozen, Tensor, box
from sporo._core.tensor.device_buffer import STORAGE
from sporo._core.tensor.value import Value

ROOM = 2**22  # bytes of results that a tape simply holds, which is quicker than working out what its rules read
HOOKS = "_gradient_hooks"  # the attribute of a tensor that has any
_REARRANGING, _GATHERS = (Reshape, Transpose), (Take, TakeAlong)
_COMPLEX = dtypes.complex64, dtypes.complex128


def without_shared_memory(layer: Layer, primitive: Primitive, values: Sequence[Value]) -> Sequence[Value]:
    """Copy operands that a NumPy array could change before the backward pass reads them."""
    if primitive.is_alias or type(primitive) is Convert:
        return values
    # To copy all of a tensor for each few entries that are picked from it would make a loop over its rows quadratic.
    first = int(primitive.picks and not getattr(layer, "keeps_everything", False))
    is_shared = lambda value: type(value.buffer) in STORAGE and value.buffer.shared  # noqa: E731
    copies = [layer.apply(Convert(value.spec), (value,)) if is_shared(value) else value for value in values[first:]]
    return (*values[:first], *copies)


def may_overwrite(tensor: Box, primitive: Primitive, others: Sequence[Value]) -> bool:
    """Whether a write into a tensor that gradients flow through can do without the tensor's old data."""
    is_read = 0 in positions_read(primitive.reads, *[True] * (1 + len(others)))
    return not (is_read or tensor._is_parameter or getattr(tensor._value.buffer, "shared", True))


class Tape(_native.Recording, Layer):
    """What it does for every op is in its first base class, in csrc/bindings/tape.cpp."""

    __slots__ = ("below", "entries", "is_paused", "room", "tracked")

    is_tape = has_tape = True
    has_kernels_for_idioms = False  # whether a trace has looked for those
    gets_mere_zeros = False  # as the gradients that it starts from; see zeros.py

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.tracked: set[Value] = set()  # by key, as the hooks are
        self.sources: dict[int, tuple[Box, list[Value]]] = {}  # each watched box, and every Value that it has held
        self.watched: set[Value] = set()  # all those Values
        self.hooks: dict[Value, Hooks] = {}
        self.is_paused = False
        self.keeps_everything = False  # even the data that no rule reads
        self.room = ROOM

    def watch(self, tensor: Box, value: Value | None = None) -> None:
        if isinstance(tensor._link, Frozen):
            tensor._link.refuse(tensor, "trained")
        value = value or read(tensor)
        if (source := self.sources.get(id(tensor))) is None:
            self.sources[id(tensor)] = tensor, [value]
        elif value not in source[1]:
            source[1].append(value)
        self.watched.add(value)
        self.tracked.add(value)

    def key(self, value: Value) -> Value:
        """What the tape knows a Value by: itself if the tape holds it, or else its outline."""
        return value if self.room >= 0 or value in self.tracked else outline_of(value)

    def record(self, primitive: Primitive, values: Sequence[Value], out: Any) -> None:
        """Add an entry for a primitive that has run."""
        tracked, inputs, wanted, kept = self.tracked, [], [], None
        for value in values:
            inputs.append(key := value if value in tracked else self.key(value))
            wanted.append(key in tracked)
        positions = positions_read(None if self.keeps_everything else primitive.reads, *wanted)
        for position in positions:
            if position >= 0 and inputs[position] is not values[position]:
                kept = kept or {}
                kept[inputs[position]] = values[position]
        keys = []
        for number, value in enumerate(out if type(out) is tuple else (out,)):
            keys.append(value if self.room >= 0 or reads_output(positions, number) else outline_of(value))
            self.room -= 0 if value.spec.is_open else value.spec.nbytes
        self.entries.append((primitive, inputs, tuple(keys) if type(out) is tuple else keys[0], state.scope, kept))
        tracked.update(keys)

    def extend(self, other: Tape) -> None:
        """Take from another tape what this one would have recorded. That one has watched at least as much."""
        for entry in other.entries:
            if not self.tracked.isdisjoint(entry[1]):
                self.entries.append(entry)
                self.tracked.update(as_tuple(entry[2]))
        self.hooks.update(other.hooks)
        self.room = min(self.room, other.room)

    def update_in_place(self, tensor: Box, primitive: Primitive, others: Sequence[Value]) -> bool:
        if not self._follows([tensor._value, *others]):
            return self.below.update_in_place(tensor, primitive, others)
        old = self.key(tensor._value)  # if that is the Value itself, it counts as a second owner
        if self.keeps_everything or not may_overwrite(tensor, primitive, others):
            return False
        if not self.below.update_in_place(tensor, primitive, others):
            return False
        self.record(primitive, [old, *others], tensor._value)
        return True

    def write(self, tensor: Box, value: Value) -> None:
        self.below.write(tensor, value)
        if tensor._is_parameter and id(tensor) in self.sources:
            self.watch(tensor, value)

    def trace_ended(self, captured: Sequence[Box]) -> None:
        for tensor in captured:
            if id(tensor) in self.sources:
                self.watch(tensor)

    def missed(self, source: Value, derived: Value) -> bool:
        is_missed = self.key(source) in self.tracked and self.key(derived) not in self.tracked
        return is_missed or self.below.missed(source, derived)

    def join(self, source: Value, twin: Value) -> None:
        if self._follows([source]):
            self.record(identity, [source], twin)
        self.below.join(source, twin)

    def add_hooks(self, value: Value, hooks: Hooks) -> None:
        if self.key(value) in self.tracked:
            self.hooks[self.key(value)] = hooks
        self.below.add_hooks(value, hooks)

    def gradients(
        self, seeds: Iterable[tuple[Value, Tensor]], targets: Sequence[Box], keep: bool = False
    ) -> list[Tensor | None]:
        """The gradient of each watched target, or None where it is zero, given those of some Values.

        Unless `keep` is set, the tape frees its entries as it passes them.
        """
        state.layer.before_backward(self)
        self.is_paused, scope = True, state.scope
        try:
            grads = self._seeded(seeds)
            as_one_step(self._walk_back)(self.entries.copy() if keep else self.entries, grads, keep)
            state.scope = scope
            return [*map(self._total, itertools.repeat(grads), targets)]
        finally:
            self.is_paused, state.scope = False, scope

    def gradients_by_turns(
        self, seeds: Iterable[tuple[Value, Tensor]], turns: Sequence[Sequence[Box]]
    ) -> Iterator[list[Tensor | None]]:
        """`gradients` for one list of targets after another. Each turn walks back only as far as it must.

        The tape must have been left.
        """
        state.layer.before_backward(self)
        first_uses = {id(key): at for at in reversed(range(len(self.entries))) for key in self.entries[at][1]}
        grads, scope, end = self._seeded(seeds), state.scope, len(self.entries)
        for targets in turns:
            held = [value for target in targets if id(target) in self.sources for value in self.sources[id(target)][1]]
            stop = min([first_uses.get(id(value), end) for value in held], default=end)
            due, self.entries = self.entries[stop:], self.entries[:stop]
            try:
                as_one_step(self._walk_back)(due, grads, False)
            finally:
                state.scope = scope
            yield [self._total(grads, target) for target in targets]

    def _seeded(self, seeds: Iterable[tuple[Value, Tensor]]) -> Sums:
        grads = Sums(self.gets_mere_zeros)
        for value, seed in seeds:
            if (key := self.key(value)) in self.tracked:
                self._check_end(key)
                grads.add(key, seed)
        return grads

    def _check_end(self, value: Value) -> None:
        """Rules pass gradients through complex values unconjugated, which is right only between real ends."""
        if (dtype := value.spec.dtype) in _COMPLEX:
            raise check.error(TypeError, f"gradients do not start or end at {dtype} values; use their two parts.")

    def _walk_back(self, entries: list[Entry], grads: Sums, keep: bool) -> None:
        tracked, wholes, pieces = self.tracked, grads.wholes, grads.pieces
        twins: dict[Value, Value] = {}
        caller = None
        while entries:
            primitive, inputs, out, scope, kept = entries.pop()
            if pieces and type(primitive) in _REARRANGING and out in pieces:
                twins = twins or self._first_twins([*entries, (primitive, inputs, out)])
                grads.move_pieces(out, twins[out])
            if type(scope) is Site:
                state.scope = revisited(scope, GRADIENT, caller := caller or user_line())
            elif scope:
                state.scope = scope + GRADIENT
            if type(out) is tuple:
                grad: Any = tuple([self._finished(grads, value, keep) for value in out])
                if all(each is None for each in grad):
                    continue
                grads.has_mere_zeros |= primitive.gives_mere_zeros
            else:
                is_plain = not (keep or pieces or self.hooks or out in self.watched)  # as nearly all are
                if is_plain:
                    tracked.discard(out)
                grad = wholes.pop(out, None) if is_plain else self._finished(grads, out, keep)
                if grad is None:
                    continue
            if type(primitive) is Slice:
                grads.add_piece(inputs[0], primitive.ranges, grad)
                continue
            if type(primitive) in _GATHERS:
                if inputs[0] in tracked:
                    index = operand_of(kept.get(inputs[1], inputs[1]) if kept else inputs[1])
                    grads.add_rows(inputs[0], primitive, index, grad)  # type: ignore[arg-type]
                continue
            if grads.has_mere_zeros:
                primitive = keeping_zeros(primitive)
            if patch := self._pass_back(primitive, inputs, out, kept, grad, grads):
                grad = box(read(grad))  # so that nothing here holds the data
                grads.add(patch[0], patched(grad, *patch[1]))
                del grad, patch

    def _first_twins(self, entries: Iterable[Sequence[Any]]) -> dict[Value, Value]:
        """For each reshape or transpose, the earliest result that is the same.

        A loop that reads `x.T[i]` makes one in every turn. Their slices' gradients are gathered on the first, since to
        pad each to the size of x would be quadratic.
        """
        firsts: dict[tuple[Primitive, Value], Value] = {}
        twins: dict[Value, Value] = {}
        for primitive, inputs, out, *_ in entries:
            if type(primitive) in _REARRANGING:
                is_seen = out in self.watched or out in self.hooks
                twins[out] = out if is_seen else firsts.setdefault((primitive, twins.get(inputs[0], inputs[0])), out)
        return twins

    def _finished(self, grads: Sums, value: Value, keep: bool) -> Tensor | None:
        """A Value's whole gradient, once every use of it has been passed."""
        if value in self.watched:
            return grads.get(value)
        if not keep:
            self.tracked.discard(value)
        grad = grads.pop(value)
        return _hooked(grad, self.hooks[value]) if grad is not None and value in self.hooks else grad

    def _total(self, grads: Sums, target: Box) -> Tensor | None:
        total = None
        for value in self.sources[id(target)][1] if id(target) in self.sources else ():
            if (part := grads.get(value)) is not None:
                self._check_end(value)
                total = part if total is None else add(total, part)
        if total is None:
            return None
        if HOOKS in target.__dict__:
            total = _hooked(total, vars(target)[HOOKS])
        # Rules pass one gradient on to several operands, but each result must be a tensor of its own.
        return Convert(total._value.spec)(total) if getattr(total._value.buffer, "shared", False) else identity(total)


class InnerTape(Tape):
    """Differentiates one step of a longer chain, whose ends may therefore be complex."""

    def _check_end(self, value: Value) -> None:
        pass


def _hooked(grad: Tensor, hooks: Hooks) -> Tensor:
    for hook in list(hooks.values()):
        replacement = hook(grad)
        if replacement is not None:
            if getattr(replacement, "shape", None) != grad.shape:
                raise ValueError(f"register_hook: a hook must return None or a Tensor of shape {grad.shape}.")
            grad = replacement
    return grad


def vjp_of(function: Callable[..., Any], grad: Any, operands: Sequence[Any], wanted: Sequence[bool]) -> Gradients:
    """A primitive's gradients from a function that computes the same, which is run again."""
    operands = [identity(x) if want else x for x, want in zip(operands, wanted, strict=True)]
    with InnerTape() as tape:
        for operand, want in zip(operands, wanted, strict=True):
            if want:
                tape.watch(operand)
        out = function(*operands)
        pairs = zip(out, grad, strict=False) if type(grad) is tuple else [(out, grad)]
        seeds = [(read(result), seed) for result, seed in pairs if seed is not None]
    return tuple(tape.gradients(seeds, operands))


_native.connect(Tape=Tape, Patched=Patched, PerOperand=PerOperand)
_native.connect(vjp_of=vjp_of, without_shared_memory=without_shared_memory)


def or_zeros(grads: Iterable[Tensor | None], like: Iterable[Any]) -> list[Tensor]:
    return [full_like(tensor, 0) if grad is None else grad for grad, tensor in zip(grads, like, strict=True)]
