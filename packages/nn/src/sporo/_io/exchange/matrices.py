"""Which weights of a file stand for Dense and Embedding layers, told by the steps that read them, in either format."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from sporo._io.exchange.model import CONSTANT, Body, Step

# For each product, the names of its settings that turn the first and the second operand.
_PRODUCTS = {"MatMul": ("transpose_a", "transpose_b"), "MatMulExt": ("", ""), "Gemm": ("transA", "transB")}


@dataclasses.dataclass
class Uses:
    """The steps that read a weight of two axes."""

    products: list[Step] = dataclasses.field(default_factory=list)  # whose first input is multiplied by it
    lookups: list[Step] = dataclasses.field(default_factory=list)  # which take its rows
    input_axes: set[int] = dataclasses.field(default_factory=set)  # 1 as in a Dense layer or a table, 0 if transposed
    has_others: bool = False


def uses_of(body: Body, weights: Iterable[str]) -> dict[str, Uses]:
    found = {name: Uses() for name in weights}
    aliases = {name: (uses, False) for name, uses in found.items()}  # and whether the alias is the transpose
    outputs = {port.name for each in body.nested() for port in each.outputs}
    read = outputs.union(*[step.inputs for step in body.all_steps()])
    # MindSpore gathers the weights in a tuple that nothing reads.
    steps = [step for step in body.all_steps() if step.operator != "MakeTuple" or step.outputs[0] in read]
    constants = {step.outputs[0]: step.attributes.get("value") for step in steps if step.operator == CONSTANT}

    def setting(step: Step, position: int, name: str, default: Any) -> Any:
        """It is an attribute or, in MindIR, perhaps an input. None if that is computed."""
        is_input = position < len(step.inputs) and step.operator != "Gemm"
        value: Any = constants.get(step.inputs[position]) if is_input else step.attributes.get(name, default)
        return np.ravel(value).tolist()

    for step in steps:
        for position, name in enumerate(step.inputs):
            if name not in aliases:
                continue
            uses, is_turned = aliases[name]
            match step.operator, position:
                case "Load" | "Identity", 0:
                    aliases[step.outputs[0]] = uses, is_turned
                case "Transpose" | "TransposeView", 0 if setting(step, 1, "perm", (1, 0)) in ([1, 0], [-1, -2]):
                    aliases[step.outputs[0]] = uses, not is_turned
                case "Gather", 0 if setting(step, 2, "axis", 0) == [0] and not is_turned:
                    uses.lookups.append(step)
                    uses.input_axes.add(1)
                case "Dense", 1:
                    uses.products.append(step)
                    uses.input_axes.add(int(not is_turned))
                case operator, 1 if operator in _PRODUCTS and step.attributes.get("alpha", 1) == 1:
                    first, second = (setting(step, at, key, 0) for at, key in enumerate(_PRODUCTS[operator], 2))
                    if first == [0] and second in ([0], [1]):
                        uses.products.append(step)
                        uses.input_axes.add(int(second[0] != is_turned))
                    else:
                        uses.has_others = True
                case _:
                    uses.has_others = True
    for name in outputs & aliases.keys():
        aliases[name][0].has_others = True
    return found
