"""Saving and loading networks. test_formats.py has the bytes."""

import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from training_tools import X, Y, close, linear, linear_model, noisy_net, values

import sporo as ms
from sporo import Parameter, Tensor, nn, ops
from sporo.experimental import optim
from sporo.train._checkpoints import saving

FIXTURES = Path(__file__).parents[1] / "fixtures" / "mindspore"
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
    ("names", "strict", "used"),
    [
        (["body.weight", "moment1.body.weight"], False, "body.weight"),
        (["body.weight"], True, None),
        (["moment1.weight"], False, None),
        (["student.weight", "teacher.weight"], False, None),
    ],
)
def test_a_prefix_is_looked_past_only_when_that_is_no_guess(names, strict, used, recwarn):
    net = linear()
    missing, unused = ms.load_param_into_net(net, {name: ops.ones((1, 3)) for name in names}, strict)
    assert (missing, unused) == ([] if used else ["weight"], [name for name in names if name != used])
    assert net.weight.sum().item() == (3 if used else 0)
    assert ["not loaded: weight" in str(each.message) for each in recwarn] == [True] * (not used)


def filled_after_assigning(*names):
    net = nn.Cell()
    for name in names:
        setattr(net, name, nn.CellList())
        getattr(net, name).append(linear())
    return net


def test_mindspores_garbled_names_for_the_later_cells_of_such_a_list():
    net = nn.Cell()
    net.blocks = nn.CellList()
    net.blocks.extend([nn.SequentialCell(linear()) for _ in range(2)])
    saved = {"0.0.weight": ops.ones((1, 3)), "0.1.0.weight": ops.ones((1, 3)) * 2}
    assert ms.load_param_into_net(net, saved, strict_load=True) == ([], [])
    assert [block[0].weight.sum().item() for block in net.blocks] == [3, 6]


@pytest.mark.parametrize("name", ["0.weight", "layers.0.weight"])
def test_either_name_loads_into_such_a_list(name):
    net = filled_after_assigning("layers")
    step = step_of(net, lambda params: nn.Momentum(params, 0.1, 0.9))
    saved = {name: ops.ones((1, 3)), f"moments.{name}": ops.ones((1, 3)) * 2}
    with pytest.warns(UserWarning, match="not loaded: global_step"):
        assert ms.load_param_into_net(step, saved, strict_load=True)[1] == []
    assert (net.layers[0].weight.sum().item(), step.optimizer.moments[0].sum().item()) == (3, 6)


def test_a_short_name_is_not_guessed_at():
    whole = nn.Cell()
    whole.layers = nn.CellList([linear()])
    for net in (whole, filled_after_assigning("encoder", "decoder")):
        with pytest.warns(UserWarning, match="not loaded"):
            assert ms.load_param_into_net(net, {"0.weight": ops.ones((1, 3))})[1] == ["0.weight"]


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


def test_a_wrong_checksum():
    ms.save_checkpoint(noisy_net(0), "ours.ckpt", crc_check=True)
    for source in (Path("ours.ckpt"), FIXTURES / "mlp_crc.ckpt"):
        content = bytearray(source.read_bytes())
        content[-20] ^= 1
        Path(source.name).write_bytes(content)
    with pytest.raises(ValueError, match=r"ours\.ckpt.*CRC"):
        ms.load_checkpoint("ours.ckpt")
    with pytest.raises(ValueError, match=r"mlp_crc\.ckpt.*CRC"):
        ms.load_checkpoint("mlp_crc.ckpt", crc_check=True)
    with pytest.warns(UserWarning, match="CRC"):
        assert len(ms.load_checkpoint("mlp_crc.ckpt")) == 4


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
