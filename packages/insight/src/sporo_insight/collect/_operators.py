"""Operators that hand a value from inside a network to the next `record`, without leaving the Program."""

import dataclasses
from typing import Any, ClassVar

from sporo import Tensor, ops
from sporo._core.extension import PythonStep
from sporo_insight._events.items import Array, Item, Kind
from sporo_insight.collect._values import check_summary, item_of

_latest: dict[tuple[Kind, str], Array] = {}


def take_operator_values() -> list[Item]:
    """The last value that each operator has seen since this was last called."""
    return [item_of("record", *key, _latest.pop(key)) for key in list(_latest)] if _latest else []


@dataclasses.dataclass(frozen=True)
class _Keeper:
    """An object and not a closure, so that a trace finds no name that leads to the values, and does not guard them."""

    kind: Kind
    name: str

    def __call__(self, array: Array) -> tuple[()]:
        _latest[self.kind, self.name] = array
        return ()


class _Summary(ops.Primitive):
    _kind: ClassVar[Kind]

    def __call__(self, name: str, value: Any) -> None:
        label, tensor = type(self).__name__, value if isinstance(value, Tensor) else Tensor(value)
        check_summary(label, self._kind, name, tensor.shape, tensor.dtype)
        PythonStep(label, (), _Keeper(self._kind, name))(tensor)


class ScalarSummary(_Summary):
    """Called with a name and one number, it adds a point to that curve at the next recorded step.

    >>> with ms.SummaryRecord("summary/operators") as record:
    ...     ops.ScalarSummary()("gate", Tensor(0.5))  # usually inside `construct`
    ...     record.record(step=1)
    True
    """

    _kind = "scalar"


class HistogramSummary(_Summary):
    """Called with a name and a tensor, it records how the values are spread.

    >>> with ms.SummaryRecord("summary/operators") as record:
    ...     ops.HistogramSummary()("features", ops.randn(100))  # usually inside `construct`
    ...     record.record(step=1)
    True
    """

    _kind = "histogram"


class ImageSummary(_Summary):
    """Called with a name and a batch of shape (N, C, H, W), it records the images as one picture.

    >>> with ms.SummaryRecord("summary/operators") as record:
    ...     ops.ImageSummary()("inputs", ops.rand(4, 3, 8, 8))  # usually inside `construct`
    ...     record.record(step=1)
    True
    """

    _kind = "image"


class TensorSummary(_Summary):
    """Called with a name and a tensor, it records every value.

    >>> with ms.SummaryRecord("summary/operators") as record:
    ...     ops.TensorSummary()("weights", ops.eye(3))  # usually inside `construct`
    ...     record.record(step=1)
    True
    """

    _kind = "tensor"
