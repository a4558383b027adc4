"""Running a file's steps with sporo's ops. Tapes and traces see only those, so the model trains and compiles."""

from __future__ import annotations

import dataclasses
import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sporo._core.extension import (
    Array,
    Require,
    as_tensor,
    cast,
    declare_open,
    dtypes,
    in_scope,
    nested_scope,
    state,
    tree,
)
from sporo._io.exchange.matrices import Uses, uses_of
from sporo._io.exchange.model import Body, Port, Step
from sporo._io.exchange.tracing import ExportError
from sporo._io.files import FormatError
from sporo.common import Tensor
from sporo.nn._layers.weights import with_adapter

Values = dict[str, Any]
_MAX_CALL_DEPTH = 100
_PLACED = "_sporo_step"  # the attribute of an error that already names its step


class Function:
    """The computation of a file. `operators` is the module whose OPERATORS has a function for each of its steps."""

    def __init__(self, path: str, body: Body, operators: str, weights: Mapping[str, Array]) -> None:
        self.path, self.body, self.operators = path, body, operators
        prefixed = path.lower().endswith(".mindir")  # where a name starts with that of its graph
        self.inputs = [port._replace(name=port.name.rpartition(":")[2]) if prefixed else port for port in body.inputs]
        bodies = list(body.nested())
        self.shared = {name for each in bodies for name in _outer_names(each)}  # read from inside another body
        defined = {*weights}.union(*[each.own_names() for each in bodies])
        self.last_reads = {step: names for each in bodies for step, names in self._last_reads(each).items()}
        for name in sorted(self.shared - defined):
            raise FormatError(f"it reads the value {name!r}, which nothing gives, so it is cut or corrupt")
        for each in bodies:
            _check_order(each)
        self.matrix_names = [name for name, array in weights.items() if np.ndim(array) == 2]

    def _last_reads(self, body: Body) -> dict[Step, list[str]]:
        """What can be freed after each step."""
        later, found = {port.name for port in body.outputs} | {""}, {}
        for step in reversed(body.steps):
            names = dict.fromkeys(step.inputs + step.outputs)
            found[step] = [name for name in names if name not in later and name not in self.shared]
            later.update(names)
        return found

    @functools.cached_property
    def free_names(self) -> dict[Body, set[str]]:
        """What each body reads from around it, itself or in the bodies that it leads to, which may lead back to it."""
        found, size = {body: _outer_names(body) for body in self.body.nested()}, -1
        while size != (size := sum(map(len, found.values()))):
            for body, names in found.items():
                names |= {n for step in body.steps for each in step.bodies() for n in found[each]} - body.own_names()
        return found

    @functools.cached_property
    def matrices(self) -> dict[str, Uses]:
        return uses_of(self.body, self.matrix_names)

    def __deepcopy__(self, memo: Any) -> Function:
        return self  # it never changes

    def __call__(
        self, weights: Mapping[str, Tensor], arguments: Sequence[Any], adapters: Mapping[str, Sequence[str]]
    ) -> Any:
        ports, given = self.inputs, tree.leaves(list(arguments))
        if len(given) != len(ports):
            names = ", ".join(port.name for port in ports)
            raise TypeError(f"GraphCell: '{self.path}' takes {len(ports)} inputs ({names}), but got {len(given)}.")
        operators = importlib.import_module(self.operators).OPERATORS
        checked = list(map(self._checked, ports, given))
        pairs = zip(ports, given, strict=False)
        declare_open(
            [(x, at) for port, x in pairs for at, size in enumerate(port.shape or ()) if type(size) is not int]
        )
        adapted = {
            step: [weights[key] for key in keys]
            for name, keys in adapters.items()
            for step in self.matrices[name].products
        }
        results = Closure(_Run(self, operators, adapted), self.body, dict(weights))(*checked)
        return results[0] if len(results) == 1 else tuple(results)

    def _checked(self, port: Port, argument: Any) -> Any:
        if port.dtype is None:
            return argument
        x = as_tensor(argument)
        sizes = zip(port.shape or (), x.shape, strict=False)
        fits = port.shape is None or (len(port.shape) == x.ndim and all(a == b for a, b in sizes if isinstance(a, int)))
        is_same_kind = dtypes.kind_of(x.dtype) is dtypes.kind_of(port.dtype)
        if not (fits and is_same_kind):
            raise (ValueError if is_same_kind else TypeError)(
                f"GraphCell: the input {port.name!r} of '{self.path}' must be {port.dtype} of shape {port.shape}, "
                f"but is {x.dtype} of shape {x.shape}."
            )
        converted = cast(x, port.dtype)
        if dtypes.is_integer(x.dtype) and not np.can_cast(dtypes.numpy_type(x.dtype), dtypes.numpy_type(port.dtype)):
            is_same = (cast(converted, x.dtype) == x) & ((converted < 0) == (x < 0))
            Require(f"GraphCell: the input {port.name!r} of '{self.path}' has values that {port.dtype} cannot hold.")(
                is_same
            )
        return converted


