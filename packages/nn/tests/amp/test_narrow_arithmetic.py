"""Which products mixed precision makes coarse, and what a compiled step fuses into them."""

import numpy as np
import pytest
from kernel_tools import instruction_set
from training_tools import normal

import sporo as ms
from sporo import Tensor, _native, amp, nn, ops
from sporo._core.backend.plans import forget_plans


@pytest.fixture(params=_native.instruction_sets()[:2], autouse=True)
def _on_each_instruction_set(request):
    forget_plans()
    with instruction_set(request.param):
        yield
    forget_plans()


class Picks(nn.Cell):
    """Products with an identity matrix, which show whether an item that is tiny beside its neighbours survives."""

    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(64, 64, ops.eye(64), has_bias=False)

    def construct(self, x, identity):
        return self.dense(x), x @ identity


def test_only_a_product_with_a_weight_in_half_precision_is_coarse(mode):
    x = (normal(64, 64) * np.logspace(-3, 2, 64)).astype(np.float16).astype(np.float32)
    net = amp.auto_mixed_precision(Picks(), "O2")
    weighed, plain = net(Tensor(x), ops.eye(64))
    np.testing.assert_array_equal(plain, x)
    assert np.linalg.norm(weighed.asnumpy() - x) < 2e-3 * np.linalg.norm(x)
    if _native.instruction_set() == "avx2":
        assert (weighed.asnumpy() != x).any()
    for exact in (amp.custom_fp32_cells(net, net.dense), amp.auto_mixed_precision(Picks(), "O0")):
        np.testing.assert_array_equal(exact(Tensor(x), ops.eye(64))[0], x)


@pytest.mark.parametrize("layer", [lambda: nn.Dense(64, 64), lambda: nn.Conv1d(40, 64, 1), lambda: nn.GRU(64, 32)])
def test_loss_scaling_sees_an_overflow_in_a_coarse_product(layer, mode):
    net = amp.auto_mixed_precision(layer(), "O2")

    def grads(scale):
        def loss(x):
            out = net(x)
            return scale * (out[0] if isinstance(out, tuple) else out).sum()

        return ms.grad(loss, None, net.trainable_params())(Tensor(normal(8, 40, 64)))

    assert amp.all_finite(grads(1.0))
    assert not amp.all_finite(grads(3e4))


class Residual(nn.Cell):
    def __init__(self, inner, last):
        super().__init__()
        self.inner, self.last = nn.SequentialCell(inner), last

    def construct(self, x):
        return self.last(x + self.inner(x))


def convolutions():
    first = [nn.Conv2d(3, 32, 3, has_bias=True), nn.ReLU(), nn.MaxPool2d(2, 2)]
    inner = [
        nn.Conv2d(32, 48, 1),
        nn.BatchNorm2d(48, gamma_init=5),
        nn.ReLU6(),
        nn.Conv2d(48, 32, 3),
        nn.BatchNorm2d(32),
    ]
    return (
        [*first, Residual(inner, nn.ReLU())],
        (4, 3, 16, 16),
        ["Conv + bias + relu", "relu6_grad + BatchNormGrad", "BatchNorm + residual + relu"],
    )


def dense_layers():
    block = Residual([nn.Dense(40, 70), nn.GELU(False), nn.Dense(70, 40)], nn.LayerNorm((40,)))
    return [nn.Dense(33, 40), nn.ReLU(), block], (3, 17, 33), ["+ gelu", "MatMul + gelu_grad", "+ residual + LayerNorm"]


@pytest.mark.parametrize("dtype", [ms.float32, ms.float16, ms.bfloat16], ids=str)
@pytest.mark.parametrize("describe", [convolutions, dense_layers])
def test_a_compiled_step_fuses_and_has_the_results_of_pynative(describe, dtype):
    layers, shape, fused = describe()
    net = nn.SequentialCell(layers).set_train()
    amp.auto_mixed_precision(net, *(["O0"] if dtype is ms.float32 else ["O2", dtype]))
    x, step = (
        Tensor(normal(*shape)),
        ms.value_and_grad(lambda x: net(x).square().sum() / 100, 0, net.trainable_params()),
    )
    compiled = ms.jit(lambda x: step(x))
    (loss, (of_x, of_weights)), (expected_loss, (expected_of_x, expected_of_weights)) = compiled(x), step(x)
    assert all(name in compiled.explain(x) for name in fused), compiled.explain(x)
    assert loss == expected_loss
    np.testing.assert_array_equal(of_x, expected_of_x)
    for found, expected in zip(of_weights, expected_of_weights, strict=True):
        np.testing.assert_allclose(found, expected, 1e-6, 1e-6 * (found.ndim == 1))
    assert ("MatMul + reduce_sum" in compiled.explain(x)) == (dtype is ms.float32 and describe is dense_layers)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (5, 1), (1, 5), (5, 3)])
def test_fused_dense_layers_take_any_batch_size(inputs, outputs):
    net = nn.SequentialCell(nn.Dense(inputs, outputs), nn.GELU(), nn.Dense(outputs, outputs), nn.LayerNorm((outputs,)))
    step = ms.grad(lambda x: (net(x) ** 3).sum(), None, net.trainable_params())
    compiled = ms.jit(lambda x: step(x))
    for rows in (1, 4, 7, 0, 300, 1):
        x = Tensor(normal(rows, inputs))
        for found, expected in zip(compiled(x), step(x), strict=True):
            np.testing.assert_allclose(found, expected, 1e-5, 1e-5)


class Repeats(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(20, 20)

    def construct(self, x):
        for _ in range(5):
            x = self.dense(x).tanh()
        return x


@pytest.mark.parametrize("recomputes", [False, True])
def test_pynative_casts_a_weight_once_for_all_its_uses(recomputes):
    net, x = amp.auto_mixed_precision(Repeats(), "O2"), Tensor(normal(3, 20))
    if recomputes:
        net.dense.recompute()
    step = ms.grad(net, None, net.trainable_params())
    with ms.Profiler() as profiler:
        net(x)
    assert sum(row.calls for row in profiler.rows("shape") if "Convert" in row.name and "20, 20" in row.name) == 2
    for _ in range(2):
        for found, expected in zip(step(x), ms.jit(lambda x: step(x))(x), strict=True):
            np.testing.assert_allclose(found, expected, 1e-6, 1e-6)
        net.dense.weight.set_data(net.dense.weight * 0.5)
    batched = ms.vmap(lambda row: step(row[None])[0])(x)
    np.testing.assert_allclose(batched.sum(0), step(x)[0], 1e-2, 1e-2)


@pytest.mark.parametrize(("kind", "hidden", "batch"), [(nn.LSTM, 97, 60), (nn.GRU, 33, 3), (nn.RNN, 801, 5)])
def test_coarse_recurrent_layers_stay_near_float32(kind, hidden, batch):
    ms.set_seed(0)
    net, x = kind(40, hidden, bidirectional=True), Tensor(normal(7, batch, 40))
    lengths = Tensor(np.arange(batch) % 4 + 4)
    step = ms.value_and_grad(lambda x: net(x, None, lengths)[0].square().sum(), 0, net.trainable_params())
    loss, (of_x, of_weights) = step(x)
    amp.auto_mixed_precision(net, "O2")
    found_loss, (found_of_x, found_of_weights) = step(x)
    for found, expected in zip((found_loss, found_of_x, *found_of_weights), (loss, of_x, *of_weights), strict=True):
        assert np.linalg.norm((found - expected).asnumpy()) < 6e-3 * np.linalg.norm(expected.asnumpy())
