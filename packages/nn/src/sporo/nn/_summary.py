"""A table of a network's layers, with the shapes, the Parameters and the arithmetic of each."""

from __future__ import annotations

import contextlib
import html
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sporo._core.extension import Box, Layer, Primitive, Value, check, flops, tree
from sporo.common import Tensor
from sporo.nn._cell import Cell

__all__ = ["summary"]

_HEADINGS = ("layer", "type", "output shape", "parameters", "FLOPs")


@dataclass
class LayerSummary:
    """One cell, with all that is below it. `output_shapes` are those of its first call, and `flops` those of all."""

    path: str
    kind: str
    depth: int
    parameters: int
    output_shapes: list[tuple[int, ...]] = field(default_factory=list)
    flops: int = 0
    calls: int = 0

    def texts(self) -> tuple[str, ...]:
        shapes = ", ".join(map(str, self.output_shapes)) + (f" ({self.calls} calls)" if self.calls > 1 else "")
        return self.path or "(all)", self.kind, shapes or "-", f"{self.parameters:,}", f"{self.flops:,}"


@dataclass(repr=False)
class Summary:
    """What `summary` returns. It prints as a table, and a notebook shows it as one."""

    layers: list[LayerSummary]
    parameters: int
    trainable_parameters: int
    flops: int

    def _totals(self) -> str:
        return f"{self.parameters:,} parameters, of which {self.trainable_parameters:,} train. {self.flops:,} FLOPs."

    def __repr__(self) -> str:
        rows = [_HEADINGS, *[layer.texts() for layer in self.layers]]
        formats = [f"{side}{max(map(len, column))}" for side, *column in zip("<<<>>", *rows, strict=True)]
        return "\n".join([*["  ".join(map(format, row, formats)) for row in rows], self._totals()])

    def _repr_html_(self) -> str:
        def row(tag: str, texts: Sequence[str]) -> str:
            pairs = zip(("left", "left", "left", "right", "right"), map(html.escape, texts), strict=True)
            return (
                "<tr>" + "".join(f'<{tag} style="text-align: {side}">{text}</{tag}>' for side, text in pairs) + "</tr>"
            )

        body = "".join(row("td", layer.texts()) for layer in self.layers)
        return f"<table><thead>{row('th', _HEADINGS)}</thead><tbody>{body}</tbody></table><p>{self._totals()}</p>"


class _Counting(Layer):
    """Adds each primitive's arithmetic to the cells that are running, and at its end undoes every write."""

    can_compile = False  # a Program would not call the cells

    def __init__(self) -> None:
        self.running: list[dict[str, LayerSummary]] = []  # for each call under way, the rows that it counts for
        self._before: dict[int, tuple[Box, Value]] = {}

    def apply(self, primitive: Primitive, values: Sequence[Value]) -> Any:
        result = self.below.apply(primitive, values)
        if self.running and (count := flops(primitive, tuple([value.spec for value in values]))):
            for row in self.running[-1].values():
                row.flops += count
        return result

    def write(self, tensor: Box, value: Value) -> None:
        self._before.setdefault(id(tensor), (tensor, self.below.read(tensor)))
        self.below.write(tensor, value)

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        for tensor, value in self._before.values():
            self.below.write(tensor, value)

    @contextlib.contextmanager
    def watching(self, cell: Cell, rows: list[LayerSummary]) -> Iterator[None]:
        """`rows` are those of the cells that hold this one, and last its own. A CellList is never called itself."""

        def begin(*_: Any) -> None:
            self.running.append((self.running[-1] if self.running else {}) | {row.path: row for row in rows})

        def end(cell: Cell, inputs: Any, output: Any) -> None:
            self.running.pop()
            rows[-1].calls += 1
            if rows[-1].calls == 1:
                rows[-1].output_shapes = [leaf.shape for leaf in tree.leaves(output) if isinstance(leaf, Tensor)]

        wrapper, flags, is_training = cell._call_wrapper, dict(cell._flags), cell.training
        cell._call_wrapper = wrapper and wrapper.copy()
        cell.register_forward_pre_hook(begin, prepend=True)
        cell.register_forward_hook(end, always_call=True)
        try:
            yield
        finally:
            cell._call_wrapper, cell._flags, cell.training = wrapper, flags, is_training


def _lineages(cell: Cell, path: str, above: list[LayerSummary], seen: set[int]) -> Iterator[tuple[Cell, Any]]:
    seen.add(id(cell))
    count = sum(parameter.size for parameter in cell.get_parameters())
    rows = [*above, LayerSummary(path, type(cell).__name__, len(above), count)]
    yield cell, rows
    for name, child in cell._children.items():
        if id(child) not in seen:
            yield from _lineages(child, f"{path}.{name}" if path else name, rows, seen)


def summary(network: Cell, /, *inputs: Any, depth: int | None = None, **named_inputs: Any) -> Summary:
    """Run `network` once on example inputs, and list each layer's output shape, Parameters and FLOPs.

    It runs in eval mode, and the network's modes and tensors are afterwards as they were. A row counts all that is
    below its cell, and a shared Parameter once. FLOPs are for the whole batch: a multiply-add counts two, any other
    operation on an element one, and moving data nothing. `depth` limits how many levels of sub-cells are listed.

    The result has the totals `parameters`, `trainable_parameters` and `flops`, and the rows as `layers`.

    >>> nn.summary(nn.SequentialCell(nn.Dense(4, 8, has_bias=False), nn.ReLU()), ops.ones((2, 4)))
    layer  type            output shape  parameters  FLOPs
    (all)  SequentialCell  (2, 8)                32    144
    0      Dense           (2, 8)                32    128
    1      ReLU            (2, 8)                 0     16
    32 parameters, of which 32 train. 144 FLOPs.
    """
    check.instance("network", network, Cell)
    deepest = None if depth is None else check.integer("depth", depth, 0)
    examples = tree.map_leaves(
        lambda leaf: Tensor(leaf) if isinstance(leaf, np.ndarray) else leaf, (inputs, named_inputs)
    )
    if not any(isinstance(leaf, Tensor) for leaf in tree.leaves(examples)):
        raise TypeError("summary: give an example of each input, such as ops.zeros((1, 3, 32, 32)), and not its shape.")
    lineages, counting = list(_lineages(network, "", [], set())), _Counting()
    with contextlib.ExitStack() as stack:
        for cell, rows in lineages:
            stack.enter_context(counting.watching(cell, rows))
        with counting:
            network.set_train(False)(*examples[0], **examples[1])
    layers = [rows[-1] for _, rows in lineages if deepest is None or rows[-1].depth <= deepest]
    trainable = sum(parameter.size for parameter in network.trainable_params())
    return Summary(layers, layers[0].parameters, trainable, layers[0].flops)
