"""Small networks train on a GPU to the CPU's losses."""

import functools
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from cuda_rig import on_gpu, only_on_the_rig

import sporo as ms
from sporo import Tensor, amp, dataset, nn

pytestmark = pytest.mark.gpu
STEPS = 6


class Residual(nn.Cell):
    def __init__(self, channels):
        super().__init__()
        self.body = nn.SequentialCell(nn.Conv2d(channels, channels, 3), nn.BatchNorm2d(channels), nn.ReLU())

    def construct(self, x):
        return ms.ops.relu(self.body(x) + x)


class Sequences(nn.Cell):
    def __init__(self, middle):
        super().__init__()
        self.embedding, self.middle, self.head = nn.Embedding(11, 8), middle, nn.Dense(8, 3)

    def construct(self, words):
        hidden = self.middle(self.embedding(words))
        return self.head((hidden[0] if isinstance(hidden, tuple) else hidden).mean(1))


def lenet():
    features = [nn.Conv2d(1, 4, 3, pad_mode="valid", has_bias=True), nn.ReLU(), nn.MaxPool2d(2, 2), nn.Flatten()]
    return nn.SequentialCell(*features, nn.Dense(36, 8), nn.ReLU(), nn.Dense(8, 3))


def resnet():
    stem = [nn.Conv2d(1, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU()]
    return nn.SequentialCell(*stem, Residual(4), nn.AvgPool2d(4), nn.Flatten(), nn.Dense(4, 3))


NETWORKS = {
    "LeNet": lenet,
    "ResNet": resnet,
    "Transformer": lambda: Sequences(nn.TransformerEncoderLayer(8, 2, 16, 0.1, "gelu", batch_first=True)),
    "LSTM": lambda: Sequences(nn.LSTM(8, 8, batch_first=True)),
}


def batches(name):
    random = np.random.default_rng(0)
    images, words = random.normal(size=(2, 4, 1, 8, 8)).astype(np.float32), random.integers(0, 11, (2, 4, 4))
    pairs = zip(images if "Net" in name else words, random.integers(0, 3, (2, 4)).astype(np.int32), strict=True)
    return list(pairs) * (STEPS // 2)


def trainer(name, level="O0"):
    ms.set_seed(1)
    network = NETWORKS[name]()
    optimizer = nn.Momentum if "Net" in name else functools.partial(nn.Adam, eps=1e-4)
    rates = nn.ExponentialDecayLR(0.03, 0.5, 4)
    optimizer = optimizer(network.trainable_params(), rates, 0.9)
    return network, amp.build_train_network(network, optimizer, nn.CrossEntropyLoss(), level).set_train()


def losses(name, level):
    step = trainer(name, level)[1]
    results = [step(*map(Tensor, batch)) for batch in batches(name)]
    return [(each[0] if isinstance(each, tuple) else each).item() for each in results]


@pytest.fixture(params=[ms.PYNATIVE_MODE, ms.GRAPH_MODE], ids=["PyNative", "graph"])
def mode(request):
    ms.set_context(mode=request.param)
    yield
    ms.set_context(mode=ms.PYNATIVE_MODE)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("level", "tolerance"), [("O0", 1e-4), ("O2", 1e-2)])
@pytest.mark.parametrize("name", NETWORKS)
def test_losses_are_the_cpus(name, level, tolerance, mode):
    want = losses(name, level)
    assert want[-2] < 0.99 * want[0]
    with on_gpu():
        assert losses(name, level) == pytest.approx(want, rel=tolerance)


@only_on_the_rig
@pytest.mark.parametrize("name", NETWORKS)
def test_a_step_is_replayed_and_nothing_but_the_batch_goes_up(name):
    from cuda_rig import machine

    with on_gpu():
        step, data = ms.jit(trainer(name)[1]), [list(map(Tensor, batch)) for batch in batches(name)]
        for batch in data[:-1]:
            step(*batch)
        machine.traffic.clear()
        step(*data[-1])
        assert (machine.traffic["up"], machine.traffic["down"], machine.traffic["capture"]) == (2, 1, 0)
        assert machine.traffic["launch"] <= 10 and machine.traffic["graph"] <= 3


def test_a_checkpoint_moves_between_devices(tmp_path):
    data, path = [list(map(Tensor, batch)) for batch in batches("ResNet")], str(tmp_path / "step.ckpt")
    step = trainer("ResNet")[1]
    want = [step(*batch).item() for batch in data]

    def resumed(part, is_first=False):
        step = trainer("ResNet")[1]
        if not is_first:
            assert ms.load_param_into_net(step, ms.load_checkpoint(path)) == ([], [])
        found = [step(*batch).item() for batch in part]
        ms.save_checkpoint(step, path)
        return found

    got = resumed(data[:2], is_first=True)
    with on_gpu():
        got += resumed(data[2:4])
    assert got + resumed(data[4:]) == pytest.approx(want, rel=1e-4)


@pytest.mark.parametrize("source", ["list", "dataset"])
def test_sink_mode_trains_alike(source):
    def trained():
        ms.set_seed(1)
        network, data = lenet(), batches("LeNet")
        if source == "dataset":
            data = dataset.GeneratorDataset(data, ["image", "label"], shuffle=False)
        model = ms.Model(network, nn.CrossEntropyLoss(), nn.Momentum(network.trainable_params(), 0.03, 0.9), {"loss"})
        model.train(3, data, dataset_sink_mode=True, sink_size=4)
        return model.eval(data, dataset_sink_mode=True)["loss"]

    want = trained()
    with on_gpu():
        assert trained() == pytest.approx(want, rel=1e-4)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")
@pytest.mark.parametrize("variant", ["jit, gpu", "jit, gpu, mixed"])
def test_the_benchmarks_trainer_runs_on_a_gpu(variant, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "tools/bench")
    monkeypatch.setitem(sys.modules, "mindspore", ms)
    monkeypatch.setitem(sys.modules, "mindspore.experimental", ms.experimental)
    networks, workloads, framework = map(import_module, ("networks", "workloads", "on_mindspore"))
    workload = workloads.Workload("", lambda: networks.transformer(20, 64, 1), (2, 5), "adamw", 1e-3)

    def first_losses(variant):
        step = framework.trainer(workload, workload.network(), workload.batches(), variant).step
        return [step(0).item() for _ in range(4)]

    want = first_losses("jit")
    with on_gpu():
        ms.set_device("CPU")
        assert first_losses(variant) == pytest.approx(want, rel=0.03)
        assert ms.get_current_device() == ("GPU", 0)


@pytest.mark.parametrize("mode", [ms.PYNATIVE_MODE, ms.GRAPH_MODE], ids=["pynative", "graph"])
def test_adapters_over_quantized_weights_train_as_on_the_cpu(mode, tmp_path, request):
    def trained():
        ms.set_seed(1)
        network = nn.add_lora(nn.quantize(Sequences(nn.Dense(8, 8)), "int4"), 2)
        optimizer = nn.Momentum(network.trainable_params(), 0.5, 0.9)
        step = nn.TrainOneStepCell(nn.WithLossCell(network, nn.CrossEntropyLoss()), optimizer)
        found = [step(*map(Tensor, batch)).item() for batch in batches("words")]
        ms.save_checkpoint(network, tmp_path / "net.ckpt")
        return found, ms.load_checkpoint(tmp_path / "net.ckpt")["middle.lora_b"].asnumpy()

    request.addfinalizer(lambda: ms.set_context(mode=ms.PYNATIVE_MODE))
    ms.set_context(mode=mode)
    expected = trained()
    with on_gpu():
        for found, wanted in zip(trained(), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=0.02 * np.abs(wanted).max())  # the CPU rounds its inputs
