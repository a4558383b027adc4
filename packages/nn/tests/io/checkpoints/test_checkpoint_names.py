"""Under which names a network's tensors are saved, and which names load into them."""

import random
from pathlib import Path

import numpy as np
import pytest
from adapted_network import Adapted, accumulate, accumulating, adapted_step, train
from training_tools import close, linear, noisy_net, values

import sporo as ms
from sporo import Parameter, ParameterTuple, Tensor, nn, ops
from sporo.experimental import optim

FIXTURES = Path(__file__).parents[2] / "fixtures" / "checkpoints"
ONES = ops.ones((1, 3))


def cell_of(**members):
    cell = nn.Cell()
    for name, member in members.items():
        setattr(cell, name, member)
    return cell


def saved(thing):
    ms.save_checkpoint(thing, "saved.ckpt")
    return ms.load_checkpoint("saved.ckpt")


def momentum(params):
    return nn.Momentum(params, 0.1, 0.9)


@pytest.mark.parametrize("seed", range(10))
def test_however_a_network_is_edited_its_tensors_are_saved_under_their_paths(seed):
    dice, net = random.Random(seed), cell_of(body=cell_of(fc=linear()), layers=nn.CellList([nn.Cell()]))
    for name in "abcdefgh":
        cell = dice.choice([each for _, each in net.cells_and_names()][1:])
        old = dice.choice([*cell.name_cells(), name])
        edit = dice.randrange(6)
        if isinstance(cell, nn.CellList):
            cell.insert(0, Adapted(linear()))
        elif edit == 0:
            setattr(cell, old, Adapted(getattr(cell, old, linear())))
        elif edit == 1:
            cell._cells[old] = nn.CellList([linear()])
        elif edit == 2:
            cell.insert_child_to_cell(old, nn.BatchNorm1d(2))
        elif edit == 3:
            setattr(cell, name, dice.choice([Parameter(ONES), Parameter(ONES, "given"), linear().weight.clone()]))
        elif edit == 4:
            setattr(cell, name, ParameterTuple([Parameter(ONES), Parameter(ONES)]))
        else:
            cell.register_buffer(name, ops.ones(1))
    assert sorted(saved(nn.WithLossCell(net, nn.MSELoss()))) == sorted(net.state_dict())


@pytest.mark.parametrize(
    ("name", "blocks", "losses"),
    [
        ("0.1-one-block.ckpt", 1, [4.638497, 4.015592, 3.359866]),
        ("0.1-three-blocks.ckpt", 3, [3.827858, 3.161325, 2.310283]),
        ("0.1-three-blocks.safetensors", 3, [3.827858, 3.161325, 2.310283]),
        ("header-crc.safetensors", 3, [3.827858, 3.161325, 2.310283]),
    ],
)
def test_training_goes_on_from_the_files_of_every_release(name, blocks, losses):
    step, loaded = adapted_step(blocks, seed=1), ms.load_checkpoint(FIXTURES / name)
    assert ms.load_param_into_net(step, loaded, strict_load=True) == ([], ["epoch", "note"])
    assert (loaded["epoch"].item(), loaded["note"]) == (3, "größe")
    close(train(step), losses)


