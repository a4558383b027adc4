"""Options, and what the package does with no other rank."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import sporo as ms
from sporo import communication, mint, nn, ops, parallel
from sporo._context.launchers import launched
from sporo.communication import CommunicationError, comm_func


@pytest.fixture(autouse=True)
def clean():
    yield
    ms.reset_auto_parallel_context()
    communication.release()


def test_a_job_of_one_starts_no_mpi():
    source = "import sys, sporo.communication as c; c.init(); print(c.get_group_size(), 'mpi4py' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "1 False\n"


def test_collectives_give_their_operand():
    communication.init()
    x = ms.Tensor([[1.0, 2.0]])
    for call in (ops.AllReduce(), ops.AllGather(), ops.ReduceScatter(), ops.AlltoAll(1, 0, 1), comm_func.broadcast):
        assert call(x).tolist() == x.tolist()
        assert ms.grad(lambda x, call=call: call(x) * 3)(x).tolist() == [[3, 3]]
    assert (mint.distributed.get_backend(), mint.distributed.get_world_size()) == ("mccl", 1)


def test_the_cells_are_their_plain_twins():
    x = ms.Tensor(np.random.default_rng(0).normal(size=(4, 3)), ms.float32)
    assert nn.SyncBatchNorm(3).set_train()(x).tolist() == nn.BatchNorm1d(3).set_train()(x).tolist()
    net = nn.Dense(3, 1).shard(((2, 1),), parameter_plan={"weight": (1, 3)})
    net.pipeline_stage = 1
    with_loss = nn.WithLossCell(parallel.AutoParallel(net), nn.MSELoss("sum"))
    assert nn.PipelineCell(with_loss, 2)(x, x[:, :1]).item() == pytest.approx(with_loss(x, x[:, :1]).item())


def test_a_sharded_operator_is_still_its_class_and_can_be_copied():
    product = ops.MatMul(transpose_b=True).shard(((2, 1), (1, 1))).shard(((1, 1), (2, 1)))
    for each in (product, copy.deepcopy(product), pickle.loads(pickle.dumps(product))):
        assert (isinstance(each, ops.MatMul), each.name, each.in_strategy) == (True, "MatMul", ((1, 1), (2, 1)))
        assert each(ops.ones((1, 3)), ops.ones((2, 3))).tolist() == [[3, 3]]
    assert ops.Add().shard(((2,), ()))(ops.ones(2), 1).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (
            {"PMI_SIZE": "4", "PMI_RANK": "3", "MPI_LOCALRANKID": "1", "MS_WORKER_NUM": "4", "RANK_ID": "3"},
            (4, 3, 1, True),
        ),
        ({"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "1"}, (2, 1, 1, True)),
        ({"SLURM_STEP_NUM_TASKS": "8", "SLURM_PROCID": "5", "SLURM_LOCALID": "1"}, (8, 5, 1, True)),
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, (1, 0, 0, False)),
        ({"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1", "WORLD_SIZE": "8", "RANK": "6"}, (8, 6, 6, False)),
    ],
)
def test_launchers_are_known_by_their_variables(variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert launched()[1:] == expected


@pytest.mark.parametrize("names", [("WORLD_SIZE", "RANK"), ("MS_WORKER_NUM", "RANK_ID")])
def test_processes_that_mpi_cannot_join_are_told_how_to_launch(names, monkeypatch):
    monkeypatch.setenv(names[0], "2")
    monkeypatch.setenv(names[1], "1")
    with pytest.raises(CommunicationError, match="sporo launch --worker_num 2"):
        communication.init()
    ms.set_auto_parallel_context(parallel_mode="data_parallel", device_num=2)
    net = nn.Dense(1, 1)
    with pytest.raises(RuntimeError, match=r"one of 2, but it has not joined the others. Call communication.init"):
        nn.TrainOneStepCell(net, nn.SGD(net.trainable_params()))(ops.ones((1, 1)))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"parallel_mode": "fast"}, "must be among"),
        ({"device_num": 8}, "sporo launch --worker_num"),
        ({"pipeline_stages": 2}, "a divisor"),
        ({"gradients_mean": "yes"}, "True or False"),
        ({"gradient_mean": True}, "closest is 'gradients_mean'"),
        ({"dataset_strategy": (2, 1)}, "number of parts"),
        ({"full_batch": True, "dataset_strategy": "data_parallel"}, "disagree"),
        ({"comm_fusion": {"allreduce": {"mode": "size"}}}, "size in MB"),
        ({"pipeline_config": {"pipeline_scheduler": "gpipe"}}, "no other schedule"),
        ({"strategy_ckpt_config": {"save_file": "x.ckpt"}}, "loads under any layout"),
    ],
)
def test_a_bad_option_sets_none(options, words):
    with pytest.raises(ValueError, match=words):
        ms.set_auto_parallel_context(**{"parameter_broadcast": True} | options)
    assert not ms.get_auto_parallel_context("parameter_broadcast")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: communication.init("hccl"), "must be 'mccl' or None"),
        (lambda: communication.init(timeout=0), "positive number"),
        (lambda: ops.MatMul().shard((2, 1)), "in_strategy must be a tuple with one tuple"),
        (lambda: nn.Dense(1, 1).shard(None, parameter_plan={"wait": (1, 1)}), "no Parameter 'wait'"),
        (lambda: setattr(nn.Dense(1, 1), "pipeline_stage", -1), "an int from 0"),
        (lambda: nn.PipelineCell(nn.Dense(1, 1), 2, {"head": 0}), r"names \['head'\]"),
        (lambda: nn.DistributedGradReducer(nn.Dense(1, 1).trainable_params())(()), "each of the 2 Parameters"),
        (lambda: parallel.plan(nn.Dense(1, 1), device_num=3, stages=2), "multiple of the 2 stages"),
        (lambda: parallel.plan(nn.Dense(2, 3).shard(((1, 1), (1,))), ops.ones((4, 2)), device_num=2), "each of 1"),
        (lambda: parallel.plan(nn.Dense(2, 3).shard(((3, 1),)), ops.ones((3, 2)), device_num=2), "divide 2 ranks"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()
