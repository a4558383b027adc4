"""What the collector, Health, Graph and Profile say about runs that go wrong, and about some that only seem to."""

import inspect
import math
import os
import re
import time

import numpy as np
import pytest
from insight_browser import browsing
from insight_kit import loaded, points, serving, wait_for
from playwright.sync_api import expect

import sporo as ms
from sporo import nn, ops, train
from sporo.experimental import optim
from sporo_insight._runs.health import findings, notes
from sporo_insight.collect import _collector, _failures

X = np.random.default_rng(0).normal(size=(44, 3)).astype(np.float32)
Y = X.sum(1, keepdims=True)
BATCHES = [(X[start : start + 8], Y[start : start + 8]) for start in range(0, 44, 8)]  # the last is short
LABELLED = [(x, np.eye(2, dtype=np.float32)[(y[:, 0] > 0) * 1]) for x, y in BATCHES]


@pytest.fixture(params=[ms.GRAPH_MODE, ms.PYNATIVE_MODE], ids=["graph", "pynative"])
def mode(request):
    ms.set_context(mode=request.param)
    yield request.param
    ms.set_context(mode=ms.PYNATIVE_MODE)


def run_in(folder):
    return loaded(folder).runs["."]


def source(owner, text):
    lines, first = inspect.getsourcelines(owner)
    return f"{__file__}:{first + next(at for at, line in enumerate(lines) if text in line)}"


def regression(net, rate=0.01, weights=None):
    return ms.Model(net, nn.MSELoss(), nn.SGD(weights or net.trainable_params(), rate), metrics={"mae"})


class Entropy(nn.Cell):
    def construct(self, scores, one_hot):
        shares = ops.softmax(scores)
        return -(one_hot * ops.log(shares)).sum()


class Root(nn.Cell):
    def construct(self, x):
        squares = x * x
        return ops.sqrt(squares)  # finite everywhere, with no gradient at zero


class FirstBadStep(train.Callback):
    """The independent answer, from the weights after every step."""

    step = None

    def on_train_step_end(self, run_context):
        state = run_context.original_args()
        if self.step is None and not all(np.isfinite(each.asnumpy()).all() for each in state.optimizer.parameters):
            self.step = state.cur_step_num


def overconfident(seed=0):
    ms.set_seed(seed)
    net = nn.SequentialCell(nn.Dense(3, 16), nn.ReLU(), nn.Dropout(p=0.1), nn.Dense(16, 2))
    return ms.Model(net, Entropy(), nn.Adam(net.trainable_params(), 0.05))


@pytest.mark.parametrize("seed", range(4))
def test_a_loss_that_fails_as_it_learns_is_traced_to_its_step_layer_and_line(tmp_path, mode, seed):
    first = FirstBadStep()
    with pytest.raises(ValueError, match="NaN or infinity"):
        overconfident(seed).train(200, LABELLED, callbacks=[ms.SummaryCollector(tmp_path), first])
    found = findings(run_in(tmp_path))[0]
    assert first.step > 10
    assert (found.title, found.step, found.layers) == ("First NaN or infinity", first.step, ["Entropy"])
    assert source(Entropy, "ops.log") in found.text


@pytest.mark.parametrize("is_traceable", [True, False])
@pytest.mark.filterwarnings("ignore:.*runs eagerly")
def test_a_gradient_that_fails_in_a_short_last_batch_points_to_its_forward_line(tmp_path, mode, is_traceable):
    class Reading(nn.Cell):
        def construct(self, x):
            return x * min(float(x.abs().sum()) + 1, 1)

    net = nn.SequentialCell(nn.Dense(3, 3, has_bias=False), Root(), nn.Identity() if is_traceable else Reading())
    batches = [(x, x) for x, _ in BATCHES[:-1]] + [(np.zeros((4, 3), np.float32),) * 2]
    with pytest.raises(ValueError, match="NaN or infinity"):
        regression(net).fit(3, batches, batches, callbacks=[ms.SummaryCollector(tmp_path)])
    found = findings(run_in(tmp_path))[0]
    assert (found.step, found.layers) == (6, ["SequentialCell/1"])
    assert "the gradient of" in found.text
    assert source(Root, "ops.sqrt") in found.text


