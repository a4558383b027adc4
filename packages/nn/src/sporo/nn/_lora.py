"""Low-rank adapters (LoRA)."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

from sporo import ops
from sporo._core.extension import check, dtypes, packed_form
from sporo.common import Parameter
from sporo.common.initializer import Uniform
from sporo.nn._cell import Cell
from sporo.nn._graph_cell import GraphCell
from sporo.nn._layers.weights import new_parameter
from sporo.nn._matrices import Choice, Matrix, Net, chosen, matrices_of

__all__ = ["add_lora", "merge_lora"]

_NAMES = "lora_a", "lora_b"


def add_lora(net: Net, rank: int = 8, targets: Choice = None) -> Net:
    """Freeze `net`, give its Dense and Linear layers low-rank adapters to train in its place, and return it.

    An adapted layer computes as if its weight were `weight + lora_b @ lora_a`. `lora_a` is (rank, inputs) and starts
    random; `lora_b` is (outputs, rank) and starts at zero, so the network's results do not change yet. Both are
    float32 for a weight in a half type or a quantized one. No Parameter is renamed.

    `targets` chooses the layers by their paths. It is a name or a list of names, such as "q_proj" or "layers.0", each
    of which is a run of whole parts of a path; or a function from a path to a bool. By default all are chosen. A
    subclass with a `construct` of its own cannot be adapted.

    The adapters are then all of `trainable_params()`. Save that list to store them alone.

    >>> net = nn.add_lora(nn.SequentialCell(nn.Dense(64, 64), nn.ReLU(), nn.Dense(64, 10)), rank=4, targets="0")
    >>> [(each.name, each.shape) for each in net.trainable_params()]
    [('0.lora_a', (4, 64)), ('0.lora_b', (64, 4))]
    """
    rank = check.integer("rank", rank, minimum=1)
    able = [matrix for matrix in matrices_of(net) if matrix.takes_adapter]
    picked = chosen("targets", targets, able, "plain Dense or Linear layer")
    for matrix in picked:
        held = {*vars(matrix.cell), *dict(matrix.cell._own_parameters())}
        if held.intersection(map(matrix.key_beside, _NAMES)):
            raise check.error(
                ValueError, f"the layer {matrix.path!r} has an adapter already; merge it, or leave it out."
            )
    earlier = set(map(id, adapters_of(net)))
    for parameter in net.get_parameters():
        parameter.requires_grad = parameter.requires_grad and id(parameter) in earlier
    for matrix in picked:
        shape, dtype = matrix.weight.shape, dtypes.widened(matrix.weight.dtype)
        inputs, outputs = shape[matrix.input_axis], shape[1 - matrix.input_axis]
        down, up = keys = matrix.key_beside(_NAMES[0]), matrix.key_beside(_NAMES[1])
        matrix.put(down, new_parameter(down, Uniform(1 / math.sqrt(inputs)), (rank, inputs), dtype))
        matrix.put(up, new_parameter(up, "zeros", (outputs, rank), dtype))
        _mark(matrix, keys)
    return net


def merge_lora(net: Net) -> Net:
    """Add each adapter of `add_lora` to its layer's weight, remove it, and return `net`, which stays frozen.

    The results are the same apart from rounding, and a call no longer pays for the adapters. A layer whose weight was
    tied to another's gets one of its own. A quantized weight becomes a float one, since its coarse steps would swallow
    most of an adapter; you may quantize it again.

    >>> net = nn.add_lora(nn.Dense(2, 1, "ones", has_bias=False), rank=1)
    >>> net.lora_a, net.lora_b = Tensor([[1.0, 2.0]]), Tensor([[10.0]])
    >>> [(each.name, each.tolist()) for each in nn.merge_lora(net).get_parameters()]
    [('weight', [[11.0, 21.0]])]
    """
    adapted = list(_adapted(net))
    if not adapted:
        raise check.error(ValueError, "the network has no adapter from add_lora.")
    for matrix, (down, up) in adapted:
        weight, change = matrix.weight, ops.matmul(up, down)
        total = (weight.astype(change.dtype) + (change if matrix.input_axis else change.T)).astype(weight.dtype)
        name = matrix.cell._prefix + matrix.key
        others = [(cell, key) for cell, key in _holders(net, weight) if (cell, key) != (matrix.cell, matrix.key)]
        if others and weight.name == name:
            weight.name = others[0][0]._prefix + others[0][1]
        if others or packed_form(weight):
            matrix.put(matrix.key, Parameter(total, name, requires_grad=False))
        else:
            weight.set_data(total)
        for each in _NAMES:
            matrix.put(matrix.key_beside(each), None)
        _mark(matrix, None)
    return net


def _holders(net: Cell, weight: Parameter) -> list[tuple[Cell, str]]:
    return [(cell, key) for _, cell in net.cells_and_names() for key, each in cell._own_parameters() if each is weight]


def _mark(matrix: Matrix, keys: tuple[str, str] | None) -> None:
    """Tell the cell to use the adapter under these keys, or none."""
    if isinstance(cell := matrix.cell, GraphCell):
        others = {key: each for key, each in cell._adapters.items() if key != matrix.key}
        cell._adapters = others | ({matrix.key: keys} if keys else {})
    else:
        cell._is_adapted = keys is not None


def _adapted(net: Cell) -> Iterator[tuple[Matrix, list[Parameter]]]:
    for matrix in matrices_of(net):
        cell = matrix.cell
        if matrix.key in cell._adapters if isinstance(cell, GraphCell) else getattr(cell, "_is_adapted", False):
            yield matrix, [matrix._replace(key=matrix.key_beside(name)).weight for name in _NAMES]


def adapters_of(net: Cell) -> list[Parameter]:
    return [parameter for _, pair in _adapted(net) for parameter in pair]


def homeless_adapters(net: Cell, unused: Collection[str]) -> list[str]:
    """Among a checkpoint's unused keys, the adapters of layers that the network has."""
    if not (keys := [key for key in unused if str(key).endswith(_NAMES[0])]):
        return []
    places = {matrix.cell._prefix + matrix.key_beside(_NAMES[0]) for matrix in matrices_of(net)}
    return [key for key in keys if key in places]
