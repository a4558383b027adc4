"""What the layers compute, in plain NumPy and by the slowest, most literal method."""

import itertools

import numpy as np
from scipy.special import expit, log_softmax


def along_channels(vector, x):
    return np.reshape(vector, (-1, *[1] * (x.ndim - 2)))


def patches(x, kernel, stride=1, pads=0, dilation=1, fill=0.0):
    """(batch, channels, *output size, *kernel). `pads` is one amount, or a pair for each spatial axis."""
    rank = x.ndim - 2
    kernel, stride, dilation = (np.broadcast_to(each, rank) for each in (kernel, stride, dilation))
    x = np.pad(x, [(0, 0), (0, 0), *np.broadcast_to(pads, (rank, 2))], constant_values=fill)
    windows = np.lib.stride_tricks.sliding_window_view(x, (kernel - 1) * dilation + 1, tuple(range(2, x.ndim)))
    return windows[(..., *[slice(None, None, step) for step in (*stride, *dilation)])]


def pool(reduce, x, *window, **options):
    return reduce(patches(x, *window, **options), axis=tuple(range(2 - x.ndim, 0)))


def conv(x, weight, bias=0, stride=1, pads=0, dilation=1, groups=1):
    out, taps = "xyz"[: x.ndim - 2], "uvw"[: x.ndim - 2]
    windows = np.split(patches(x, weight.shape[2:], stride, pads, dilation), groups, 1)
    parts = [
        np.einsum(f"nc{out}{taps},kc{taps}->nk{out}", *each)
        for each in zip(windows, np.split(weight, groups), strict=True)
    ]
    return np.concatenate(parts, 1) + along_channels(bias, x)


def conv_transposed(x, weight, size, bias=0, stride=1, before=0, dilation=1, groups=1):
    """Each pixel adds its multiple of the kernel to an output of the given size."""
    y = np.zeros((len(x), weight.shape[1] * groups, *size))
    for pixel, tap in itertools.product(np.ndindex(x.shape[2:]), np.ndindex(weight.shape[2:])):
        place = np.multiply(pixel, stride) + np.multiply(tap, dilation) - before
        if np.all((place >= 0) & (place < size)):
            pairs = zip(np.split(x[(..., *pixel)], groups, 1), np.split(weight[(..., *tap)], groups), strict=True)
            y[(..., *place)] += np.concatenate([values @ matrix for values, matrix in pairs], 1)
    return y + along_channels(bias, x)


