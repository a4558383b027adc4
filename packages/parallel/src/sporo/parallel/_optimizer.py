"""Data parallelism in which each rank holds a part of the optimizer's state, and updates that part of the weights."""

from __future__ import annotations

from typing import Any

from sporo import get_auto_parallel_context
from sporo._core.extension import JitFunction, box, read, spec_of, tree
from sporo.common import Parameter, Tensor
from sporo.parallel._mesh import Layout, Mesh
from sporo.parallel._split import Splitting, link_of, place


def state_of(optimizer: Any) -> list[tuple[Parameter, Parameter]]:
    """Each tensor of state with its weight, after which it is named."""
    weights = {weight.name: weight for weight in optimizer.parameters}
    pairs = []
    for each in optimizer.get_parameters():
        names = [each.name[at + 1 :] for at, letter in enumerate(each.name) if letter == "."]
        weight = next((weights[name] for name in names if name in weights), None)
        if weight is not None and weights.get(each.name) is not each:
            pairs.append((each, weight))
    return pairs


def splits_weights() -> bool:
    level = get_auto_parallel_context("parallel_optimizer_config").get("optimizer_level")
    return level == "level3" and get_auto_parallel_context("enable_parallel_optimizer")


def is_worth_splitting(state: Any, weight: Any) -> bool:
    threshold = get_auto_parallel_context("parallel_optimizer_config").get("parallel_optimizer_threshold", 0)
    is_wanted = weight.parallel_optimizer and not weight.layerwise_parallel
    return is_wanted and state.size > 0 and spec_of(weight).nbytes >= threshold * 1024


def split_state(optimizer: Any, mesh: Mesh) -> None:
    """Along the first axis that divides evenly. State with none stays whole."""
    if get_auto_parallel_context("parallel_optimizer_config").get("optimizer_level", "level1") != "level1":
        raise ValueError(
            'To split gradients or weights, as optimizer_level asks, set parallel_mode="semi_auto_parallel". With no '
            "call of shard, that is data parallelism over the whole batch."
        )
    for state, weight in state_of(optimizer):
        axis = next((axis for axis, size in enumerate(state.shape) if size % mesh.stage_size == 0), None)
        if link_of(state) is None and axis is not None and is_worth_splitting(state, weight):
            place(state, Layout(mesh, (axis,)))


def _step_on_parts(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
    with Splitting() as layer:
        result = optimizer._run(*args, **kwargs)
        return tree.map_leaves(lambda leaf: box(layer.whole(read(leaf))) if type(leaf) is Tensor else leaf, result)


step_on_parts = JitFunction(_step_on_parts, "step")
