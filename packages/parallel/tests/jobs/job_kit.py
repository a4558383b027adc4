"""What the jobs share: running their checks, and small models with their data."""

import contextlib
import copy
import os
import re
import sys
import warnings
from pathlib import Path

import numpy as np

import sporo as ms
from sporo import communication, nn, ops, parallel
from sporo.communication import get_group_size, get_rank

MODES = {"PyNative": ms.PYNATIVE_MODE, "graph": ms.GRAPH_MODE}
STEPS, BATCH = 5, 16


def run_checks(namespace):
    """Run the functions that the command line names, or all whose names start with check_."""
    warnings.simplefilter("error", UserWarning)
    with _device():
        communication.init()
        for name in sys.argv[1:] or [name for name in namespace if name.startswith("check_")]:
            print(name)
            namespace[name]()
            ms.reset_auto_parallel_context()
            ms.set_context(mode=ms.PYNATIVE_MODE)
    print("all checks passed")


@contextlib.contextmanager
def _device():
    if not os.environ.get("ON_GPU"):
        yield
        return
    sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[3] / "core/tests")]
    import nccl_stand_in

    with nccl_stand_in.on_own_gpu():
        yield


def each_mode():
    for mode in MODES.values():
        ms.set_context(mode=mode)
        yield mode
    ms.set_context(mode=ms.PYNATIVE_MODE)


@contextlib.contextmanager
def raises(kind, pattern):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), error
    else:
        raise AssertionError(f"no {kind.__name__} about {pattern}")


def same(found, expected, tolerance=1e-4, what=""):
    found = found.asnumpy() if isinstance(found, ms.Tensor) else np.asarray(found)
    assert found.shape == np.shape(expected), (what, found.shape, np.shape(expected))
    np.testing.assert_allclose(found.astype(np.float64), np.float64(expected), rtol=0, atol=tolerance, err_msg=what)


def mlp():
    return nn.SequentialCell(nn.Dense(12, 32), nn.Tanh(), nn.Dense(32, 16), nn.ReLU(), nn.Dense(16, 8), nn.Dense(8, 4))


def cnn():
    is_data_parallel = ms.get_auto_parallel_context("parallel_mode") == "data_parallel"
    return nn.SequentialCell(
        nn.SequentialCell(nn.Conv2d(3, 8, 3), (nn.SyncBatchNorm if is_data_parallel else nn.BatchNorm2d)(8), nn.ReLU()),
        nn.SequentialCell(nn.Conv2d(8, 8, 3, has_bias=True), nn.ReLU(), nn.MaxPool2d(2, 2), nn.Flatten()),
        nn.Dense(128, 16, activation="tanh"),
        nn.Dense(16, 4),
    )


class Pooled(nn.Cell):
    def construct(self, x):
        return x.mean(1)


def transformer(dropout=0.0):
    layers = [nn.TransformerEncoderLayer(16, 4, 32, dropout, batch_first=True) for _ in range(2)]
    return nn.SequentialCell(nn.Embedding(24, 16, embedding_table="he_normal"), *layers, Pooled(), nn.Dense(16, 4))


MODELS = {"mlp": mlp, "cnn": cnn, "transformer": transformer}
LOSS = nn.CrossEntropyLoss()


def batches_for(name, count=STEPS):
    rng = np.random.default_rng(0)
    shape = {"mlp": (12,), "cnn": (3, 8, 8), "transformer": (8,)}[name]
    inputs = (
        rng.integers(0, 24, (count, BATCH, *shape))
        if name == "transformer"
        else rng.normal(size=(count, BATCH, *shape))
    )
    inputs = inputs.astype(np.int32 if name == "transformer" else np.float32)
    return list(zip(inputs, rng.integers(0, 4, (count, BATCH), np.int32), strict=True))


def own_rows(batches, shards=None):
    shards = shards or get_group_size()
    return [tuple(np.split(column, shards)[get_rank() % shards] for column in batch) for batch in batches]


def momentum(weights):
    return nn.Momentum(weights, 0.05, 0.9, weight_decay=0.01)


def adam(weights):
    return nn.Adam(weights, 0.01, eps=1e-4)


class Losses(ms.Callback):
    def __init__(self):
        self.values = []

    def on_train_step_end(self, run_context):
        outputs = run_context.original_args().net_outputs
        self.values.append(float(outputs[0] if isinstance(outputs, tuple) else outputs))


def model_of(build, optimizer=momentum, wrap=lambda with_loss: with_loss, seed=1, **options):
    ms.set_seed(seed)
    net = build()
    evaluator = {"eval_network": nn.WithEvalCell(net, LOSS), "eval_indexes": (0, 1, 2), "metrics": {"acc", "loss"}}
    return ms.Model(
        wrap(nn.WithLossCell(net, LOSS)), None, optimizer(net.trainable_params()), **evaluator, **copy.deepcopy(options)
    )


def trained(model, batches):
    """The losses, and then every Parameter of the network and of the optimizer."""
    losses = Losses()
    model.train(1, batches, losses)
    return np.array(losses.values), values_of(model)


def values_of(model):
    return {each.name: each.asnumpy().copy() for each in model.train_network.get_parameters()}


def alone(*arguments, batches, **options):
    """The same training in this process alone, on the whole batches."""
    ms.reset_auto_parallel_context()
    losses, values = trained(model_of(*arguments, **options), batches)
    assert abs(losses[0] - losses[-1]) > 1e-3
    return losses, values


def same_values(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        same(found[name], value, what=name)


def same_training(found, expected):
    same(found[0], expected[0], what="the losses")
    same_values(found[1], expected[1])


def averaged(losses):
    return ops.AllReduce()(ms.Tensor(losses, ms.float32)).asnumpy() / get_group_size()


def held(parameter):
    """The shape of what this rank stores."""
    return parallel.local_part(parameter).shape