def test_the_replay_changes_nothing_in_a_run_that_goes_on(tmp_path, mode):
    def trained(callbacks):
        ms.set_seed(0)
        net = nn.SequentialCell(nn.Dense(3, 4), nn.BatchNorm1d(4), nn.Dropout(p=0.5), nn.Dense(4, 1))
        manager, optimizer = ms.DynamicLossScaleManager(64), nn.Adam(net.trainable_params())
        model = ms.Model(net, nn.MSELoss(), optimizer, loss_scale_manager=manager)
        model.train(2, [*BATCHES[:2], (X[:8], Y[:8] * np.inf), *BATCHES[:4]], callbacks)  # that step is skipped
        return [each.tolist() for each in model.train_network.get_parameters()]

    assert trained([ms.SummaryCollector(tmp_path)]) == trained([])
    run = run_in(tmp_path)
    assert points(run, "loss/auto")[1] == (3, math.inf)
    assert (findings(run)[0].step, findings(run)[0].layers) == (3, ["the input"])


class Shifting(nn.Cell):
    def construct(self, x):
        return x.sub_(1)


def test_a_batch_that_the_network_changes_is_replayed_as_it_came(tmp_path, mode):
    net = nn.SequentialCell(Shifting(), nn.Dense(3, 1, has_bias=False), Root())
    batches = [(ms.Tensor(x), ms.Tensor(y)) for x, y in [*BATCHES[:3], (X[:8] * 0 + 1, Y[:8]), *BATCHES[3:]]]
    with pytest.raises(ValueError, match="NaN or infinity"):
        regression(net).train(1, batches, [ms.SummaryCollector(tmp_path)])
    assert findings(run_in(tmp_path))[0][2:4] == (4, ["SequentialCell/2"])
    np.testing.assert_array_equal(batches[0][0].asnumpy(), X[:8] - 1)


def test_the_search_for_cut_off_weights_leaves_the_batch_alone(tmp_path, mode):
    net, batches = nn.SequentialCell(Shifting(), Mixed()), [(ms.Tensor(x), ms.Tensor(y)) for x, y in BATCHES]
    regression(net).train(1, batches, [ms.SummaryCollector(tmp_path, collect_tensor_freq=2)])
    assert "cut_off" in run_in(tmp_path).facts
    np.testing.assert_array_equal(np.concatenate([x.asnumpy() for x, _ in batches]), X - 1)


def scaled_model(*layers):
    ms.set_seed(0)
    net = nn.SequentialCell(nn.Dense(3, 8, has_bias=False), *layers, nn.Dense(8, 1))
    manager, optimizer = ms.DynamicLossScaleManager(2**24), nn.SGD(net.trainable_params(), 0.01)
    return ms.Model(net, nn.MSELoss(), optimizer, amp_level="O2", loss_scale_manager=manager)


ZEROS = [(x * 0, y) for x, y in BATCHES]


def test_a_nan_that_a_loss_scale_skips_for_ever_is_traced_and_an_overflow_is_not(tmp_path, mode):
    scaled_model(Root()).train(2, ZEROS, [ms.SummaryCollector(tmp_path / "nan")])
    scaled_model().train(2, BATCHES, [ms.SummaryCollector(tmp_path / "overflow")])
    found, overflowing = findings(run_in(tmp_path / "nan"))[0], run_in(tmp_path / "overflow")
    assert (found.step, found.layers, source(Root, "ops.sqrt") in found.text) == (1, ["SequentialCell/1"], True)
    assert 1 not in [each.step for each in overflowing.records["histogram"].get("gradients/0.weight", ())]
    assert "first_nan" not in overflowing.facts


@pytest.fixture
def checking():
    ms.set_context(check_numerics=True)
    yield
    ms.set_context(check_numerics=False)


def test_the_check_lets_a_loss_scale_skip_its_overflows_but_no_other_nan(mode, checking):
    model = scaled_model(nn.Tanh())
    model.train(4, BATCHES)
    assert model.train_network.scale_sense.item() < 2**24
    assert model.optimizer.global_step.item() > 0
    with pytest.raises(FloatingPointError, match=f"line {source(Root, 'ops.sqrt').split(':')[1]}"):
        scaled_model(Root()).train(4, ZEROS)


