"""Decides which rows the table has, and why the other calls and public names have none. It needs no PyTorch."""

import functools
import inspect
import operator
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import sporo as ms
from every_op import counterparts, extra, growth
from every_op.calls import Call, Recorder, leaves, mapped, plainest, public_names, signature, table_rows
from sporo import Tensor

ERRORS = (ValueError, TypeError, IndexError, RuntimeError)  # how sporo refuses a call


@dataclass(frozen=True)
class Row:
    """Something to time. `make(size)` gives it on small or large inputs, which are floats unless the op takes none."""

    name: str
    family: str
    make: Callable[[str], Call | extra.Written]
    is_main: bool  # the first call of a name, or a usual one. Only these are timed in other dtypes than float32


@dataclass
class Plan:
    rows: list[Row] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # why a recorded call has no row
    also_covered: set[str] = field(default_factory=set)  # the public names that the written rows call


def our_function(call: Call | extra.Written, dtype: Any = ms.float32) -> Callable:
    """What takes the call's arguments in sporo. For a layer, that is a new one."""
    if isinstance(call, extra.Written):
        return call.function(call.ours, extra.OUR_NAMES)
    if not call.layer:
        return spelled(call.name, call.target)
    args, kwargs = mapped(functools.partial(our_tensor, dtype), np.ndarray, (call.layer.args, call.layer.kwargs))
    ms.set_seed(0)
    layer = call.target(*args, **kwargs).set_train(call.training)
    for parameter in layer.get_parameters():
        if parameter.dtype is ms.float32 and dtype is ms.bfloat16:
            parameter.set_dtype(dtype)
    return layer


def spelled(name: str, method: Callable) -> Callable:
    """An operator is timed as `x + y`, not as `x.__add__(y)`."""
    return getattr(operator, name.rpartition(".")[2], method) if name.endswith("__") else method


def our_tensor(dtype: Any, x: np.ndarray) -> Tensor:
    return Tensor(x, dtype if x.dtype.kind == "f" else None)


def element_count(call: Call) -> int:
    """Run it. Returns the elements of its largest input or of its results, whichever are more."""
    args, kwargs = mapped(Tensor, np.ndarray, (call.args, call.kwargs))
    results = leaves(our_function(call)(*args, **kwargs))
    return max(sum(y.size for y in results if isinstance(y, Tensor)), *(x.size for x in call.arrays), 1)


def maker(call: Call, ways: tuple[bool, ...]) -> Callable[[str], Call]:
    """The first of these ways to grow the call that sporo accepts. Raises its first objection if there is none."""
    errors = []
    for batch_only in ways:
        try:
            counts = [element_count(growth.grown(call, factor, batch_only)) for factor in (2, 4)]
        except ERRORS as error:
            errors.append(error)
            continue
        if counts[1] > counts[0]:
            targets = growth.ELEMENTS | {"large": growth.large_elements(call)}
            return lambda size: growth.grown(call, growth.factor_for(targets[size], *counts), batch_only)
    raise ValueError(errors[0] if errors else "it has no axis to grow")


def along_each_end(call: Call) -> Iterator[Call]:
    """The call along the first axis and along the last, where it has an axis to choose."""
    owner = call.layer or call
    name = next((name for name in ("axis", "dim") if name in signature(owner.target)), None)
    if name is None or not call.arrays or (rank := call.arrays[0].ndim) < 2:
        return
    given = owner.named.get(name, signature(owner.target)[name].default)
    for axis in (0, -1):
        if not (isinstance(given, int) and given % rank == axis % rank):
            moved = owner.changed(lambda parameter, value, axis=axis: axis if parameter == name else value)
            moved = moved if name in owner.named else replace(owner, kwargs={**owner.kwargs, name: axis})
            yield replace(call, layer=moved) if call.layer else moved


def essence(call: Call) -> str:
    """What makes two calls the same row. An operator's are the kinds of its operands."""
    if call.name.endswith("__"):
        return str([call.name, *(x.dtype.kind if isinstance(x, np.ndarray) else "number" for x in call.args)])
    return re.sub(r"(?<=[<x])([2-9]|\d\d+)(?=[x>])", "n", str(call))


def as_methods(calls: list[Call]) -> Iterator[Call]:
    """A call of each Tensor method that has code of its own but no test row, with the arguments of its op."""
    called = {call.name for call in calls}
    for call in calls:
        name = re.sub(r"^(ops|mint)\.", "Tensor.", call.name)
        method = getattr(Tensor, name.removeprefix("Tensor."), None)
        takes_a_tensor = call.args and isinstance(call.args[0], np.ndarray)
        if name not in called and callable(method) and plainest(name) == name and takes_a_tensor:
            called.add(name)
            yield replace(call, name=name)


def recorded() -> tuple[list[Call], dict[str, set[str]]]:
    """The distinct calls of the tables, and the public names that each written row calls."""
    with Recorder() as recorder:
        calls = [
            replace(recorder.calls_of(run)[-1], family=family, is_usual=True) for family, run in extra.more_calls()
        ]
        calls += [replace(call, family=family) for family, run in table_rows() for call in recorder.calls_of(run)]
        written = {}
        for each in extra.written_rows():
            small = each.sized("small")
            run = functools.partial(our_function(small), *mapped(Tensor, np.ndarray, small.args))
            written[each.ours] = {call.name for call in recorder.calls_of(run)}
    distinct: dict[str, Call] = {}
    for call in [*calls, *as_methods(calls)]:
        distinct.setdefault(essence(call), replace(call, family="elementwise") if call.name[-2:] == "__" else call)
    return list(distinct.values()), written


def plan(wanted: Callable[[str, str], bool]) -> Plan:
    """The rows for which `wanted(name, family)` holds."""
    warnings.simplefilter("ignore")
    result, seen = Plan(), set()
    calls, written = recorded()
    essences = set(map(essence, calls))
    for call in (each for each in calls if wanted(each.name, each.family)):
        if reason := counterparts.why_none(call.name) or counterparts.why_none(str(call)):
            result.skipped[str(call)] = reason
            continue
        is_first = call.name not in seen
        for variant in [call, *(along_each_end(call) if is_first else ())]:
            if variant is not call and essence(variant) in essences:
                continue
            essences.add(essence(variant))
            try:
                make = maker(variant, (False, True) if variant is call else (False,))
            except ValueError as error:
                if variant is call:
                    result.skipped[str(call)] = f"it cannot be made larger: {error}"
                continue
            is_main = variant is call and (is_first or call.is_usual)
            result.rows.append(Row(call.name, call.family, make, is_main))
            seen.add(call.name)
    for each in extra.written_rows():
        if wanted(each.ours, each.family):
            result.rows.append(Row(each.ours, each.family, each.sized, is_main=True))
            result.also_covered |= written[each.ours]
    return result


def uncovered(covered: set[str]) -> dict[str, str]:
    """The public names that are not among `covered` or their synonyms, each with its reason, if it has one."""
    names = public_names()
    timed = {id(names[name]) for name in covered if name in names}
    return {
        name: counterparts.why_none(name) or counterparts.why_not_an_op(inspect.getmodule(value).__name__)
        for name, value in names.items()
        if id(value) not in timed and not name.startswith("numpy.")
    }
