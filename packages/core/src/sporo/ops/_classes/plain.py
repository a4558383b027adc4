"""Operator classes without attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sporo._core.dispatch.bind import as_tensor
from sporo._core.primitives.host import PythonStep
from sporo._core.tensor.box import Box, Tensor
from sporo._core.tensor.dtypes import Type
from sporo.ops import _activations, _composite, _creation, _gather, _joining, _logic, _losses, _math, _shape, _state
from sporo.ops._primitive import Primitive

__all__ = [
    "Abs", "Add", "AddN", "Assign", "AssignAdd", "AssignSub", "Cast", "Ceil", "Cos", "DType", "Depend", "Div", "Equal",
    "Erf", "Exp", "ExpandDims", "Eye", "Fill", "Flatten", "Floor", "FloorDiv", "FloorMod", "GatherD", "GatherNd",
    "GeLU", "Greater", "GreaterEqual", "Identity", "Less", "LessEqual", "Log", "LogicalAnd", "LogicalNot", "LogicalOr",
    "Maximum", "Minimum", "Mul", "Neg", "NotEqual", "Ones", "OnesLike", "Partial", "Pow", "Print", "ReLU", "ReLU6",
    "RealDiv", "Reciprocal", "Reshape", "Rsqrt", "ScatterNd", "Select", "Shape", "Sigmoid",
    "SigmoidCrossEntropyWithLogits", "Sign", "Sin", "Size", "Slice", "SoftmaxCrossEntropyWithLogits", "Sqrt", "Square",
    "Sub", "Tanh", "TensorScatterUpdate", "Tile", "Transpose", "Zeros", "ZerosLike",
]  # fmt: skip


class Abs(Primitive):
    """Calls `ops.abs`."""

    __call__ = staticmethod(_math.abs)


class Add(Primitive):
    """Calls `ops.add`."""

    __call__ = staticmethod(_math.add)


class AddN(Primitive):
    """Calls `ops.addn`."""

    __call__ = staticmethod(_math.addn)


class Assign(Primitive):
    """Calls `ops.assign`."""

    __call__ = staticmethod(_state.assign)


class AssignAdd(Primitive):
    """Calls `ops.assign_add`."""

    __call__ = staticmethod(_state.assign_add)


class AssignSub(Primitive):
    """Calls `ops.assign_sub`."""

    __call__ = staticmethod(_state.assign_sub)


class Ceil(Primitive):
    """Calls `ops.ceil`."""

    __call__ = staticmethod(_math.ceil)


class Cos(Primitive):
    """Calls `ops.cos`."""

    __call__ = staticmethod(_math.cos)


class Depend(Primitive):
    """Calls `ops.depend`."""

    __call__ = staticmethod(_state.depend)


class Div(Primitive):
    """Calls `ops.div`."""

    __call__ = staticmethod(_math.div)


class DType(Primitive):
    """Calls `ops.dtype`."""

    __call__ = staticmethod(_shape.dtype)


class Equal(Primitive):
    """Calls `ops.eq`."""

    __call__ = staticmethod(_logic.eq)


class Erf(Primitive):
    """Calls `ops.erf`."""

    __call__ = staticmethod(_math.erf)


class Exp(Primitive):
    """Calls `ops.exp`."""

    __call__ = staticmethod(_math.exp)


class ExpandDims(Primitive):
    """Calls `ops.expand_dims`."""

    __call__ = staticmethod(_shape.expand_dims)


class Eye(Primitive):
    """Calls `ops.eye`."""

    __call__ = staticmethod(_creation.eye)


class Floor(Primitive):
    """Calls `ops.floor`."""

    __call__ = staticmethod(_math.floor)


class FloorDiv(Primitive):
    """Calls `ops.floor_div`."""

    __call__ = staticmethod(_math.floor_div)


class FloorMod(Primitive):
    """Calls `ops.floor_mod`."""

    __call__ = staticmethod(_math.floor_mod)


class GatherD(Primitive):
    """Calls `ops.gather_d`."""

    __call__ = staticmethod(_gather.gather_d)


class GatherNd(Primitive):
    """Calls `ops.gather_nd`."""

    __call__ = staticmethod(_gather.gather_nd)


class Greater(Primitive):
    """Calls `ops.gt`."""

    __call__ = staticmethod(_logic.gt)


class GreaterEqual(Primitive):
    """Calls `ops.ge`."""

    __call__ = staticmethod(_logic.ge)


class Identity(Primitive):
    """Calls `ops.identity`."""

    def __call__(self, input_x: Tensor) -> Tensor:
        return _state.identity(input_x)


class Less(Primitive):
    """Calls `ops.lt`."""

    __call__ = staticmethod(_logic.lt)


class LessEqual(Primitive):
    """Calls `ops.le`."""

    __call__ = staticmethod(_logic.le)


class Log(Primitive):
    """Calls `ops.log`."""

    __call__ = staticmethod(_math.log)


class LogicalAnd(Primitive):
    """Calls `ops.logical_and`."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return _logic.logical_and(x, y)


class LogicalNot(Primitive):
    """Calls `ops.logical_not`."""

    __call__ = staticmethod(_logic.logical_not)


