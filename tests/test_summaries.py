"""SummaryCollector, SummaryRecord and the summary operators, read back as the dashboard reads them."""

import subprocess
import sys
import time

import numpy as np
import pytest
from insight_browser import browsing, plotted
from insight_kit import loaded, points, serving, wait_for
from playwright.sync_api import expect

import sporo as ms
import sporo.dataset as ds
from sporo import nn, ops, train
from sporo.experimental import optim
from sporo_insight._runs.health import findings

pytestmark = pytest.mark.filterwarnings("error")
X = np.random.default_rng(0).normal(size=(24, 3)).astype(np.float32)
Y = X.sum(1, keepdims=True)
BATCHES = [(X[start : start + 4], Y[start : start + 4]) for start in range(0, 24, 4)]


@pytest.fixture(params=[ms.GRAPH_MODE, ms.PYNATIVE_MODE], ids=["graph", "pynative"])
def mode(request):
    before = ms.get_context("mode")
    ms.set_context(mode=request.param)
    yield request.param
    ms.set_context(mode=before)


class Net(nn.Cell):
    def __init__(self, middle=None):
        super().__init__()
        self.first, self.middle, self.last = nn.Dense(3, 4), middle or nn.Tanh(), nn.Dense(4, 1)

    def construct(self, x):
        return self.last(self.middle(self.first(x)))


def model_of(net, rate=0.01, **options):
    return ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), rate), metrics={"mae"}, **options)


def run_in(folder):
    return loaded(folder).runs["."]


def test_a_fit_records_curves_lineage_and_graphs(tmp_path, mode):
    data, rates = ds.NumpySlicesDataset((X, Y), ["x", "y"]).batch(4), [0.5**step for step in range(4, 16)]
    losses, model = [], model_of(Net(), rates)
    keeper = train.LambdaCallback(on_train_step_end=lambda run: losses.append(float(run.original_args().net_outputs)))
    collector = ms.SummaryCollector(tmp_path, 4, custom_lineage_data={"note": "first", "depth": np.int64(2)})
    model.fit(2, data, data, callbacks=[collector, keeper])
    run = run_in(tmp_path)
    assert points(run, "loss/auto") == [(step, losses[step - 1]) for step in (1, 4, 6, 8, 12)]
    assert points(run, "learning_rate") == [(step, rates[step - 1]) for step in (1, 4, 8, 12)]
    assert run.curves["epoch"].values == pytest.approx(run.curves["epoch"].steps / 6)
    assert points(run, "eval/mae")[-1] == (12, pytest.approx(model.eval(data)["mae"]))
    step_ms = run.curves["speed/data_wait_ms"].values + run.curves["speed/compute_ms"].values
    assert run.curves["speed/samples_per_second"].values == pytest.approx(4000 / step_ms, rel=1e-5)
    facts = {"network": "Net", "optimizer": "SGD", "batch_size": 4, "parameters": 21, "data": "NumpySlicesDataset"}
    assert run.lineage.items() >= (facts | {"note": "first", "depth": 2, "learning_rate": 0.0625}).items()
    graphs = {name: records[0].load() for name, records in run.records["graph"].items()}
    product = next(node for node in graphs["model"] if node.scope == "Net/first")
    assert (product.outputs, product.parameters) == (["float32[4, 4]"], {"first.weight": 12, "first.bias": 4})
    assert product.details["source"] == f"{__file__}:{Net.construct.__code__.co_firstlineno + 1}"
    assert [(node.op, node.inputs) for node in graphs["pipeline"]] == [("NumpySlicesDataset", []), ("Batch", [0])]
    assert ("program" in graphs, run.is_live, run.notices) == (mode == ms.GRAPH_MODE, False, [])