def test_the_check_knows_a_loss_scaler_and_a_step_that_should_have_been_skipped(checking):
    net, scaler = nn.Dense(3, 1).to_float(ms.float16), ms.amp.StaticLossScaler(2**20)
    weights, x = net.trainable_params(), ms.Tensor(X)
    with pytest.raises(FloatingPointError, match="the gradient of"):
        ms.grad(lambda: net(x * 1e-9).float().sum() * 2**20, None, weights)()
    gradients = scaler.unscale(ms.grad(lambda: scaler.scale(net(x).sum()), None, weights)())
    assert not ms.amp.all_finite(gradients)
    with pytest.raises(FloatingPointError, match="That step was not skipped"):
        nn.SGD(weights)(gradients)


def test_a_model_that_has_converged_has_no_vanishing_gradients(tmp_path):
    regression(nn.Dense(3, 1), 0.2).train(60, BATCHES, [ms.SummaryCollector(tmp_path)])
    run = run_in(tmp_path)
    assert run.records["histogram"]["gradients/weight"][-1].moments.high < 1e-7
    assert [each for each in findings(run) if each.layers] == []


def test_a_score_from_before_training_stands_beside_the_validation_also_in_a_rerun(tmp_path):
    for _ in range(2):
        model, collector = regression(nn.Dense(3, 1)), ms.SummaryCollector(tmp_path)
        score = model.eval(BATCHES[2:], callbacks=[collector])["mae"]
        model.fit(2, BATCHES, BATCHES[:2], callbacks=[collector])
        run = run_in(tmp_path)
        assert run.curves["eval/mae"].steps.tolist() == [6, 12]
        assert [points(run, tag) for tag in run.curves if tag.startswith("eval_")] == [[(0, pytest.approx(score))]]


def test_a_rate_that_a_callback_changes_is_replayed(tmp_path):
    leap = train.LearningRateScheduler(lambda rate, step: 3e38 if step == 3 else 0.01)
    with pytest.raises(ValueError, match="NaN or infinity"):
        regression(nn.Dense(3, 1)).train(1, [(x, y * 100) for x, y in BATCHES], [ms.SummaryCollector(tmp_path), leap])
    assert findings(run_in(tmp_path))[0][2:4] == (4, ["SGD"])


def test_the_loss_is_read_only_at_the_steps_that_are_recorded(tmp_path, monkeypatch):
    now, reads, loss_of = [], set(), _collector.loss_of
    monkeypatch.setattr(_collector, "loss_of", lambda outputs: reads.add(now[-1]) or loss_of(outputs))
    counter = train.LambdaCallback(on_train_step_begin=lambda run: now.append(run.original_args().cur_step_num))
    regression(nn.Dense(3, 1)).train(1, BATCHES[:5] * 12, [counter, ms.SummaryCollector(tmp_path)])
    assert reads == {1, 10, 20, 30, 40, 50, 60}


def test_a_loop_of_ones_own_gets_the_layer_and_the_line(mode, checking):
    class Stack(nn.Cell):
        def __init__(self):
            super().__init__()
            self.blocks = nn.CellList([nn.Dense(3, 3, has_bias=False), Root()])

        def construct(self, x):
            return self.blocks[1](self.blocks[0](x)).sum()

    net = Stack()
    step, (file, line) = ms.value_and_grad(net, None, net.trainable_params()), source(Root, "ops.sqrt").split(":")
    step(ops.ones((2, 3)))
    with pytest.raises(FloatingPointError, match=re.escape(f"in layer Stack/blocks/1, at {file}, line {line}.")):
        step(ops.zeros((2, 3)))


def test_the_backward_nodes_of_a_program_have_their_forward_lines(tmp_path):
    ms.set_context(mode=ms.GRAPH_MODE)
    try:
        net = nn.SequentialCell(nn.Dense(3, 2), Root(), nn.Dense(2, 2))
        ms.Model(net, Entropy(), nn.SGD(net.trainable_params())).train(1, LABELLED, [ms.SummaryCollector(tmp_path)])
    finally:
        ms.set_context(mode=ms.PYNATIVE_MODE)
    nodes = run_in(tmp_path).records["graph"]["program"][0].load()
    for owner, scope, texts in ((Root, "SequentialCell/1", ["x * x", "sqrt"]), (Entropy, "Entropy", ["ops.s", "log"])):
        lines = {node.details["source"] for node in nodes if node.scope == f"backward/{scope}"}
        assert lines
        assert lines <= {source(owner, text) for text in texts}


