"""Each optimizer against its published formula in float64, and what their bases do for all of them."""

import copy
import functools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from training_tools import close, normal, program_of

import sporo as ms
from sporo import Parameter, Tensor, mint, nn, ops
from sporo.experimental import optim

START, GRADS = normal(2, 3), normal(9, 2, 3, seed=1)
norm = np.linalg.norm

# A reference maps the weight, the gradient, a dict of state that starts at 0, and the step from 1, to the new weight.


def average(s, name, sample, decay, start=0.0):
    s[name] = decay * s.get(name, start) + (1 - decay) * sample
    return s[name]


def momentum(nesterov=False, dampening=0.0, decay=0.0):
    def rule(w, g, s, t):
        g = g + decay * w
        s["v"] = 0.9 * s["v"] + g * (1 - dampening * (t > 1))
        return w - 0.1 * (g + 0.9 * s["v"] if nesterov else s["v"])

    return rule


def adam(form, amsgrad=False, decay=0.0):
    def rule(w, g, s, t):
        m, v = average(s, "m", g, 0.8), average(s, "v", g * g, 0.5)
        s["peak"] = v = np.maximum(s["peak"], v) if amsgrad else v
        first, second = 1 - 0.8**t, 1 - 0.5**t
        corrected = m / first / (np.sqrt(v / second) + 0.01) + decay * w
        steps = {
            "early eps": np.sqrt(second) / first * m / (np.sqrt(v) + 0.01),
            "nesterov": np.sqrt(second) / first * (0.8 * m + 0.2 * g) / (np.sqrt(v) + 0.01),
            "uncorrected": m / (np.sqrt(v) + 0.01) + decay * w,
            "paper": corrected,
            "lamb": corrected * norm(w) / norm(corrected),
        }
        return w - 0.1 * steps[form]

    return rule


def adamax(inner, outer):
    def rule(w, g, s, t):
        s["u"] = np.maximum(0.5 * s["u"], abs(g) + inner)
        return w - 0.1 / (1 - 0.8**t) * average(s, "m", g, 0.8) / (s["u"] + outer)

    return rule


def nadam(w, g, s, t):
    now, following = (0.9 * (1 - 0.5 * 0.96 ** (step * 0.3)) for step in (t, t + 1))
    s["product"] = s.get("product", 1) * now
    ahead = following * average(s, "m", g, 0.9) / (1 - s["product"] * following) + (1 - now) * g / (1 - s["product"])
    return w - 0.1 * ahead / (np.sqrt(average(s, "v", g * g, 0.999) / (1 - 0.999**t)) + 1e-8)


def radam(w, g, s, t):
    m, v = average(s, "m", g, 0.9) / (1 - 0.9**t), average(s, "v", g * g, 0.999)
    rho = 1999 - 2 * t * 0.999**t / (1 - 0.999**t)
    if rho <= 5:
        return w - 0.1 * m
    return w - 0.1 * m * np.sqrt((rho - 4) * (rho - 2) * 1999 / (1995 * 1997 * rho) * (1 - 0.999**t) / v)


def proximal_adagrad(w, g, s, t):
    s["sum"] += g * g
    rate = 0.1 / np.sqrt(0.3 + s["sum"])
    return np.sign(w - rate * g) * np.maximum(abs(w - rate * g) - 0.5 * rate, 0) / (1 + 0.2 * rate)


def adagrad(start, rate_decay=0.0, updates=True):
    def rule(w, g, s, t):
        s["sum"] += g * g * updates
        return w - 0.1 / (1 + (t - 1) * rate_decay) * g / np.sqrt(start + s["sum"])

    return rule


def adadelta(w, g, s, t):
    move = g * np.sqrt((s["moves"] + 0.01) / (average(s, "squares", g * g, 0.9) + 0.01))
    average(s, "moves", move**2, 0.9)
    return w - move


def rmsprop(start, inner, outer, centered):
    def rule(w, g, s, t):
        spread = average(s, "squares", g * g, 0.9, start) - centered * average(s, "mean", g, 0.9) ** 2
        s["v"] = 0.5 * s["v"] + g / (np.sqrt(spread + inner) + outer)
        return w - 0.1 * s["v"]

    return rule


def asgd(w, g, s, t):
    eta = 0.1 / (1 + 0.2 * 0.1 * (t - 1)) ** 0.75
    return w * (1 - 0.2 * eta) - eta * g


