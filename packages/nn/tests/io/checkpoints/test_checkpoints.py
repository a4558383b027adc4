"""Saving and loading networks. test_formats.py has the bytes."""

import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from training_tools import X, Y, batches, close, linear, linear_model, noisy_net, values

import sporo as ms
from sporo import Parameter, Tensor, nn, ops, train
from sporo._io.checkpoints import saving
from sporo._io.exchange.converting import convert
from sporo.experimental import optim

FIXTURES = Path(__file__).parents[2] / "fixtures" / "mindspore"
FORMATS = pytest.mark.parametrize("format", ["ckpt", "safetensors"])


def step_of(net, make=nn.Adam):
    return nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), make(net.trainable_params())).set_train()


@FORMATS
@pytest.mark.parametrize("make", [nn.Adam, optim.Adam])
def test_a_resumed_run_repeats_the_whole_one_with_its_dropout(format, make, mode):
    def losses(step):
        return [step(Tensor(X), Tensor(Y)).item() for _ in range(3)]

    first = step_of(noisy_net(1), make)
    losses(first)
    ms.save_checkpoint(first, "run", format=format)
    want = losses(first)
    second = step_of(noisy_net(2), make)
    ms.load_param_into_net(second, dict(ms.load_checkpoint(f"run.{format}").items()))
    assert losses(second) == want


def test_loading_only_weights_leaves_the_random_state_alone():
    ms.save_checkpoint(step_of(noisy_net(1)), "run.ckpt")
    net = noisy_net(2)
    before = ms.get_rng_state().tolist()
    ms.load_checkpoint("run.ckpt", net)
    assert ms.get_rng_state().tolist() == before


def test_training_goes_on_from_a_file_of_mindspores():
    net = nn.Cell()
    net.fc1, net.fc2 = nn.Dense(4, 8), nn.Dense(8, 3)
    net.construct = lambda x: net.fc2(ops.tanh(net.fc1(x)))
    step, want = step_of(net), np.load(FIXTURES / "adam-1_3.next_step.npz")
    assert ms.load_param_into_net(step, ms.load_checkpoint(FIXTURES / "adam-1_3.ckpt")) == (
        [],
        ["epoch_num", "step_num"],
    )
    step(Tensor(want["x"]), Tensor(want["y"]))
    for parameter in net.trainable_params():
        close(parameter, want[parameter.name])


@FORMATS
def test_what_was_loaded_stays_apart_from_the_networks_that_got_it(format, graph_mode):
    ms.save_checkpoint(linear(), "net", format=format)
    loaded, nets = ms.load_checkpoint(f"net.{format}"), [linear(), linear(), linear()]
    for net in nets:
        ms.load_param_into_net(net, loaded)
    step_of(nets[0])(Tensor(X), Tensor(Y))
    nets[1].weight.asnumpy()[...] = 5
    assert loaded["weight"].tolist() == nets[2].weight.tolist() == [[0, 0, 0]] != nets[0].weight.tolist()


@FORMATS
def test_loading_makes_no_second_copy(format):
    ms.save_checkpoint({f"{index}.weight": ops.ones((256, 256)) for index in range(16)}, "net", format=format)
    net = nn.SequentialCell([nn.Dense(256, 256, has_bias=False) for _ in range(16)])
    tracemalloc.start()
    loaded = ms.load_checkpoint(f"net.{format}", net)
    outside_the_engine = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outside_the_engine < Path(f"net.{format}").stat().st_size / 4
    assert all(each._value.buffer is loaded[each.name]._value.buffer for each in net.get_parameters())


@FORMATS
def test_append_dict_buffers_and_new_folders(format):
    net = nn.SequentialCell(linear())
    net[0].register_buffer("seen", Tensor([3]))
    net[0].register_buffer("scratch", Tensor([4]), persistent=False)
    extras = {
        "epoch": 3,
        "rate": 0.5,
        "done": True,
        "note": "naïve, 模型",
        "best": Tensor([1.5]),
        "array": np.int8([1]),
    }
    ms.save_checkpoint(net, Path("new/folder/net"), append_dict=extras, crc_check=True, format=format)
    net[0].seen.zero_()
    loaded = ms.load_checkpoint(f"new/folder/net.{format}", net, crc_check=True)
    assert set(loaded) == {"0.weight", "0.seen", *extras} and net[0].seen.item() == 3
    got = [loaded[name] if name == "note" else loaded[name].tolist() for name in extras]
    assert got == [3, 0.5, True, "naïve, 模型", [1.5], [1]]


def test_each_kind_of_thing_that_can_be_saved():
    net, model = linear_model()
    for thing in (net, model, net.trainable_params(), net.state_dict(), [{"name": "weight", "data": net.weight}]):
        ms.save_checkpoint(thing, "net.ckpt")
        assert {name: value.shape for name, value in ms.load_checkpoint("net.ckpt").items()} == {"weight": (1, 3)}


