"""Storing a network's matrices as small integers."""

from __future__ import annotations

import numpy as np

from sporo import runtime
from sporo._core.extension import QUANTIZABLE, check, packed_form, peek, quantized
from sporo.nn._matrices import Choice, Matrix, Net, chosen, matrices_of

__all__ = ["quantize"]

_BITS = {"int8": 8, "int4": 4}


def quantize(net: Net, dtype: str = "int8", filter: Choice = None) -> Net:
    """Store the weights of the Dense, Linear and Embedding layers of `net` in "int8" or "int4", and return it.

    Each block of 32 inputs has a scale of its own, so a weight takes 8.5 or 4.5 bits. With "int4", an embedding table
    and a layer that is tied to one get 8 bits. A quantized Parameter keeps its name, shape and dtype, and is frozen: to
    train or write it is an error. Gradients still pass through it, to inputs and to the adapters of `add_lora`.

    `filter` chooses the layers by their paths, as the `targets` of `add_lora` do: it is a name, a list of names, or a
    function from a path to a bool. Weights that are quantized already stay as they are.

    >>> net = nn.SequentialCell(nn.Dense(64, 64, "ones", "zeros"), nn.Dense(64, 1, "ones", "zeros"))
    >>> net = nn.quantize(net, "int4", filter=lambda path: path != "1")
    >>> round(net(ops.ones((1, 64))).item()), [each.name for each in net.trainable_params()]
    (4096, ['0.bias', '1.weight', '1.bias'])
    """
    bits = _BITS[check.choice("dtype", dtype, _BITS)]
    floats = [matrix for matrix in matrices_of(net) if packed_form(matrix.weight) is None]
    picked = chosen("filter", filter, floats, "Dense, Linear or Embedding layer in floats")
    firsts = {id(matrix.weight): matrix for matrix in reversed(picked)}
    for matrix in set(floats).difference(picked):
        if twin := firsts.get(id(matrix.weight)):
            problem = (
                f"the layers {twin.path!r} and {matrix.path!r} share one weight, so filter must take both or neither."
            )
            raise check.error(ValueError, problem)
    for matrix in picked:
        _check_fit(matrix)
    tables = {id(matrix.weight) for matrix in picked if matrix.is_table}
    for matrix in firsts.values():  # one by one, so that no more than one is ever held twice
        weight = matrix.weight
        weight.assign_value(quantized(weight, 8 if id(weight) in tables else bits, not matrix.input_axis))
        weight.requires_grad = False
    runtime.empty_cache()  # or the allocator would keep the floats' memory for reuse
    return net


def _check_fit(matrix: Matrix) -> None:
    weight = matrix.weight
    if weight.dtype not in QUANTIZABLE:
        problem = f"is {weight.dtype}, and not float32, bfloat16 or float16"
    elif matrix.cell._writes_matrix:
        problem = "is rewritten in each call, for its layer's max_norm"
    elif not np.isfinite(peek(weight)).all():
        problem = "holds an infinity or a NaN"
    else:
        return
    raise check.error(ValueError, f"{weight.name} {problem}. Nothing was quantized; filter can leave its layer out.")
