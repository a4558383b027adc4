"""What the packages above core may take from the engine. Any other private name may change in a patch release."""

# ruff: noqa: F401

from sporo._cli.run import aliased_environment
from sporo._context.launchers import Launch, launched
from sporo._context.options import default_threads_to
from sporo._context.parallel import current_job, joined_job, register_job
from sporo._core.autodiff.custom import CustomGradient, HookHandle, with_gradient
from sporo._core.autodiff.entries import Entry
from sporo._core.autodiff.pullback import Pullback, tensors_in
from sporo._core.autodiff.recompute import recomputing
from sporo._core.autodiff.tape import Tape, or_zeros, vjp_of
from sporo._core.backend.plans import Plan, infer, plan_for, plans, unchanged
from sporo._core.base import check, tree
from sporo._core.base.callsite import short_line, user_line
from sporo._core.base.files import DraftFolder, FileName, replacing, sync_folder
from sporo._core.base.library import is_built_in
from sporo._core.base.settings import Ranks, settings
from sporo._core.base.symbolic import polynomials
from sporo._core.base.symbolic.facts import Condition, Facts
from sporo._core.base.symbolic.numbers import Real, SymbolicInt
from sporo._core.base.symbolic.shortcuts import among, is_open, quoted, same
from sporo._core.base.symbolic.spans import Span, place_of
from sporo._core.base.symbolic.stand_ins import opening
from sporo._core.base.tree import map_leaves
from sporo._core.dispatch.bind import as_tensor, constant, operand_of, peek, read
from sporo._core.dispatch.fusing import fused
from sporo._core.dispatch.layers import (
    Layer,
    active_layers,
    in_scope,
    nested_scope,
    outside_layers,
    running_on,
    state,
    unwatched,
)
from sporo._core.dispatch.pending import Deferred, Pending, deferred_data, in_passing, pending_twin
from sporo._core.dispatch.primitive import Gradients, Primitive, all_but
from sporo._core.dispatch.sharding import (
    Parts,
    Strategy,
    checked_strategy,
    deferring_trace,
    parts_among,
    planning_trace,
)
from sporo._core.dispatch.sites import GRADIENT
from sporo._core.dispatch.views import View
from sporo._core.graph.compiled import Compiled
from sporo._core.graph.costs import bytes_moved, flops
from sporo._core.graph.flow.primitives import Cond, Flow, For, While, WhileGradient
from sporo._core.graph.flow.tracing import cond, for_loop, is_unknown, while_loop
from sporo._core.graph.flow.turns import Steps
from sporo._core.graph.guards import Place, fingerprint
from sporo._core.graph.ir import Graph, Node, Origin, Var
from sporo._core.graph.jit import JitFunction
from sporo._core.graph.memory import MemoryPlan
from sporo._core.graph.numerics import Cause, Search, scaling_loss, worst_in
from sporo._core.graph.passes.common_subexpressions import merge_common_subexpressions
from sporo._core.graph.passes.constant_folding import SMALL
from sporo._core.graph.passes.dead_code import drop_dead_code
from sporo._core.graph.passes.identities import drop_identities
from sporo._core.graph.passes.idioms.recognition import recognise_idioms
from sporo._core.graph.passes.pipeline import optimize
from sporo._core.graph.recorder import Recorder
from sporo._core.graph.signature import Arguments
from sporo._core.graph.trace import Slot, Trace, declare_open, trace_memo
from sporo._core.graph.tracing import Outcome, Tracing
from sporo._core.graph.varying import Opened
from sporo._core.primitives import (
    attention,
    conv,
    elementwise,
    gather,
    matmul,
    normalize,
    ordering,
    pool,
    random,
    recurrent,
    reduce,
    scans,
    shape,
    softmax,
)
from sporo._core.primitives.argsort import ArgSort
from sporo._core.primitives.attention import Attention
from sporo._core.primitives.combining import joining
from sporo._core.primitives.conv import Conv, ConvInputGrad
from sporo._core.primitives.elementwise import (
    OPERATIONS,
    Convert,
    Elementwise,
    add,
    cast,
    conform,
    eq,
    full,
    full_like,
    where,
)
from sporo._core.primitives.gather import (
    CheckLabels,
    Put,
    Take,
    WrapIndex,
    arange,
    as_index,
    positions_along,
    take_keeping_layout,
)
from sporo._core.primitives.host import PythonStep, Require, require
from sporo._core.primitives.matmul import MatMul, Product
from sporo._core.primitives.normalize import FixedBatchNorm, GroupNorm, LayerNorm
from sporo._core.primitives.norms import SumOf
from sporo._core.primitives.pool import MaxPool, SumPool
from sporo._core.primitives.quantized import Packing
from sporo._core.primitives.quantized_tensors import QUANTIZABLE, Quantized, packed_form, quantized
from sporo._core.primitives.recurrent import Recurrence
from sporo._core.primitives.reduce import ArgReduce, Reduce
from sporo._core.primitives.scans import CumSum
from sporo._core.primitives.shape import (
    Concat,
    Identity,
    Reshape,
    Slice,
    Transpose,
    identity,
    move_axis,
    reshape,
    slice_axis,
)
from sporo._core.primitives.streams import (
    OwnStreams,
    RandomStream,
    default_stream,
    drawer,
    generator_streams,
    restart_seeded_streams,
    seeded_streams,
    stream_for,
    stream_states,
)
from sporo._core.primitives.window import Window
from sporo._core.primitives.writes import adopt, assign
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, box, spec_of
from sporo._core.tensor.dtypes import HALVES, as_dtype, numpy_type
from sporo._core.tensor.limits import require_fit
from sporo._core.tensor.spec import MAX_DIMENSIONS, Shape, Spec, check_room
from sporo._core.tensor.value import Array, Value, sharing
from sporo._mindspore import in_place_of, missing_name, publish
from sporo._native import Buffer, available_cores
from sporo._version import VERSION
from sporo.common._declared import check_declared
from sporo.common._initializers import Recipe
from sporo.common._tensor.methods.storage import placed
from sporo.common._tensor.parameter import UNNAMED
from sporo.common._tensor.tensor import pending
