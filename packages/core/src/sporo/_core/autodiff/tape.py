"""Reverse-mode differentiation: a layer that lists what was computed from the watched tensors, and walks it back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from sporo._core.autodiff.pieces import Pieces
from sporo._core.base import check
from sporo._core.dispatch.bind import operand_of, read
from sporo._core.dispatch.layers import Hooks, Layer, state
from sporo._core.dispatch.primitive import Gradients, Primitive
from sporo._core.primitives.elementwise import Convert, add, cast, full_like
from sporo._core.primitives.reduce import sum_to_shape
from sporo._core.primitives.shape import Ranges, Slice, identity
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, box
from sporo._core.tensor.device_buffer import STORAGE
from sporo._core.tensor.value import Value

if TYPE_CHECKING:
    from sporo.common._tensor import Tensor

Entry = tuple[Primitive, Sequence[Value], Any, str]  # the inputs, the output or a tuple of them, and the scope
GRADIENT = " (gradient)"  # ends the scope of a backward step
HOOKS = "_gradient_hooks"  # the attribute of a tensor that has any


def without_shared_memory(layer: Layer, primitive: Primitive, values: Sequence[Value]) -> Sequence[Value]:
    """Copy operands that a NumPy array could change before the backward pass reads them."""
    if primitive.is_alias or type(primitive) is Convert:
        return values
    return [layer.apply(Convert(v.spec), (v,)) if type(v.buffer) in STORAGE and v.buffer.shared else v for v in values]


class Tape(Layer):
    is_tape = True

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.tracked: set[Value] = set()
        self.sources: dict[int, tuple[Box, list[Value]]] = {}  # each watched box, and every Value that it has held
        self.hooks: dict[Value, Hooks] = {}
        self.is_paused = False

    def watch(self, tensor: Box, value: Value | None = None) -> None:
        value = value or read(tensor)
        held = self.sources.setdefault(id(tensor), (tensor, []))[1]
        if value not in held:
            held.append(value)
        self.tracked.add(value)

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        if self.tracked.isdisjoint(values) or not primitive.is_differentiable or self.is_paused:
            return self.below.apply(primitive, values)
        for value in values:
            if type(value.buffer) in STORAGE and value.buffer.shared:
                values = without_shared_memory(self, primitive, values)
                break
        out = self.below.apply(primitive, values)
        self.entries.append((primitive, values, out, state.scope))
        if type(out) is tuple:
            self.tracked.update(out)
        else:
            self.tracked.add(out)
        return out

    def write(self, tensor: Box, value: Value) -> None:
        self.below.write(tensor, value)
        if tensor._is_parameter and id(tensor) in self.sources:
            self.watch(tensor, value)

    def trace_ended(self, captured: Sequence[Box]) -> None:
        for tensor in captured:
            if id(tensor) in self.sources:
                self.watch(tensor)

    def tracks(self, value: Value) -> bool:
        return (value in self.tracked and not self.is_paused) or self.below.tracks(value)

    def missed(self, source: Value, derived: Value) -> bool:
        return (source in self.tracked and derived not in self.tracked) or self.below.missed(source, derived)

    def join(self, source: Value, twin: Value) -> None:
        if source in self.tracked and not self.is_paused:
            self.entries.append((identity, (source,), twin, state.scope))
            self.tracked.add(twin)
        self.below.join(source, twin)

    def add_hooks(self, value: Value, hooks: Hooks) -> None:
        if value in self.tracked:
            self.hooks[value] = hooks
        self.below.add_hooks(value, hooks)

    def gradients(
        self, seeds: Iterable[tuple[Value, Tensor]], targets: Sequence[Box], keep: bool = False
    ) -> list[Tensor | None]:
        """The gradient of each watched target, or None where it is zero, given those of some Values.

        Unless `keep` is set, the tape frees its entries as it passes them.
        """
        grads = _Sums()
        self.is_paused, scope = True, state.scope
        try:
            for value, seed in seeds:
                if value in self.tracked:
                    grads.add(_real(value), seed)
            self._walk_back(self.entries.copy() if keep else self.entries, grads, keep)
            state.scope = scope
            return [self._total(grads, target) for target in targets]
        finally:
            self.is_paused, state.scope = False, scope

    def gradients_by_turns(
        self, seeds: Iterable[tuple[Value, Tensor]], turns: Sequence[Sequence[Box]]
    ) -> Iterator[list[Tensor | None]]:
        """`gradients` for one list of targets after another. Each turn walks back only as far as it must.

        The tape must have been left.
        """
        first_uses = {id(value): at for at in reversed(range(len(self.entries))) for value in self.entries[at][1]}
        grads, scope, end = _Sums(), state.scope, len(self.entries)
        for value, seed in seeds:
            if value in self.tracked:
                grads.add(_real(value), seed)
        for targets in turns:
            held = [value for target in targets if id(target) in self.sources for value in self.sources[id(target)][1]]
            stop = min([first_uses.get(id(value), end) for value in held], default=end)
            due, self.entries = self.entries[stop:], self.entries[:stop]
            try:
                self._walk_back(due, grads, False)
            finally:
                state.scope = scope
            yield [self._total(grads, target) for target in targets]

    def _walk_back(self, entries: list[Entry], grads: _Sums, keep: bool) -> None:
        tracked = self.tracked
        sources = {value for _, held in self.sources.values() for value in held}
        while entries:
            primitive, inputs, out, scope = entries.pop()
            if scope:
                state.scope = scope + GRADIENT
            if type(out) is tuple:
                grad: Any = tuple([self._finished(grads, value, sources, keep) for value in out])
                if all(each is None for each in grad):
                    continue
                result: Any = tuple(map(box, out))
            else:
                grad = self._finished(grads, out, sources, keep)
                if grad is None:
                    continue
                result = box(out)
            if type(primitive) is Slice:
                grads.add_piece(inputs[0], primitive.ranges, grad)
                continue
            operands = [operand_of(value) for value in inputs]
            if hasattr(primitive, "vjp"):
                rules = primitive.vjp(grad, result, *operands)
            else:
                rules = vjp_of(primitive.decompose, grad, operands, [value in tracked for value in inputs])
            for value, rule in zip(inputs, rules, strict=True):
                if rule is not None and value in tracked:
                    part = rule if isinstance(rule, Box) else rule()
                    if part is not None:
                        grads.add(value, part)

    def _finished(self, grads: _Sums, value: Value, sources: set[Value], keep: bool) -> Tensor | None:
        """A Value's whole gradient, once every use of it has been passed."""
        if value in sources:
            return grads.get(value)
        if not keep:
            self.tracked.discard(value)
        grad = grads.pop(value)
        return _hooked(grad, self.hooks[value]) if grad is not None and value in self.hooks else grad

    def _total(self, grads: _Sums, target: Box) -> Tensor | None:
        total = None
        for value in self.sources[id(target)][1] if id(target) in self.sources else ():
            if (part := grads.get(value)) is not None and _real(value):
                total = part if total is None else add(total, part)
        if total is None:
            return None
        total = _hooked(total, vars(target).get(HOOKS, {}))
        # Rules pass one gradient on to several operands, but each result must be a tensor of its own.
        return Convert(total._value.spec)(total) if getattr(total._value.buffer, "shared", False) else identity(total)


