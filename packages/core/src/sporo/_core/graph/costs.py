"""How much arithmetic and memory traffic a primitive stands for, by its plain formula and not by its kernel."""

from __future__ import annotations

from sporo._core.dispatch.bind import operand_of
from sporo._core.dispatch.layers import outside_layers
from sporo._core.dispatch.primitive import Primitive
from sporo._core.graph.recorder import Recorder
from sporo._core.primitives.finished import Finished, Followed
from sporo._core.primitives.normalize import Normalize
from sporo._core.tensor.spec import Spec


def results_of(primitive: Primitive, specs: tuple[Spec, ...]) -> tuple[Spec, ...]:
    inferred = primitive.infer(*specs)
    return inferred if type(inferred) is tuple else (inferred,)


def bytes_moved(primitive: Primitive, specs: tuple[Spec, ...]) -> int:
    """The size of the results, and of the operands or the part of them that is picked."""
    results = results_of(primitive, specs)
    read = results if primitive.picks else specs
    return sum(spec.nbytes for spec in (*read, *results) if not spec.weak)


def flops(primitive: Primitive, specs: tuple[Spec, ...]) -> int:
    """A multiply-add counts two, and any other element-wise operation one. Moving data counts nothing."""
    out = next(iter(results_of(primitive, specs)), specs[0] if specs else None)
    if out is None:
        return 0
    if isinstance(primitive, Finished):
        return flops(primitive.head, primitive.head_operands(specs)) + out.size * len(primitive.epilogue.steps())
    if isinstance(primitive, Followed):
        own = primitive.product_operands(specs)
        others = specs[len(own) :] if isinstance(primitive.sequel, Normalize) else [out] * primitive.operand_count
        return flops(primitive.product, own) + flops(primitive.sequel, (out, *others))
    declared = primitive.flops(out, *specs)
    if declared is not None or not hasattr(primitive, "decompose"):
        return declared or 0
    with outside_layers(), Recorder() as recorder:
        primitive.decompose(*[operand_of(recorder.new_input(spec)) for spec in specs])
    return sum(flops(node.primitive, node.specs) for node in recorder.nodes)
