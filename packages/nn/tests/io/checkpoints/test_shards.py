"""Hugging Face's folders, written here by the safetensors library."""

import json
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import sporo as ms
from sporo import nn

ARRAYS = {
    "0.weight": np.arange(6, dtype=np.float32).reshape(2, 3),
    "0.bias": np.array([0.5, -2], ml_dtypes.bfloat16),
    "1.weight": np.array([[7, 8]], np.float16),
}
FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
PLACES = {"0.weight": FIRST, "1.weight": SECOND, "0.bias": FIRST}
INDEX = Path("hub/model.safetensors.index.json")


def write_index(places):
    INDEX.write_text(json.dumps({"metadata": {"total_size": 32}, "weight_map": places}))


@pytest.fixture(autouse=True)
def shards():
    INDEX.parent.mkdir()
    for shard in (FIRST, SECOND):
        save_file({name: ARRAYS[name] for name in ARRAYS if PLACES[name] == shard}, f"hub/{shard}", {"format": "pt"})
    write_index(PLACES)


def assert_whole(loaded):
    assert list(loaded) == sorted(ARRAYS)
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(loaded[name].asnumpy(), array, strict=True)


@pytest.mark.parametrize("path", ["hub", "hub/", Path("hub"), INDEX])
def test_shards_load_by_their_folder_or_their_index(path):
    net = nn.SequentialCell(nn.Dense(3, 2), nn.Dense(2, 1, has_bias=False))
    assert_whole(ms.load_checkpoint(path, net))
    assert net(ms.Tensor([1.0, 0, 0])).tolist() == [7 * 0.5 + 8 * 1]
    assert list(ms.load_checkpoint(path, specify_prefix="1.")) == ["1.weight"]


@pytest.mark.parametrize("name", ["model.safetensors", "adapter_model.safetensors"])
def test_a_folder_with_one_file_loads(name):
    Path("one").mkdir()
    save_file(ARRAYS, f"one/{name}")
    Path(f"one/._{name}").write_bytes(b"what macOS leaves on a stick")
    assert_whole(ms.load_checkpoint("one"))


def test_files_may_be_links_as_in_the_hubs_cache():
    Path("snapshot").mkdir()
    for number, file in enumerate(list(Path("hub").iterdir())):
        Path("snapshot", file.name).symlink_to(file.rename(f"blob{number}").absolute())
    assert_whole(ms.load_checkpoint("snapshot"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: Path("hub", SECOND).unlink(), f"lacks {SECOND}"),
        (lambda: Path("hub", FIRST).write_bytes(Path("hub", FIRST).read_bytes()[:-1]), f"Cannot load .*{FIRST}"),
        (INDEX.unlink, "has shards, but not their index"),
        (lambda: INDEX.write_text(INDEX.read_text()[:-3]), "index.json' as a safetensors index"),
        (lambda: INDEX.write_text("[]"), "no weight_map"),
        (lambda: write_index({"0.bias": 1}), "no weight_map"),
        (lambda: write_index(PLACES | {"1.weight": f"../hub/{SECOND}"}), "outside its folder"),
        (lambda: write_index(PLACES | {"1.weight": str(Path("hub", SECOND).absolute())}), "outside its folder"),
        (lambda: INDEX.write_text(INDEX.read_text().replace("0.bias", "0.weight")), "lists '0.weight' twice"),
        (lambda: save_file(ARRAYS, f"hub/{SECOND}"), f"{SECOND}.*holds '0.bias', but the index lists it in {FIRST}"),
        (lambda: write_index(PLACES | {"2.weight": SECOND}), f"lists '2.weight' in {SECOND}, which does not hold it"),
        (lambda: write_index({"0.weight": FIRST}), "holds '0.bias', but the index does not list it"),
    ],
)
def test_a_damaged_folder_is_refused_with_the_cause(damage, message):
    damage()
    with pytest.raises(ValueError, match=message):
        ms.load_checkpoint("hub")


def test_a_folder_that_does_not_say_which_weights_are_meant():
    Path("runs").mkdir()
    with pytest.raises(FileNotFoundError, match="'runs' has no .safetensors file"):
        ms.load_checkpoint("runs")
    for name in "ab":
        save_file(ARRAYS, f"runs/{name}.safetensors")
    with pytest.raises(ValueError, match="a.safetensors and b.safetensors; name one file"):
        ms.load_checkpoint("runs")


def test_a_large_tensor_is_read_straight_into_the_networks_memory():
    save_file({"weight": np.ones((1024, 1024), np.float32)}, f"hub/{FIRST}")
    write_index({"weight": FIRST})
    net = nn.Dense(1024, 1024, has_bias=False)
    tracemalloc.start()
    loaded = ms.load_checkpoint("hub", net)
    outside_the_engine = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outside_the_engine < 2**21
    assert net.weight._value.buffer is loaded["weight"]._value.buffer