def ftrl(w, g, s, t):
    before, s["n"] = np.sqrt(0.1 + s["n"]), s["n"] + g * g
    s["z"] += g - (np.sqrt(0.1 + s["n"]) - before) / 0.1 * w
    return -np.sign(s["z"]) * np.maximum(abs(s["z"]) - 0.5, 0) / (np.sqrt(0.1 + s["n"]) / 0.1 + 2 * 0.2)


def rprop(w, g, s, t):
    turn = np.sign(g * s["last"])
    s["size"] = np.clip(s.get("size", 0.1) * np.select([turn > 0, turn < 0], [1.2, 0.5], 1), 0.03, 0.13)
    s["last"] = np.where(turn < 0, 0, g)
    return w - s["size"] * np.sign(s["last"])


def lars(clips):
    def rule(w, g, s, t):
        ratio = 0.2 * norm(w) / (norm(g) + 0.1 * norm(w) + 1e-5)
        return momentum()(w, (min(ratio / 0.1, 1) if clips else ratio) * (g + 0.1 * w), s, t)

    return rule


@dataclass
class Case:
    source: str  # `p` is the list of Parameters
    rule: object

    def __str__(self):
        return self.source

    def make(self, parameters):
        return eval(self.source, {"nn": nn, "optim": optim, "mint": mint, "p": parameters})


CASES = [
    Case("nn.Momentum(p, 0.1, 0.9, weight_decay=0.2)", momentum(decay=0.2)),
    Case("nn.Momentum(p, 0.1, 0.9, use_nesterov=True)", momentum(nesterov=True)),
    Case("nn.SGD(p, 0.1, 0.9, 0.3)", momentum(dampening=0.3)),
    Case("nn.SGD(p, 0.1, 0.9, nesterov=True)", momentum(nesterov=True)),
    Case("nn.SGD(p, dampening=0.5, weight_decay=0.2, loss_scale=4)", lambda w, g, s, t: w - 0.1 * (g / 4 + 0.2 * w)),
    Case("nn.Adam(p, 0.1, 0.8, 0.5, 0.01)", adam("early eps")),
    Case("nn.Adam(p, 0.1, 0.8, 0.5, 0.01, use_amsgrad=True)", adam("early eps", amsgrad=True)),
    Case("nn.LazyAdam(p, 0.1, 0.8, 0.5, 0.01, use_nesterov=True)", adam("nesterov")),
    Case("nn.AdamWeightDecay(p, 0.1, 0.8, 0.5, 0.01, 0.2)", adam("uncorrected", decay=0.2)),
    Case("nn.Lamb(p, 0.1, 0.8, 0.5, 0.01, 0.2)", adam("lamb", decay=0.2)),
    Case("nn.AdaMax(p, 0.1, 0.8, 0.5, 0.01)", adamax(0, 0.01)),
    Case("nn.Adagrad(p, 0.3, 0.1)", adagrad(0.3)),
    Case("nn.Adagrad(p, 0.3, 0.1, update_slots=False)", adagrad(0.3, updates=False)),
    Case("nn.ProximalAdagrad(p, 0.3, 0.1, 0.5, 0.2)", proximal_adagrad),
    Case("nn.AdamOffload(p, 0.1, 0.8, 0.5, 0.01, use_nesterov=True)", adam("nesterov")),
    Case("nn.Adadelta(p, epsilon=0.01)", adadelta),
    Case("nn.RMSProp(p, momentum=0.5, epsilon=0.01)", rmsprop(1, 0.01, 0, False)),
    Case("nn.RMSProp(p, momentum=0.5, epsilon=0.01, centered=True)", rmsprop(1, 0.01, 0, True)),
    Case("nn.ASGD(p, lambd=0.2)", asgd),
    Case("nn.FTRL(p, learning_rate=0.1, l1=0.5, l2=0.2)", ftrl),
    Case("nn.Rprop(p, step_sizes=(0.03, 0.13))", rprop),
    Case("nn.LARS(nn.Momentum(p, 0.1, 0.9, weight_decay=0.1), coefficient=0.2)", lars(False)),
    Case("nn.LARS(nn.Momentum(p, 0.1, 0.9, weight_decay=0.1), coefficient=0.2, use_clip=True)", lars(True)),
    Case("mint.optim.SGD(p, 0.1, 0.9, 0.3, 0.2)", momentum(dampening=0.3, decay=0.2)),
    Case("optim.SGD(p, 0.1, maximize=True)", lambda w, g, s, t: w + 0.1 * g),
    Case("mint.optim.Adam(p, 0.1, (0.8, 0.5), 0.01, amsgrad=True)", adam("paper", amsgrad=True)),
    Case("mint.optim.AdamW(p, 0.1, (0.8, 0.5), 0.01, 0.2)", adam("paper", decay=0.2)),
    Case("optim.Adamax(p, 0.1, (0.8, 0.5), 0.01)", adamax(0.01, 0)),
    Case("optim.NAdam(p, 0.1, momentum_decay=0.3)", nadam),
    Case("optim.RAdam(p, 0.1)", radam),
    Case("optim.Adagrad(p, 0.1, 0.2, initial_accumulator_value=0.3)", adagrad(0.3, 0.2)),
    Case("optim.Adadelta(p, eps=0.01)", adadelta),
    Case("optim.RMSprop(p, 0.1, 0.9, 0.01, momentum=0.5, centered=True)", rmsprop(0, 0, 0.01, True)),
    Case("optim.ASGD(p, 0.1, 0.2)", asgd),
    Case("optim.Rprop(p, 0.1, step_sizes=(0.03, 0.13))", rprop),
]


