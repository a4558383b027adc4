"""Giving the cells of a network their precision. Each function changes the network itself, and returns it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeVar

from sporo import Type, float16, float32, nn, ops
from sporo._core.extension import HALVES, check
from sporo.nn._cell.casting import Precision
from sporo.nn._optim.stepping import Stepper

Network = TypeVar("Network")

LEVELS = ("O0", "O1", "O2", "O3", "auto")
_FULL = Precision(float32, is_automatic=True)


def _cell_of(call: str, network: Any) -> nn.Cell:
    cell = getattr(network, "predict_network", network)
    if not isinstance(cell, nn.Cell):
        raise TypeError(f"{call}: network must be a Cell or a Model, not {type(network).__name__}.")
    return cell


def _precision(cell: nn.Cell) -> Precision | None:
    return cell._call_wrapper.precision if cell._call_wrapper else None


def _is_pinned(cell: nn.Cell) -> bool:
    return getattr(_precision(cell), "is_pinned", False)


def _set(cell: nn.Cell, precision: Precision) -> None:
    if not _is_pinned(cell):
        cell._wrap_calls().precision = precision


def _clear(network: nn.Cell) -> None:
    for _, cell in network.cells_and_names():
        if getattr(_precision(cell), "is_automatic", False):
            cell._wrap_calls().precision = None


def _holds_float32(cell: nn.Cell) -> bool:
    return any(_is_pinned(each) or isinstance(each, nn.LossBase) for _, each in cell.cells_and_names())


def _mark(cell: nn.Cell, level: str, dtype: Type, in_loss: bool = False) -> None:
    in_loss = isinstance(cell, nn.LossBase) or (in_loss and not cell.trainable_params())
    # At O2 only the innermost cells round their inputs, so what a block adds its result to stays as wide as it came.
    casts_inputs = (level == "O2" and not cell.cells()) or (level == "O3" and not _holds_float32(cell))
    half = Precision(dtype, casts_inputs, level == "O1", level == "auto", is_automatic=True)
    _set(cell, _FULL if in_loss else half)
    for child in cell.cells():
        if not isinstance(child, Stepper):
            _mark(child, level, dtype, in_loss)


def _give_float32_output(cell: nn.Cell) -> None:
    _set(cell, dataclasses.replace(_precision(cell) or _FULL, output=float32))


def auto_mixed_precision(network: Network, amp_level: str = "O0", dtype: Type = float16) -> Network:
    """Compute parts of a Cell or a Model in float16 or bfloat16. Parameters, losses and outputs stay float32.

    "O0" is none of it. "O1" rounds the operands of matrix products and convolutions. "auto" also keeps their results in
    half precision, until an exponential, a logarithm or a sum. At "O2" each layer takes and gives halves, and at "O3"
    each block too. The statistics of a normalization are float32 at every level.

    >>> net = ms.amp.auto_mixed_precision(nn.Dense(1, 1, "ones", "zeros"), "O2")
    >>> net(Tensor([[2049.0]])).item()
    2048.0
    """
    cell = _cell_of("auto_mixed_precision", network)
    check.choice("amp_level", amp_level, LEVELS)
    check.choice("dtype", dtype, HALVES)
    _clear(cell)
    if amp_level != "O0":
        _mark(cell, amp_level, dtype)
        _give_float32_output(cell)
    return network


def custom_fp32_cells(network: Network, cells: Iterable[nn.Cell | type[nn.Cell]]) -> Network:
    """Keep some cells, given as instances or as classes, in float32 at every level."""
    root = _cell_of("custom_fp32_cells", network)
    members = [cell for _, cell in root.cells_and_names()]
    chosen = []
    for wanted in [cells] if isinstance(cells, type | nn.Cell) else cells:
        if isinstance(wanted, type) and issubclass(wanted, nn.Cell):
            chosen += [cell for cell in members if isinstance(cell, wanted)]
        elif any(cell is wanted for cell in members):
            chosen.append(wanted)
        else:
            raise ValueError(f"custom_fp32_cells: {wanted!r} is neither a cell of this network nor a class of cells.")
    for cell in chosen:
        for _, each in cell.cells_and_names():
            _set(each, Precision(float32, is_pinned=True))
    for cell in members:
        if (precision := _precision(cell)) and precision.is_automatic and precision.dtype in HALVES:
            _set(cell, dataclasses.replace(precision, casts_inputs=precision.casts_inputs and not _holds_float32(cell)))
    return network


class _CastOperator(nn.Cell):
    """Stands in for an attribute such as `ops.MatMul()`, so that it can have a precision."""

    def __init__(self, operator: Any) -> None:
        super().__init__()
        self.operator = operator

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        return self.operator(*args, **kwargs)


def custom_mixed_precision(
    network: Network,
    *,
    white_list: Iterable[type] | None = None,
    black_list: Iterable[type] | None = None,
    dtype: Type = float16,
) -> Network:
    """Choose by class which parts of a network compute in `dtype`, float16 or bfloat16. Returns the same network.

    Give one of the two lists. With `white_list`, only the classes in it compute in half precision. With `black_list`,
    all but those do. A list holds classes of cells, and classes of `ops` whose instances are attributes of cells. The
    Parameters and the network's output stay float32.

    >>> net = nn.SequentialCell(nn.Dense(1, 1, "ones", "zeros"), nn.ReLU())
    >>> net = ms.amp.custom_mixed_precision(net, white_list=[nn.Dense])
    >>> net(Tensor([[2049.0]])).item()  # float16 has no 2049
    2048.0
    """
    call = "custom_mixed_precision"
    root = _cell_of(call, network)
    check.choice("dtype", dtype, HALVES)
    if (white_list is None) == (black_list is None):
        raise ValueError(f"{call}: give either white_list or black_list.")
    kinds = tuple(white_list or black_list or ())
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, nn.Cell | ops.Primitive)):
            raise TypeError(f"{call}: a list holds classes such as nn.Dense or ops.MatMul, not {kind!r}.")
    _clear(root)
    if white_list is None:
        _mark(root, "O2", dtype)
    listed = _FULL if white_list is None else Precision(dtype, is_automatic=True)
    for cell in _instances(root, kinds):
        for _, each in cell.cells_and_names():
            _set(each, listed)
        _give_float32_output(cell)
    if white_list is None:
        _give_float32_output(root)
    return network


def _instances(cell: nn.Cell, kinds: tuple[type, ...]) -> list[nn.Cell]:
    """The outermost cells of these kinds. An operator of one of them is made a cell."""
    if isinstance(cell.operator if isinstance(cell, _CastOperator) else cell, kinds):
        return [cell]
    for name, value in list(vars(cell).items()):
        if isinstance(value, ops.Primitive) and isinstance(value, kinds):
            setattr(cell, name, _CastOperator(value))
    return [each for child in cell.cells() for each in _instances(child, kinds)]


def get_white_list() -> list[type]:
    """A first `white_list`: the layers and operators that are sums of products."""
    convolutions = [nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Conv1dTranspose, nn.Conv2dTranspose, nn.Conv3dTranspose]
    return [*convolutions, nn.Dense, nn.LSTMCell, nn.RNNCell, nn.GRUCell, ops.Conv2D, ops.MatMul, ops.BatchMatMul]


def get_black_list() -> list[type]:
    """A first `black_list`: the normalizations."""
    return [nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.LayerNorm]
