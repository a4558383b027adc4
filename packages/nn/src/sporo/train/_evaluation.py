"""One pass of a Model's evaluation, whose metrics do not depend on how the data is cut into batches and shards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from sporo import nn, ops
from sporo._core.extension import current_job, tree
from sporo.common import Tensor
from sporo.train._batches import Batch, check_columns
from sporo.train._callbacks.base import Callback, RunContext, tell
from sporo.train._metrics import Loss, Metric

_TAKE_LOGITS = (nn.BCEWithLogitsLoss, nn.MultiLabelSoftMarginLoss)


def rows_in(batch: Batch) -> int:
    return next((len(leaf) for leaf in tree.leaves(batch) if isinstance(leaf, Tensor) and leaf.ndim), 1)


class Evaluation:
    """`indexes` says where the loss, the output and the label are among the results of `cell`."""

    def __init__(self, cell: nn.Cell, indexes: Sequence[int] | None, metrics: dict[str, Metric], loss_fn: Any) -> None:
        self.cell, self.indexes, self.metrics = cell, indexes, metrics
        self.loss_fn = cell._loss_fn if isinstance(cell, nn.WithEvalCell) else loss_fn
        gets_logits = isinstance(self.loss_fn, _TAKE_LOGITS) or self.loss_fn is ops.binary_cross_entropy_with_logits
        for metric in metrics.values():
            metric._gets_logits = gets_logits
            metric.clear()
            if isinstance(metric, Loss) and type(cell) is nn.WithEvalCell and tuple(indexes or ()) == (0, 1, 2):
                metric._follow(self.loss_fn)

    def run(self, batches: Iterator[Batch], callbacks: list[Callback], context: RunContext) -> dict[str, Any]:
        state, job = context.original_args(), current_job()
        while True:
            batch = None if context.get_stop_requested() else next(batches, None)
            if batch is not None:
                state.cur_step_num = state.cur_step_in_epoch = state.cur_step_num + 1
                state.eval_dataset_element = batch
                tell(callbacks, "on_eval_step_begin", context)
                batch = state.eval_dataset_element
                check_columns(batch, self.cell)
            if job is not None:  # a rank whose shard has ended goes on scoring the others' outputs
                outputs, everyones = job.evaluated(self.cell, batch)
            else:
                outputs = None if batch is None else self.cell(*batch)
                everyones = [] if batch is None else [(outputs, rows_in(batch))]
            if not everyones:
                return {name: metric.eval() for name, metric in self.metrics.items()}
            for each, rows in everyones:
                self._score(each if isinstance(each, tuple | list) else (each,), rows)
            if batch is not None:
                state.net_outputs = outputs
                tell(callbacks, "on_eval_step_end", context)

    def _score(self, outputs: Sequence[Any], rows: int) -> None:
        loss, pair = outputs, outputs
        if self.indexes is not None:
            if max(self.indexes) >= len(outputs):
                raise ValueError(f"Model: eval_indexes is {self.indexes}, but there are {len(outputs)} outputs.")
            loss, pair = [outputs[self.indexes[0]]], [outputs[index] for index in self.indexes[1:]]
        for metric in self.metrics.values():
            if not isinstance(metric, Loss):
                metric.update(*pair)
            elif type(metric).update is not Loss.update or len(metric.indexes or loss) != 1:
                metric.update(*loss)
            else:
                own = loss[metric.indexes[0] if metric.indexes else 0]
                metric._add_batch(own, rows, self.loss_fn, *([] if self.indexes is None else pair))