class Mixed(nn.Cell):
    """A weight for each way not to learn, and a bias that rightly does not."""

    def __init__(self):
        super().__init__()
        self.frozen, self.before_norm = nn.Dense(3, 4), nn.Dense(4, 4)
        self.norm, self.left_out = nn.BatchNorm1d(4, affine=False), nn.Dense(4, 4)
        self.stopped, self.unused, self.faint = nn.Dense(4, 4), nn.Dense(4, 4), nn.Dense(4, 4)
        self.dead, self.head = nn.Dense(4, 4, bias_init=-100), nn.Dense(4, 1)
        for weight in self.frozen.get_parameters():
            weight.requires_grad = False

    def construct(self, x):
        x = self.left_out(self.norm(self.before_norm(self.frozen(x))))
        return self.head(x + ops.stop_gradient(self.stopped(x)) + 1e-12 * self.faint(x) + ops.relu(self.dead(x)))


def train_mixed(folder):
    ms.set_seed(0)
    net = Mixed()
    weights = [each for each in net.trainable_params() if not each.name.startswith("left_out")]
    regression(net, weights=weights).train(6, BATCHES, [ms.SummaryCollector(folder)])


def both(*layers):
    return [f"{layer}.{name}" for layer in layers for name in ("weight", "bias")]


def test_each_way_not_to_learn_is_told_apart(tmp_path, mode):
    train_mixed(tmp_path)
    run = run_in(tmp_path)
    assert {each.title: sorted(each.layers) for each in (*findings(run), *notes(run))} == {
        "Left out of the optimizer": sorted(both("left_out")),
        "Cut off from the loss": sorted(both("stopped", "unused")),
        "Vanishing gradients": ["dead.weight", "faint.weight"],
        "Frozen weights": sorted(both("frozen")),
    }
    assert [each.step for each in run.records["histogram"]["frozen.weight/auto"]] == [1]
    assert (run.lineage["parameters"], run.lineage["frozen_parameters"]) == (6 * 20 + 5, 16)


@pytest.mark.parametrize("optimizer", [nn.SGD, nn.Adam])
def test_a_bias_before_a_batch_norm_raises_no_alarm(tmp_path, optimizer):
    net = nn.SequentialCell(nn.Dense(3, 4, bias_init="ones"), nn.BatchNorm1d(4), nn.Dense(4, 1))
    ms.Model(net, nn.MSELoss(), optimizer(net.trainable_params(), 0.01)).train(
        9, BATCHES, ms.SummaryCollector(tmp_path)
    )
    run = run_in(tmp_path)
    assert ([each for each in findings(run) if each.layers], notes(run)) == ([], [])


def test_a_weight_that_is_thawed_is_no_longer_called_frozen(tmp_path):
    net = nn.Dense(3, 1)
    model, net.bias.requires_grad = regression(net), False
    thaw = train.LambdaCallback(on_train_epoch_end=lambda run: setattr(net.bias, "requires_grad", True))
    model.train(4, BATCHES, [ms.SummaryCollector(tmp_path), thaw])
    run = run_in(tmp_path)
    assert (run.facts["weights"]["frozen"], notes(run), "gradients/bias" in run.records["histogram"]) == (
        ["bias"],
        [],
        True,
    )


class WarmThenCool(nn.LearningRateSchedule):
    def construct(self, step):
        return 0.01 * ops.minimum(step / 7, 1 - (step - 7) / 100)


def with_scheduler(weights):
    optimizer = optim.SGD(weights, 0.01)
    optim.lr_scheduler.LinearLR(optimizer, 0.1)
    return optimizer


