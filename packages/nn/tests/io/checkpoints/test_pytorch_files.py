"""Files that PyTorch wrote, damaged ones, and ones that try to run code."""

import os
import pickle
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest

import sporo as ms
from sporo import nn
from sporo._io.exchange.converting import convert

FIXTURES = Path(__file__).parents[2] / "fixtures/pytorch"
GRID = np.arange(12.0).reshape(3, 4)
FILES = pytest.mark.parametrize("name", ["state.pt", "before_zip.pth"])


def with_pickle(path, change):
    with zipfile.ZipFile(FIXTURES / "state.pt") as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith("data.pkl") else old.read(name))
    return path


@FILES
def test_values_views_and_types(name):
    loaded = ms.load_checkpoint(FIXTURES / name)
    assert loaded.pop("notes.0") == "good"
    for kind in ("bool", "uint8", "int64", "float16", "bfloat16", "complex64"):
        np.testing.assert_array_equal(loaded.pop(f"types.{kind}").asnumpy(), GRID[0].astype(kind), strict=True)
    expected = {"model.weight": GRID, "model.bias": [1, 1, 1], "epoch": 3, "notes.2": 0.5}
    views = {"turned": GRID.T, "part": GRID[1:, ::2], "spread": [1, 1], "empty": [], "leaf": [1, 1, 1]}
    expected |= {f"views.{key}": value for key, value in views.items()}
    assert {key: value.tolist() for key, value in loaded.items()} == {
        k: np.array(v).tolist() for k, v in expected.items()
    }


@FILES
def test_it_converts_and_loads_into_a_network(name, tmp_path):
    convert(FIXTURES / name, tmp_path / "net.safetensors")
    for path in (FIXTURES / name, tmp_path / "net.safetensors"):
        ms.load_checkpoint(path, net := nn.Dense(4, 3), specify_prefix="model.")
        assert net.weight.tolist() == GRID.tolist()


def test_a_shape_is_a_tuple_and_a_huge_integer_is_named(tmp_path):
    shape = b"\x80\x02}X\x05\x00\x00\x00shapectorch\nSize\nK\x02K\x03\x86\x85Rs."
    loaded = ms.load_checkpoint(with_pickle(tmp_path / "shape.pt", lambda _: shape))
    assert {name: each.item() for name, each in loaded.items()} == {"shape.0": 2, "shape.1": 3}
    path = with_pickle(tmp_path / "seed.pt", lambda _: pickle.dumps({"seed": 2**70, "epoch": 1}, 2))
    with pytest.raises(ValueError, match="'seed' is an integer of more than 64 bits"):
        ms.load_checkpoint(path)
    assert list(ms.load_checkpoint(path, choice_func="epoch".__eq__)) == ["epoch"]


def test_a_whole_model_is_refused_by_name():
    with pytest.raises(ValueError, match=r"torch\.nn\.modules\.linear\.Linear.*state_dict"):
        ms.load_checkpoint(FIXTURES / "whole_model.pt")


@pytest.mark.parametrize("protocol", range(6))
def test_no_code_runs(protocol, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = with_pickle(tmp_path / "trap.pt", lambda _: pickle.dumps({"x": Trap()}, protocol))
    with pytest.raises(ValueError, match="plain containers"):
        ms.load_checkpoint(path)
    assert not (tmp_path / "ran").exists()


def test_sizes_are_checked_before_memory_is_taken(tmp_path):
    doubling, loop = [], []
    for _ in range(30):
        doubling = [doubling, doubling]
    loop.append(loop)
    for change, message in [
        (lambda _: pickle.dumps({"x": doubling}, 2), "times the size"),
        (lambda _: pickle.dumps({"x": loop}, 2), "nested"),
        (lambda data: data.replace(b"K\x01K\x02\x85", b"K\x01J\xff\xff\xff\x7f\x85"), "times the size"),  # the spread
        (lambda data: data.replace(b"K\x03K\x04\x86", b"K\x04K\x04\x86"), "outside its storage"),
    ]:
        with pytest.raises(ValueError, match=message):
            ms.load_checkpoint(with_pickle(tmp_path / "large.pt", change))


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("name", ["state.pt", "before_zip.pth", "the pickle"])
def test_damage_gives_values_or_an_error_that_names_the_file(name, tmp_path):
    rng, path, messages = random.Random(0), tmp_path / "damaged.pt", []

    def damaged(data):
        at = rng.randrange(len(data))
        return data[:at] if rng.random() < 0.1 else data[:at] + rng.randbytes(1) + data[at + 1 :]

    for _ in range(500):
        with_pickle(path, damaged) if name == "the pickle" else path.write_bytes(
            damaged((FIXTURES / name).read_bytes())
        )
        try:
            ms.load_checkpoint(path)
        except ValueError as error:
            messages.append(str(error))
    assert len(messages) > 100
    assert [each for each in messages if "damaged.pt" not in each] == []
