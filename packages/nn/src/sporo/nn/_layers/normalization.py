"""Normalization layers. The scale is called `gamma` and the shift `beta`; with `affine=False` they are not trained."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from sporo import ops
from sporo._core.extension import check
from sporo.common import Tensor, Type, float32
from sporo.nn._cell import Cell
from sporo.nn._layers.operators import HeldOperator
from sporo.nn._layers.weights import new_parameter
from sporo.ops._extension import instance_norm

__all__ = [
    "LRN",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "ClipByNorm",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
]  # fmt: skip


class BatchNormBase(Cell):
    ranks: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        moving_mean_init: Any = "zeros",
        moving_var_init: Any = "ones",
        use_batch_statistics: bool | None = None,
        data_format: str = "NCHW",
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        self.num_features, self.eps = (
            check.integer("num_features", num_features, minimum=1),
            check.number("eps", eps, low=0),
        )
        self.momentum = check.number("momentum", momentum, 0, 1)
        self.use_batch_statistics = check.choice("use_batch_statistics", use_batch_statistics, (None, True, False))
        self.format = check.choice("data_format", data_format, ("NCHW", "NHWC"))
        shape, self.affine = (self.num_features,), check.flag("affine", affine)
        self.moving_mean = new_parameter("mean", moving_mean_init, shape, dtype, trainable=False)
        self.moving_variance = new_parameter("variance", moving_var_init, shape, dtype, trainable=False)
        self.gamma = new_parameter("gamma", gamma_init, shape, dtype, affine)
        self.beta = new_parameter("beta", beta_init, shape, dtype, affine)

    def construct(self, x: Tensor) -> Tensor:
        check.rank(x, *self.ranks)
        if self.format == "NHWC":
            return ops.movedim(self._normalize(ops.movedim(x, -1, 1)), 1, -1)
        return self._normalize(x)

    def _normalize(self, x: Tensor) -> Tensor:
        check_channels(x, self.num_features)
        training = self.training if self.use_batch_statistics is None else self.use_batch_statistics
        return ops.batch_norm(
            x, self.moving_mean, self.moving_variance, self.gamma, self.beta, training, 1 - self.momentum, self.eps
        )

    def extend_repr(self) -> str:
        names = ("num_features", "eps", "momentum", "gamma", "beta", "moving_mean", "moving_variance")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


def check_channels(x: Tensor, count: int) -> None:
    if x.shape[1:2] != (count,):
        raise check.error(ValueError, f"the input has shape {x.shape}, but needs {count} channels on axis 1.")


class BatchNorm1d(BatchNormBase):
    """Normalise each channel of (batch, channels) or (batch, channels, length), then apply a learned scale and shift.

    Training mode uses the batch's mean and variance, and eval mode their moving averages. `momentum` is the weight of
    the old average, which is the opposite of PyTorch's. `BatchNorm2d` explains the other arguments.

    >>> nn.BatchNorm1d(1, eps=0.0).set_train()(Tensor([[1.0], [5.0]])).tolist()
    [[-1.0], [1.0]]
    """

    ranks = (2, 3)


class BatchNorm2d(BatchNormBase):
    """Normalise each channel of (batch, channels, height, width), then apply a learned scale and shift.

    The output is gamma * (x - mean) / sqrt(variance + eps) + beta. Training mode uses the batch's mean and variance,
    and adds them to `moving_mean` and `moving_variance`, which eval mode uses. `momentum` is the weight of the old
    average, which is the opposite of PyTorch's. `use_batch_statistics`, if it is not None, overrides the mode.

    `num_features` is the number of channels, which come last with `data_format="NHWC"`. With `affine=False`, gamma and
    beta are not trained.

    >>> norm = nn.BatchNorm2d(1).set_train()
    >>> _ = norm(ops.full((2, 1, 2, 2), 5.0))
    >>> norm.moving_mean.tolist()  # 0.9 * 0 + 0.1 * 5
    [0.5]
    """

    ranks = (4,)


class BatchNorm3d(Cell):
    """Normalise each channel of (batch, channels, depth, height, width), then apply a learned scale and shift.

    It works as `BatchNorm2d` does, and keeps its Parameters in such a sub-cell, named `bn2d`.

    >>> nn.BatchNorm3d(1, eps=0.0).set_train()(Tensor([1.0, 5.0]).reshape(1, 1, 2, 1, 1)).flatten().tolist()
    [-1.0, 1.0]
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        moving_mean_init: Any = "zeros",
        moving_var_init: Any = "ones",
        use_batch_statistics: bool | None = None,
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        inits = (gamma_init, beta_init, moving_mean_init, moving_var_init)
        self.bn2d = BatchNorm2d(num_features, eps, momentum, affine, *inits, use_batch_statistics, "NCHW", dtype)

    def construct(self, x: Tensor) -> Tensor:
        check.rank(x, 5)
        check_channels(x, self.bn2d.num_features)
        batch, channels, depth, height, width = x.shape
        return self.bn2d(x.reshape(batch, channels, depth * height, width)).reshape(x.shape)


