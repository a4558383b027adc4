"""The workloads in JAX: one jitted step with donated state, in its native layouts."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import lax
from workloads import MOMENTUM, Trainer

VERSION = jax.__version__


def lenet(weights, x):
    for kernel, bias in (weights[0:2], weights[2:4]):
        x = lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")) + bias
        x = lax.reduce_window(jax.nn.relu(x), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return dense(weights[4:], x.transpose(0, 3, 1, 2).reshape(len(x), -1))


def dense(weights, x):
    for position in range(0, len(weights) - 2, 2):
        x = jax.nn.relu(x @ weights[position] + weights[position + 1])
    return x @ weights[-2] + weights[-1]


NETWORKS = {"lenet": lenet, "mlp": dense}
OPTIMIZERS = {"momentum": partial(optax.sgd, momentum=MOMENTUM), "adam": optax.adam}


def use_threads(count):
    """XLA sizes its pool from the CPU affinity, which the driver has set."""


def trainer(name, workload, variant):
    network, optimizer = NETWORKS[name], OPTIMIZERS[workload.optimizer](workload.learning_rate)
    weights = [jnp.array(w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T) for w in workload.weights()]
    batches = [(jnp.array(x.transpose(0, 2, 3, 1) if x.ndim == 4 else x), jnp.array(y)) for x, y in workload.batches()]
    state = optimizer.init(weights)

    def forward(weights, x, labels):
        return optax.softmax_cross_entropy_with_integer_labels(network(weights, x), labels).mean()

    @partial(jax.jit, donate_argnums=(0, 1))
    def update(weights, state, x, labels):
        loss, grads = jax.value_and_grad(forward)(weights, x, labels)
        changes, state = optimizer.update(grads, state)
        return optax.apply_updates(weights, changes), state, loss

    def step(position):
        nonlocal weights, state
        weights, state, loss = update(weights, state, *batches[position])
        return loss

    return Trainer(step, wait=lambda: jax.block_until_ready(weights))