@pytest.mark.parametrize("scaling", [None, "fixed", "dynamic"])
def test_histograms_are_of_the_true_gradients_and_the_new_weights(tmp_path, mode, scaling):
    net = nn.Dense(3, 1, "zeros", has_bias=False)
    managers = {
        "fixed": ms.FixedLossScaleManager(64, drop_overflow_update=False),
        "dynamic": ms.DynamicLossScaleManager(64),
    }
    optimizer = nn.SGD(net.trainable_params(), 0.1, loss_scale=64.0 if scaling == "fixed" else 1.0)
    model = ms.Model(net, nn.MSELoss(), optimizer, loss_scale_manager=managers.get(scaling))
    model.train(1, BATCHES, callbacks=[ms.SummaryCollector(tmp_path, 1)])
    recorded, weight = run_in(tmp_path).records["histogram"], np.zeros((3, 1))
    for step, (x, y) in enumerate(BATCHES):
        gradient = 2 * x.T @ (x @ weight - y) / len(x)
        weight -= 0.1 * gradient
        for tag, values in (("gradients/weight", gradient), ("weight/auto", weight)):
            expected = (3, values.min(), values.max(), values.sum(), (values**2).sum(), 0)
            assert recorded[tag][step].moments == pytest.approx(expected, rel=1e-4)


def test_collecting_changes_no_result(tmp_path, mode):
    class Noisy(nn.Cell):
        calls = 0

        def construct(self, x):
            self.calls += 1
            return ops.dropout(x, 0.5) * (self.calls + np.random.rand())

    def trained(middle, callbacks):
        ms.set_seed(1)
        np.random.seed(1)
        net = Net(middle())
        ms.Model(net, nn.MSELoss(), optim.Adam(net.trainable_params())).train(2, BATCHES, callbacks)
        return [each.tolist() for each in net.trainable_params()]

    middle = Noisy if mode == ms.PYNATIVE_MODE else lambda: nn.Dropout(p=0.5)
    assert trained(middle, [ms.SummaryCollector(tmp_path, 2)]) == trained(middle, [])


def test_operators_stay_inside_the_program(tmp_path, mode):
    class Watched(nn.Cell):
        def construct(self, x):
            ops.ScalarSummary()("mean", x.mean())
            ops.HistogramSummary()("spread", x.astype(ms.bfloat16))
            ops.ImageSummary()("picture", x.reshape(4, 1, 1, 3))
            ops.TensorSummary()("batch", x)
            return x

    model = model_of(nn.SequentialCell(Watched(), Net()))
    model.train(1, BATCHES, callbacks=[ms.SummaryCollector(tmp_path, 2, collect_tensor_freq=3)])
    run = run_in(tmp_path)
    assert points(run, "mean") == [(step, pytest.approx(BATCHES[step - 1][0].mean())) for step in (1, 2, 4, 6)]
    tensors = {each.step: each.load().tolist() for each in run.records["tensor"]["batch"]}
    assert tensors == {step: BATCHES[step - 1][0].tolist() for step in (1, 3, 6)}
    assert len(run.records["histogram"]["spread"]) == len(run.records["image"]["picture"]) == 4
    assert model.train_network._compiled.cache.trace_count == (mode == ms.GRAPH_MODE)


def test_only_the_steps_with_histograms_copy_their_gradients_out(tmp_path, mode):
    collector, copies = ms.SummaryCollector(tmp_path, 3), []
    counter = train.LambdaCallback(on_train_step_end=lambda run: copies.append(int(collector._tap.calls)))
    model_of(Net()).train(1, [*BATCHES, (X[:2], Y[:2])], callbacks=[collector, counter])
    assert copies == [1, 1, 2, 2, 2, 3, 3]


