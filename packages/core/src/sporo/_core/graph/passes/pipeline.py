"""The order of the passes."""

from collections.abc import Callable

from sporo._core.base.settings import settings
from sporo._core.graph.ir import Graph
from sporo._core.graph.passes.activation_gradients import fuse_activation_gradients
from sporo._core.graph.passes.common_subexpressions import merge_common_subexpressions
from sporo._core.graph.passes.constant_folding import fold_constants
from sporo._core.graph.passes.dead_code import drop_dead_code
from sporo._core.graph.passes.early_checks import check_before_writing
from sporo._core.graph.passes.epilogues import fuse_epilogues
from sporo._core.graph.passes.expansion import expand
from sporo._core.graph.passes.fills import fill_directly
from sporo._core.graph.passes.fusion import fuse_elementwise
from sporo._core.graph.passes.identities import drop_identities
from sporo._core.graph.passes.idioms.recognition import recognise_idioms
from sporo._core.graph.passes.late_casts import widen_after_transposing
from sporo._core.graph.passes.own_results import give_results_own_storage
from sporo._core.graph.passes.rematerialization import keep_halves_only, recompute_cheap_values, recompute_gates
from sporo._core.graph.passes.sequels import fuse_bias_gradients, fuse_sequels
from sporo._core.graph.passes.slices import read_slices_in_place
from sporo._core.graph.passes.updates import merge_updates


def _gpu_passes() -> list[Callable[[Graph], Graph]]:
    from sporo._core.graph.passes import on_gpu

    return [on_gpu.read_half_logits, on_gpu.drop_repeated_checks]


def optimize(graph: Graph, is_exact: bool = True) -> Graph:
    """A graph with the same results, in which every node is an alias, a kernel or a host step.

    Unless it `is_exact`, they may be rounded otherwise than by running the nodes one by one.
    """
    passes = [
        drop_identities,
        drop_dead_code,
        *settings.ranks.passes,
        *([] if is_exact else [recognise_idioms]),
        expand,
        drop_identities,
        fill_directly,
        check_before_writing,
        merge_common_subexpressions,
        fold_constants,
        drop_dead_code,
        *([fuse_epilogues] if settings.gpu is None else _gpu_passes()),
        fuse_activation_gradients,
        widen_after_transposing,
        keep_halves_only,
        recompute_gates,
        *([recompute_cheap_values] if settings.recompute_cheap_values else []),
        *([fuse_sequels] if settings.gpu is None else []),
        *([fuse_bias_gradients] if settings.gpu is None and not is_exact else []),
        give_results_own_storage,
        fuse_elementwise,
        merge_updates,
        *([read_slices_in_place] if settings.gpu is None else []),
    ]
    for each in passes:
        graph = each(graph)
    return graph
