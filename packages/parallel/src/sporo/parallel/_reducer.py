"""Summing gradients over the ranks, in flat buckets that travel while the backward pass goes on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from sporo import get_auto_parallel_context
from sporo._core.extension import (
    Concat,
    Convert,
    Elementwise,
    Graph,
    Node,
    Pullback,
    Var,
    cast,
    check,
    dtypes,
    joined_job,
    launched,
    or_zeros,
    planning_trace,
    reshape,
    settings,
    slice_axis,
    spec_of,
)
from sporo.common import Parameter, Tensor
from sporo.communication._groups import WORLD, GlobalComm, Group, own_group
from sporo.communication._primitives import FinishSum, StartSum, in_c_order
from sporo.nn import Cell
from sporo.parallel._replicas import start_together

# On one host a copy costs about as much as the sum itself, so only small gradients are worth packing.
_BUCKET_BYTES_ON_CPU, _BUCKET_BYTES_ON_GPU = 1 << 19, 25 << 20
PLANNED_MODES = ("semi_auto_parallel", "auto_parallel")


def _bucket_bytes() -> float:
    fusion = get_auto_parallel_context("comm_fusion")
    if not fusion.get("openstate", True):
        return 0
    if fusion.get("allreduce", {}).get("mode") == "size":
        return float(fusion["allreduce"]["config"] * 2**20)
    return _BUCKET_BYTES_ON_CPU if settings.gpu is None else _BUCKET_BYTES_ON_GPU


def _bucketed(weights: Sequence[Parameter], order: Iterable[int]) -> list[list[int]]:
    """Positions of weights, in the order in which the buckets fill. A large weight is a bucket by itself."""
    limit, buckets = _bucket_bytes(), list[list[int]]()
    filling: dict[Any, tuple[list[int], int]] = {}  # by dtype
    for position in order:
        spec = spec_of(weights[position])
        members, size = ([], 0) if spec.nbytes >= limit else filling.pop(spec.dtype, ([], 0))
        members.append(position)
        if size + spec.nbytes >= limit:
            buckets.append(members)
        else:
            filling[spec.dtype] = members, size + spec.nbytes
    return buckets + [members for members, _ in filling.values()]


class Reduction:
    """One sum of the weights' gradients. `order` lists the weights as their gradients become ready."""

    def __init__(self, group: Group, weights: Sequence[Parameter], order: Iterable[int], divisor: int) -> None:
        self.group, self.weights, self.divisor = group, weights, divisor
        self.buckets = _bucketed(weights, [at for at in order if not weights[at].layerwise_parallel])
        self.widens = get_auto_parallel_context("gradient_fp32_sync")
        self.started: list[tuple[Tensor, list[Any]]] = []

    def start(self, gradients: Sequence[Tensor]) -> None:
        """Send off the next bucket."""
        dtype = dtypes.promote_all([each.dtype for each in gradients], [])
        dtype = dtypes.widened(dtype) if self.widens else dtype
        parts = [reshape(in_c_order(cast(each, dtype)), (each.size,)) for each in gradients]
        flat = parts[0] if len(parts) == 1 else Concat(0)(*parts)
        total = StartSum(self.group, "the gradients", len(self.started))(flat)
        self.started.append((total, [each.dtype for each in gradients]))

    def finish(self) -> dict[int, Tensor]:
        sums = {}
        for slot, (bucket, (flat, types)) in enumerate(zip(self.buckets, self.started, strict=True)):
            flat, start = FinishSum(self.group, "", slot)(flat), 0
            for position, dtype in zip(bucket, types, strict=True):
                weight = self.weights[position]
                part = flat if len(bucket) == 1 else slice_axis(flat, 0, range(start, start + weight.size))
                part, start = reshape(part, weight.shape), start + weight.size
                sums[position] = cast(part if self.divisor == 1 else part * (1 / self.divisor), dtype)
        return sums


def reduced(group: Group, weights: Sequence[Parameter], gradients: Any, divisor: int) -> tuple[Tensor, ...]:
    shapes = [getattr(each, "shape", None) for each in gradients] if isinstance(gradients, tuple | list) else None
    if shapes != [weight.shape for weight in weights]:
        raise ValueError(
            f"DistributedGradReducer: expected a tuple with a gradient for each of the {len(weights)} Parameters, in "
            f"their order and with their shapes, not {type(gradients).__name__ if shapes is None else shapes}."
        )
    if group.size == 1:
        return tuple([each if divisor == 1 else each / divisor for each in gradients])
    reduction = Reduction(group, weights, reversed(range(len(weights))), divisor)
    for bucket in reduction.buckets:
        reduction.start([gradients[position] for position in bucket])
    sums = reduction.finish()
    return tuple([sums.get(position, own) for position, own in enumerate(gradients)])