def test_the_training_thread_does_not_import_the_encoder(tmp_path):
    script = """
import sys, threading, sporo
def note(event, arguments):
    if event == "import" and arguments[0] == "tensorboardX":
        print(threading.current_thread().name)
        imported.set()
imported = threading.Event()
sys.addaudithook(note)
with sporo.SummaryRecord(sys.argv[1]) as record:
    record.add_value("scalar", "loss", 0.5)
    record.record(1)
    imported.wait(90)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split("\n")[0] == "summary writer"
    )
    assert points(run_in(tmp_path), "loss") == [(1, 0.5)]


def test_steps_go_on_after_a_resume_and_over_several_calls(tmp_path):
    model, collector = model_of(Net()), ms.SummaryCollector(tmp_path, 6)
    for _ in range(3):
        model.train(1, BATCHES, callbacks=[collector])
    model.eval(BATCHES, callbacks=[collector])
    run = run_in(tmp_path)
    assert (points(run, "epoch")[-1], run.curves["eval/mae"].steps.tolist()) == ((18, 3), [18])
    model.train(2, BATCHES, callbacks=[ms.SummaryCollector(tmp_path, 6)], initial_epoch=1)
    run = run_in(tmp_path)
    assert (run.curves["loss/auto"].steps.tolist(), "eval/mae" in run.curves) == ([1, 6, 7, 12], False)


class Root(nn.Cell):
    def construct(self, x):
        return ops.sqrt(x * x)  # finite everywhere, with no gradient at zero


class Logarithm(nn.Cell):
    def construct(self, x):
        return ops.log(x + 100)


@pytest.mark.parametrize(
    ("first", "fill", "step", "layer"),
    [(Logarithm, -200, 4, "SequentialCell/1"), (Root, 0, 4, "SequentialCell/1"), (nn.Tanh, np.nan, 4, "the input")],
    ids=["forward", "backward", "data"],
)
def test_the_first_nan_is_traced_to_its_step_and_layer(tmp_path, mode, first, fill, step, layer):
    net = nn.SequentialCell(nn.Dense(3, 3, "ones", has_bias=False), first(), nn.Dense(3, 1))
    batches = [*BATCHES[:3], (np.full((4, 3), fill, np.float32), Y[:4]), *BATCHES[:3]]
    with pytest.raises(ValueError, match="step [45] "):
        model_of(net, 1e-4).train(1, batches, callbacks=[ms.SummaryCollector(tmp_path, 100)])
    found = findings(run_in(tmp_path))[0]
    assert (found.title, found.step, found.layers) == ("First NaN or infinity", step, [layer])


@pytest.mark.parametrize("first", [lambda _: ms.LossMonitor(0), lambda folder: ms.ModelCheckpoint(directory=folder)])
@pytest.mark.parametrize(("layer", "fill"), [(Logarithm, -200), (Root, 0)], ids=["forward", "backward"])
def test_the_cause_is_recorded_whichever_callback_raises_first(tmp_path, first, layer, fill):
    net = nn.SequentialCell(nn.Dense(3, 3, "ones", has_bias=False), layer(), nn.Dense(3, 1))
    batches = [*BATCHES[:3], (np.full((4, 3), fill, np.float32), Y[:4])]
    with pytest.raises(ValueError, match=r"step:? 4"):
        model_of(net, 1e-4).train(1, batches, callbacks=[first(tmp_path), ms.SummaryCollector(tmp_path, 100)])
    found = findings(run_in(tmp_path))[0]
    assert (found.step, found.layers) == (4, ["SequentialCell/1"])


def test_a_diverging_run_gets_gradients_between_its_snapshots(tmp_path, mode):
    with pytest.raises(ValueError, match="NaN or infinity"):
        model_of(Net(nn.Identity()), 5.0).train(1, BATCHES, callbacks=[ms.SummaryCollector(tmp_path, 100)])
    assert "Exploding gradients" in [each.title for each in findings(run_in(tmp_path))]


def test_time_spent_in_the_data_is_counted_as_waiting(tmp_path):
    class Slow:
        def __iter__(self):
            for batch in BATCHES:
                time.sleep(0.01)
                yield batch

    model_of(Net()).train(1, Slow(), callbacks=[ms.SummaryCollector(tmp_path, 2)])
    assert run_in(tmp_path).curves["speed/data_wait_ms"].values.min() >= 10  # a sleep is never short


def test_only_what_is_asked_for_is_recorded(tmp_path):
    chosen = {"histogram_regular": r"first\.w"}
    collector = ms.SummaryCollector(tmp_path, 3, collect_specified_data=chosen, keep_default_action=False)
    model_of(Net()).fit(1, BATCHES, BATCHES, callbacks=[collector])
    run = run_in(tmp_path)
    assert (run.curves, run.facts, run.records["graph"]) == ({}, {}, {})
    steps = {tag: [each.step for each in records] for tag, records in run.records["histogram"].items()}
    assert steps == {"first.weight/auto": [1, 3, 6], "gradients/first.weight": [1, 3, 6]}


def test_a_full_file_warns_once_and_training_goes_on(tmp_path):
    model = model_of(Net())
    with pytest.warns(RuntimeWarning, match="max_file_size=3000") as warned:
        model.train(3, BATCHES, callbacks=[ms.SummaryCollector(tmp_path, 1, max_file_size=3000)])
    assert (len(warned), model.optimizer.global_step.item()) == (1, 18)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 3000


def test_a_record_copies_values_exports_tensors_and_takes_the_graph(tmp_path):
    net, values = Net(), np.ones(3, np.float32)
    net.compile_and_run(ms.Tensor(X))
    with ms.SummaryRecord(tmp_path, network=net, export_options={"tensor_format": "npy"}) as record:
        record.add_value("tensor", "../a", values)
        record.add_value("scalar", "hidden", 1)
        values[:] = 0
        record.record(7, plugin_filter=lambda plugin: plugin == "tensor")
    (exported,) = tmp_path.glob("export_*/tensor/*_7.npy")
    run = run_in(tmp_path)
    assert np.load(exported).tolist() == run.records["tensor"]["../a"][0].load().tolist() == [1, 1, 1]
    assert (run.curves, set(run.records["graph"])) == ({}, {"model", "program"})
    with pytest.raises(ValueError, match="closed"):
        record.record(8)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda folder: ms.SummaryCollector(folder, 0), ValueError, "collect_freq"),
        (lambda folder: ms.SummaryCollector(folder, 1.5), TypeError, "collect_freq"),
        (lambda folder: ms.SummaryCollector(__file__), NotADirectoryError, "summary_dir"),
        (lambda folder: ms.SummaryCollector(folder, collect_specified_data={"graph": True}), ValueError, "'graph'"),
        (
            lambda folder: ms.SummaryCollector(folder, collect_specified_data={"collect_landscape": {"size": 4}}),
            ValueError,
            "collect_landscape takes",
        ),
        (lambda folder: ms.SummaryCollector(folder, custom_lineage_data={"a": [1]}), TypeError, "'a'"),
        (lambda folder: ms.SummaryRecord(folder, file_prefix="../x"), ValueError, "file_prefix"),
        (lambda folder: ms.SummaryRecord(folder).add_value("scalar", "a", X), ValueError, r"shape \(24, 3\)"),
        (lambda folder: ms.SummaryRecord(folder).add_value("tensor", "a", "text"), TypeError, "not str"),
        (lambda folder: ms.SummaryRecord(folder).add_value("audio", "a", X), ValueError, "'audio'"),
        (lambda folder: ops.ImageSummary()("a", ms.Tensor(X)), ValueError, r"ImageSummary: .* \(N, C, H, W\)"),
    ],
)
def test_a_bad_argument_is_named(tmp_path, call, error, words):
    with pytest.raises(error, match=words):
        call(tmp_path)


def test_without_the_package_its_names_give_the_install_command():
    script = """
