"""What each level computes in half precision, and loss scaling."""

import threading

import ml_dtypes
import numpy as np
import pytest
from training_tools import X, Y, batches, close, descend, linear, linear_model, normal, program_of, values

import sporo as ms
from sporo import Parameter, Tensor, amp, mint, nn, ops
from sporo.experimental import optim

LEVELS = ["O1", "auto", "O2", "O3"]
HALVES = {ms.float16: np.float16, ms.bfloat16: ml_dtypes.bfloat16}
W = normal(2, 3, seed=5)


def dense():
    return nn.Dense(3, 2, Tensor(W), has_bias=False)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("level", LEVELS)
def test_a_product_rounds_its_operands_and_its_result(level, dtype, mode):
    def rounded(array):
        return array.astype(HALVES[dtype]).astype(np.float64)

    net = amp.auto_mixed_precision(dense(), level, dtype)
    out, (grad,) = ms.value_and_grad(net, None, [net.weight])(Tensor(X))
    assert out.dtype is grad.dtype is net.weight.dtype is ms.float32
    close(out, rounded(rounded(X) @ rounded(W).T), 1e-7)
    close(grad, rounded(np.ones((2, 24)) @ rounded(X)), 1e-7)
    close(amp.auto_mixed_precision(net, "O0")(Tensor(X)), X @ W.T)