def test_parameters_of_one_name_are_all_saved():
    pair = nn.Cell(auto_prefix=False)
    pair.left, pair.right = nn.Dense(2, 2), nn.Dense(2, 2)
    want = values(pair)
    ms.save_checkpoint(pair, "pair.ckpt")
    pair.left, pair.right = nn.Dense(2, 2), nn.Dense(2, 2)
    ms.load_checkpoint("pair.ckpt", pair)
    assert values(pair) == want


@pytest.mark.parametrize(
    ("options", "want"),
    [
        ({"specify_prefix": "0."}, ["0.weight", "0.bias"]),
        ({"filter_prefix": ["0", "1"]}, ["4.weight"]),
        ({"choice_func": lambda name: "moving" in name}, ["1.moving_mean", "1.moving_variance"]),
    ],
)
def test_filters(options, want):
    ms.save_checkpoint(noisy_net(0), "net.ckpt", choice_func=lambda name: name != "4.bias")
    assert list(ms.load_checkpoint("net.ckpt", **options)) == want


@pytest.mark.parametrize(
    ("bad", "strict", "words"),
    [
        (ops.ones(7), False, r"4.bias has shape \(7,\) in the checkpoint, but \(1,\)"),
        (ops.ones(1, ms.float16), True, "4.bias is Float16"),
        (ops.ones(1, ms.int32), False, "4.bias is Int32"),
    ],
)
def test_one_misfit_loads_nothing(bad, strict, words):
    net, before = noisy_net(1), values(noisy_net(1))
    with pytest.raises(RuntimeError, match=words):
        ms.load_param_into_net(net, {**noisy_net(2).parameters_dict(), "4.bias": bad}, strict)
    assert values(net) == before


LOADERS = pytest.mark.parametrize("load", [ms.load_param_into_net, nn.Cell.load_state_dict])


def holder_of(dtype):
    net = nn.Cell()
    net.first, net.table = Parameter(Tensor(0.0)), Parameter(ops.zeros(2, dtype), requires_grad=False)
    return net


@LOADERS
@pytest.mark.parametrize(
    ("given", "source", "target"),
    [
        ([1, -1e5], ms.float32, ms.float16),
        ([float("inf"), 1e5], ms.bfloat16, ms.float16),
        ([1e-9, 0], ms.float32, ms.float16),
        ([1e300, 0], ms.float64, ms.bfloat16),
        ([2**40, 0], ms.int64, ms.int32),
        ([-1, 0], ms.int8, ms.uint8),
        ([200, 0], ms.uint8, ms.int8),
        ([0.5, 0], ms.float32, ms.int32),
        ([2049, 0], ms.int32, ms.float16),
        ([2, 0], ms.int32, ms.bool_),
        ([1j, 0], ms.complex64, ms.float32),
        ([1e300j, 0], ms.complex128, ms.complex64),
    ],
)
def test_a_value_that_its_new_type_cannot_hold_is_named(load, given, source, target):
    net = holder_of(target)
    with pytest.raises(RuntimeError, match=f"table .*{target}"):
        load(net, {"first": Tensor(1.0), "table": Tensor(given, source)})
    assert values(net) == [0, [0, 0]]


@LOADERS
@pytest.mark.parametrize(
    ("given", "source", "target", "want"),
    [
        ([65504, 1e-9], ms.float32, ms.float16, [65504, 0]),
        ([float("-inf"), 0], ms.float32, ms.float16, [float("-inf"), 0]),
        ([257, 1], ms.float16, ms.bfloat16, [256, 1]),
        ([2**31 - 1, -5], ms.int64, ms.int32, [2**31 - 1, -5]),
    ],
)
def test_rounding_is_no_loss(load, given, source, target, want):
    net = holder_of(target)
    load(net, {"first": Tensor(1.0), "table": Tensor(given, source)})
    assert net.table.tolist() == want


def test_a_half_is_converted():
    net = linear()
    ms.load_param_into_net(net, {"weight": ops.ones((1, 3), ms.bfloat16)})
    assert (net.weight.dtype, net.weight.tolist()) == (ms.float32, [[1, 1, 1]])


def test_a_background_save_holds_the_values_of_its_call(monkeypatch):
    may_write, write = threading.Event(), saving.WRITERS["ckpt"]
    monkeypatch.setitem(saving.WRITERS, "ckpt", lambda *args: may_write.wait(10) and write(*args))
    weight = Parameter(ops.zeros(3), name="w")
    shared = weight.asnumpy()
    ms.save_checkpoint([weight], "net.ckpt", async_save=True)
    shared[...] = 1
    assert not Path("net.ckpt").exists()
    may_write.set()
    assert ms.load_checkpoint("net.ckpt")["w"].tolist() == [0, 0, 0]


def test_the_failure_of_a_background_save_is_raised_once():
    Path("net.ckpt").mkdir()
    ms.save_checkpoint(linear(), "net", async_save=True)
    with pytest.raises(OSError, match=r"net\.ckpt"):
        ms.save_checkpoint(linear(), "other")
    ms.save_checkpoint(linear(), "other")


def with_a_changed_bit(path):
    content = bytearray(Path(path).read_bytes())
    content[-20] ^= 1
    damaged = Path(f"damaged{Path(path).suffix}")
    damaged.write_bytes(content)
    return damaged


