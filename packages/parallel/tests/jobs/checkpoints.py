"""A checkpoint of any layout loads under any other, and each file has one writer."""

import functools
import json
import os
import pickle
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
from job_kit import adam, batches_for, held, mlp, model_of, own_rows, raises, run_checks, same, same_values, values_of
from planned import pipelined, staged, with_hints
from safetensors.numpy import load_file, save_file

import mindspore as ms
from mindspore import nn, ops
from mindspore._core.extension import deferred_data
from mindspore._io.checkpoints import saving
from mindspore.communication import get_group_size, get_rank
from mindspore.parallel import _files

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


def check_saves_hold_one_tensor_at_a_time():
    model, batches = model_in("tensor")
    model.train(1, batches[:1])
    step, values, folder, fetched = model.train_network, values_of(model), Path("streamed"), []

    def peek(tensor, real=_files.peek):
        assert sum(each() is not None for each in fetched) <= 1
        fetched.append(weakref.ref(array := real(tensor)))
        return array

    for name, in_background in [("a.ckpt", False), ("b.ckpt", True), ("c.safetensors", False), ("d.safetensors", True)]:
        with mock.patch.object(_files, "peek", peek):
            ms.save_checkpoint(step, folder / name, async_save=in_background)
        saving.background.wait()
        if get_rank() == 0:
            ms.save_checkpoint(values, folder / f"whole-{name}")
            assert (folder / name).read_bytes() == (folder / f"whole-{name}").read_bytes()
    assert len(fetched) == (0 if get_rank() else 5 * len(values))  # a checksum in a header takes a pass of its own
    if get_rank() == 0:
        same_values(load_file(folder / "c.safetensors"), values)

    def fail_halfway(path, checkpoint):
        next(iter(checkpoint.values.values())).fetch()
        raise OSError("the disk is full")

    with mock.patch.dict(saving.WRITERS, ckpt=fail_halfway), raises(OSError, "the disk is full"):
        ms.save_checkpoint(step, folder / "a.ckpt")
    same_values({name: each.asnumpy() for name, each in ms.load_checkpoint(folder / "a.ckpt").items()}, values)


def check_loaded_values_wait_in_their_file():
    model_in("tensor")
    folder, rng = Path(f"hub{get_rank()}"), np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    arrays = {f"{at}.weight": rng.normal(size=(32, 32)).astype(kind) for at, kind in enumerate(["f4", "f2", "f8"])}
    for name, array in arrays.items():
        save_file({name: array}, folder / name)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {name: name for name in arrays}}))
    net = nn.SequentialCell([nn.Dense(32, 32, has_bias=False) for _ in arrays])
    loaded = ms.load_checkpoint(folder)
    with raises(RuntimeError, "Nothing was loaded"):
        ms.load_param_into_net(net, loaded | {"2.weight": ops.ones(3)})
    assert all(each.has_init for each in net.get_parameters())
    ms.load_param_into_net(net, loaded)
    for name in arrays:
        (folder / name).unlink()
    ms.save_checkpoint(net, path := folder / "again.ckpt")
    assert all(map(deferred_data, [*net.get_parameters(), *loaded.values()]))
    for name, array in arrays.items():
        same(pickle.loads(pickle.dumps(loaded[name])), array, 0)
        same(net.parameters_dict()[name], array.astype(np.float32), 0)

    again, content = ms.load_checkpoint(path), bytearray(path.read_bytes())
    same(again["0.weight"], arrays["0.weight"], 0)
    content[-100] ^= 1
    path.write_bytes(content)
    with raises(ValueError, "again.ckpt' was overwritten in place"):
        again["2.weight"].asnumpy()
    with raises(ValueError, "CRC does not match"):
        ms.load_checkpoint(path, net)
    path.unlink()


def check_ranks_that_load_other_values_take_the_first_ones():
    def trained_from(seed):
        ms.set_auto_parallel_context(parallel_mode="stand_alone")
        ms.save_checkpoint(model_of(mlp, seed=seed).predict_network, path := f"own/{get_rank()}.ckpt")
        model, batches = model_in("tensor")
        ms.load_checkpoint(path, model.predict_network)
        model.train(1, batches[:1])
        return values_of(model)

    same_values(trained_from(5 + get_rank()), trained_from(5))


run_checks(globals())