def _adapted(product: Callable[..., Tensor], adapter: list[Tensor], x: Tensor, *others: Any, **settings: Any) -> Tensor:
    return with_adapter(product(x, *others, **settings), x, *adapter)


def _outer_names(body: Body) -> set[str]:
    read = {name for step in body.steps for name in step.inputs} | {port.name for port in body.outputs}
    return read - body.own_names() - {""}


def _check_order(body: Body) -> None:
    ahead = {name for step in body.steps for name in step.outputs} - {""}
    for step in body.steps:
        for name in ahead.intersection(step.inputs):
            raise FormatError(f"its node {step.name!r} reads {name!r} before that is computed")
        ahead.difference_update(step.outputs)


@dataclasses.dataclass
class _Run:
    function: Function
    operators: Mapping[str, Callable[..., Any]]
    adapters: Mapping[Step, list[Tensor]]
    depth: int = 0
    branches: int = 0  # that have been traced


@dataclasses.dataclass
class Closure:
    """A Body with the values that it sees, and its first arguments. Calling it gives a list of its outputs."""

    run: _Run
    body: Body
    values: Values
    arguments: tuple[Any, ...] = ()

    def __call__(self, *arguments: Any) -> list[Any]:
        return TailCall(self, arguments).finished()

    def started(self, arguments: tuple[Any, ...], loop: Body | None) -> list[Any] | TailCall:
        """Its outputs, or the call that it ends with."""
        names = [port.name for port in self.body.inputs]
        if len(names) != len(arguments := self.arguments + arguments):
            raise TypeError(f"GraphCell: '{self.run.function.path}' passes {len(arguments)} values for {names}.")
        values = self.values | dict(zip(names, arguments, strict=True))
        for step in self.body.steps:
            try:
                out = self._applied(step, values)
                if isinstance(out, TailCall):
                    if step is self.body.steps[-1] and step.outputs == [port.name for port in self.body.outputs]:
                        return out
                    (out,) = out.finished()
                count = len(step.outputs)
                values.update(zip(step.outputs, out[:count] if type(out) is Several else [out], strict=True))
            except Exception as error:
                raise self._placed(error, step) from error.__cause__
            for name in self.run.function.last_reads[step]:
                values.pop(name, None)
        return [values[port.name] for port in self.body.outputs]

    def _applied(self, step: Step, values: Values) -> Any:
        inputs, attributes = [values[name] if name else None for name in step.inputs], step.attributes
        if step.bodies():
            seen = {name: values[name] for name in self.run.function.shared if name in values}
            attributes = {k: Closure(self.run, v, seen) if isinstance(v, Body) else v for k, v in attributes.items()}
        operator = self.run.operators[step.operator]
        if step in self.run.adapters:
            operator = functools.partial(_adapted, operator, self.run.adapters[step])
        if state.layer.reader is None:
            return operator(*inputs, **attributes)
        with in_scope(nested_scope(step.name.rpartition("/")[0].strip("/"))):
            return operator(*inputs, **attributes)

    def _placed(self, error: Exception, step: Step) -> Exception:
        """A corrupt setting can raise anything, so all but the usual kinds become a ValueError."""
        if hasattr(error, _PLACED) or isinstance(error, ExportError | Warning):
            return error
        kind = next((each for each in (TypeError, IndexError, MemoryError) if isinstance(error, each)), ValueError)
        cause = str(error) if isinstance(error, kind) else repr(error)
        placed = kind(
            f"GraphCell: the {step.operator} node {step.name!r} of '{self.run.function.path}' failed: {cause}"
        )
        setattr(placed, _PLACED, True)
        return placed.with_traceback(error.__traceback__)


@dataclasses.dataclass
class TailCall:
    """What an operator returns to have a Closure with one output called, or a choice of two."""

    closure: Any
    arguments: tuple[Any, ...]

    def finished(self) -> list[Any]:
        run = self.closure.run
        run.depth += 1
        try:
            if run.depth > _MAX_CALL_DEPTH:
                raise ValueError(f"its functions call one another more than {_MAX_CALL_DEPTH} deep.")
            return self.followed()  # type: ignore[return-value]
        finally:
            run.depth -= 1

    def followed(self, loop: Body | None = None) -> list[Any] | TailCall:
        """The outputs. MindIR writes a loop as a function that ends by calling itself, so this takes no stack.

        It stops early at a choice that may start another turn of `loop`.
        """
        call: Any = self
        while isinstance(call, TailCall) and loop not in getattr(call.closure, "bodies", ()):
            call = call.closure.started(call.arguments, loop)
        return call


class Several(list[Any]):
    """What an operator returns for a step with several outputs. The step may leave the last ones out."""


@dataclasses.dataclass(eq=False, repr=False)
class LoadedGraph:
    """What `load` gives, and `nn.GraphCell` takes."""

    function: Function
    weights: dict[str, Array]  # by their names in a checkpoint
    frozen: set[str]

    def __repr__(self) -> str:
        inputs = ", ".join(f"{port.name}: {port.dtype} {port.shape}" for port in self.function.inputs)
        count = sum(np.size(array) for array in self.weights.values())
        return f"LoadedGraph('{self.function.path}', inputs=[{inputs}], {count} weights)"