def weight(name="w", data=START):
    return Parameter(data, name=name)


def test_every_optimizer_has_a_case():
    for module, base in ((nn, nn.Optimizer), (optim, optim.Optimizer)):
        kinds = {kind for kind in vars(module).values() if isinstance(kind, type) and base in kind.__mro__[1:]}
        # AdaFactor's state is not shaped like its weight, so it has a test of its own.
        assert kinds <= {nn.AdaFactor, *[type(case.make([weight()])) for case in CASES]}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_follows_its_formula(case):
    w = weight()
    optimizer, want, state = case.make([w]), START.astype(np.float64), defaultdict(float)
    for step, grad in enumerate(GRADS, 1):
        optimizer((Tensor(grad),))
        want = case.rule(want, grad.astype(np.float64), state, step)
        close(w, want)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_traces_without_reading_a_value_and_resumes_exactly(case, graph_mode):
    first, second = case.make([weight()]), case.make([weight()])
    program_of(first, (Tensor(GRADS[0]),))
    for grad in GRADS[:3]:
        first((Tensor(grad),))
    ms.save_checkpoint(first, "state.ckpt")
    assert ms.load_param_into_net(second, ms.load_checkpoint("state.ckpt")) == ([], [])
    for optimizer in (first, second):
        optimizer((Tensor(GRADS[3]),))
    assert first.parameters[0].tolist() == second.parameters[0].tolist()
    assert first._compiled.cache.trace_count == 1


@pytest.mark.parametrize("case", CASES, ids=str)
def test_zeros_stay_finite_in_half_precision_and_in_a_scalar(case):
    weights = [weight("half", np.zeros(3, np.float16)), weight("scalar", np.float32(0))]
    optimizer = case.make(weights)
    for _ in range(2):
        optimizer([ops.zeros_like(each) for each in weights])
    assert [each.tolist() for each in weights] == [[0, 0, 0], 0]
    assert weights[0].dtype is ms.float16


def state_of(optimizer, name):
    return [each.tolist() for each in optimizer.get_parameters() if each.name.endswith(name)]


class OwnMomentum(nn.Optimizer):
    def __init__(self, params):
        super().__init__(0.1, params, weight_decay=0.1)
        self.velocity = self.parameters.clone("velocity", "zeros")

    def construct(self, grads):
        for param, grad, velocity in zip(self.parameters, self.decay_weight(grads), self.velocity, strict=True):
            ops.assign_sub(param, self.get_lr() * ops.assign(velocity, 0.9 * velocity + grad))


@pytest.mark.parametrize("make", [*[case.make for case in CASES], nn.AdaFactor, OwnMomentum])
def test_a_frozen_weight_and_its_state_stay_until_it_is_thawed(make, mode):
    frozen, other = weight("frozen"), weight("other")
    optimizer = make([frozen, other])
    for is_trained, grad in zip([False, True, False, False, True], GRADS, strict=False):
        frozen.requires_grad, before = is_trained, (state_of(optimizer, "frozen"), other.tolist())
        optimizer((Tensor(grad), Tensor(grad)))
        assert (state_of(optimizer, "frozen") != before[0], other.tolist() != before[1]) == (is_trained, True)