class _InstanceNorm(Cell):
    rank: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        self.num_features, self.eps = (
            check.integer("num_features", num_features, minimum=1),
            check.number("eps", eps, low=0),
        )
        self.momentum = check.number("momentum", momentum, 0, 1)
        shape, self.affine = (self.num_features,), check.flag("affine", affine)
        self.moving_mean = new_parameter("mean", "zeros", shape, dtype, trainable=False)
        self.moving_variance = new_parameter("variance", "ones", shape, dtype, trainable=False)
        self.gamma = new_parameter("gamma", gamma_init, shape, dtype, affine)
        self.beta = new_parameter("beta", beta_init, shape, dtype, affine)

    def construct(self, x: Tensor) -> Tensor:
        check.rank(x, self.rank + 2)
        check_channels(x, self.num_features)
        if not (self.training and x.size):
            return ops.group_norm(x, self.num_features, self.gamma, self.beta, self.eps)
        averages = self.moving_mean, self.moving_variance
        result, mean, variance = instance_norm(x, self.gamma, self.beta, *averages, self.momentum, self.eps)
        ops.assign(self.moving_mean, mean)
        ops.assign(self.moving_variance, variance)
        return result

    extend_repr = BatchNormBase.extend_repr


class InstanceNorm1d(_InstanceNorm):
    """Normalise each channel of each example in (batch, channels, length) by its own mean and variance.

    A learned scale and shift for each channel follow. `InstanceNorm2d` explains the arguments.

    >>> nn.InstanceNorm1d(1, eps=0.0)(Tensor([[[1.0, 5.0]], [[30.0, 14.0]]])).tolist()
    [[[-1.0, 1.0]], [[1.0, -1.0]]]
    """

    rank = 1


class InstanceNorm2d(_InstanceNorm):
    """Normalise each channel of each image in (batch, channels, height, width) by its own mean and variance.

    `num_features` is the number of channels, and `eps` is added to the variance. A scale `gamma` and a shift `beta` for
    each channel follow, which are trained unless `affine` is False. The output is the same in both modes. Training also
    keeps moving averages, with `momentum` as the weight of the old one, but the output never uses them.

    >>> nn.InstanceNorm2d(1, eps=0.0)(Tensor([[[[1.0, 5.0], [5.0, 1.0]]]])).tolist()
    [[[[-1.0, 1.0], [1.0, -1.0]]]]
    """

    rank = 2


class InstanceNorm3d(_InstanceNorm):
    """Normalise each channel of each volume in (batch, channels, depth, height, width) by its own mean and variance.

    A learned scale and shift for each channel follow. `InstanceNorm2d` explains the arguments.

    >>> nn.InstanceNorm3d(1, eps=0.0)(Tensor([1.0, 5.0]).reshape(1, 1, 2, 1, 1)).flatten().tolist()
    [-1.0, 1.0]
    """

    rank = 3


