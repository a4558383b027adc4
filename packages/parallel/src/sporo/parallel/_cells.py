"""Cells that belong to parallel training."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from sporo import nn, ops
from sporo._core.extension import (
    HALVES,
    FixedBatchNorm,
    Tape,
    active_layers,
    in_scope,
    launched,
    nested_scope,
    planning_trace,
)
from sporo.common import Tensor, Type, float32
from sporo.communication import _collectives as C
from sporo.communication._groups import GlobalComm, Group, world
from sporo.ops._extension import widened
from sporo.train._extension import BatchNormBase, WideSums, check_channels


class SyncBatchNorm(BatchNormBase):
    """Batch normalization by the statistics of all ranks' batches together, which may differ in size.

    `process_groups` divides the ranks into lists, and the ranks of each list then share their statistics. The input is
    (batch, channels, ...), and the other arguments are those of `BatchNorm2d`. In one process it is plain batch norm.

    >>> norm = nn.SyncBatchNorm(1, eps=0.0).set_train()
    >>> norm(Tensor([[1.0], [3.0]])).tolist()
    [[-1.0], [1.0]]
    """

    ranks = (2, 3, 4, 5)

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
        process_groups: Sequence[Sequence[int]] | None = None,
        dtype: Type = float32,
    ) -> None:
        inits = (gamma_init, beta_init, moving_mean_init, moving_var_init)
        super().__init__(num_features, eps, momentum, affine, *inits, use_batch_statistics, "NCHW", dtype)
        self.process_groups = process_groups
        if process_groups is not None:
            size = world("SyncBatchNorm").size
            is_nested = all(isinstance(ranks, list | tuple) for ranks in process_groups)
            if not is_nested or sorted(rank for ranks in process_groups for rank in ranks) != list(range(size)):
                raise ValueError(
                    f"SyncBatchNorm: process_groups must be lists that hold each of the {size} ranks once, such as "
                    f"[[0, 1], [2, 3]], not {process_groups}."
                )

    def _group(self) -> Group | None:
        """None where the batch is whole already."""
        if planning_trace() is not None or (not GlobalComm.INITED and launched().size == 1):
            return None
        job = world("SyncBatchNorm")
        group = job.group(next(ranks for ranks in self.process_groups or [range(job.size)] if job.rank in ranks))
        return group if group.size > 1 else None

    def _normalize(self, x: Tensor) -> Tensor:
        training = self.training if self.use_batch_statistics is None else self.use_batch_statistics
        group = self._group() if training else None
        if group is None:
            return super()._normalize(x)
        check_channels(x, self.num_features)
        mean, variance, count = _statistics(widened(x), group)
        unbiased = variance * (count / ops.maximum(count - 1, 1))
        # Loss scaling skips a step in which halves overflow, and the statistics must outlive that.
        may_overflow = x.dtype in HALVES or any(layer.narrows for layer in active_layers())
        for moving, now in ((self.moving_mean, mean), (self.moving_variance, unbiased)):
            moved = ops.stop_gradient(widened(moving) * self.momentum + now * (1 - self.momentum))
            ops.assign(moving, ops.where(ops.isfinite(variance), moved, moving) if may_overflow else moved)
        weight, bias = (ops.cast(each, mean.dtype) for each in (self.gamma, self.beta))
        return FixedBatchNorm(float(self.eps))(x, mean, variance, weight, bias)


def _statistics(x: Tensor, group: Group) -> tuple[Tensor, Tensor, Tensor]:
    """Each rank centres its own data, so that the variance does not cancel, and one gather joins them."""
    axes, count = (0, *range(2, x.ndim)), x.shape[0] * math.prod(x.shape[2:])
    mean = x.sum(axes, keepdims=True) / max(count, 1)
    own = ops.stack([mean.reshape(-1), ops.square(x - mean).sum(axes), ops.full(x.shape[1:2], count, dtype=x.dtype)])
    means, squares, counts = ops.unstack(C.all_gather(own[None], group, purpose="SyncBatchNorm"), 1)
    total = counts.sum(0)
    mean = (means * counts).sum(0) / total
    return mean, (squares + counts * ops.square(means - mean)).sum(0) / total, total


class PipelineCell(nn.GradAccumulationCell):
    """Splits the batch into `micro_size` parts, which flow through the stages, and adds up the network's results.

    Give each part of the network its `pipeline_stage`, or map their paths to stages in `stage_config`. A stage then
    alternates one forward and one backward pass. Without stages, this is a `GradAccumulationCell`.

    >>> net = nn.WithLossCell(nn.Dense(1, 1, weight_init="ones", has_bias=False), nn.MSELoss("sum"))
    >>> nn.PipelineCell(net, micro_size=2)(Tensor([[1.0], [2.0]]), Tensor([[0.0], [0.0]])).item()  # 1 + 4
    5.0
    """

    def __init__(
        self,
        network: nn.Cell,
        micro_size: int,
        stage_config: Mapping[str, int] | None = None,
        segment_config: None = None,
    ) -> None:
        super().__init__(network, micro_size)
        if segment_config is not None:
            raise ValueError("PipelineCell: segment_config is for interleaved schedules, which are not supported.")
        cells = dict(network.cells_and_names()) if stage_config else {}
        if unknown := [path for path in stage_config or () if path not in cells]:
            raise ValueError(f"PipelineCell: stage_config names {unknown}, but the cells are {list(cells)[1:]}.")
        for path, stage in (stage_config or {}).items():
            cells[path].pipeline_stage = stage

    def construct(self, *inputs: Any, **named: Any) -> Any:
        trace = planning_trace()
        if trace is None or trace.mesh.stages == 1:
            return super().construct(*inputs, **named)
        tapes = [layer for layer in active_layers() if isinstance(layer, Tape)]
        parts, sums, results = self._parts(inputs, named), WideSums(), []
        starts = [len(tape.entries) for tape in tapes]
        for number, (args, kwargs) in enumerate(parts):
            ends = [len(tape.entries) for tape in tapes]
            with in_scope(nested_scope(f"micro-batch {number}")):
                results.append(self.network(*args, **kwargs))
                sums.end_part()
            # A tape walks back from its end, and the first micro-batch must come first there too.
            for tape, start, end in zip(tapes, starts, ends, strict=True):
                tape.entries[start:] = tape.entries[end:] + tape.entries[start:end]
        return self._total(results)
