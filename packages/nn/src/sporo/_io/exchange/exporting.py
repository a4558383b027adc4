"""From a network and example inputs to a file."""

from __future__ import annotations

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sporo._core.extension import dtypes, stream_states, tree, user_line
from sporo._io.exchange.exploring import Block, Explorer
from sporo._io.exchange.model import Body
from sporo._io.mindir.stored import PREFIX
from sporo._io.mindir.writer import MindIRWriter, lowering
from sporo._io.mindir.writing import write_mindir
from sporo._io.onnx.lowering import FIRST_OPSET, LAST_OPSET, SINCE, lowering_for
from sporo._io.onnx.writer import OnnxWriter
from sporo.common import Tensor
from sporo.nn import Cell, GraphCell

Names = Sequence[str] | None


def export_model(
    net: Callable[..., Any],
    inputs: tuple[Any, ...],
    path: Path,
    input_names: Names = None,
    output_names: Names = None,
    opset_version: int | None = None,
) -> None:
    """The path's suffix chooses the format."""
    if not callable(net):
        raise TypeError(f"export: net must be a Cell or a function, not {type(net).__name__}.")
    cell = net if isinstance(net, Cell) else None
    inputs = _examples(cell, inputs)
    leaves, structure = tree.flatten(inputs)
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    names = _names("input_names", input_names, _input_names(net, inputs))

    def call(*stand_ins: Tensor) -> Any:
        remaining = iter(stand_ins)
        return net(*tree.unflatten(structure, (next(remaining) if isinstance(x, Tensor) else x for x in leaves)))

    title = getattr(net, "__name__", type(net).__name__)
    if path.suffix.lower() == ".mindir":
        explorer = Explorer(call, cell, lowering)
        block = explorer.explored(tensors)
        _check_free("input_names", input_names, explorer.stored)
        model = MindIRWriter(explorer, names).model(block)
        _warn_of_own_operators(model.body, path, cell)
        path.parent.mkdir(parents=True, exist_ok=True)
        return write_mindir(path, model, title)

    from sporo._io.onnx.files import write_onnx

    if opset_version is not None and opset_version not in range(FIRST_OPSET, LAST_OPSET + 1):
        raise ValueError(f"export: opset_version must be from {FIRST_OPSET} to {LAST_OPSET}, not {opset_version!r}.")
    explorer = Explorer(call, cell, functools.partial(lowering_for, opset_version or LAST_OPSET))
    with in_eval_mode(cell):
        block = explorer.explored(tensors)
    _drop_unseen_writes(block, explorer)
    _check_free("input_names", input_names, explorer.stored)
    writer = OnnxWriter(explorer, names)
    model = writer.model(block)
    wanted = _names("output_names", output_names, _output_names(net, explorer.layout))
    _check_free("output_names", output_names, writer.taken)
    _rename_outputs(model.body, wanted, writer)
    needed = max(SINCE.get(step.operator, FIRST_OPSET) for step in model.body.all_steps())
    if any(symbol.dtype is dtypes.bfloat16 for symbol in writer.symbols.values()):
        needed = max(needed, SINCE["bfloat16"])
    if opset_version is not None and opset_version < needed:
        raise ValueError(f"export: bfloat16 needs an opset_version of {needed} or more, not {opset_version}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_onnx(path, model, title, opset_version or needed)


def _examples(cell: Cell | None, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """What `set_inputs` declared comes before the examples, and a loaded model needs neither."""
    declared = (cell.get_inputs() if cell is not None else None) or ()
    if isinstance(cell, GraphCell) and not (inputs or declared):
        for port in cell._function.inputs:
            if port.shape is None or port.dtype is None:
                raise ValueError(f"export: '{cell._function.path}' gives no shape for {port.name!r}; pass examples.")
            inputs += (Tensor(shape=[n if isinstance(n, int) else None for n in port.shape], dtype=port.dtype),)
    merged = [given if wanted is None else wanted for given, wanted in zip(inputs, declared, strict=False)]
    rest = inputs[len(merged) :] or declared[len(merged) :]

    def checked(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor | np.ndarray | np.generic | int | float | str | None):
            raise TypeError(f"export: an input must be a tensor, an array or a number, not {type(leaf).__name__}.")
        return Tensor(leaf) if isinstance(leaf, np.ndarray) else leaf

    return tree.map_leaves(checked, (*merged, *rest))


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{position}" for position in range(count)]


def _input_names(net: Callable[..., Any], inputs: tuple[Any, ...]) -> list[str]:
    counts = [sum(isinstance(leaf, Tensor) for leaf in tree.leaves(each)) for each in inputs]
    if isinstance(net, GraphCell) and len(net._function.inputs) == sum(counts):
        return [port.name for port in net._function.inputs]
    try:
        parameters = list(inspect.signature(net.construct if isinstance(net, Cell) else net).parameters.values())
    except ValueError:
        parameters = []
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    names += _numbered("input", len(inputs))[len(names) :]
    return [each for name, count in zip(names, counts, strict=False) for each in _numbered(name, count)]


def _output_names(net: Callable[..., Any], layout: Any) -> list[str]:
    structure, is_none = layout
    count = is_none.count(False)
    if isinstance(net, GraphCell) and net._function.path.lower().endswith(".onnx"):
        return [port.name for port in net._function.body.outputs]
    keys = structure[1] if structure and structure[1] and not any(structure[2]) else ()
    return list(map(str, keys)) if len(keys) == count else _numbered("output", count)


def _names(option: str, given: Names, default: list[str]) -> list[str]:
    if given is None:
        return default
    if isinstance(given, str) or len(set(given)) != len(default) or len(given) != len(default):
        raise ValueError(f"export: {option} must be a list of {len(default)} different names, but is {given!r}.")
    if not all(name and isinstance(name, str) for name in given):
        raise ValueError(f"export: {option} must hold strings that are not empty, but is {given!r}.")
    return list(given)


def _check_free(option: str, given: Names, taken: Collection[str]) -> None:
    if clashes := [name for name in given or () if name in taken]:
        raise ValueError(f"export: {option} has {clashes}, which inputs, weights or nodes are already named.")


def _rename_outputs(body: Body, wanted: list[str], writer: OnnxWriter) -> None:
    names = {port.name: writer.unique(name) for port, name in zip(body.outputs, wanted, strict=True)}
    for step in body.all_steps():
        step.inputs, step.outputs = ([names.get(name, name) for name in each] for each in (step.inputs, step.outputs))
    body.outputs = [port._replace(name=names[port.name]) for port in body.outputs]


@contextlib.contextmanager
def in_eval_mode(net: Cell | None) -> Iterator[None]:
    modes = [(cell, cell.training) for _, cell in net.cells_and_names()] if net is not None else []
    try:
        if net is not None and any(mode for _, mode in modes):
            net.set_train(False)
        yield
    finally:
        for cell, mode in modes:  # a parent comes before its children, whose modes may differ
            if cell.training != mode:
                cell.set_train(mode)


def _drop_unseen_writes(block: Block, explorer: Explorer) -> None:
    """Those to state that no result depends on, and to the random state, of which a runtime has its own."""
    seen = block.needs(block.results, keeps_effects=False)
    streams = {explorer.names.get(id(tensor)) for tensor in stream_states()}
    block.writes = {old: new for old, new in block.writes.items() if old in seen and old.weight not in streams}


def _warn_of_own_operators(body: Body, path: Path, net: Cell | None) -> None:
    if own := sorted({step.operator for step in body.all_steps() if step.operator.startswith(PREFIX)}):
        advice = " The network is in training mode; call set_train(False) first." if net and net.training else ""
        message = f"'{path}' needs {', '.join(own)}, so sporo can run it but MindSpore cannot.{advice}"
        warnings.warn_explicit(message, UserWarning, *user_line())