class Probe(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense, self.relu, self.norm, self.shift = dense(), nn.ReLU(), nn.LayerNorm(2), Parameter(ops.ones(2))

    def construct(self, x):
        product = self.dense(x)
        stages = x, self.relu(x), product, product + self.shift, self.norm(product), product.exp(), product.float() * 2
        return "".join("h" if stage.itemsize == 2 else "-" for stage in stages)


@pytest.mark.parametrize(
    ("level", "halves"),
    [("O0", "-------"), ("O1", "-------"), ("auto", "--hhh--"), ("O2", "-hhhhh-"), ("O3", "hhhhhh-")],
)
def test_which_values_are_halves(level, halves, mode):
    assert amp.auto_mixed_precision(Probe(), level)(Tensor(X)) == halves


def test_a_sum_past_the_largest_half_is_finite_under_auto(mode):
    net = nn.Cell()
    net.dense = nn.Dense(1, 400, "ones", has_bias=False)
    net.construct = lambda x: net.dense(x).sum()
    assert amp.auto_mixed_precision(net, "auto")(Tensor([[1000.0]])).item() == 400_000


def test_to_float(mode):
    assert Probe().to_float(ms.float16)(Tensor(X)) == "hhhhhh-"
    net = nn.SequentialCell(nn.Embedding(4, 3), dense()).to_float(ms.bfloat16)
    assert net[0](Tensor([1])).dtype is net(Tensor([1])).dtype is ms.bfloat16
    net[1].to_float(ms.float32)
    assert net(Tensor([1])).dtype is ms.float32


def test_a_compiled_function_follows_the_precision_of_its_caller():
    product = ms.jit(lambda x: x @ Tensor(W).T)
    cell = nn.Cell()
    cell.construct = product
    assert [each(Tensor(X)).dtype for each in (product, cell.to_float(ms.float16))] == [ms.float32, ms.float16]


def test_another_thread_is_not_cast():
    seen, cell = [], nn.Cell()
    other = threading.Thread(target=lambda: seen.append(dense()(Tensor(X)).dtype))
    cell.construct = lambda: (other.start(), other.join())
    cell.to_float(ms.float16)()
    assert seen == [ms.float32]


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("pins_first", [True, False])
def test_custom_fp32_cells(level, pins_first):
    net = nn.SequentialCell(nn.SequentialCell(dense()))
    calls = [lambda: amp.custom_fp32_cells(net, [nn.Dense]), lambda: amp.auto_mixed_precision(net, level)]
    for call in calls[:: 1 if pins_first else -1]:
        call()
    close(net(Tensor(X * 1e6)) / 1e6, X @ W.T)


def test_white_and_black_lists(mode):
    class Both(nn.Cell):
        def __init__(self):
            super().__init__()
            self.dense, self.matmul = dense(), ops.MatMul(transpose_b=True)

        def construct(self, x):
            return self.dense(x), self.matmul(x, self.dense.weight)

    def overflows(**lists):
        return [not out.isfinite().all() for out in amp.custom_mixed_precision(Both(), **lists)(Tensor(X * 1e6))]

    assert overflows(white_list=[nn.Dense]) == overflows(black_list=[ops.MatMul]) == [True, False]
    assert overflows(white_list=[ops.MatMul]) == overflows(black_list=[nn.Dense]) == [False, True]
    assert overflows(white_list=amp.get_white_list()) == overflows(black_list=amp.get_black_list()) == [True, True]


def test_statistics_losses_and_updates_stay_float32(mode):
    norm = amp.auto_mixed_precision(nn.BatchNorm1d(1), "O3").set_train()
    norm(Tensor([[1000.0], [-1000.0]]))
    close(norm.moving_variance, 0.9 + 0.1 * 2e6)
    with_loss = amp.auto_mixed_precision(nn.WithLossCell(nn.Dense(1, 1, "zeros", "zeros"), nn.MSELoss()), "O3")
    close(with_loss(Tensor([[1.0]]), Tensor([[1e5]])), 1e10)
    optimizer = nn.SGD([Parameter(Tensor(0.0))], [1e-9]).to_float(ms.float16)
    optimizer((Tensor(1e9),))
    close(optimizer.parameters[0], -1)


RATES = (10000 ** -np.linspace(0, 0.75, 4)).astype(np.float32)
ANGLES = {
    "broadcast": lambda places, rates: places[:, None] * rates[None],
    "outer": ops.outer,
    "einsum": lambda places, rates: ops.einsum("i,j->ij", places, rates),
    "matmul": lambda places, rates: (rates[None, :, None].float() @ places[None, None].float())[0].T,
    "coordinates": lambda places, rates: ops.stack([places, places], 1) @ ops.stack([rates, rates]) / 2,
    "doubled": lambda places, rates: ops.cat([places.unsqueeze(1) / (1 / rates)] * 2, -1)[:, 4:],
}


class Waves(nn.Cell):
    def construct(self, angles):
        return ops.stack([ops.cos(angles), angles.sin()])


class Embedder(nn.Cell):
    """It is given its positions, as a diffusion model's embedding of the time step is, or else counts them itself."""

    def __init__(self, form, stored, waves=None):
        super().__init__()
        self.form, self.waves = form, waves
        self.rates = Tensor(RATES) if stored == "tensor" else Parameter(RATES, requires_grad=stored == "trained")

    def construct(self, places, counts):
        angles = self.form(ops.arange(len(places)).astype(places.dtype) if counts else places, self.rates)
        return self.waves(angles[:]) if self.waves else Waves.construct(self, angles)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("stored", ["tensor", "frozen", "trained"])
@pytest.mark.parametrize("form", ANGLES.values(), ids=ANGLES)
def test_the_sines_of_positions_are_rounded_once(form, stored, level, mode):
    places = np.arange(1024, dtype=np.float32)
    for waves in (None, Waves()):
        net = amp.auto_mixed_precision(Embedder(form, stored, waves), level, ms.bfloat16)
        for counts in (False, True):
            close(net(Tensor(places), counts), [np.cos(places[:, None] * RATES), np.sin(places[:, None] * RATES)], 4e-3)


@pytest.mark.parametrize("level", LEVELS)
def test_such_sines_have_their_gradients(level, mode):
    def gradients():
        return np.concatenate(ms.grad(lambda places: net(places, False)[1], 0, net.rates)(Tensor([301.0, 1001.0])))

    net = Embedder(ANGLES["einsum"], "trained")
    want = gradients()
    amp.auto_mixed_precision(net, level, ms.bfloat16)
    close(gradients(), want, 1e-3)


def test_a_gradient_inside_a_network_starts_at_its_own_input():
    net = nn.Cell()
    net.waves = Waves()
    net.construct = lambda x: ms.grad(lambda a, b: net.waves(a * b)[1])(x, x)
    close(amp.auto_mixed_precision(net, "O3")(Tensor([2.0])), [2 * np.cos(4)], 2e-3)


@pytest.mark.parametrize("level", ["O1", "auto", "O2"])
def test_an_outer_product_stays_float32_unless_it_is_a_layers(level):
    net = nn.Cell()
    net.dense = nn.Dense(1, 1, "ones", has_bias=False)
    net.construct = lambda x: (x @ ops.ones((1, 1)), net.dense(x), x.tile((1, 2)) @ ops.eye(2, 1))
    assert [each.item() for each in amp.auto_mixed_precision(net, level)(Tensor([[2049.0]]))] == [2049, 2048, 2048]


class First(nn.Cell):
    def __init__(self, cell, copies=1):
        super().__init__()
        self.cell, self.copies = cell, copies

    def construct(self, x):
        out = self.cell(*[x] * self.copies)
        return out[0] if isinstance(out, tuple) else out


NETWORKS = {
    "convolution": (lambda: nn.SequentialCell(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.AvgPool2d(2)), (2, 2, 4, 4)),
    "transposed": (
        lambda: nn.SequentialCell(nn.Conv2dTranspose(2, 4, 2, 2), nn.GroupNorm(2, 4), nn.GELU()),
        (2, 2, 3, 3),
    ),
    "lstm": (lambda: First(nn.LSTM(4, 4, 2, bidirectional=True)), (3, 2, 4)),
    "gru": (lambda: First(nn.GRU(4, 4)), (3, 2, 4)),
    "attention": (lambda: First(nn.MultiheadAttention(4, 2, add_bias_kv=True), 3), (3, 2, 4)),
    "transformer": (lambda: First(nn.Transformer(8, 2, 1, 1, 8, 0.0, "gelu"), 2), (3, 2, 8)),
}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(("make", "shape"), NETWORKS.values(), ids=NETWORKS)
def test_layers_give_nearly_their_float32_values_and_gradients(make, shape, level):
    def results():
        out = net(x)
        grads = ms.grad(lambda: (net(x) * normal(*out.shape)).sum(), None, net.trainable_params())()
        return np.concatenate([each.asnumpy().ravel() for each in (out, *grads)])

    net, x = make().set_train(), Tensor(normal(*shape))
    want = results()
    amp.auto_mixed_precision(net, level)
    assert 0 < np.linalg.norm(results() - want) < 0.01 * np.linalg.norm(want)


@pytest.mark.parametrize("options", [{}, {"activation": "gelu", "norm_first": True}], ids=str)
def test_o2_takes_at_least_35_percent_less_memory_for_a_transformer_step(options):
    def arena_size(level):
        layer = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True, **options)
        net = nn.SequentialCell(nn.Embedding(100, 64), nn.TransformerEncoder(layer, 4), nn.Dense(64, 10), nn.Flatten())
        step = amp.build_train_network(net, nn.Adam(net.trainable_params()), nn.CrossEntropyLoss(), level)
        return program_of(step, np.zeros((16, 64), np.int32), np.zeros(16, np.int32)).arena_size

    assert arena_size("O2") <= 0.65 * arena_size("O0")