import sys, sporo.train
from importlib.machinery import PathFinder
class WithoutInsight(PathFinder):
    @classmethod
    def find_spec(cls, name, *rest):
        return None if name == "sporo_insight" else super().find_spec(name, *rest)
sys.meta_path[sys.meta_path.index(PathFinder)] = WithoutInsight
for owner, name in ((sporo, "SummaryCollector"), (sporo.train, "SummaryRecord"), (sporo.ops, "ScalarSummary")):
    try:
        getattr(owner, name)
    except ModuleNotFoundError as error:
        print(error)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).count("./packages/insight") == 3


@pytest.mark.needs("chromium")
@pytest.mark.filterwarnings("default")
def test_the_browser_shows_a_training_as_it_runs(tmp_path):
    def see_this_epoch(run):
        step = run.original_args().cur_step_num
        wait_for(lambda: plotted(page, "loss/auto", "data[0].x.at(-1)") == step)
        expect(page.locator("#sidebar .is-live")).to_have_count(1)

    with serving(tmp_path, tmp_path) as address, browsing(f"{address}?q=loss") as page:
        callbacks = [ms.SummaryCollector(tmp_path / "run", 1), train.LambdaCallback(on_train_epoch_end=see_this_epoch)]
        model_of(Net()).train(2, BATCHES, callbacks)
        expect(page.locator("#sidebar .is-live")).to_have_count(0)
        page.click("#to-graph")
        page.locator(".node", has_text="first · MatMul").click()
        expect(page.locator(".details")).to_contain_text("test_summaries.py")
