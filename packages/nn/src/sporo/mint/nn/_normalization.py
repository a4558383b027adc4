"""Normalization layers. The scale is called `weight` and the shift `bias`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from sporo import ops
from sporo._core.extension import check, fused
from sporo.common import Parameter, Tensor, Type, float32, int64
from sporo.mint.nn._functions import rms_norm
from sporo.nn import Cell
from sporo.nn._layers.normalization import check_channels, checked_groups
from sporo.nn._layers.weights import new_parameter

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "GroupNorm", "LayerNorm", "RMSNorm"]


class _BatchNorm(Cell):
    ranks: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        dtype: Type | None = None,
    ) -> None:
        super().__init__()
        self.num_features, self.eps = (
            check.integer("num_features", num_features, minimum=1),
            check.number("eps", eps, low=0),
        )
        self.momentum = None if momentum is None else check.number("momentum", momentum, 0, 1)
        self.affine = check.flag("affine", affine)
        tracks = self.track_running_stats = check.flag("track_running_stats", track_running_stats)

        def vector(name: str, init: str, trainable: bool) -> Parameter:
            return new_parameter(name, init, (self.num_features,), dtype or float32, trainable)

        self.weight = vector("weight", "ones", True) if affine else None
        self.bias = vector("bias", "zeros", True) if affine else None
        self.running_mean = vector("running_mean", "zeros", False) if tracks else None
        self.running_var = vector("running_var", "ones", False) if tracks else None
        self.num_batches_tracked = new_parameter("num_batches_tracked", 0, (), int64, False) if tracks else None

    def construct(self, input: Tensor) -> Tensor:
        check.rank(input, *self.ranks)
        check_channels(input, self.num_features)
        mean, variance, count = self.running_mean, self.running_var, self.num_batches_tracked
        if not (self.training and self.track_running_stats) or mean is None or variance is None or count is None:
            mean, variance = (None, None) if self.training else (mean, variance)
            return ops.batch_norm(input, mean, variance, self.weight, self.bias, False, eps=self.eps)
        ops.assign_add(count, 1)
        if self.momentum is not None:
            return ops.batch_norm(input, mean, variance, self.weight, self.bias, True, self.momentum, self.eps)
        latest = mean.value(), variance.value()
        output = ops.batch_norm(input, *latest, self.weight, self.bias, True, 1.0, self.eps)
        for running, now in zip((mean, variance), latest, strict=True):
            ops.assign(running, _averaged(running, now, count))
        return output

    def extend_repr(self) -> str:
        names = ("num_features", "eps", "momentum", "affine", "track_running_stats")
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


@fused
def _averaged(running: Tensor, now: Tensor, count: Tensor) -> Tensor:
    """The mean of `count` statistics, from that of all but the latest."""
    return ops.lerp(running, ops.stop_gradient(now), 1 / count).astype(running.dtype)


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for (batch, channels) or (batch, channels, length)."""

    ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """A layer that gives each channel of (batch, num_features, H, W) a mean of 0 and a variance of 1.

    It computes (x - mean) / sqrt(variance + eps), then with `affine` multiplies by a learned `weight` and adds a
    learned `bias`. In training it uses the statistics of the batch, and updates `running_mean` and `running_var`. In
    evaluation mode, in which a layer starts, it uses those. Without `track_running_stats`, both modes use the batch's
    own.

    `momentum` is the weight of the new batch in the running statistics, the opposite of its meaning in
    `nn.BatchNorm2d`. None weighs all batches alike.

    >>> layer = ms.mint.nn.BatchNorm2d(1, eps=0.0).set_train()
    >>> layer(Tensor([[[[1.0, 3.0]]]])).tolist()
    [[[[-1.0, 1.0]]]]
    """

    ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm2d` for (batch, channels, depth, height, width)."""

    ranks = (5,)


class LayerNorm(Cell):
    """A layer that gives each example a mean of 0 and a variance of 1 over its last axes.

    `normalized_shape` is the size of the last axis, or the sizes of several. It computes (x - mean) / sqrt(variance +
    eps), multiplies by a learned `weight` and adds a learned `bias`, both of that shape. `bias=False` leaves out the
    second, and `elementwise_affine=False` both.

    >>> ms.mint.nn.LayerNorm(2, eps=0.0)(Tensor([[1.0, 3.0], [8.0, 0.0]])).tolist()
    [[-1.0, 1.0], [1.0, -1.0]]
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        dtype: Type | None = None,
    ) -> None:
        super().__init__()
        shape = self.normalized_shape = check.integers("normalized_shape", normalized_shape, minimum=1)
        self.eps, self.elementwise_affine = (
            check.number("eps", eps, low=0),
            check.flag("elementwise_affine", elementwise_affine),
        )
        self.weight = new_parameter("weight", "ones", shape, dtype or float32) if elementwise_affine else None
        has_bias = check.flag("bias", bias) and elementwise_affine
        self.bias = new_parameter("bias", "zeros", shape, dtype or float32) if has_bias else None

    def construct(self, input: Tensor) -> Tensor:
        return ops.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extend_repr(self) -> str:
        return f"normalized_shape={self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


class RMSNorm(Cell):
    """A layer that gives each example a root mean square of 1 over its last axes, and multiplies by a learned `weight`.

    `normalized_shape` is the size of the last axis, or the sizes of several. `eps` is as in `functional.rms_norm`, and
    `elementwise_affine=False` leaves out the weight.

    >>> ms.mint.nn.RMSNorm(2, eps=0.0)(Tensor([[2.0, -2.0]])).tolist()
    [[1.0, -1.0]]
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        dtype: Type | None = None,
    ) -> None:
        super().__init__()
        shape = self.normalized_shape = check.integers("normalized_shape", normalized_shape, minimum=1)
        self.eps = None if eps is None else check.number("eps", eps, low=0)
        self.elementwise_affine = check.flag("elementwise_affine", elementwise_affine)
        self.weight = new_parameter("weight", "ones", shape, dtype or float32) if elementwise_affine else None

    def construct(self, input: Tensor) -> Tensor:
        return rms_norm(input, self.normalized_shape, self.weight, self.eps)

    def extend_repr(self) -> str:
        return f"normalized_shape={self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"


class GroupNorm(Cell):
    """Normalise each example over each group of channels. Without `affine`, `weight` and `bias` are not trained."""

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True, dtype: Type | None = None
    ) -> None:
        super().__init__()
        self.num_groups, self.num_channels = checked_groups(num_groups, num_channels)
        self.eps, self.affine = check.number("eps", eps, low=0), check.flag("affine", affine)
        self.weight = new_parameter("weight", "ones", (self.num_channels,), dtype or float32, self.affine)
        self.bias = new_parameter("bias", "zeros", (self.num_channels,), dtype or float32, self.affine)

    def construct(self, input: Tensor) -> Tensor:
        return ops.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extend_repr(self) -> str:
        return f"num_groups={self.num_groups}, num_channels={self.num_channels}, eps={self.eps}, affine={self.affine}"