@pytest.mark.parametrize("make", [nn.Rprop, optim.Rprop, lambda p: optim.Adagrad(p, initial_accumulator_value=3.0)])
def test_a_weight_that_began_frozen_takes_a_true_first_step(make):
    late, fresh = weight(), weight()
    optimizer, late.requires_grad = make([late]), False
    step_on_ones(optimizer)
    late.requires_grad = True
    step_on_ones(optimizer)
    step_on_ones(make([fresh]))
    close(late, fresh.asnumpy())


def test_freezing_reaches_a_compiled_loop_of_ones_own():
    net = nn.Dense(3, 2)
    optimizer = nn.AdamWeightDecay(net.trainable_params(), 0.1, weight_decay=0.1)
    step = ms.jit(lambda x: optimizer(ms.grad(net, None, optimizer.parameters)(x)))
    for is_trained in (True, True, False, True, False):
        net.weight.requires_grad, before = is_trained, net.weight.tolist()
        step(Tensor(START))
        assert (net.weight.tolist() != before) == is_trained


@pytest.mark.parametrize("layer", [nn.EmbeddingLookup, nn.Embedding, mint.nn.Embedding])
@pytest.mark.parametrize("make", [nn.LazyAdam, functools.partial(nn.Adam, use_lazy=True)])
def test_lazy_adam_moves_only_the_rows_that_a_batch_uses(make, layer, mode):
    table = layer(5, 3)
    (rows,) = table.trainable_params()
    optimizer = make([rows], 0.1, 0.8, 0.5, 0.01, weight_decay=0.1)
    step = nn.TrainOneStepCell(nn.WithLossCell(table, nn.MSELoss("sum")), optimizer)
    want, states = rows.asnumpy().astype(np.float64), [defaultdict(float) for _ in range(5)]
    for count, ids in enumerate([[0, 1], [2, 3], [3, 0], [1, 2]], 1):
        step(Tensor(ids), ops.ones((2, 3)))
        for row in ids:
            want[row] = adam("early eps")(want[row], 2 * (want[row] - 1) + 0.1 * want[row], states[row], count)
        close(rows, want)


def test_lazy_adam_is_adam_for_a_dense_layer():
    weights = [nn.Dense(3, 2, Tensor(START)).weight for _ in range(2)]
    for make, each in zip((nn.Adam, nn.LazyAdam), weights, strict=True):
        optimizer = make([each], 0.1)
        for grad in (GRADS[0], GRADS[1] * 0):
            optimizer((Tensor(grad),))
    assert weights[0].tolist() == weights[1].tolist()


def test_the_centered_operator_survives_a_variance_that_rounds_below_zero():
    grad = Tensor(normal(64) * 100)
    w, mean, square, moment = (weight(data=np.zeros(64, np.float32)) for _ in range(4))
    for _ in range(40):
        ops.ApplyCenteredRMSProp()(w, mean, square, moment, grad, 0.1, 0.3, 0.0, 1e-10)
    assert w.isfinite().all()


def test_the_adagrad_operator_survives_a_gradient_whose_square_is_too_small_for_float32():
    w, total = weight(data=np.ones(2, np.float32)), weight(data=np.zeros(2, np.float32))
    ops.ApplyAdagrad()(w, total, 0.5, Tensor([1e-30, 2.0]))
    assert w.tolist() == [1.0, 0.5]


def test_the_momentum_operator_takes_complex_weights():
    w, velocity = (Parameter(Tensor([each], ms.complex64)) for each in (1 + 1j, 2j))
    ops.ApplyMomentum()(w, velocity, 0.25, Tensor([1], ms.complex64), 0.5)
    assert (w.tolist(), velocity.tolist()) == ([0.75 + 0.75j], [1 + 1j])


def test_asgd_averages_the_weights_after_t0():
    w, seen = weight(), []
    optimizer = nn.ASGD([w], t0=2.0)
    for grad in GRADS:
        optimizer((Tensor(grad),))
        seen.append(w.tolist())
    close(optimizer.ax[0], np.mean(seen[3:], 0))


def step_on_ones(optimizer):
    optimizer([ops.ones_like(each) for each in optimizer.parameters])


