"""How much arithmetic and memory traffic a primitive stands for, by its plain formula and not by its kernel."""

from __future__ import annotations

import math

from sporo._core.dispatch.bind import operand_of
from sporo._core.dispatch.layers import outside_layers
from sporo._core.dispatch.primitive import Primitive
from sporo._core.graph.recorder import Recorder
from sporo._core.primitives.attention import Attention, AttentionGrad, PackedAttention, PackedAttentionGrad
from sporo._core.primitives.conv import Conv, ConvInputGrad, ConvWeightGrad
from sporo._core.primitives.elementwise import Elementwise
from sporo._core.primitives.finished import Finished
from sporo._core.primitives.fused import Fused
from sporo._core.primitives.gather import Take
from sporo._core.primitives.matmul import MatMul
from sporo._core.primitives.pool import MaxPool, SumPool
from sporo._core.primitives.recurrent import Recurrence, RecurrenceGrad
from sporo._core.primitives.reduce import ArgReduce, CumSum, Reduce, WideReduce
from sporo._core.primitives.shape import Slice
from sporo._core.tensor.spec import Spec


def results_of(primitive: Primitive, specs: tuple[Spec, ...]) -> tuple[Spec, ...]:
    inferred = primitive.infer(*specs)
    return inferred if type(inferred) is tuple else (inferred,)


def bytes_moved(primitive: Primitive, specs: tuple[Spec, ...]) -> int:
    """The size of the results, and of the operands or the part of them that is picked."""
    results = results_of(primitive, specs)
    read = results if isinstance(primitive, Slice | Take) else specs
    return sum(spec.nbytes for spec in (*read, *results) if not spec.weak)


def flops(primitive: Primitive, specs: tuple[Spec, ...]) -> int:
    """A multiply-add counts two, and any other element-wise operation one. Moving data counts nothing."""
    out = next(iter(results_of(primitive, specs)), specs[0] if specs else None)
    match primitive:
        case _ if out is None:
            return 0
        case Elementwise():
            return out.size
        case Reduce() | WideReduce() | ArgReduce() | CumSum():
            return specs[0].size
        case MaxPool() | SumPool():
            return out.size * math.prod(primitive.window.kernel)
        case MatMul():
            return 2 * out.size * specs[0].shape[-1]
        case Conv():
            return 2 * out.size * math.prod(specs[1].shape[1:])
        case ConvInputGrad():
            return 2 * specs[0].size * math.prod(specs[1].shape[1:])
        case ConvWeightGrad():
            return 2 * specs[0].size * math.prod(out.shape[1:])
        case Recurrence():
            return 2 * math.prod(specs[0].shape[:2]) * (specs[1].size + specs[3].size)
        case RecurrenceGrad():
            return 2 * math.prod(specs[0].shape[:2]) * specs[3].size
        case Attention() | AttentionGrad():
            query, key, value = (spec.shape for spec in specs[:3])
            forward = 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])
            return forward if isinstance(primitive, Attention) else 2 * forward
        case PackedAttention() | PackedAttentionGrad():
            forward = 4 * specs[0].size // 3 * specs[0].shape[-2]
            return forward if isinstance(primitive, PackedAttention) else 2 * forward
        case Finished():
            return flops(primitive.head, primitive.head_operands(specs)) + out.size * len(primitive.epilogue.steps())
        case Fused():
            return _of_loops(primitive, specs)
    return _of_decomposition(primitive, specs) if hasattr(primitive, "decompose") else 0


def _of_loops(fused: Fused, specs: tuple[Spec, ...]) -> int:
    total = 0
    for loop, positions in zip(fused.loops, fused.operand_ranges(), strict=True):
        size = loop.register_specs(specs[positions.start : positions.stop])[-1].size
        total += size * sum(isinstance(primitive, Elementwise) for primitive, _ in loop.lines)
    return total


def _of_decomposition(primitive: Primitive, specs: tuple[Spec, ...]) -> int:
    with outside_layers(), Recorder() as recorder:
        primitive.decompose(*[operand_of(recorder.new_input(spec)) for spec in specs])
    return sum(flops(node.primitive, node.specs) for node in recorder.nodes)