def test_loss_scaling_saves_a_gradient_that_float16_would_lose(mode):
    def weight_after(manager):
        net, model = linear_model(1e6, amp_level="O2", loss_scale_manager=manager)
        model.train(1, [(X, Y * 1e-8)])
        return net.weight

    assert not weight_after(None).asnumpy().any()
    np.testing.assert_allclose(weight_after(amp.FixedLossScaleManager(2**24)), descend([(X, Y)], 0.01)[0], rtol=0.01)


def test_a_dynamic_manager_skips_steps_until_the_scale_fits(mode):
    manager = amp.DynamicLossScaleManager(2**24, 16)
    net, model = linear_model(amp_level="O2", loss_scale_manager=manager)
    model.train(5, batches(24))
    skipped = 5 - model.optimizer.global_step.item()
    assert skipped > 0 and manager.get_loss_scale() == 2**24 / 16**skipped
    close(net.weight, descend(batches(24) * (5 - skipped))[0], 1e-3)


MANAGERS = {
    "none": lambda: None,
    "fixed": lambda: amp.FixedLossScaleManager(128),
    "fixed, never skipping": lambda: amp.FixedLossScaleManager(128, drop_overflow_update=False),
    "dynamic": lambda: amp.DynamicLossScaleManager(128),
}


@pytest.mark.parametrize("loss_scale", [1, 128, 1024])
@pytest.mark.parametrize("manager", MANAGERS.values(), ids=MANAGERS)
def test_a_loss_scale_is_divided_out_exactly_once(manager, loss_scale, mode):
    net = linear()
    optimizer = nn.SGD(net.trainable_params(), 0.1, loss_scale=loss_scale)
    ms.Model(net, nn.MSELoss(), optimizer, loss_scale_manager=manager()).train(1, batches())
    close(net.weight, descend(batches())[0])