def test_decay_skips_gamma_and_beta_except_in_groups():
    for grouped, want in ((False, [-0.5, 0, 0]), (True, [-0.5] * 3)):
        weights = [weight(name, [1.0]) for name in ("w", "bn.gamma", "bn.beta")]
        step_on_ones(nn.SGD([{"params": weights}] if grouped else weights, 1.0, weight_decay=0.5))
        assert [each.item() for each in weights] == want


def test_groups_have_their_own_rates_decay_and_order(mode):
    a, b, c = (weight(name, [1.0]) for name in "abc")
    groups = [
        {"params": [a], "lr": [0.5, 0.25]},
        {"params": [b], "weight_decay": nn.WarmUpLR(1.0, 1)},
        {"params": [c], "lr": nn.WarmUpLR(1.0, 4)},
        {"order_params": [c, a, b]},
    ]
    optimizer = nn.Momentum(groups, 0.125, 0.0)
    assert [each.name for each in optimizer.parameters] == ["c", "a", "b"]
    step_on_ones(optimizer)
    assert [rate.item() for rate in optimizer.get_lr()] == [0.25, 0.25, 0.125]
    step_on_ones(optimizer)
    assert [a.item(), b.item(), c.item()] == [0.25, 0.875 - 0.125 * 1.875, 0.75]


def test_centralization_is_for_convolutions():
    kernel, matrix = weight("kernel", np.zeros((2, 3, 2), np.float32)), weight("matrix", np.zeros((2, 3), np.float32))
    grad = normal(2, 3, 2)
    nn.SGD([{"params": [kernel, matrix], "grad_centralization": True}], 1.0)((Tensor(grad), Tensor(START)))
    close(kernel, grad.mean((1, 2), keepdims=True) - grad)
    close(matrix, -START)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(scale=st.sampled_from([1.0, 8.0, 1024.0]), limit=st.floats(0.1, 4), decay=st.floats(0, 1))
def test_a_gradient_is_unscaled_then_clipped_then_decayed(scale, limit, decay):
    w, clip = weight(), nn.ClipByNorm(max_norm=limit)
    nn.SGD([w], 1.0, weight_decay=decay, loss_scale=scale, grad_clip=clip)((Tensor(GRADS[0] * scale),))
    close(w, START - GRADS[0] * min(1, limit / norm(GRADS[0])) - decay * START)


def test_changing_a_setting_reaches_the_compiled_step(mode):
    w = weight(data=[0.0])
    optimizer = nn.SGD([w], 1.0)
    step_on_ones(optimizer)
    ops.assign(optimizer.learning_rate, 2.0)
    step_on_ones(optimizer)
    other = optim.SGD([w], 4.0)
    for rate in (None, 8.0, 16.0, 32.0):
        other.param_groups[0]["lr"] = rate or other.param_groups[0]["lr"]
        step_on_ones(other)
    assert w.item() == -63


def test_a_group_that_joins_later_counts_its_own_steps():
    early, late = weight("early", [0.0]), weight("late", [0.0])
    optimizer = optim.Adam([early], 0.1)
    step_on_ones(optimizer)
    optimizer.add_param_group({"params": late, "lr": 0.5})
    step_on_ones(optimizer)
    close([early.item(), late.item()], [-0.2, -0.5])
    resumed = optim.Adam([weight("early", [0.0])], 0.1)
    resumed.add_param_group({"params": weight("late", [0.0])})
    ms.load_param_into_net(resumed, optimizer.parameters_dict())
    step_on_ones(resumed)
    close([each.item() for each in resumed.parameters], [-0.3, -1.0])


def test_the_end_of_a_list_of_rates_is_an_error_that_changes_nothing(mode):
    w = weight()
    optimizer = nn.Adam([w], [0.1, 0.1])
    step_on_ones(optimizer)
    step_on_ones(optimizer)
    before = [each.tolist() for each in optimizer.get_parameters()]
    with pytest.raises(IndexError, match="list of learning rates has run out after 2 steps"):
        step_on_ones(optimizer)
    assert [each.tolist() for each in optimizer.get_parameters()] == before


