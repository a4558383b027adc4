"""The stack of layers that sees every primitive: tapes, a trace and vmaps, above a back end that computes."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from sporo._core.tensor.box import Box
from sporo._core.tensor.value import Value
from sporo._mindspore.lazy import unprofiled

if TYPE_CHECKING:
    from sporo._core.base.symbolic.formulas import Deferred
    from sporo._core.base.symbolic.numbers import Symbolic
    from sporo._core.dispatch.primitive import Primitive
    from sporo._core.dispatch.strides import Axes
    from sporo._core.tensor.box import Tensor
    from sporo._core.tensor.dtypes import Type

Hooks = dict[int, Callable[[Any], Any]]


class Layer:
    """Passes everything to the layer below. Subclasses step in where they have work. `with layer:` pushes it."""

    below: Layer
    is_bottom = False
    is_tape = False
    has_tape = False  # whether this layer or one below it follows gradients
    reader: Layer | None = None  # the trace at or below this layer, which has its own idea of what boxes hold
    defers_data = False  # of a trace: it takes tensors that have no data yet as they are
    narrows = False  # whether it may round operands to half precision
    can_compile = True  # whether a jit function that is called here may run a Program
    joins_bodies = False  # whether a copy of it goes above a loop's body, to see each primitive there
    view_start: Any = None  # a step that a view made under this layer begins with, since it may be derived later

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        """The primitive's output Value, or a tuple of them."""
        return self.below.apply(primitive, values)

    def read(self, tensor: Box) -> Value:
        return self.below.read(tensor)

    def write(self, tensor: Box, value: Value) -> None:
        self.below.write(tensor, value)

    def update_in_place(self, tensor: Box, primitive: Primitive, others: Sequence[Value]) -> bool:
        """Try to overwrite the tensor's buffer with `primitive(tensor, *others)`. A trace or a vmap cannot."""
        return False

    def constant(self, value: Value) -> Value:
        """Admit data that Python has just made."""
        return self.below.constant(value)

    def concrete(self, value: Value) -> Value:
        """A Value with the same contents and a real buffer, for Python to read."""
        return self.below.concrete(value)

    def tracks(self, value: Value) -> bool:
        """Whether a gradient may be asked for through this Value."""
        return self.below.tracks(value)

    def missed(self, source: Value, derived: Value) -> bool:
        """Whether a tape follows `source`, but did not see `derived` come from it."""
        return self.below.missed(source, derived)

    def join(self, source: Value, twin: Value) -> None:
        """Let gradients flow from `twin`, which has just been given the same data, to `source`."""
        self.below.join(source, twin)

    def add_hooks(self, value: Value, hooks: Hooks) -> None:
        """Have functions see, and perhaps replace, this Value's gradient."""
        self.below.add_hooks(value, hooks)

    def before_backward(self, tape: Any) -> None:
        """This is the active layer, and the tape is about to be walked back."""

    def example_numbers(self) -> Value | None:
        """Of a vmap: the place of each example in the batch."""
        return None

    def note_effect(self, what: str) -> None:
        """Tell a trace that Python has done something which a replay would not repeat."""
        self.below.note_effect(what)

    def argument_axes(self, tensor: Box) -> Axes | None:
        """Of a trace: the sizes and strides of the argument that a tensor stands in for, if it does."""
        return None

    def note_copy(self, root: Box, copy: Box | None, is_view: Deferred) -> None:
        """Of a trace: `copy` was made for want of a view that holds at all sizes."""

    def number(self, symbol: Symbolic) -> Value:
        """Of a trace: the operand that a symbol becomes."""
        raise NotImplementedError

    def tensor_of(self, data: Any, dtype: Type | None) -> Tensor | None:
        """Of a trace: the tensor for Python data that holds symbols, or None if it holds none."""
        raise NotImplementedError

    def note_twin(self, value: Value, twin: Value) -> None:
        """The body below knows a Value from outside by this twin."""

    def trace_ended(self, captured: Sequence[Box]) -> None:
        """The trace below has left the graph, so that these boxes show their own Values again."""

    def __enter__(self) -> Self:
        self.below = below = state.layer
        self.reader, self.can_compile = self.reader or below.reader, self.can_compile and below.can_compile
        self.has_tape = self.has_tape or below.has_tape
        state.layer = self
        return self

    def __exit__(self, *exception: object) -> None:
        activate(self.below)


class State(threading.local):
    layer: Layer  # the class attribute is the bottom layer
    computing: ClassVar[Layer]  # the back end's, which is the bottom one unless there is a check
    checking: ClassVar[Any] = None  # the layer of `check_numerics`
    scope = ""  # the path of the running Cell, which is kept only for a trace or for `settings.watchers`

    @classmethod
    def rest_on(cls, computing: Layer) -> None:
        cls.computing, cls.layer = computing, cls.checking or computing


state = State()


def activate(layer: Layer) -> None:
    if layer.is_bottom:
        state.__dict__.pop("layer", None)  # follow the class attribute, which requires_grad=True switches
    else:
        state.layer = layer


@contextlib.contextmanager
def running_on(layer: Layer) -> Iterator[None]:
    """Make `layer` the top of the stack for a while, hiding those above it."""
    top = state.layer
    activate(layer)
    try:
        yield
    finally:
        activate(top)


@contextlib.contextmanager
def in_scope(scope: str) -> Iterator[None]:
    outer, state.scope = state.scope, scope
    try:
        yield
    finally:
        state.scope = outer


def nested_scope(name: str) -> str:
    return f"{state.scope}/{name}" if state.scope and name else state.scope or name


def outside_layers() -> contextlib.AbstractContextManager[None]:
    """Compute at once, unseen by any tape or trace."""
    return running_on(State.layer)


def unwatched() -> contextlib.AbstractContextManager[None]:
    """Hide from a trace's profile hook the work of an initializer or a back end, which is no part of the function."""
    return contextlib.nullcontext() if state.layer.reader is None else unprofiled()


def as_one_step(function: Callable[..., Any]) -> Callable[..., Any]:
    """For work that may make an infinity and then mask it, so that `check_numerics` judges only what comes out."""
    return function if State.checking is None else functools.partial(State.checking.run_as_one_step, function)


def active_layers() -> Iterator[Layer]:
    """The layers above the bottom one, from the top down."""
    layer = state.layer
    while not layer.is_bottom:
        yield layer
        layer = layer.below