@pytest.mark.parametrize(
    "load",
    [
        ms.load_param_into_net,
        lambda net, given: ms.load_param_into_net(net, given, strict_load=True),
        lambda net, given: net.load_state_dict(given, strict=False),
        lambda net, given: (ms.save_checkpoint(given, "given"), ms.load_checkpoint("given.ckpt", net)),
    ],
)
def test_a_load_that_matches_no_name_is_an_error(load):
    for net, given, words in [
        (linear(), {"kernel": ONES}, "has weight.*holds kernel"),
        (linear(), {}, "has weight.*holds nothing"),
        (nn.ReLU(), {"kernel": ONES}, "has nothing.*holds kernel"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            load(net, given)
    load(nn.ReLU(), {})


@pytest.mark.parametrize(
    ("names", "prefix"),
    [
        (["net.a", "net.b", "net.c"], "net."),
        (["net.a", "net.b", "net.c", "neck.a"], "net."),
        (["net.a", "net.b", "net.c", "c.d"], "net."),
        (["net.a", "average.net.a", "average.net.b", "average.net.c"], "net."),
        (["a", "teacher.a", "teacher.b", "teacher.c"], ""),
        (["student.a", "teacher.a"], None),
        (["student.a", "student.b", "teacher.a", "teacher.b", "teacher.c"], None),
        (["net.a", "net.aux.b", "net.aux.c"], None),
    ],
)
@pytest.mark.filterwarnings("ignore:Not in the checkpoint")
def test_a_prefix_is_looked_past_only_when_that_is_no_guess(names, prefix):
    net = cell_of(**{name: Parameter(Tensor(0.0)) for name in "abc"})
    given = {name: Tensor(1.0 + index) for index, name in enumerate(names)}
    if prefix is None:
        with pytest.raises(RuntimeError, match="no name matches"):
            ms.load_param_into_net(net, given)
    else:
        missing, _ = ms.load_param_into_net(net, given)
        assert missing == [name for name in "abc" if prefix + name not in given]
        assert values(net) == [float(given.get(prefix + name, 0)) for name in "abc"]


def test_a_strict_load_looks_past_no_prefix():
    with pytest.raises(RuntimeError, match="no name matches"):
        ms.load_param_into_net(linear(), {"body.weight": ONES}, strict_load=True)


def test_an_optimizers_state_follows_its_weights_behind_a_prefix():
    source = momentum(cell_of(backbone=linear()).trainable_params())
    source((ONES,))
    target = momentum(linear().trainable_params())
    assert ms.load_param_into_net(target, saved(source)) == ([], [])
    assert values(target) == values(source)


def test_weights_that_were_renamed_through_their_optimizer_load_beside_the_statistics():
    source, net = noisy_net(0), noisy_net(1)
    ms.boost.GradientAccumulation(2, momentum(source.trainable_params()))
    assert ms.load_param_into_net(net, saved(source)) == ([], [])
    assert values(net) == values(source)


class OwnOptimizer(nn.Optimizer):
    def __init__(self, params):
        super().__init__(0.1, params)
        self.velocity = self.parameters.clone("velocity", "zeros")


def with_a_head(start):
    return cell_of(body=nn.Dense(3, 3, start, has_bias=False), head=nn.Dense(3, 1, start, start))


@pytest.mark.parametrize("prefix", ["", "model."])
@pytest.mark.parametrize("make", [nn.Adam, nn.AdaFactor, nn.Adagrad, momentum, optim.Adam, OwnOptimizer])
def test_a_dropped_head_is_not_filled_from_an_optimizers_state(make, prefix):
    source, net = with_a_head(2), with_a_head(1)
    source.update_parameters_name(prefix)
    kept = {
        name: value
        for name, value in saved(make(source.trainable_params())).items()
        if not name.startswith(f"{prefix}head")
    }
    with pytest.warns(UserWarning, match="not loaded: head.weight"):
        assert ms.load_param_into_net(net, kept)[0] == ["head.weight", "head.bias"]
    assert values(net) == [[[2] * 3] * 3, [[1] * 3], [1]]
    with pytest.raises(RuntimeError, match="no name matches"):
        ms.load_param_into_net(cell_of(head=net.head), kept)
    del kept[f"{prefix}body.weight"]
    with pytest.raises(RuntimeError, match="no name matches"):
        ms.load_param_into_net(net, kept)


def test_a_dropped_head_is_not_filled_from_an_auxiliary_one():
    source, net = with_a_head(2), with_a_head(1)
    source.aux = cell_of(head=source.head)
    del source.head
    with pytest.warns(UserWarning, match="not loaded: head.weight"):
        assert ms.load_param_into_net(net, saved(source))[0] == ["head.weight", "head.bias"]
    assert net.head.weight.tolist() == [[1] * 3]


def tied(how):
    net = cell_of(embed=linear(), head=linear())
    if how == "weight":
        net.head.weight = net.embed.weight
    else:
        net.head = net.embed
    return net


TIES = pytest.mark.parametrize("how", ["weight", "cell"])
LOADERS = pytest.mark.parametrize("load", [ms.load_param_into_net, nn.Cell.load_state_dict])


@TIES
@LOADERS
@pytest.mark.parametrize("names", [["embed.weight"], ["head.weight"], ["embed.weight", "head.weight"]])
def test_a_tied_weight_loads_under_either_name(how, load, names):
    net = tied(how)
    assert load(net, {name: Tensor([[1, np.nan, 3]], ms.float32) for name in names}) == ([], [])
    np.testing.assert_array_equal(net.embed.weight.asnumpy(), [[1, np.nan, 3]])


@TIES
@LOADERS
def test_two_values_for_a_tied_weight_are_an_error_that_names_both(how, load):
    net = tied(how)
    with pytest.raises(RuntimeError, match=r"embed\.weight and head\.weight|head\.weight and embed\.weight"):
        load(net, {"embed.weight": ONES, "head.weight": ONES * 2})
    assert net.head.weight.sum().item() == 0


@pytest.mark.parametrize("prefix", ["", "model."])
def test_a_tied_weight_and_its_state_load_into_a_step_under_the_second_name(prefix):
    net = tied("weight")
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), momentum(net.trainable_params()))
    with pytest.warns(UserWarning, match="not loaded: global_step"):
        ms.load_param_into_net(step, {f"{prefix}head.weight": ONES, f"moments.{prefix}head.weight": ONES * 2})
    assert (net.embed.weight.name, net.embed.weight.sum().item()) == ("embed.weight", 3)
    assert step.optimizer.moments[0].sum().item() == 6


