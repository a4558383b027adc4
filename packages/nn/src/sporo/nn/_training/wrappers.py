"""Cells that join a network to its loss, or change how it is fed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakValueDictionary

from sporo import ops
from sporo._core.autodiff.recompute import recomputing
from sporo._core.base import tree
from sporo._core.dispatch.layers import state
from sporo.common import Parameter, Tensor, float32
from sporo.nn import _ranges as ranges
from sporo.nn._cell import Cell

__all__ = [
    "GetNextSingleOp", "GradAccumulationCell", "MicroBatchInterleaved", "ParameterUpdate", "VirtualDatasetCellTriple",
    "WithEvalCell", "WithLossCell",
]  # fmt: skip

LossFunction = Callable[..., Any]


class WithLossCell(Cell):
    """Maps (data, label) to `loss_fn(backbone(data), label)`.

    >>> with_loss = nn.WithLossCell(nn.Dense(2, 1, "ones", "zeros"), nn.MSELoss())
    >>> with_loss(Tensor([[1.0, 2.0]]), Tensor([[1.0]])).item()
    4.0
    """

    def __init__(self, backbone: Cell, loss_fn: LossFunction) -> None:
        super().__init__(auto_prefix=False)
        self._backbone, self._loss_fn = backbone, loss_fn

    @property
    def backbone_network(self) -> Cell:
        """The network without its loss."""
        return self._backbone

    def construct(self, data: Any, label: Any) -> Any:
        return self._loss_fn(self._backbone(data), label)


class WithEvalCell(Cell):
    """Maps (data, label) to (loss, output, label). `add_cast_fp32` converts floating outputs and labels first."""

    def __init__(self, network: Cell, loss_fn: LossFunction, add_cast_fp32: bool = False) -> None:
        super().__init__(auto_prefix=False)
        self._network, self._loss_fn = network, loss_fn
        self.add_cast_fp32 = ranges.flag(self, "add_cast_fp32", add_cast_fp32)

    def construct(self, data: Any, label: Any) -> tuple[Any, Any, Any]:
        outputs = self._network(data)
        if self.add_cast_fp32:
            outputs, label = ops.mixed_precision_cast(float32, (outputs, label))
        return self._loss_fn(outputs, label), outputs, label


class GradAccumulationCell(Cell):
    """Splits the batch into `micro_size` equal parts, runs the network on each, and adds up the results.

    The backward pass computes each part again, so it holds the activations of one part at a time.
    """

    def __init__(self, network: Cell, micro_size: int) -> None:
        super().__init__(auto_prefix=False)
        self.network, self.micro_size = network, ranges.count(self, "micro_size", micro_size)

    def construct(self, *inputs: Any) -> Any:
        parts = zip(*map(self._split, inputs), strict=True)
        results = [tree.flatten(recomputing(functools.partial(self.network, *part))) for part in parts]
        totals = map(ops.addn, zip(*[leaves for leaves, _ in results], strict=True))
        return tree.unflatten(results[0][1], totals)

    def _split(self, x: Any) -> Sequence[Any]:
        if not isinstance(x, Tensor) or not x.ndim:
            return [x] * self.micro_size
        if len(x) % self.micro_size or not len(x):
            raise ValueError(f"{self.cls_name}: a batch of shape {x.shape} has no {self.micro_size} equal parts.")
        return ops.chunk(x, self.micro_size)


class ParameterUpdate(Cell):
    """Writes its input into `param`, and returns the input."""

    def __init__(self, param: Parameter) -> None:
        super().__init__(auto_prefix=False)
        if not isinstance(param, Parameter):
            raise TypeError(f"ParameterUpdate: param must be a Parameter, not {type(param).__name__}.")
        self._param = param

    def construct(self, x: Tensor) -> Tensor:
        ops.assign(self._param, x)
        return x


queues: WeakValueDictionary[str, Iterator[Any]] = WeakValueDictionary()  # each DatasetHelper adds its own


class MicroBatchInterleaved(GradAccumulationCell):
    """The sum of a network's results on `interleave_num` equal parts of the batch, as in `GradAccumulationCell`.

    >>> nn.MicroBatchInterleaved(nn.MSELoss(), 2)(Tensor([1.0, 1.0, 3.0, 1.0]), ops.zeros(4)).item()
    6.0
    """

    def __init__(self, network: Cell, interleave_num: int = 2) -> None:
        self.interleave_num = ranges.count(self, "interleave_num", interleave_num)
        super().__init__(network, interleave_num)


class VirtualDatasetCellTriple(Cell):
    """Calls a network of three inputs. MindSpore needs it to mark them as data, which sporo's planner sees by itself.

    >>> nn.VirtualDatasetCellTriple(ops.where)(Tensor([True]), 1, 2).tolist()
    [1]
    """

    def __init__(self, backbone: Cell) -> None:
        super().__init__(auto_prefix=False)
        self._backbone = backbone

    def construct(self, a: Tensor, b: Tensor, c: Tensor) -> Any:
        return self._backbone(a, b, c)


class GetNextSingleOp(Cell):
    """Returns the next batch of the `DatasetHelper` that has this `queue_name`. It runs outside the graph."""

    def __init__(self, dataset_types: Sequence[Any], dataset_shapes: Sequence[Sequence[int]], queue_name: str) -> None:
        super().__init__()
        self.columns = list(zip(dataset_types, map(tuple, dataset_shapes), strict=True))
        self.queue_name = queue_name

    def __call__(self) -> tuple[Tensor, ...]:
        return self.construct()

    def construct(self) -> tuple[Tensor, ...]:
        state.layer.note_effect("it reads a dataset")
        if self.queue_name not in queues:
            raise ValueError(f"GetNextSingleOp: no DatasetHelper has the queue_name {self.queue_name!r}.")
        batch = tuple(next(queues[self.queue_name]))
        found = [(column.dtype, column.shape) for column in batch]
        if [(dtype, shape[1:]) for dtype, shape in found] != [(dtype, shape[1:]) for dtype, shape in self.columns]:
            raise ValueError(f"GetNextSingleOp: the batch holds {found}, but {self.columns} was declared.")
        return batch