@pytest.mark.parametrize("is_resumed", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda weights: nn.SGD(weights, 0.01),
        lambda weights: nn.SGD(weights, [0, 0.005, 0.01, *[0.006] * 21]),
        lambda weights: nn.SGD(weights, nn.WarmUpLR(0.01, 1000)),
        lambda weights: nn.SGD(weights, nn.CosineDecayLR(0.0, 0.01, 20)),
        lambda weights: nn.SGD([{"params": weights, "lr": WarmThenCool()}], 0.5),
        lambda weights: optim.SGD(weights, 0.01),
        with_scheduler,
    ],
    ids=["number", "list", "warm-up", "cosine", "own schedule", "param_groups", "scheduler"],
)
def test_the_learning_rate_is_the_one_that_was_set(tmp_path, make, is_resumed):
    net = nn.Dense(3, 1)
    model = ms.Model(net, nn.MSELoss(), make(net.trainable_params()))
    if is_resumed:
        lowering = (
            [] if getattr(model.optimizer, "dynamic_lr", False) else [train.LearningRateScheduler(lambda *_: 6e-3)]
        )
        model.train(2, BATCHES, lowering)
    model.train(4, BATCHES, [ms.SummaryCollector(tmp_path)], initial_epoch=2 * is_resumed)
    assert run_in(tmp_path).lineage["learning_rate"] == 0.01


def test_a_test_score_is_no_part_of_the_validation_curve(tmp_path):
    model, collector = regression(nn.Dense(3, 1)), ms.SummaryCollector(tmp_path)
    model.fit(3, BATCHES, BATCHES[:2], valid_frequency=2, callbacks=[collector])
    score = model.eval(BATCHES[2:], callbacks=[collector])["mae"]
    run = run_in(tmp_path)
    assert (run.curves["eval/mae"].steps.tolist(), points(run, "eval_2/mae")) == ([12], [(18, pytest.approx(score))])


def test_a_rerun_has_its_own_settings_and_no_profile(tmp_path):
    net = nn.Dense(3, 1)
    with ms.Profiler(output_path=tmp_path):
        first = ms.Model(net, nn.MSELoss(), nn.Adam(net.trainable_params(), 0.5))
        first.train(1, BATCHES, [ms.SummaryCollector(tmp_path, custom_lineage_data={"old": 1})])
    assert run_in(tmp_path).trace_time
    os.utime(tmp_path / "profiler/trace.json", (time.time() - 5,) * 2)
    regression(net).train(1, BATCHES, [ms.SummaryCollector(tmp_path)])
    run = run_in(tmp_path)
    assert (run.lineage["optimizer"], run.lineage["learning_rate"], run.trace_time) == ("SGD", 0.01, 0)
    assert run.lineage.keys().isdisjoint({"old", "beta1"})


def test_batches_that_are_too_large_to_keep_give_way_to_a_newer_state(tmp_path, monkeypatch):
    monkeypatch.setattr(_failures, "KEPT_BYTES", 400)  # three batches
    first = FirstBadStep()
    with pytest.raises(ValueError, match="NaN or infinity"):
        overconfident().train(200, LABELLED, callbacks=[ms.SummaryCollector(tmp_path), first])
    assert findings(run_in(tmp_path))[0][2:4] == (first.step, ["Entropy"])


def test_a_model_with_a_collector_can_check_its_numerics(tmp_path, mode, checking):
    net = nn.SequentialCell(nn.Dense(3, 1, has_bias=False), Root())
    with pytest.raises(FloatingPointError, match="in layer TrainOneStepCell/WithLossCell/SequentialCell/1, at"):
        regression(net).train(1, [*BATCHES, (X[:8] * 0, Y[:8])], [ms.SummaryCollector(tmp_path, 1)])
    assert (run_in(tmp_path).last_step, np.isfinite(net[0].weight.asnumpy()).all()) == (6, True)


class Dawdling(nn.Cell):
    def construct(self, x):
        time.sleep(0.005)
        return x + 1


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    base = tmp_path_factory.mktemp("runs")
    with pytest.raises(ValueError, match="NaN"):
        overconfident().train(200, LABELLED, callbacks=[ms.SummaryCollector(base / "nan")])
    train_mixed(base / "mixed")
    deep = nn.SequentialCell(nn.Dense(3, 1), nn.SequentialCell(nn.SequentialCell(nn.SequentialCell(Dawdling()))))
    with ms.Profiler(output_path=base / "slow"):
        regression(deep).train(1, BATCHES, [ms.SummaryCollector(base / "slow")])
    ms.set_context(mode=ms.GRAPH_MODE)
    try:
        blocks = [nn.SequentialCell(nn.Dense(3, 3), nn.LayerNorm([3]), nn.Tanh()) for _ in range(20)]
        net = nn.SequentialCell(*blocks, nn.Dense(3, 1))
        regression(net, weights=net[-1].trainable_params()).train(4, BATCHES, [ms.SummaryCollector(base / "long")])
    finally:
        ms.set_context(mode=ms.PYNATIVE_MODE)
    with serving(tmp_path_factory.mktemp("state"), base) as found:
        yield found


