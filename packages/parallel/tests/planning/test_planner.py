"""Plans for devices that are not there."""

import functools
import itertools
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sporo as ms
from sporo import _native, nn, parallel
from sporo._core.graph.signature import Arguments
from sporo.common import initializer as I
from sporo.communication._primitives import Exchange
from sporo.parallel._mesh import Layout, Mesh
from sporo.parallel._planning import solver
from sporo.parallel._planning.planner import best_partition
from sporo.parallel._planning.tracing import traced_step
from sporo.parallel._split import link_of, place


def shaped(*shape, dtype=ms.float32):
    return ms.Tensor(shape=shape, dtype=dtype)


def lenet():
    net = nn.SequentialCell(
        [nn.Conv2d(1, 6, 5, pad_mode="valid"), nn.ReLU(), nn.MaxPool2d(2, 2), nn.Conv2d(6, 16, 5, pad_mode="valid")]
        + [nn.ReLU(), nn.MaxPool2d(2, 2), nn.Flatten(), nn.Dense(400, 120), nn.ReLU(), nn.Dense(120, 10)]
    )
    return ms.Model(net, nn.CrossEntropyLoss(), nn.Momentum(net.trainable_params(), 0.1, 0.9))


def wide(width, depth=4, wrap=lambda cell: cell):
    net = nn.SequentialCell([nn.Dense(width, width, activation="relu") for _ in range(depth)])
    for stage, layer in enumerate(net):
        layer.pipeline_stage = stage
    return ms.Model(wrap(nn.WithLossCell(net, nn.MSELoss())), optimizer=nn.Adam(net.trainable_params()))


@pytest.mark.parametrize("devices", [2, 6, 8, 64])
def test_a_small_cnn_is_data_parallel(devices):
    model = lenet()
    plan = parallel.plan(model, shaped(32, 1, 32, 32), shaped(32, dtype=ms.int32), device_num=devices)
    assert plan.kind == "data parallel"
    weights = sum(4 * each.size for each in model.trainable_params())
    assert plan.bytes_sent == pytest.approx(2 * weights * (devices - 1) / devices, rel=1e-3)  # one ring all-reduce
    assert re.search(rf"\n7 +batch / {devices} +[\d.]+ KiB +7.weight +\(120, 400\) +all\n", str(plan))
    assert not model.train_network.training


@pytest.mark.parametrize("devices", [8, 64])
def test_a_model_too_large_for_this_machine_is_planned_without_being_made(devices):
    model, before = wide(65536), _native.memory_stats()["in_use"]
    state = 3 * 4 * 4 * 65536**2
    plan = parallel.plan(model, shaped(8, 65536), shaped(8, 65536), device_num=devices, memory_cap=2 * state / devices)
    assert plan.kind == "tensor parallel"
    assert all(np.prod(parts) == devices for name, parts in plan.parts.items() if name.endswith("weight"))
    assert state / devices < plan.peak_bytes <= 2 * state / devices
    assert plan.bytes_sent < state / 100
    assert _native.memory_stats()["in_use"] - before < 2**20
    assert all(each.has_init for each in model.trainable_params())


def test_the_batch_and_the_cap_decide():
    def plan(rows, cap=None):
        return parallel.plan(wide(1024), shaped(rows, 1024), shaped(rows, 1024), device_num=2, memory_cap=cap)

    assert plan(4).kind == "tensor parallel"  # gradients would be far more to send than activations
    free = plan(1024)
    assert free.kind == "data parallel"
    capped = plan(1024, 0.85 * free.peak_bytes)
    assert capped.peak_bytes <= 0.85 * free.peak_bytes
    with pytest.raises(MemoryError, match=r"under 1 MiB, its memory or max_device_memory. The smallest .* needs \d+"):
        plan(1024, 2**20)