class LogicalOr(Primitive):
    """Calls `ops.logical_or`."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return _logic.logical_or(x, y)


class Maximum(Primitive):
    """Calls `ops.maximum`."""

    __call__ = staticmethod(_math.maximum)


class Minimum(Primitive):
    """Calls `ops.minimum`."""

    __call__ = staticmethod(_math.minimum)


class Mul(Primitive):
    """Calls `ops.mul`."""

    __call__ = staticmethod(_math.mul)


class Neg(Primitive):
    """Calls `ops.neg`."""

    __call__ = staticmethod(_math.neg)


class NotEqual(Primitive):
    """Calls `ops.ne`."""

    __call__ = staticmethod(_logic.ne)


class Ones(Primitive):
    """Calls `ops.ones`."""

    __call__ = staticmethod(_creation.ones)


class OnesLike(Primitive):
    """Calls `ops.ones_like`."""

    def __call__(self, x: Tensor) -> Tensor:
        return _creation.ones_like(x)


class Partial(Primitive):
    """Calls `ops.partial`."""

    __call__ = staticmethod(_composite.partial)


class Pow(Primitive):
    """Calls `ops.pow`."""

    __call__ = staticmethod(_math.pow)


class Reciprocal(Primitive):
    """Calls `ops.reciprocal`."""

    __call__ = staticmethod(_math.reciprocal)


class ReLU(Primitive):
    """Calls `ops.relu`."""

    __call__ = staticmethod(_activations.relu)


class ReLU6(Primitive):
    """Calls `ops.relu6`."""

    __call__ = staticmethod(_activations.relu6)


class Reshape(Primitive):
    """Calls `ops.reshape`."""

    __call__ = staticmethod(_shape.reshape)


class Rsqrt(Primitive):
    """Calls `ops.rsqrt`."""

    __call__ = staticmethod(_math.rsqrt)


class ScatterNd(Primitive):
    """Calls `ops.scatter_nd`."""

    __call__ = staticmethod(_gather.scatter_nd)


class Select(Primitive):
    """Calls `ops.where`."""

    __call__ = staticmethod(_logic.where)


class Shape(Primitive):
    """Calls `ops.shape`."""

    def __call__(self, x: Tensor) -> tuple[int, ...]:
        return _shape.shape(x)


class Sigmoid(Primitive):
    """Calls `ops.sigmoid`."""

    __call__ = staticmethod(_activations.sigmoid)


class Sign(Primitive):
    """Calls `ops.sign`."""

    __call__ = staticmethod(_math.sign)


class Sin(Primitive):
    """Calls `ops.sin`."""

    __call__ = staticmethod(_math.sin)


class Size(Primitive):
    """Calls `ops.size`."""

    __call__ = staticmethod(_shape.size)


class Slice(Primitive):
    """Calls `ops.slice`."""

    def __call__(self, input: Tensor, begin: Sequence[int], size: Sequence[int]) -> Tensor:
        return _joining.slice(input, begin, size)


class Sqrt(Primitive):
    """Calls `ops.sqrt`."""

    __call__ = staticmethod(_math.sqrt)


class Square(Primitive):
    """Calls `ops.square`."""

    __call__ = staticmethod(_math.square)


class Tanh(Primitive):
    """Calls `ops.tanh`."""

    __call__ = staticmethod(_math.tanh)


class TensorScatterUpdate(Primitive):
    """Calls `ops.tensor_scatter_update`."""

    __call__ = staticmethod(_gather.tensor_scatter_update)


class Tile(Primitive):
    """Calls `ops.tile`."""

    __call__ = staticmethod(_shape.tile)


class Transpose(Primitive):
    """Calls `ops.transpose`."""

    __call__ = staticmethod(_shape.transpose)


class Zeros(Primitive):
    """Calls `ops.zeros`."""

    __call__ = staticmethod(_creation.zeros)


class ZerosLike(Primitive):
    """Calls `ops.zeros_like`."""

    def __call__(self, x: Tensor) -> Tensor:
        return _creation.zeros_like(x)


class RealDiv(Primitive):
    """x / y."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return _math.div(x, y)


class Sub(Primitive):
    """x - y."""

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        return _math.sub(x, y)


class Cast(Primitive):
    """Convert to another dtype."""

    def __call__(self, input_x: Any, dtype: Type) -> Tensor:
        return _math.cast(input_x, dtype)


class Fill(Primitive):
    """A tensor of a dtype and a shape, with one value everywhere."""

    def __call__(self, dtype: Type, dims: Sequence[int], x: Any) -> Tensor:
        return _creation.fill(dtype, dims, x)


class Flatten(Primitive):
    """Keep the first axis, and merge all the others into a second."""

    def __call__(self, input_x: Tensor) -> Tensor:
        x = as_tensor(input_x)
        return _shape.flatten(x) if x.ndim > 1 else _shape.reshape(x, (x.size, 1))


class GeLU(Primitive):
    """GELU in its tanh form."""

    def __call__(self, input: Tensor) -> Tensor:
        return _activations.gelu(input, "tanh")


class SigmoidCrossEntropyWithLogits(Primitive):
    """The binary cross-entropy of each logit."""

    def __call__(self, logits: Tensor, label: Tensor) -> Tensor:
        return _losses.binary_cross_entropy_with_logits(logits, label, reduction="none")


class SoftmaxCrossEntropyWithLogits(Primitive):
    """Each row's loss for labels that are probabilities, and its gradient."""

    def __call__(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        labels = _shape.broadcast_to(labels, logits.shape)
        return _losses.cross_entropy(logits, labels, reduction="none"), _activations.softmax(logits) - labels


class Print(Primitive):
    """Print each input on a line of its own. Unlike Python's `print`, it stays inside a Program."""

    def __call__(self, *inputs: Any) -> None:
        texts = [None if isinstance(each, Box) else str(each) for each in inputs]

        def show(*arrays: Any) -> tuple[()]:
            remaining = iter(arrays)
            for text in texts:
                print(repr(as_tensor(next(remaining))) if text is None else text)
            return ()

        PythonStep("Print", (), show)(*[each for each in inputs if isinstance(each, Box)])
