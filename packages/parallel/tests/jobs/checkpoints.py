"""A checkpoint of any layout loads under any other, and each file has one writer."""

import functools
import os
from pathlib import Path
from unittest import mock

from job_kit import adam, batches_for, held, mlp, model_of, own_rows, run_checks, same, same_values, values_of
from planned import pipelined, staged, with_hints

import mindspore as ms
from mindspore import nn, ops
from mindspore._io.checkpoints import saving
from mindspore.communication import get_group_size, get_rank

BATCHES = batches_for("mlp", 4)
LAYOUTS = {
    "alone": {},
    "data": {"parallel_mode": "data_parallel", "gradients_mean": True},
    "optimizer": {"parallel_mode": "data_parallel", "gradients_mean": True, "enable_parallel_optimizer": True},
    "tensor": {"parallel_mode": "semi_auto_parallel"},
    "pipeline": {"parallel_mode": "semi_auto_parallel", "pipeline_stages": 2},
}


def model_in(layout, seed=1):
    """A model, and this rank's batches."""
    ms.reset_auto_parallel_context()
    ms.set_auto_parallel_context(**LAYOUTS[layout])
    build = {"tensor": functools.partial(with_hints, "mlp"), "pipeline": functools.partial(staged, mlp, 2)}
    shards = {"alone": 1, "pipeline": get_group_size() // 2}.get(layout)
    return model_of(build.get(layout, mlp), adam, pipelined, seed), own_rows(BATCHES, shards)


def check_saving():
    for layout in list(LAYOUTS)[1:]:
        model, batches = model_in(layout)
        model.train(1, batches[:2])
        ms.save_checkpoint(model.train_network, f"{layout}-{get_group_size()}.ckpt")
    ops.Barrier()()


def check_loading():
    """Every file in the folder, some from a job of another size."""
    reference, batches = model_in("alone")
    reference.train(1, batches)
    expected, files = values_of(reference), sorted(Path().glob("*.ckpt"))
    assert len(files) >= len(LAYOUTS) - 1
    for layout in LAYOUTS:
        model, batches = model_in(layout, seed=2)
        for file in files:  # the first comes before the plan, and the others into tensors that are split
            shapes = list(map(held, model.train_network.get_parameters()))
            ms.load_checkpoint(file, model.train_network)
            assert shapes == list(map(held, model.train_network.get_parameters()))
            model.train(1, batches[2:])
            same_values(values_of(model), expected)


def check_one_writer():
    for layout in ("data", "optimizer", "pipeline"):
        model, batches = model_in(layout)
        config = ms.CheckpointConfig(keep_checkpoint_max=2, async_save=layout == "pipeline")
        shared, own = (ms.ModelCheckpoint("net", folder, config) for folder in (layout, f"{layout}/{get_rank()}"))
        with mock.patch.dict(saving.WRITERS, ckpt=mock.Mock(wraps=saving.WRITERS["ckpt"])):
            model.train(1, batches, [shared, own])
            assert saving.WRITERS["ckpt"].call_count == (4 if get_rank() else 8)
        ops.Barrier()()
        for folder in (Path(layout), Path(layout, str(get_rank()))):
            assert sorted(path.name for path in folder.iterdir() if path.is_file()) == ["net-1_3.ckpt", "net-1_4.ckpt"]
        ms.set_auto_parallel_context(**LAYOUTS[layout])
        model.train(1, batches, ms.ModelCheckpoint("timed", layout, ms.CheckpointConfig(save_checkpoint_seconds=1e-3)))


def check_direct_saves_to_one_path():
    model_in("data")
    os.makedirs("direct", exist_ok=True)
    net = nn.Dense(1, 1, get_rank() + 1, has_bias=False)
    for savers in (range(get_group_size()), [1], [0]):
        if get_rank() in savers:
            ms.save_checkpoint(net, "direct/net.ckpt")
        ops.Barrier()()
        same(ms.load_checkpoint("direct/net.ckpt")["weight"], [[savers[0] + 1]])
        ops.Barrier()()


run_checks(globals())