def adaptive(reduce, x, size):
    y = np.zeros(x.shape[:2] + size)
    for place in np.ndindex(size):
        bins = [slice(i * n // m, -(-(i + 1) * n // m)) for i, n, m in zip(place, x.shape[2:], size, strict=True)]
        y[(..., *place)] = reduce(x[(..., *bins)], axis=tuple(range(2, x.ndim)))
    return y


def with_positions(maxima, x):
    """Maxima of distinct values, and where each is in its flattened map."""
    found = maxima.reshape(*x.shape[:2], -1, 1) == x.reshape(*x.shape[:2], 1, -1)
    return maxima, found.argmax(-1).reshape(maxima.shape)


def fractional(x, kernel, size, shifts):
    """The same shifts for every map, one for each spatial axis."""
    y = pool(np.max, x, kernel)
    for axis, (count, shift) in enumerate(zip(size, shifts, strict=True), 2):
        spacing = (y.shape[axis] - 1) / (count - 1)
        y = y.take([int((i + shift) * spacing) - int(shift * spacing) for i in range(count - 1)] + [-1], axis)
    return y


def unpool(x, positions, size):
    y = np.zeros((*x.shape[:2], np.prod(size)))
    np.put_along_axis(y, positions.reshape(*x.shape[:2], -1), x.reshape(*x.shape[:2], -1), 2)
    return y.reshape(x.shape[:2] + size)


def standard(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def affine(x, scale, shift):
    return x * along_channels(scale, x) + along_channels(shift, x)


def batch_norm(x, scale, shift, eps=1e-5):
    return affine(standard(x, (0, *range(2, x.ndim)), eps), scale, shift)


def frozen_norm(x, mean, variance, scale, shift, eps=1e-5):
    return affine((x - along_channels(mean, x)) / np.sqrt(along_channels(variance, x) + eps), scale, shift)


def group_norm(x, groups, scale, shift, eps=1e-5):
    return affine(standard(x.reshape(len(x), groups, -1), 2, eps).reshape(x.shape), scale, shift)


def recurrent_step(kind, p, suffix, x, h, c=None):
    a = x @ p[f"weight_ih{suffix}"].T + p.get(f"bias_ih{suffix}", 0)
    b = h @ p[f"weight_hh{suffix}"].T + p.get(f"bias_hh{suffix}", 0)
    if kind == "lstm":
        i, f, g, o = np.split(a + b, 4, -1)
        c = expit(f) * c + expit(i) * np.tanh(g)
        return expit(o) * np.tanh(c), c
    if kind == "gru":
        reset, update, _ = np.split(expit(a + b), 3, -1)
        return ((1 - update) * np.tanh(np.split(a, 3, -1)[2] + reset * np.split(b, 3, -1)[2]) + update * h,)
    return (np.tanh(a + b) if kind == "tanh" else np.maximum(a + b, 0),)


def recurrent(kind, p, x, states=None, lengths=None, layers=1, directions=1):
    """One sequence at a time, cut to its length."""
    hidden = p["weight_hh_l0"].shape[1]
    zeros = np.zeros((1 + (kind == "lstm"), layers * directions, x.shape[1], hidden))
    states = zeros if states is None else np.array(states).reshape(zeros.shape)
    for layer in range(layers):
        y = np.zeros((*x.shape[:2], directions, hidden))
        for row, direction in np.ndindex(x.shape[1], directions):
            state = states[:, layer * directions + direction, row]
            for time in range(len(x) if lengths is None else lengths[row])[:: 1 - 2 * direction]:
                state[:] = recurrent_step(kind, p, f"_l{layer}" + "_reverse" * direction, x[time, row], *state)
                y[time, row, direction] = state[0]
        x = y.reshape(*x.shape[:2], -1)
    return x, *states


def below(p, prefix):
    return {name.removeprefix(prefix): value for name, value in p.items() if name.startswith(prefix)}


def dense(p, x):
    return x @ p["weight"].T + p.get("bias", 0)


def hiding(mask):
    return np.where(mask, -np.inf, 0)


def attention(p, heads, query, key, value, mask=0.0, zero_key=False):
    """Batch first. The mask is added to (batch, heads, queries, keys). Returns each head's weights too."""
    packed = "in_proj_weight" in p
    weights = np.split(p["in_proj_weight"], 3) if packed else [p[f"{name}_proj_weight"] for name in "qkv"]
    biases = np.split(p.get("in_proj_bias", np.zeros(3)), 3)
    q, k, v = (x @ w.T + b for x, w, b in zip((query, key, value), weights, biases, strict=True))
    mask = np.broadcast_to(mask, (len(q), heads, q.shape[1], k.shape[1]))
    for extras in [(p.get("bias_k"), p.get("bias_v"))] * ("bias_k" in p) + [(0, 0)] * zero_key:
        k, v = (
            np.concatenate([x, np.zeros_like(x[:, :1]) + extra], 1) for x, extra in zip((k, v), extras, strict=True)
        )
        mask = np.pad(mask, [(0, 0)] * 3 + [(0, 1)])
    q, k, v = (x.reshape(*x.shape[:2], heads, -1) for x in (q, k, v))
    shares = np.exp(np.einsum("nqhd,nkhd->nhqk", q, k) / np.sqrt(q.shape[-1]) + mask)
    shares /= np.maximum(shares.sum(-1, keepdims=True), 1e-300)
    return dense(below(p, "out_proj."), np.einsum("nhqk,nkhd->nqhd", shares, v).reshape(query.shape)), shares


def layer_norm(p, x, eps=1e-5):
    return standard(x, -1, eps) * p["gamma"] + p["beta"]


def transformer_layer(p, x, memory=None, mask=0.0, memory_mask=0.0, norm_first=False, activation=None, eps=1e-5):
    """Batch first, with two heads."""
    activation = activation or (lambda x: np.maximum(x, 0))
    blocks = [lambda x: attention(below(p, "self_attn."), 2, x, x, x, mask)[0]]
    if memory is not None:
        blocks.append(lambda x: attention(below(p, "multihead_attn."), 2, x, memory, memory, memory_mask)[0])
    blocks.append(lambda x: dense(below(p, "dense2."), activation(dense(below(p, "dense1."), x))))
    for number, block in enumerate(blocks, 1):
        norm = below(p, f"norm{number}.")
        x = x + block(layer_norm(norm, x, eps)) if norm_first else layer_norm(norm, x + block(x), eps)
    return x


def transformer_stack(p, count, x, *arguments):
    for layer in range(count):
        x = transformer_layer(below(p, f"layers.{layer}."), x, *arguments)
    return layer_norm(below(p, "norm."), x) if "norm.gamma" in p else x


def cross_entropy(x, labels, weight, ignore, smoothing):
    """The mean."""
    logs, labels = log_softmax(x[labels != ignore], 1), labels[labels != ignore]
    chances = np.eye(x.shape[1])[labels] * (1 - smoothing) + smoothing / x.shape[1]
    return -(chances * weight * logs).sum() / weight[labels].sum()


def ctc(log_probs, target, blank):
    """Of one sequence (steps, classes), by listing every path."""
    total = 0.0
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        if [label for label, _ in itertools.groupby(path) if label != blank] == list(target):
            total += np.exp(log_probs[np.arange(len(path)), list(path)].sum())
    return -np.log(total) if total else np.inf
