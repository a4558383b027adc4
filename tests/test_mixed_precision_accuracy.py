"""Coarse products on real data, and the losses to which they let networks train."""

from importlib import import_module
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
from kernel_tools import coarse_products, row_errors
from ml_dtypes import bfloat16

import sporo as ms
from sporo import Tensor, amp, nn, ops
from sporo.dataset import MnistDataset

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[1] / "examples"
TEXT = "\n".join(topics.values())
LOSS_SCALE = 1024


@pytest.fixture(autouse=True)
def _examples(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def factors_of_dense_layers(folder, tokens):
    """The operands of the three products of some layers, in one float32 step on real text."""
    model = import_module("llama").load(folder, ms.float32)
    ids = (
        import_module("language_model")
        .Tokenizer(folder)
        .encode(topics["exceptions"] + topics["execmodel"])[: tokens + 1]
    )
    chosen = ("lm_head", *[f"model.layers.{number}." for number in (0, 2, 11, 20, 28, 29)])
    layers = {
        name: cell for name, cell in model.cells_and_names() if isinstance(cell, nn.Dense) and name.startswith(chosen)
    }
    inputs, probes = {}, {name: ops.zeros((1, tokens, cell.out_channels)) for name, cell in layers.items()}

    def watch(name):
        def hook(cell, given, output):
            inputs[name] = given[0].asnumpy()[0]
            return output + probes[name]

        return hook

    def loss(*zeros):
        probes.update(zip(layers, zeros, strict=True))
        return ops.cross_entropy(model(Tensor([ids[:-1]]))[0][0], Tensor(ids[1:]))

    for name, cell in layers.items():
        cell.register_forward_hook(watch(name))
    for name, grad in zip(layers, ms.grad(loss, tuple(range(len(layers))))(*probes.values()), strict=True):
        x, weight, grad = inputs[name], layers[name].weight.asnumpy(), grad.asnumpy()[0]
        yield from [(name, "forward", x, weight.T), (name, "input", grad, weight), (name, "weight", grad.T, x)]


def test_no_row_of_smollm2_has_more_error_than_bfloat16_operands_give(smollm2):
    for name, which, a, b in factors_of_dense_layers(smollm2, 256):
        a = a[:2000].copy("K")  # of the vocabulary
        exact = a.astype(float) @ b.astype(float)
        allowed = row_errors(a.astype(bfloat16).astype(float) @ b.astype(bfloat16).astype(float), exact)
        for actual in coarse_products(a, b):
            assert (row_errors(actual, exact) <= allowed).all(), (name, which)


class CharacterLSTM(nn.Cell):
    def __init__(self, alphabet):
        super().__init__()
        self.table, self.head = nn.Embedding(alphabet, 48), nn.Dense(96, alphabet)
        self.lstm = nn.LSTM(48, 96, batch_first=True)

    def construct(self, ids):
        return self.head(self.lstm(self.table(ids))[0])


def on_text(kind):
    alphabet, ids = np.unique(list(TEXT), return_inverse=True)
    return lambda: kind(len(alphabet)), lambda rng: import_module("gpt").random_passages(ids, 16, rng)


def on_images():
    images, labels = next(iter(MnistDataset(str(EXAMPLES / "data"), "test", shuffle=False).batch(10_000)))
    images, labels = (images.transpose(0, 3, 1, 2)[..., ::2, ::2] / 255).tile((1, 3, 1, 1)), labels.astype(ms.int64)

    def batch(rng):
        chosen = Tensor(rng.integers(len(labels), size=32))
        return images[chosen], labels[chosen]

    return import_module("resnet_cifar10").ResNet20, batch


def final_loss(make, batch, dtype, seed, steps=300):
    """The mean over the last fifth of the steps."""
    ms.set_seed(seed)
    net, rng = make().set_train(), np.random.default_rng(seed)
    amp.auto_mixed_precision(net, *(["O0"] if dtype is ms.float32 else ["O2", dtype]))
    rates = (0.005 * np.minimum(np.linspace(0.1, 10, steps), np.linspace(1, 0, steps))).tolist()
    optimizer = nn.Adam(net.trainable_params(), rates)

    def scaled_loss(x, labels):
        return LOSS_SCALE * ops.cross_entropy(net(x).flatten(end_dim=-2), labels.flatten())

    @ms.jit
    def step(x, labels):
        loss, grads = ms.value_and_grad(scaled_loss, None, optimizer.parameters)(x, labels)
        optimizer([grad / LOSS_SCALE for grad in grads])
        return loss / LOSS_SCALE

    losses = [step(*batch(rng)).item() for _ in range(steps)]
    assert np.mean(losses[-steps // 5 :]) < 0.7 * losses[0]
    return np.mean(losses[-steps // 5 :])


@pytest.mark.parametrize("task", ["GPT", "LSTM", "ResNet"])
def test_o2_trains_to_the_loss_of_float32(task):
    make, batch = (
        on_images() if task == "ResNet" else on_text(CharacterLSTM if task == "LSTM" else import_module("gpt").GPT)
    )
    dtypes = ms.float32, ms.float16, ms.bfloat16
    full, *halves = losses = [[final_loss(make, batch, dtype, seed) for seed in (1, 2, 3)] for dtype in dtypes]
    print(task, np.round(losses, 4).tolist())
    assert all(abs(np.mean(each) - np.mean(full)) <= max(np.ptp(full), np.ptp(each)) for each in halves), losses