def is_usable_on_a_phone(page, selector):
    """The window does not scroll sideways, and that part has nearly all its width."""
    page.set_viewport_size({"width": 390, "height": 800})
    script = "['html', '#body'].map(each => document.querySelector(each)).every(e => e.scrollWidth <= e.clientWidth)"
    return wait_for(lambda: page.evaluate(script) and 330 < page.locator(selector).first.bounding_box()["width"] < 390)


@pytest.mark.needs("chromium")
def test_findings_list_every_layer_and_link_to_their_evidence(address):
    with browsing(f"{address}?page=health") as page:
        many = page.locator(".card", has_text="long").locator(".finding", has_text="Left out")
        many.locator("summary").click()
        expect(many.locator(".layer:visible")).to_have_count(80)
        many.get_by_text("19.1.gamma").click()
        expect(page.locator("#body .card h2")).to_have_text([re.compile(r"19\.1\.gamma")])
        page.go_back()
        failure = page.locator(".finding", has_text="First NaN")
        expect(failure).to_contain_text(source(Entropy, "ops.log"))
        failure.get_by_text("Curves loss/auto").click()
        expect(page.locator("#body .card h2")).to_have_text(["loss/auto"])
        page.go_back()
        failure.locator(".layer").click()
        expect(page.locator(".node.match", has_text="log")).to_be_visible()
        page.go_back()
        expect(page.locator(".finding.is-note")).to_contain_text("frozen.weight")
        assert is_usable_on_a_phone(page, ".finding")


@pytest.mark.needs("chromium")
def test_the_graph_shows_frozen_layers_finds_classes_and_keeps_its_place(address):
    with browsing(f"{address}?page=graph&run=mixed") as page:
        expect(page.locator(".node.frozen")).to_have_text(re.compile("^frozen · MatMul"))
        expect(page.locator(".details")).to_contain_text("parameters121of them frozen16")
        page.fill("#search", "batchnorm1d")
        expect(page.locator(".node.match").first).to_have_attribute("title", re.compile("norm|Norm"))
        page.goto(f"{address}?page=graph&run=long")
        page.locator('.node[title="SequentialCell/15"]').click()
        page.locator('.node[title="SequentialCell/15/2"]').click()
        chosen, top = page.locator('.canvas [aria-pressed="true"]'), "document.querySelector('.canvas')?.scrollTop"
        expect(chosen).to_have_attribute("title", "SequentialCell/15/2")
        before = page.evaluate(top)
        assert before > 300
        page.get_by_text("Compiled program").click()
        expect(chosen).to_have_attribute("title", "forward/SequentialCell/15/2")
        expect(chosen).to_be_in_viewport()
        page.get_by_text("Data pipeline").click()
        expect(page.locator(".node")).to_have_count(1)
        page.locator(".chip", has_text="Model").click()
        page.click("#to-health")
        expect(page.locator(".finding").first).to_be_visible()
        page.click("#to-graph")
        expect(chosen).to_have_attribute("title", "SequentialCell/15/2")
        wait_for(lambda: page.evaluate(top) == before)
        assert is_usable_on_a_phone(page, ".canvas")


@pytest.mark.slow
@pytest.mark.needs("chromium")
def test_the_profile_has_whole_paths_and_the_time_in_python(address):
    with browsing(f"{address}?page=profile&run=slow") as page:
        row = page.locator(".card", has_text="Time in Python").locator("tr", has_text="SequentialCell/1/0/0/0")
        cells = row.locator("td")
        expect(cells.first).to_have_text("TrainOneStepCell/WithLossCell/SequentialCell/1/0/0/0")
        assert float(cells.nth(1).inner_text().replace(",", "")) >= 6 * 5  # a sleep is never short
        assert is_usable_on_a_phone(page, ".ranking")
        assert cells.first.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