def _real(value: Value) -> Value:
    """Rules pass gradients through complex values unconjugated, which is right only between real ends."""
    if value.spec.dtype.is_complex:
        raise check.error(
            TypeError, f"gradients do not start or end at {value.spec.dtype} values; use their two parts."
        )
    return value


class _Sums:
    """The gradient that each Value has gathered so far."""

    def __init__(self) -> None:
        self.wholes: dict[Value, Tensor] = {}
        self.pieces: dict[Value, Pieces] = {}

    def add(self, value: Value, part: Tensor) -> None:
        spec = value.spec
        if part._value.spec is not spec:
            if spec.dtype is dtypes.bool_:
                return
            part = cast(sum_to_shape(part, spec.shape), spec.dtype)
        self.wholes[value] = add(self.wholes[value], part) if value in self.wholes else part

    def add_piece(self, value: Value, ranges: Ranges, part: Tensor) -> None:
        pieces = self.pieces.get(value) or self.pieces.setdefault(value, Pieces(value.spec))
        pieces.add(ranges, part)
        if pieces.is_full:
            self.get(value)

    def get(self, value: Value) -> Tensor | None:
        if value in self.pieces:
            self.add(value, self.pieces.pop(value).whole())
        return self.wholes.get(value)

    def pop(self, value: Value) -> Tensor | None:
        if value in self.pieces:
            self.get(value)
        return self.wholes.pop(value, None)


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
    with Tape() as tape:
        for operand, want in zip(operands, wanted, strict=True):
            if want:
                tape.watch(operand)
        out = function(*operands)
        pairs = zip(out, grad, strict=False) if type(grad) is tuple else [(out, grad)]
        seeds = [(read(result), seed) for result, seed in pairs if seed is not None]
    return tuple(tape.gradients(seeds, operands))


def or_zeros(grads: Iterable[Tensor | None], like: Iterable[Any]) -> list[Tensor]:
    return [full_like(tensor, 0) if grad is None else grad for grad, tensor in zip(grads, like, strict=True)]
