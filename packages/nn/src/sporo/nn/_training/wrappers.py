"""Cells that join a network to its loss, or change how it is fed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakValueDictionary

from sporo import ops
from sporo._core.extension import check, state
from sporo.common import Parameter, Tensor, float32
from sporo.nn._cell import Cell

__all__ = [
    "GetNextSingleOp", "Jvp", "ParameterUpdate", "VirtualDatasetCellTriple", "Vjp", "WithEvalCell", "WithLossCell",
]  # fmt: skip

LossFunction = Callable[..., Any]


class WithLossCell(Cell):
    """Join a network and its loss into one cell, which maps (data, label) to `loss_fn(backbone(data), label)`.

    That is the kind of network that `TrainOneStepCell` takes. The Parameters keep their names.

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
    """Join a network and its loss for evaluation: a call maps (data, label) to (loss, output, label).

    With `add_cast_fp32`, floating outputs and labels are converted to float32 before the loss gets them.

    >>> cell = nn.WithEvalCell(nn.ReLU(), nn.MSELoss())
    >>> [each.item() for each in cell(Tensor([3.0]), Tensor([1.0]))]
    [4.0, 3.0, 1.0]
    """

    def __init__(self, network: Cell, loss_fn: LossFunction, add_cast_fp32: bool = False) -> None:
        super().__init__(auto_prefix=False)
        self._network, self._loss_fn = network, loss_fn
        self.add_cast_fp32 = check.flag("add_cast_fp32", add_cast_fp32)

    def construct(self, data: Any, label: Any) -> tuple[Any, Any, Any]:
        outputs = self._network(data)
        if self.add_cast_fp32:
            outputs, label = ops.mixed_precision_cast(float32, (outputs, label))
        return self._loss_fn(outputs, label), outputs, label


class ParameterUpdate(Cell):
    """A cell that writes its input into `param` and returns the input, as to change a learning rate between steps.

    >>> optimizer = nn.SGD(nn.Dense(1, 1).trainable_params(), 1.0)
    >>> _ = nn.ParameterUpdate(optimizer.learning_rate)(Tensor(0.5))
    >>> optimizer.get_lr().item()
    0.5
    """

    def __init__(self, param: Parameter) -> None:
        super().__init__(auto_prefix=False)
        self._param = check.instance("param", param, Parameter)

    def construct(self, x: Tensor) -> Tensor:
        ops.assign(self._param, x)
        return x


queues: WeakValueDictionary[str, Iterator[Any]] = WeakValueDictionary()  # each DatasetHelper adds its own


class VirtualDatasetCellTriple(Cell):
    """Calls a network of three inputs. MindSpore needs it to mark them as data, which sporo's planner sees by itself.

    >>> nn.VirtualDatasetCellTriple(ops.where)(Tensor([True]), 1, 2).tolist()
    [1]
    """

    def __init__(self, backbone: Callable[..., Any]) -> None:
        super().__init__(auto_prefix=False)
        self._backbone = backbone

    def construct(self, a: Tensor, b: Tensor, c: Tensor) -> Any:
        return self._backbone(a, b, c)


class GetNextSingleOp(Cell):
    """A cell that returns the next batch of the `DatasetHelper` with this `queue_name`, as a tuple of tensors.

    `dataset_types` and `dataset_shapes` describe the columns, and a batch that differs in more than its number of rows
    is a ValueError. The cell reads in Python, so it is never part of a compiled graph.

    >>> helper = ms.DatasetHelper([(Tensor([1.0, 2.0]),)])
    >>> types, shapes = helper.types_shapes()
    >>> nn.GetNextSingleOp(types, shapes, helper.queue_name)()[0].tolist()
    [1.0, 2.0]
    """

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


class Jvp(Cell):
    """`ms.jvp` of a network as a Cell. A call takes the inputs and then their direction, a tuple if there are several.

    >>> [each.tolist() for each in nn.Jvp(nn.ReLU())(Tensor([-1.0, 2.0]), Tensor([5.0, 5.0]))]
    [[0.0, 2.0], [0.0, 5.0]]
    """

    def __init__(self, fn: Callable[..., Any]) -> None:
        super().__init__()
        self.fn = check.function("fn", fn)

    def construct(self, *args: Any) -> tuple[Any, ...]:
        return ops.jvp(self.fn, args[:-1], args[-1])


class Vjp(Jvp):
    """A network's outputs and its inputs' gradients. A call takes the inputs and then the gradient of the outputs.

    >>> [each.tolist() for each in nn.Vjp(nn.ReLU())(Tensor([-1.0, 2.0]), Tensor([5.0, 5.0]))]
    [[0.0, 2.0], [0.0, 5.0]]
    """

    def construct(self, *args: Any) -> tuple[Any, ...]:
        outputs, pull = ops.vjp(self.fn, *args[:-1])
        gradients = pull(*args[-1]) if isinstance(args[-1], tuple) else pull(args[-1])
        return outputs, gradients[0] if len(gradients) == 1 else gradients