class GroupNorm(Cell):
    """Split the channels of (batch, channels, ...) into `num_groups` runs, and normalise each run of each example.

    `eps` is added to the variance. A scale `gamma` and a shift `beta` for each channel follow, which are trained unless
    `affine` is False. The output depends neither on the rest of the batch nor on the mode.

    >>> nn.GroupNorm(2, 4, eps=0.0)(Tensor([[1.0, 5.0, 30.0, 14.0]])).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        self.num_groups, self.num_channels = checked_groups(num_groups, num_channels)
        self.eps, self.affine = check.number("eps", eps, low=0), check.flag("affine", affine)
        self.gamma = new_parameter("gamma", gamma_init, (self.num_channels,), dtype, self.affine)
        self.beta = new_parameter("beta", beta_init, (self.num_channels,), dtype, self.affine)

    def construct(self, x: Tensor) -> Tensor:
        return ops.group_norm(x, self.num_groups, self.gamma, self.beta, self.eps)

    def extend_repr(self) -> str:
        return f"num_groups={self.num_groups}, num_channels={self.num_channels}"


def checked_groups(num_groups: int, num_channels: int) -> tuple[int, int]:
    groups, channels = check.integer("num_groups", num_groups, 1), check.integer("num_channels", num_channels, 1)
    if channels % groups:
        raise check.error(ValueError, f"num_groups {groups} must divide num_channels {channels}.")
    return groups, channels


class LayerNorm(Cell):
    """Give the last axes of each example a mean of 0 and a variance of 1, then apply a learned scale and shift.

    The axes are those from `begin_norm_axis` on, so by default only the last one, whatever `normalized_shape` is. That
    is the shape of the scale `gamma` and the shift `beta`, and must be the input's shape from `begin_params_axis` on.
    `epsilon` is added to the variance.

    >>> nn.LayerNorm((2,), epsilon=0.0)(Tensor([[1.0, 5.0], [30.0, 14.0]])).tolist()
    [[-1.0, 1.0], [1.0, -1.0]]
    """

    layer_norm = HeldOperator(lambda self: ops.LayerNorm(self.begin_norm_axis, self.begin_params_axis, self.epsilon))

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        begin_norm_axis: int = -1,
        begin_params_axis: int = -1,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        epsilon: float = 1e-7,
        dtype: Type = float32,
    ) -> None:
        super().__init__()
        self.normalized_shape = check.integers("normalized_shape", normalized_shape, minimum=1)
        self.begin_norm_axis = check.integer("begin_norm_axis", begin_norm_axis)
        self.begin_params_axis = check.integer("begin_params_axis", begin_params_axis)
        self.epsilon = check.number("epsilon", epsilon, low=0)
        self.gamma = new_parameter("gamma", gamma_init, self.normalized_shape, dtype)
        self.beta = new_parameter("beta", beta_init, self.normalized_shape, dtype)

    def construct(self, input_x: Tensor) -> Tensor:
        shape = input_x.shape
        if shape[self.begin_params_axis :] != self.normalized_shape:
            start = f"from begin_params_axis={self.begin_params_axis} on"
            raise check.error(ValueError, f"the input's shape {shape} must be {self.normalized_shape} {start}.")
        normalized = shape[check.axis(self.begin_norm_axis, len(shape)) :]
        if normalized == self.normalized_shape:
            return ops.layer_norm(input_x, normalized, self.gamma, self.beta, self.epsilon)
        normal = ops.layer_norm(input_x, normalized, eps=self.epsilon)
        return (normal * self.gamma + self.beta).astype(normal.dtype)

    def extend_repr(self) -> str:
        names = ("normalized_shape", "begin_norm_axis", "begin_params_axis", "gamma", "beta")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class ClipByNorm(Cell):
    """Scale a tensor down so that its L2 norm over `axis` is at most `clip_norm`, or else `max_norm`.

    >>> nn.ClipByNorm(max_norm=2.5)(Tensor([3.0, 4.0])).tolist()
    [1.5, 2.0]
    """

    def __init__(self, axis: int | Sequence[int] | None = None, max_norm: float | None = None) -> None:
        super().__init__()
        self.axis = None if axis is None else check.integers("axis", axis)
        self.max_norm = None if max_norm is None else check.number("max_norm", max_norm, low=0)

    def construct(self, x: Tensor, clip_norm: Tensor | float | None = None) -> Tensor:
        limit = self.max_norm if clip_norm is None else clip_norm
        if limit is None:
            raise check.error(TypeError, "give clip_norm in the call, or max_norm when the layer is made.")
        return clipped(x, limit, self.axis)


def clipped(x: Tensor, limit: Tensor | float, axis: Sequence[int] | int | None) -> Tensor:
    """x, scaled down where its L2 norm over the axes is above the limit."""
    length = ops.norm(x.astype(float32) if x.itemsize < 4 else x, None, axis, True)
    is_long = length > limit
    factor = ops.where(is_long, limit / ops.where(is_long, length, 1), 1)
    return (x * (factor if x.ndim else factor.reshape(()))).astype(x.dtype if x.dtype.is_floating_point else float32)


class LRN(Cell):
    """Local response normalization across neighbouring channels. See `ops.lrn`.

    >>> nn.LRN(1)(ops.ones((1, 3, 1, 1)))[0, 1].item()
    0.5
    """

    def __init__(
        self,
        depth_radius: int = 5,
        bias: float = 1.0,
        alpha: float = 1.0,
        beta: float = 0.5,
        norm_region: str = "ACROSS_CHANNELS",
    ) -> None:
        super().__init__()
        self.lrn = ops.LRN(depth_radius, bias, alpha, beta, norm_region)

    def construct(self, input_x: Tensor) -> Tensor:
        return self.lrn(input_x)