def reduced_on_the_way(
    group: Group, pullback: Pullback, seeds: Sequence[Tensor], network: Any, divisor: int
) -> tuple[Tensor, ...]:
    """Run the backward pass, and send off each bucket as soon as it is full."""
    weights: Sequence[Any] = pullback.weights
    # An optimizer's groups may list the weights in any order. The network's own is usually that of their use.
    places = {id(each): at for at, each in enumerate(network.get_parameters() if isinstance(network, Cell) else ())}
    order = sorted(range(len(weights)), key=lambda at: places.get(id(weights[at]), at), reverse=True)
    reduction = Reduction(group, weights, order, divisor)
    own = [at for at in order if weights[at].layerwise_parallel]
    turns = [[weights[at] for at in bucket] for bucket in (*reduction.buckets, own)]
    found = pullback.tape.gradients_by_turns(zip(pullback.output_values, seeds, strict=True), turns)
    for targets in turns[:-1]:
        reduction.start(or_zeros(next(found), targets))
    gradients = dict(zip(own, or_zeros(next(found), turns[-1]), strict=True)) | reduction.finish()
    return tuple([gradients[at] for at in range(len(weights))])


class DistributedGradReducer(Cell):
    """Maps this rank's gradients of `parameters` to their sums over the group, for a loop that is written by hand.

    With `mean`, which by default is the option `gradients_mean`, they are divided by `degree`, by default the group's
    size. Every rank must make one: that checks that their models agree, and gives them rank 0's values. In the
    automatic modes it passes the gradients on, since the plan sums them. `fusion_type` has no effect.

    >>> net = nn.Dense(1, 1, has_bias=False)
    >>> nn.DistributedGradReducer(net.trainable_params())((Tensor([[3.0]]),))[0].tolist()  # in one process
    [[3.0]]
    """

    def __init__(
        self,
        parameters: Iterable[Parameter],
        mean: bool | None = None,
        degree: int | None = None,
        fusion_type: int = 1,
        group: str = WORLD,
    ) -> None:
        super().__init__(auto_prefix=False)
        self._weights, self.group = list(parameters), group
        if not all(isinstance(each, Parameter) for each in self._weights):
            raise TypeError("DistributedGradReducer: parameters must be a list such as optimizer.parameters.")
        self.mean = get_auto_parallel_context("gradients_mean") if mean is None else check.flag("mean", mean)
        members = self._members()
        self.degree = members.size if degree is None else check.integer("degree", degree, 1)
        if members.size > 1 and get_auto_parallel_context("parallel_mode") not in PLANNED_MODES:
            start_together(members, self._weights)
            if (job := joined_job()) is not None:
                job.note_reducer()

    def _members(self) -> Group:
        alone: Any = None
        is_alone = not GlobalComm.INITED and launched().size == 1
        return Group(alone, (0,), 0.0) if is_alone else own_group(self.cls_name, self.group)

    def construct(self, grads: Sequence[Tensor]) -> Sequence[Tensor]:
        if planning_trace() is not None:
            return grads
        return reduced(self._members(), self._weights, grads, self.degree if self.mean else 1)


def start_sums_early(graph: Graph) -> Graph:
    """Move each StartSum, with the packing before it, up to the last of the effects and of the work that it needs."""
    if not any(type(node.primitive) is StartSum for node in graph.nodes):
        return graph
    movable: set[Node] = set()
    packed: set[Var] = set()
    for node in reversed(graph.nodes):
        is_cheap = node.primitive.is_alias or isinstance(node.primitive, Concat | Convert | Elementwise)
        if type(node.primitive) is StartSum or (is_cheap and not packed.isdisjoint(node.outputs)):
            movable.add(node)
            packed.update(node.inputs)
    places: dict[Node, int] = {}
    ready: dict[Var, int] = {}
    last_effect = -1
    for position, node in enumerate(graph.nodes):
        needs = [ready[var] for var in node.inputs if var in ready] + [last_effect] * node.primitive.has_effect
        places[node] = max(needs, default=-1) if node in movable else position
        last_effect = places[node] if node.primitive.has_effect else last_effect
        ready.update(dict.fromkeys(node.outputs, places[node]))
    return graph.with_nodes(sorted(graph.nodes, key=places.__getitem__))