@pytest.mark.parametrize("manager", MANAGERS.values(), ids=MANAGERS)
def test_a_loss_scale_is_divided_out_for_an_optimizer_that_has_none(manager):
    net = linear()
    amp.build_train_network(net, optim.SGD(net.trainable_params(), 0.1), nn.MSELoss(), loss_scale_manager=manager())(
        Tensor(X), Tensor(Y)
    )
    close(net.weight, descend([(X, Y)])[0])


def test_sens_must_say_whether_a_loss_of_ones_own_is_scaled():
    for factor, sens in ((128, 1.0), (1, 128.0)):
        net = linear()
        with_loss = nn.WithLossCell(net, lambda x, y, factor=factor: ops.mse_loss(x, y) * factor)
        optimizer = nn.SGD(net.trainable_params(), 0.1, loss_scale=128)
        with pytest.raises(ValueError, match="loss_scale=128.*sens=128"):
            nn.TrainOneStepCell(with_loss, optimizer)
        nn.TrainOneStepCell(with_loss, optimizer, sens)(Tensor(X), Tensor(Y))
        close(net.weight, descend([(X, Y)])[0])


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("norm", [nn.BatchNorm1d, lambda size: mint.nn.BatchNorm1d(size, momentum=None)])
def test_an_overflow_in_ones_own_loop_does_not_reach_the_running_statistics(norm, level, mode):
    net = amp.auto_mixed_precision(nn.SequentialCell(nn.Dense(3, 2, "ones"), norm(2)), level).set_train()
    net(Tensor(X))
    before = values(net[1])
    assert not net(ops.full((8, 3), 4e4)).isfinite().any()
    assert [each for each in values(net[1]) if np.ndim(each)] == [each for each in before if np.ndim(each)]


def test_scalers_and_managers_move_alike():
    scaler, manager, scales = amp.DynamicLossScaler(8, 2, 2), amp.DynamicLossScaleManager(8, 2, 2), []
    adjust = ms.jit(lambda grads: scaler.adjust(amp.all_finite(grads)))
    for value in (1, 1, 1, np.inf, np.nan, 1, np.inf, np.inf, np.inf):
        adjust((Tensor(X), Tensor([0.0, value])))
        manager.update_loss_scale(not np.isfinite(value))
        scales.append(scaler.scale(Tensor(1.0)).item())
        assert manager.get_loss_scale() == scales[-1] == 1 / scaler.unscale([Tensor(1.0)])[0].item()
    assert scales == [8, 16, 16, 8, 4, 4, 2, 1, 1]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: amp.auto_mixed_precision(dense(), "o2"), "amp_level"),
        (lambda: amp.auto_mixed_precision(dense(), "O2", ms.int8), "dtype"),
        (lambda: amp.custom_mixed_precision(dense()), "either"),
        (lambda: amp.custom_fp32_cells(dense(), [dense()]), "neither a cell of this network"),
        (lambda: dense().to_float(ms.float64), "dst_type"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(ValueError, match=words):
        call()
