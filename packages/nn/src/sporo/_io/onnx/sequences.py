"""ONNX's recurrent layers and attention."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sporo import ops
from sporo._core.extension import arange, as_index, check, dtypes
from sporo._core.extension import elementwise as E
from sporo._io.exchange.interpreter import Several
from sporo._io.onnx.network_rules import GATE_ORDERS
from sporo.common import Tensor
from sporo.ops._extension import Weights, as_scores, attention, run_sequence

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
Step = Callable[..., tuple[Tensor, ...]]  # (the input's product, the weights, *states) -> the states


def _in_our_order(cell: str, rows: Tensor) -> Tensor:
    gates = ops.chunk(rows, len(GATE_ORDERS[cell]))
    return ops.cat([gates[place] for place in np.argsort(GATE_ORDERS[cell])]) if len(gates) > 1 else rows


def _unrolled(step: Step, x: Tensor, states: Any, weights: Any, lengths: Tensor | None, reverse: bool) -> Any:
    """For the variants that have no kernel."""
    sums, outputs = ops.dense(x, weights.input, weights.input_bias), {}
    for time in range(len(x))[:: -1 if reverse else 1]:
        is_real = E.full((), True, dtypes.bool_) if lengths is None else lengths.reshape(-1, 1) > time
        new = step(sums[time], weights, *states)
        outputs[time] = E.where(is_real, new[0], 0)
        states = [E.where(is_real, now, before) for now, before in zip(new, states, strict=True)]
    return ops.stack([outputs[time] for time in range(len(x))]), states


def _recurrence(
    cell: str, x: Tensor, tensors: list[Any], states: list[Any], direction: str, layout: int, steps: Any = None
) -> Several:
    input_weight, hidden_weight, bias, lengths = tensors
    x, lengths = x.swapaxes(0, 1) if layout else x, None if lengths is None else as_index(lengths)
    empty = ops.zeros((len(input_weight), x.shape[1], hidden_weight.shape[-1]), x.dtype)
    states = [empty if each is None else each.swapaxes(0, 1) if layout else each for each in states]
    outputs, lasts = [], []
    for way, reverse in enumerate(_DIRECTIONS[direction]):
        parts = [input_weight[way], hidden_weight[way], *([] if bias is None else ops.chunk(bias[way], 2))]
        given = x, tuple([each[way] for each in states]), Weights(*[_in_our_order(cell, p) for p in parts])
        if steps is None:
            output, last = run_sequence(cell, *given, lengths, reverse)
        else:
            output, last = _unrolled(steps(way), *given, lengths, reverse)
        outputs.append(output)
        lasts.append(last)
    output, finals = ops.stack(outputs, 1), [ops.stack(each, layout) for each in zip(*lasts, strict=True)]
    return Several([output.permute(2, 0, 1, 3) if layout else output, *finals])


def _check_activations(given: list[str] | None, usual: list[str], direction: str) -> None:
    if given is not None and given != usual * len(_DIRECTIONS[direction]):
        raise ValueError(f"the activations are {given}, and sporo has only {usual} for this layer.")


def _lstm(
    x: Tensor, w: Tensor, r: Tensor, bias: Any = None, lengths: Any = None, h: Any = None, c: Any = None,
    peepholes: Any = None, *, activations: Any = None, direction: str = "forward", hidden_size: int = 0,
    input_forget: int = 0, layout: int = 0,
) -> Several:  # fmt: skip
    _check_activations(activations, ["Sigmoid", "Tanh", "Tanh"], direction)
    check.choice("input_forget", input_forget, [0])

    def peeping(way: int) -> Step:
        def step(from_input: Tensor, weights: Any, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
            i, f, g, o = ops.chunk(from_input + ops.dense(h, weights.hidden, weights.hidden_bias), 4, 1)
            at_input, at_output, at_forget = ops.chunk(peepholes[way], 3)
            c = E.sigmoid(f + at_forget * c) * c + E.sigmoid(i + at_input * c) * E.tanh(g)
            return E.sigmoid(o + at_output * c) * E.tanh(c), c

        return step

    return _recurrence(
        "lstm", x, [w, r, bias, lengths], [h, c], direction, layout, None if peepholes is None else peeping
    )


def _reset_first(from_input: Tensor, weights: Any, h: Tensor) -> tuple[Tensor, ...]:
    reset, update, new = ops.chunk(from_input + (0 if weights.hidden_bias is None else weights.hidden_bias), 3, 1)
    of_reset, of_update, of_new = ops.chunk(weights.hidden, 3)
    reset, update = E.sigmoid(reset + ops.dense(h, of_reset)), E.sigmoid(update + ops.dense(h, of_update))
    new = E.tanh(new + ops.dense(reset * h, of_new))
    return (new + update * (h - new),)


def _gru(
    x: Tensor, w: Tensor, r: Tensor, bias: Any = None, lengths: Any = None, h: Any = None, *, activations: Any = None,
    direction: str = "forward", hidden_size: int = 0, layout: int = 0, linear_before_reset: int = 0,
) -> Several:  # fmt: skip
    _check_activations(activations, ["Sigmoid", "Tanh"], direction)
    steps = None if linear_before_reset else lambda way: _reset_first
    return _recurrence("gru", x, [w, r, bias, lengths], [h], direction, layout, steps)


def _rnn(
    x: Tensor, w: Tensor, r: Tensor, bias: Any = None, lengths: Any = None, h: Any = None, *, activations: Any = None,
    direction: str = "forward", hidden_size: int = 0, layout: int = 0,
) -> Several:  # fmt: skip
    cell = "relu" if activations and activations[0] == "Relu" else "tanh"
    _check_activations(activations and activations[: len(_DIRECTIONS[direction])], [cell.capitalize()], direction)
    return _recurrence(cell, x, [w, r, bias, lengths], [h], direction, layout)


def _heads(x: Tensor, count: int) -> Tensor:
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], count, x.shape[2] // count).swapaxes(1, 2)


def _merged(heads: Tensor, like: Tensor) -> Tensor:
    return heads if like.ndim == 4 else heads.swapaxes(1, 2).reshape(*like.shape[:2], -1)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Any = None, past_key: Any = None, past_value: Any = None,
    lengths: Any = None, *, is_causal: int = 0, kv_num_heads: int = 0, q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0, scale: float | None = None, softcap: float = 0.0, softmax_precision: int = 0,
    left_window_size: int = -1, right_window_size: int = -1, output_count: int,
) -> Several:  # fmt: skip
    q, k, v = _heads(query, q_num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    if past_key is not None:
        k, v = ops.cat([past_key, k], 2), ops.cat([past_value, v], 2)
    present, queries, keys = [k, v], q.shape[2], k.shape[2]
    hiding = []  # Bool masks, in which True hides a key
    if mask is not None:
        is_bool = mask.dtype is dtypes.bool_
        if mask.shape[-1] < keys:
            mask = ops.pad(mask, (0, keys - mask.shape[-1]), value=False if is_bool else -math.inf)
        hiding, mask = ([~mask], None) if is_bool else ([], mask)
    start: Any = 0 if past_key is None else past_key.shape[2]  # the first query's place among the keys
    if lengths is not None:
        hiding.append(arange(keys) >= lengths.reshape(-1, 1, 1, 1))
        start = start if past_key is not None else lengths.reshape(-1, 1, 1, 1) - queries
    is_plain = not softcap and output_count < 4
    is_fused_causal = bool(is_causal) and is_plain and past_key is None and lengths is None
    limits = [(1, 0 if is_causal and not is_fused_causal else -1), (1, right_window_size), (-1, left_window_size)]
    hiding += [(arange(keys) - arange(queries).reshape(-1, 1) - start) * way > n for way, n in limits if n >= 0]
    for each in hiding:
        mask = each if mask is None else mask | each if mask.dtype is dtypes.bool_ else E.where(each, -math.inf, mask)
    if is_plain:
        return Several([_merged(attention(q, k, v, mask, is_fused_causal, scale, shares_heads=True), query), *present])
    k, v = (ops.repeat_interleave(each, q.shape[1] // each.shape[1], 1) for each in (k, v))
    raw = ops.matmul(q, k.swapaxes(2, 3)) * (1 / math.sqrt(q.shape[3]) if scale is None else scale)
    capped = E.tanh(raw / softcap) * softcap if softcap else raw
    masked = capped if mask is None else capped + E.cast(as_scores(mask), raw.dtype)
    is_blind = E.eq(ops.amax(masked, -1, True), -math.inf)
    weights = E.where(is_blind, 0, ops.softmax(E.where(is_blind, 0, masked)))
    stage = (raw, capped, masked, weights)[qk_matmul_output_mode]
    return Several([_merged(ops.matmul(weights, v), query), *present, stage])


def _rotary_embedding(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Any = None, *, interleaved: int = 0, num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:  # fmt: skip
    heads = _heads(x, num_heads)
    width = rotary_embedding_dim or heads.shape[3]
    cos, sin = ((each if positions is None else each[positions])[:, None, :, : width // 2] for each in (cos, sin))
    turned = heads[..., :width]
    a, b = (turned[..., 0::2], turned[..., 1::2]) if interleaved else ops.chunk(turned, 2, 3)
    pair = ops.stack([cos * a - sin * b, sin * a + cos * b], 4 if interleaved else 3)
    return _merged(ops.cat([pair.reshape(turned.shape), heads[..., width:]], 3), x)


OPERATORS: dict[str, Callable[..., Any]] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN": _rnn,
    "Attention": _attention,
    "RotaryEmbedding": _rotary_embedding,
}
