"""`Layout`, `ms.shard` and `reshard`. The dicts and the kinds of errors are MindSpore 2.10's, where it has a check."""

import pytest
from parallel_kit import run_job

import sporo as ms
from sporo import nn, ops

GRID = ms.Layout((2, 3, 4), ("dp", "sp", "mp"))


@pytest.mark.parametrize("ranks", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_with_real_ranks(ranks, tmp_path):
    run_job(tmp_path, "layouts", ranks=ranks)


def test_to_dict():
    first, second = GRID("dp", "None", ("mp", "None", "sp")), GRID("mp")
    assert first.to_dict() == {
        "device_matrix": (2, 3, 4),
        "tensor_map": (2, -1, (0, -1, 1)),
        "interleaved_parallel": False,
        "alias_name": ("dp", "sp", "mp"),
        "rank_list": list(range(24)),
    }
    assert second.to_dict()["tensor_map"] == (0,)


def test_names_and_one_process():
    from sporo.parallel.shard import Layout, shard

    assert (Layout, shard, ops.reshard) == (ms.parallel.Layout, ms.shard, ms.reshard)
    assert ms.parallel.shard is ms.shard
    x, layer = ops.ones((2, 4)), nn.Dense(4, 3, "ones", "zeros")
    assert ms.reshard(x, GRID("dp", "mp")) is x
    assert ms.shard(layer, (GRID("dp", "None"),))(x).tolist() == [[4.0] * 3] * 2
    assert ms.jit(ms.shard(ops.Add(), (GRID("dp", "mp"), ())))(x, 1).tolist() == [[2.0] * 4] * 2


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: ms.Layout([2], ("a",)), TypeError, "device_matrix must be a tuple of int"),
        (lambda: ms.Layout((2.0,), ("a",)), TypeError, "device_matrix"),
        (lambda: ms.Layout((2,), (1,)), TypeError, "alias_name"),
        (lambda: ms.Layout((2,), ("a",), (0, 1)), TypeError, "rank_list"),
        (lambda: ms.Layout((2, 2), ("a",)), ValueError, "size for each"),
        (lambda: ms.Layout((0,), ("a",)), ValueError, "positive"),
        (lambda: ms.Layout((2, 2), ("a", "a")), ValueError, "must differ"),
        (lambda: ms.Layout((2,), ("None",)), ValueError, "must differ"),
        (lambda: ms.Layout((2,), ("",)), ValueError, "must differ"),
        (lambda: ms.Layout((2,), ("a",), [2, 3]), ValueError, "each rank from 0 to 1"),
        (lambda: ms.Layout((2, 2), ("a", "interleaved_parallel")), ValueError, "not supported"),
        (lambda: GRID("tp"), ValueError, "'tp' is neither"),
        (lambda: GRID(None), ValueError, "None is neither"),
        (lambda: GRID("dp", ("mp", "dp")), ValueError, "repeated"),
        (GRID.to_dict, ValueError, "no tensor_map"),
        (lambda: ops.ReLU().shard((GRID,)), ValueError, "no tensor_map"),
        (lambda: ms.shard(ops.relu, GRID("dp")), TypeError, "must be a tuple"),
        (lambda: ms.shard(ops.relu, ((1,),), None, {"w": (1,)}), TypeError, "needs a Cell"),
        (lambda: ms.shard(nn.Dense(1, 1), None, None, [1]), TypeError, "parameter_plan"),
        (lambda: ms.reshard(ops.ones(2), (2,)), TypeError, "a Tensor and a Layout"),
        (lambda: ops.Reshard((GRID("dp"),), (GRID("dp"),), ((4,),)), ValueError, r"in_layout gives \(\(2,\),\)"),
        (lambda: ms.set_auto_parallel_context(dataset_strategy=(GRID("dp"),)), ValueError, "dataset_strategy"),
    ],
)
def test_refusals(call, kind, words):
    with pytest.raises(kind, match=words):
        call()