@pytest.mark.parametrize("stage", range(4))
def test_a_stage_alternates_forward_and_backward(stage):
    step = wide(8, wrap=functools.partial(nn.PipelineCell, micro_size=6)).train_network
    mesh = Mesh((), 4, stage)
    problem = traced_step(step, Arguments((shaped(12, 8), shaped(12, 8)), {}, ()), "step", mesh)[1]
    nodes = best_partition(problem).graph_of(mesh).nodes
    scopes = [node.origin.scope for node in nodes if node.primitive.name == "MatMul"]
    turns = [("B" if "gradient" in scope else "F") + re.search(r"micro-batch (\d)", scope)[1] for scope in scopes]
    ahead = 4 - stage
    steady = [turn for i in range(6) for turn in [f"B{i}", *[f"F{i + ahead}"] * (i + ahead < 6)]]
    assert [turn for turn, _ in itertools.groupby(turns)] == [f"F{i}" for i in range(ahead)] + steady
    assert all(f"stage {stage}" in scope for scope in scopes)
    sent = [var.spec.shape for node in nodes if isinstance(node.primitive, Exchange) for var in node.inputs]
    assert sent.count((2, 8)) == 6 * (1 + (0 < stage < 3))
    assert (8, 8) not in sent


def test_more_micro_batches_hold_no_more_activations():
    def peak(count):
        model = wide(64, 2, functools.partial(nn.PipelineCell, micro_size=count))
        plan = parallel.plan(model, shaped(512 * count, 64), shaped(512 * count, 64), device_num=2, stages=2)
        assert (plan.kind, plan.stages["moment1.1.weight"]) == ("pipeline parallel", 1)
        return plan.peak_bytes - 3 * 512 * count * 64 * 4  # less the two columns, and the last stage's copy of one

    assert peak(12) - peak(6) < 512 * 64 * 4  # one activation


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 3), min_size=2, max_size=6), st.integers(0, 2**32))
def test_the_solver_finds_the_least_cost(sizes, seed):
    rng = np.random.default_rng(seed)
    own = [rng.random(size) for size in sizes]
    pairs = [(a, b, rng.random((sizes[a], sizes[b]))) for a, b in itertools.permutations(range(len(sizes)), 2)][::2]

    def cost(picks):
        return sum(map(np.take, own, picks)) + sum(table[picks[a], picks[b]] for a, b, table in pairs)

    least = min(map(cost, itertools.product(*map(range, sizes))))
    assert cost(solver.cheapest_choices(own, pairs)) == pytest.approx(least)


def test_the_solver_copes_with_a_tangle():
    agree = 1 - np.eye(4)
    pairs = [(a, b, agree) for a, b in itertools.combinations(range(24), 2)]
    assert solver.cheapest_choices([np.array([0.2, 0.1, 0, 0.3])] * 24, pairs) == [2] * 24


@pytest.mark.parametrize(
    "init",
    ["ones", "uniform", "he_normal", I.TruncatedNormal(1.0, 0.0, -1.0, 1.0), I.TruncatedNormal(1.0, 0.0, 1.0, 2.0)],
)
@pytest.mark.parametrize("shape", [(4, 6), (600, 400)])
def test_a_rank_makes_only_its_own_part_and_the_same_values(init, shape):
    def fresh():
        ms.set_seed(3)
        return ms.Parameter(I.initializer(init, shape))

    whole, (rows, columns) = fresh().asnumpy(), np.divide(shape, 2).astype(int)
    for rank in range(4):
        place(weight := fresh(), Layout(Mesh((2, 2), 1, rank), (0, 1)))
        assert link_of(weight).part._link is not None
        top, left = rank // 2 * rows, rank % 2 * columns
        assert np.array_equal(link_of(weight).part.asnumpy(), whole[top : top + rows, left : left + columns])


def test_making_a_part_takes_little_more_memory_than_the_part():
    place(weight := ms.Parameter(I.initializer("truncated_normal", (2048, 2048))), Layout(Mesh((8,)), (1,)))
    tracemalloc.start()
    link_of(weight).part.asnumpy()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * weight.size / 3