def filled_after_assigning(*names):
    net = cell_of(**{name: nn.CellList() for name in names})
    for name in names:
        getattr(net, name).append(linear())
    return net


def test_mindspores_garbled_names_for_the_later_cells_of_such_a_list():
    net = cell_of(blocks=nn.CellList())
    net.blocks.extend([nn.SequentialCell(linear()) for _ in range(2)])
    assert ms.load_param_into_net(net, {"0.0.weight": ONES, "0.1.0.weight": ONES * 2}, strict_load=True) == ([], [])
    assert [block[0].weight.sum().item() for block in net.blocks] == [3, 6]


@pytest.mark.parametrize("name", ["0.weight", "layers.0.weight"])
def test_either_name_loads_into_such_a_list(name):
    net = filled_after_assigning("layers")
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), momentum(net.trainable_params()))
    with pytest.warns(UserWarning, match="not loaded: global_step"):
        assert ms.load_param_into_net(step, {name: ONES, f"moments.{name}": ONES * 2}, strict_load=True)[1] == []
    assert (net.layers[0].weight.sum().item(), step.optimizer.moments[0].sum().item()) == (3, 6)


def test_a_short_name_is_not_guessed_at():
    for net in (cell_of(layers=nn.CellList([linear()])), filled_after_assigning("encoder", "decoder")):
        with pytest.raises(RuntimeError, match="no name matches"):
            ms.load_param_into_net(net, {"0.weight": ONES})


@pytest.mark.parametrize("blocks", [1, 3])
def test_an_accumulator_that_the_first_release_saved_loads_whole(blocks):
    expected, loaded = accumulating(blocks, seed=0), accumulating(blocks, seed=1)
    for _ in range(3):
        accumulate(expected)
    file = ms.load_checkpoint(FIXTURES / f"0.1-accumulating-{blocks}.ckpt")
    assert ms.load_param_into_net(loaded, file, strict_load=True) == ([], [])
    for found, wanted in zip(loaded.get_parameters(), expected.get_parameters(), strict=True):
        close(found, wanted, 1e-3)


def test_an_optimizer_that_keeps_some_of_its_weights_in_a_plain_list_loads():
    optimizer = momentum(linear().trainable_params() + [Parameter(ONES, "other")])
    optimizer.parameters = list(optimizer.parameters)[:1]
    assert ms.load_param_into_net(optimizer, saved(optimizer)) == ([], [])