def saved_by(writer, format):
    model = linear_model()[1]
    other = {"ckpt": "safetensors", "safetensors": "ckpt"}[format]
    if writer == "save_checkpoint":
        ms.save_checkpoint(noisy_net(0), "out/net", format=format)
    elif writer == "ModelCheckpoint":
        model.train(1, batches(24), [train.ModelCheckpoint("net", "out", train.CheckpointConfig(format=format))])
    else:
        ms.save_checkpoint(noisy_net(0), "net", crc_check=False, format=other)
        if writer == "convert":
            convert(Path(f"net.{other}"), Path(f"out/net.{format}"))
        else:
            getattr(ms, f"{other}_to_{format}")(f"net.{other}", "out")
    return next(Path("out").iterdir())


@FORMATS
@pytest.mark.parametrize("writer", ["save_checkpoint", "ModelCheckpoint", "converter", "convert"])
def test_every_writer_adds_a_checksum(writer, format):
    with pytest.raises(ValueError, match=f"damaged.{format}.*corrupt"):
        ms.load_checkpoint(with_a_changed_bit(saved_by(writer, format)))


@pytest.mark.parametrize("name", ["mlp_crc.ckpt", "crc.safetensors"])
def test_a_wrong_checksum_of_mindspores_is_refused_unless_the_file_is_to_be_salvaged(name):
    damaged = with_a_changed_bit(FIXTURES / name)
    with pytest.raises(ValueError, match=r"damaged.*CRC.*crc_check=False"):
        ms.load_checkpoint(damaged)
    with pytest.warns(UserWarning, match="CRC"):
        assert list(ms.load_checkpoint(damaged, crc_check=False)) == list(ms.load_checkpoint(FIXTURES / name))


@FORMATS
@pytest.mark.parametrize("number", [1700000000.25, 1e300, -1e-60, 0.5, float("inf")])
def test_a_float_beyond_float32_is_saved_whole(number, format):
    ms.save_checkpoint({}, "net", append_dict={"number": number}, format=format)
    assert ms.load_checkpoint(f"net.{format}")["number"].item() == number


def test_converting_between_formats():
    ms.save_checkpoint(noisy_net(0), "in/net.ckpt")
    ms.ckpt_to_safetensors("in", "middle", {"4.bias": "renamed"})
    ms.safetensors_to_ckpt("middle/net.safetensors", name_map={"renamed": "4.bias"})
    net = noisy_net(1)
    ms.load_checkpoint("middle/net.ckpt", net)
    assert values(net) == values(noisy_net(0))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ms.load_checkpoint("absent.ckpt"), FileNotFoundError, "absent.ckpt"),
        (lambda: ms.load_checkpoint("absent.ckpt"), ValueError, "absent.ckpt"),
        (lambda: ms.load_checkpoint("net.ckpt", specify_prefix="x"), ValueError, "holds weight"),
        (lambda: ms.load_checkpoint("net.ckpt", dec_key=b"key"), ValueError, "encrypted"),
        (lambda: ms.load_param_into_net(linear(), "net.ckpt"), TypeError, "load_checkpoint"),
        (lambda: ms.save_checkpoint(linear(), "net.ckpt", enc_key=b"key"), ValueError, "encrypted"),
        (lambda: ms.save_checkpoint(linear(), "net.ckpt", format="npz"), ValueError, "format"),
        (lambda: ms.save_checkpoint(linear(), "net.ckpt", append_dict={"a": [1]}), TypeError, "a must be"),
        (lambda: ms.save_checkpoint(linear(), "net.ckpt", append_dict={"weight": 1}), ValueError, "would replace"),
        (lambda: ms.save_checkpoint("net.ckpt", linear()), TypeError, "name must be a str"),
        (lambda: ms.save_checkpoint(linear(), "."), IsADirectoryError, "folder"),
    ],
)
def test_bad_input_leaves_the_file_alone(call, error, words):
    ms.save_checkpoint({"weight": Tensor(1.0)}, "net.ckpt")
    before = Path("net.ckpt").read_bytes()
    with pytest.raises(error, match=words):
        call()
    assert Path("net.ckpt").read_bytes() == before


@pytest.mark.parametrize("name", ["large.ckpt", "large.safetensors"])
def test_a_large_save_in_the_background_keeps_its_copy_on_the_disk(name, monkeypatch, tmp_path):
    weights = {str(at): ms.Parameter(np.full(2**18, at, np.float32)) for at in range(8)}
    monkeypatch.setattr(saving, "LARGEST_COPY", 2**20)
    monkeypatch.setattr(saving.background, "start", (jobs := []).append)
    tracemalloc.start()
    try:
        ms.save_checkpoint(weights, tmp_path / name, async_save=True)
        for weight in weights.values():
            weight += 1
        jobs.pop()()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * 2**20  # of 8 MB
    assert [path.name for path in tmp_path.iterdir()] == [name]
    loaded = ms.load_checkpoint(tmp_path / name)
    assert [np.unique(each.asnumpy()).tolist() for each in loaded.values()] == [[at] for at in range(8)]
