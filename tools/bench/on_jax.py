"""The workloads in JAX: one jitted step with donated state, channels last. Batch norm keeps no running statistics."""

from functools import partial

import jax
import jax.numpy as jnp
import layers as L
import numpy as np
import optax
from jax import lax
from workloads import MOMENTUM, WEIGHT_DECAY, Trainer

VERSION = jax.__version__
EPSILON = 1e-5


def conv(c, w, x):
    axes = "DHW"[-c.rank :]
    names, ones = (f"N{axes}C", f"{axes}IO", f"N{axes}C"), (1,) * c.rank
    stride, padding, dilation = (c.stride,) * c.rank, [(c.padding, c.padding)] * c.rank, (c.dilation,) * c.rank
    return sum(w[1:], lax.conv_general_dilated(x, w[0], stride, padding, ones, dilation, names, c.groups))


def conv_transpose(_, w, x):
    return lax.conv_transpose(x, w[0], (2, 2), "SAME", transpose_kernel=True)


def normalised(x, axes, scale, shift):
    return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + EPSILON) * scale + shift


def max_pool(p, _, x):
    padding = [(0, 0), (p.padding,) * 2, (p.padding,) * 2, (0, 0)]
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, p.kernel, p.kernel, 1), (1, 2, 2, 1), padding)


def lstm_step(hidden_weight, hidden_bias, state, given):
    i, f, g, o = jnp.split(given + state[0] @ hidden_weight + hidden_bias, 4, -1)
    cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
    output = jax.nn.sigmoid(o) * jnp.tanh(cell)
    return (output, cell), output


def gru_step(hidden_weight, hidden_bias, state, given):
    (r, z, n), (hr, hz, hn) = jnp.split(given, 3, -1), jnp.split(state[0] @ hidden_weight + hidden_bias, 3, -1)
    new = jnp.tanh(n + jax.nn.sigmoid(r + hr) * hn)
    output = new + jax.nn.sigmoid(z + hz) * (state[0] - new)
    return (output,), output


def recurrent(r, w, x):
    step, states = (lstm_step, 2) if r.kind == "LSTM" else (gru_step, 1)
    x = x.swapaxes(0, 1)
    for at in range(0, len(w), 4):
        _, x = lax.scan(partial(step, w[at + 1], w[at + 3]), (jnp.zeros(x.shape[1:]),) * states, x @ w[at] + w[at + 2])
    return x.swapaxes(0, 1)


def encoder(e, w, x):
    heads = [part.reshape(*x.shape[:2], e.heads, -1) for part in jnp.split(x @ w[0] + w[1], 3, -1)]
    x = normalised(x + jax.nn.dot_product_attention(*heads).reshape(x.shape) @ w[2] + w[3], -1, *w[8:10])
    return normalised(x + jax.nn.gelu(x @ w[4] + w[5], approximate=False) @ w[6] + w[7], -1, *w[10:])


def decoder(d, w, tokens):
    (batch, length), half = tokens.shape, d.model.head_width // 2
    cos, sin = (table[:length, None] for table in d.model.rotations())

    def normed(x, gain):
        return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain

    def rotated(x):
        return x * cos + jnp.concatenate([-x[..., half:], x[..., :half]], -1) * sin

    x = w[0][tokens]
    for at in range(3, len(w), 9):
        query, key, value = ((normed(x, w[at]) @ m.T).reshape(batch, length, -1, 2 * half) for m in w[at + 1 : at + 4])
        seen = jax.nn.dot_product_attention(rotated(query), rotated(key), value, is_causal=True)
        x = x + seen.reshape(x.shape) @ w[at + 4].T
        h = normed(x, w[at + 5])
        x = x + (jax.nn.silu(h @ w[at + 6].T) * (h @ w[at + 7].T)) @ w[at + 8].T
    return normed(x, w[1]) @ w[2].T


RULES = {
    L.Activation: lambda layer, _, x: getattr(jax.nn, layer.name.lower())(x),
    L.Conv: conv,
    L.ConvTranspose: conv_transpose,
    L.Decoder: decoder,
    L.Dense: lambda _, w, x: x @ w[0] + w[1],
    L.Embedding: lambda _, w, x: w[0][x],
    L.Encoder: encoder,
    L.Flatten: lambda _, w, x: jnp.moveaxis(x, -1, 1).reshape(len(x), -1),
    L.GlobalMean: lambda _, w, x: x.mean(tuple(range(1, x.ndim - 1))),
    L.LastStep: lambda _, w, x: x[:, -1],
    L.MaxPool: max_pool,
    L.Recurrent: recurrent,
    L.Square: lambda _, w, x: x @ x,
    L.Upsample: lambda _, w, x: x.repeat(2, 1).repeat(2, 2),
}
OPTIMIZERS = {
    "momentum": partial(optax.sgd, momentum=MOMENTUM),
    "adam": optax.adam,
    "adamw": partial(optax.adamw, weight_decay=WEIGHT_DECAY),
}


def weights_of(layer):
    if isinstance(layer, L.Branches):
        return [list(map(weights_of, side)) for side in (layer.first, layer.second)]
    if isinstance(layer, L.Embedding):
        return list(map(jnp.array, layer.values))
    return [jnp.array(np.moveaxis(w, (0, 1), (-1, -2)) if w.ndim > 1 else w) for w in layer.values]


def run(layers, weights, x, key):
    """`key` is None in inference."""
    for layer, w in zip(layers, weights, strict=True):
        if isinstance(layer, L.Branches):
            sides = run(layer.first, w[0], x, key), run(layer.second, w[1], x, key)
            x = jnp.concatenate(sides, -1) if layer.joined else sides[0] + sides[1]
        elif isinstance(layer, L.BatchNorm):
            x = x * (w[0] * (1 + EPSILON) ** -0.5) + w[1] if key is None else normalised(x, (0, 1, 2), *w)
        elif isinstance(layer, L.Dropout):
            x = jnp.where(jax.random.bernoulli(key, layer.rate, x.shape), 0, x / (1 - layer.rate))
        else:
            x = RULES[type(layer)](layer, w, x)
    return x


def use_threads(count):
    """XLA sizes its pool from the CPU affinity, which the driver has set."""


def trainer(workload, layers, arrays, variant):
    weights, is_image = list(map(weights_of, layers)), isinstance(layers[0], L.Conv)
    batches = [(jnp.array(np.moveaxis(x, 1, -1) if is_image else x), jnp.array(y)) for x, y in arrays]
    if workload.optimizer is None:
        predict = jax.jit(lambda weights, x: run(layers, weights, x, None))
        return Trainer(lambda position: predict(weights, batches[position][0]).block_until_ready())
    optimizer = OPTIMIZERS[workload.optimizer](workload.learning_rate)
    state = optimizer.init(weights), jax.random.key(0)

    def forward(weights, key, x, labels):
        return optax.softmax_cross_entropy_with_integer_labels(run(layers, weights, x, key), labels).mean()

    @partial(jax.jit, donate_argnums=(0, 1))
    def update(weights, state, x, labels):
        loss, grads = jax.value_and_grad(forward)(weights, state[1], x, labels)
        changes, moments = optimizer.update(grads, state[0], weights)
        return optax.apply_updates(weights, changes), (moments, jax.random.fold_in(state[1], 0)), loss

    def step(position):
        nonlocal weights, state
        weights, state, loss = update(weights, state, *batches[position])
        return loss

    return Trainer(step, wait=lambda: jax.block_until_ready(weights))