def test_a_subclass_in_mindspores_style(mode):
    class Plain(nn.Optimizer):
        def construct(self, grads):
            grads, lr = self.scale_grad(self.decay_weight(grads)), self.get_lr()
            self.assignadd(self.global_step, self.global_step_increase_tensor)
            return self.hyper_map(lambda param, grad: ops.assign_sub(param, lr * grad), self._parameters, grads)

    w = weight(data=[1.0])
    optimizer = Plain([0.5, 0.25], [w], weight_decay=0.5, loss_scale=2.0)
    step_on_ones(optimizer)
    step_on_ones(optimizer)
    assert w.item() == 0.5 - 0.25 * 0.75


@pytest.mark.parametrize("nesterov", [False, True])
def test_the_operator_that_subclasses_use_for_momentum(nesterov):
    w, moment, want, state = weight(), weight(data=0 * START), START, defaultdict(float)
    for step, grad in enumerate(GRADS, 1):
        ops.ApplyMomentum(nesterov, gradient_scale=0.5)(w, moment, Tensor(0.1), Tensor(2 * grad), 0.9)
        want = momentum(nesterov)(want, grad, state, step)
    close(w, want)


@pytest.mark.parametrize("make", [lambda p: nn.Adam(p, 0.1), lambda p: optim.Adam(p, 0.1)])
def test_a_copy_is_independent(make):
    original = make([weight()])
    step_on_ones(original)
    twin = copy.deepcopy(original)
    step_on_ones(twin)
    close(original.parameters[0], START - 0.1)
    close(twin.parameters[0], START - 0.2)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda w: nn.Adam([]), ValueError, "empty"),
        (lambda w: nn.Adam(w), TypeError, "must be a list"),
        (lambda w: nn.Adam([w, w]), ValueError, "w is listed twice"),
        (lambda w: nn.Adam([w, weight()]), ValueError, "two Parameters are named w"),
        (lambda w: nn.Adam([Tensor(1.0)]), TypeError, "only Parameters"),
        (lambda w: nn.Adam([w], -1.0), ValueError, "learning rate"),
        (lambda w: nn.Adam([w], float("nan")), ValueError, "learning rate"),
        (lambda w: nn.Adam([w], [[0.1]]), ValueError, "flat list"),
        (lambda w: nn.Adam([w], beta2=1.0), ValueError, "beta2"),
        (lambda w: nn.Adam([w], grad_clip=1.0), TypeError, "ClipByNorm"),
        (lambda w: nn.Adam([{"params": [w], "rate": 1.0}]), ValueError, "'rate'"),
        (lambda w: nn.Adam([{"params": [w]}, {"order_params": []}]), ValueError, "order_params"),
        (lambda w: nn.SGD([w], nesterov=True), ValueError, "nesterov"),
        (lambda w: nn.SGD([w])(()), ValueError, "0 gradients for 1"),
        (lambda w: nn.SGD([w])(Tensor(START)), TypeError, "tuple of Tensors"),
        (lambda w: nn.SGD([w])((Tensor(1.0),)), ValueError, r"shape \(\), but w has shape \(2, 3\)"),
        (lambda w: nn.FTRL([w], learning_rate=[0.1]), ValueError, "must be a number"),
        (lambda w: optim.Adam([w], betas=(0.9, 1.5)), ValueError, "betas"),
        (lambda w: optim.Adam([{"params": [w], "learning_rate": 0.1}]), ValueError, 'use "lr"'),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(weight())


@pytest.mark.parametrize("make", [lambda w: nn.Adam(w, beta1=0.5, beta2=0.5), lambda w: nn.Momentum(w, 0.1, 0.6)])
def test_moments_of_a_dead_weight_skip_the_subnormal_numbers(make):
    optimizer = make([weight()])
    optimizer((Tensor(GRADS[0] * 1e-15),))
    moments = [each for each in optimizer.get_parameters() if each.shape == START.shape and "moment" in each.name]
    assert moments
    for _ in range(120):
        optimizer((Tensor(GRADS[0] * 0),))
        sizes = np.abs([each.asnumpy() for each in moments])
        assert not ((sizes > 0) & (sizes < 2.0**-126)).any()
    assert not sizes.any()


def test_state_that_a_formula_does_not_use_takes_no_memory():
    weight = ms.Parameter(ms.ops.ones(3), name="w")
    optimizer = ms.mint.optim.AdamW([weight])
    optimizer((ms.ops.ones(3),))
    assert optimizer.max_exp_avg_sq[0].has_init and not optimizer.exp_avg_sq[0].has_init
