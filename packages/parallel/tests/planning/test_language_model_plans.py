"""The shapes of the plans for Transformers, on devices that are not there."""

import collections
import runpy
from pathlib import Path

import pytest

import sporo as ms
from sporo import nn, parallel
from sporo._core.extension import GRADIENT, Arguments, optimize
from sporo.parallel._mesh import arranged
from sporo.parallel._planning.moves import PARTIAL, WHOLE, Replace
from sporo.parallel._planning.planner import best_partition
from sporo.parallel._planning.tracing import traced_step

Decoder = runpy.run_path(Path(__file__).parents[1] / "jobs/decoder.py")["Decoder"]
DEPTH = 2


@pytest.fixture(autouse=True)
def _automatic():
    ms.set_auto_parallel_context(parallel_mode="auto_parallel")
    yield
    ms.reset_auto_parallel_context()


def step_of(net):
    return nn.TrainOneStepCell(net, nn.Adam(net.trainable_params())).set_train()


def ids(rows, length=128):
    return ms.Tensor(shape=(rows, length), dtype=ms.int64)


def planned(net, batch, share, per_host=4):
    """On four devices, under a cap that is a share of what one device needs."""
    step = step_of(net)
    problem = traced_step(step, Arguments(batch, {}, ()), "step", arranged(4, 1, per_host))[1]
    problem.memory_cap = share * parallel.plan(step, *batch, device_num=1).peak_bytes
    return best_partition(problem)


def moves(partition, is_wanted):
    nodes = [node for node in partition.graph.nodes if isinstance(node.primitive, Replace) and is_wanted(node)]
    sent = [node.primitive for node in nodes if node.primitive.bytes_sent(*node.specs)]
    return collections.Counter((each.source, each.target, each.sides) for each in sent)


def in_forward(scope):
    return lambda node: scope in node.origin.scope and GRADIENT not in node.origin.scope


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_decoder_under_a_cap_has_two_sums_in_each_layer_and_keeps_its_kernels(is_packed):
    partition = planned(Decoder(8192, 1024, DEPTH, is_packed), (ids(1), ids(1)), 0.35)
    assert moves(partition, in_forward("/blocks/")) == {(PARTIAL, WHOLE, 4): 2 * DEPTH}
    assert max(node.outputs[0].spec.size for node in partition.graph.nodes) == 8192 * 1024 // 4
    nodes = optimize(partition.graph_of(partition.step.mesh), is_exact=False).nodes
    kernels = collections.Counter(node.primitive.name for node in nodes)
    assert [kernels[name] for name in ("Attention", "AttentionGrad", "RMSNormGrad")] == [DEPTH, DEPTH, 2 * DEPTH + 1]


def test_the_packed_heads_of_an_encoder_layer_are_split():
    layer = nn.TransformerEncoderLayer(2048, 16, 8192, 0.0, batch_first=True)
    batch = tuple(ms.Tensor(shape=(1, 64, 2048), dtype=ms.float32) for _ in range(2))
    ms.set_auto_parallel_context(full_batch=True)
    partition = planned(nn.WithLossCell(layer, nn.MSELoss()), batch, 0.35)
    assert moves(partition, in_forward("")) == {(PARTIAL, WHOLE, 4): 2}
    (attention,) = (node for node in partition.graph.nodes if node.primitive.name == "PackedAttention")
    assert attention.specs[0].shape == (3, 1, 4, 64, 128)


def test_sharded_weights_are_gathered_one_at_a_time():
    ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel")
    parallel.AutoParallel(print).hsdp(threshold=0, optimizer_level="level3")
    extras = []
    for depth in (1, 4):
        net = Decoder(1024, 1024, depth)
        plan = parallel.plan(step_of(net), ids(1, 4), ids(1, 4), device_num=4)
        weights = sum(4 * each.size for each in net.trainable_params())
        extras.append(plan.peak_bytes - weights)  # a quarter each of them, their gradients and two moments
        assert plan.kind == "sharded data parallel"
        assert plan.bytes_sent < 3 * weights * 3 / 4  # two gathers and a scatter
    largest = 4 * 2048 * 1024
    assert extras[0] < 4 * largest
    assert extras[1] - extras[0] < largest


@pytest.mark.parametrize("devices", [2, 4])
def test_no_gradient_stays_whole_where_its_few_rows_are_cheaper_to_gather(devices):
    ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel", full_batch=True)
    parallel.AutoParallel(print).hsdp(optimizer_level="level3")
    net, rows = (
        nn.SequentialCell([nn.Dense(2048, 2048) for _ in range(8)]),
        ms.Tensor(shape=(16, 2048), dtype=ms.float32),
    )
    plan = parallel.plan(step_of(nn.WithLossCell(net, nn.MSELoss())), rows, rows, device_num=devices)
    assert plan.peak_bytes < (4 * 8 / devices + 2) * 4 * 2048**2


def test_a_plan_for_two_hosts_sends_less_between_them():
    def between_halves(per_host):
        nodes = planned(Decoder(1024, 1024, 1), (ids(1), ids(1)), 0.75, per_host).graph.nodes
        sent = [(node.primitive, node.specs) for node in nodes if isinstance(node.primitive, Replace)]
        return sum(move.bytes_sent(*specs) for move, specs in sent if 0 in move.axes)

    assert between_halves(2) < 0.5 * between_halves(4)
    assert arranged(6, 1, 2).axes == (3, 2)
