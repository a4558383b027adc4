"""Checkpoint files, against those that MindSpore saved and against damage."""

import contextlib
import json
import os
import random
import re
import resource
import struct
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from sporo._io.formats import Checkpoint, ckpt, read_ckpt, read_safetensors, replacing, write_ckpt, write_safetensors
from sporo._io.protobuf import bytes_field, int_field, varint

FIXTURES = Path(__file__).parents[1] / "fixtures/mindspore"
READ = {".ckpt": read_ckpt, ".safetensors": read_safetensors}
WRITE = {".ckpt": write_ckpt, ".safetensors": write_safetensors}
SAMPLE = {
    "weight": np.arange(6, dtype=np.float32).reshape(2, 3),
    "half": np.array([1.5, -2], ml_dtypes.bfloat16),
    "mask": np.array([True, False]),
    "step": np.array(7),
    "nothing": np.zeros((0, 3), np.float32),
    "note": "größe 模型",
}


def read(path, *arguments):
    return READ[path.suffix](path, *arguments)


def write(path, *arguments):
    WRITE[path.suffix](path, Checkpoint(*arguments))


def exactly(values):
    def describe(array):
        return array.dtype.name, array.shape, array.astype(array.dtype.name).tobytes()

    return {name: value if isinstance(value, str) else describe(value) for name, value in values.items()}


def refused(path, reason=""):
    return pytest.raises(ValueError, match=f"{re.escape(str(path))}.*{reason}")


def entry(name, dims, type_name, content):
    tensor = b"".join(int_field(1, size) for size in dims) + bytes_field(2, type_name) + bytes_field(3, content)
    return bytes_field(1, bytes_field(1, name) + bytes_field(2, tensor))


@pytest.fixture(params=list(READ))
def path(request, tmp_path):
    return tmp_path / f"model{request.param}"


@pytest.mark.parametrize("name", ["cnn.ckpt", "cnn.safetensors", "mlp_crc.ckpt", "dtypes.ckpt", "adam-1_3.ckpt"])
def test_reads_what_mindspore_saved(name):
    loaded, expected = read(FIXTURES / name), np.load(FIXTURES / f"{name}.npz")
    types = json.loads((FIXTURES / f"{name}.json").read_text())
    assert (loaded.values.keys(), loaded.random_state, loaded.crc) == (types.keys(), None, "crc" in name)
    for key, value in loaded.values.items():
        if types[key]["type"] != "str":
            assert (value.dtype.name, list(value.shape)) == (types[key]["type"].lower(), types[key]["shape"])
        assert np.asarray(value).astype(expected[key].dtype).tolist() == expected[key].tolist()


@pytest.mark.parametrize("name", ["cnn.ckpt", "dtypes.ckpt", "adam-1_3.ckpt"])
def test_after_its_header_a_file_has_the_bytes_that_mindspore_writes(name, tmp_path):
    write_ckpt(tmp_path / name, read_ckpt(FIXTURES / name))
    theirs = (FIXTURES / name).read_bytes()
    header = b"\xc2\x3e\x0c\x08\x01\x12\x08" + struct.pack("<Q", 15 + len(theirs))
    assert (tmp_path / name).read_bytes() == header + theirs


DTYPES = arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.unsigned_integer_dtypes() | arrays.floating_dtypes()
ARRAYS = arrays.arrays(DTYPES | st.just("complex64"), arrays.array_shapes(min_dims=0, min_side=0, max_side=4))
VALUES = ARRAYS | ARRAYS.map(np.transpose) | st.text().filter(lambda text: not text.endswith("\0"))
INT64 = st.integers(-(2**63), 2**63 - 1)


@pytest.mark.parametrize("suffix", list(READ))
@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.dictionaries(st.text(), VALUES, max_size=4), st.none() | st.tuples(INT64, INT64))
def test_round_trip(tmp_path_factory, suffix, values, random_state):
    path = tmp_path_factory.getbasetemp() / f"round_trip{suffix}"
    write(path, values, random_state)
    loaded = read(path)
    assert (exactly(loaded.values), loaded.random_state) == (exactly(values), random_state)
    assert all(isinstance(value, str) or value.flags.writeable for value in loaded.values.values())


def test_a_filter_picks_values(path):
    write(path, SAMPLE)
    assert exactly(read(path).values) == exactly(SAMPLE)
    assert set(read(path, lambda name: name.startswith("n")).values) == {"nothing", "note"}


def test_a_large_tensor_is_written_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(ckpt, "PIECE_SIZE", 16)
    write(tmp_path / "a.ckpt", SAMPLE)
    content = SAMPLE["weight"].tobytes()
    pieces = [entry(b"weight", (2, 3), b"Float32", piece) for piece in (content[:16], content[16:])]
    assert b"".join(pieces) in (tmp_path / "a.ckpt").read_bytes()
    assert exactly(read(tmp_path / "a.ckpt").values) == exactly(SAMPLE)


def test_reads_packed_dims_old_scalars_and_unknown_fields(tmp_path):
    packed = bytes_field(1, varint(1) + varint(200)) + bytes_field(2, b"UInt8") + bytes_field(3, bytes(200))
    entries = bytes_field(1, bytes_field(1, b"a") + bytes_field(2, packed)) + entry(b"b", [0], b"Int8", b"\5")
    (tmp_path / "a.ckpt").write_bytes(int_field(9, 1) + entries)
    expected = {"a": np.zeros((1, 200), np.uint8), "b": np.array(5, np.int8)}
    assert exactly(read(tmp_path / "a.ckpt").values) == exactly(expected)


def test_content_that_looks_like_a_checksum_is_content(tmp_path):
    values = {"bytes": np.frombuffer(b"crc_num" + bytes(10), np.uint8)}
    write(tmp_path / "a.ckpt", values)
    assert exactly(read(tmp_path / "a.ckpt").values) == exactly(values)


@pytest.mark.parametrize(("name", "crc"), [("a.ckpt", False), ("a.ckpt", True), ("a.safetensors", False)])
def test_every_cut_is_refused(tmp_path, name, crc):
    path = tmp_path / name
    write(path, SAMPLE, (1, 2), crc)
    assert read(path).crc == crc
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with refused(path):
            read(path)


def test_no_changed_bit_of_a_safetensors_file_changes_what_is_loaded(tmp_path):
    path = tmp_path / "a.safetensors"
    write(path, SAMPLE | {"signed": np.int8([-1])}, (1, 2))
    whole, want = path.read_bytes(), exactly(read(path).values)
    edits = [whole.replace(*pair) for pair in [(b"[2,3]", b"[3,2]"), (b'"I8"', b'"U8"'), (b'"F32"', b'"I32"')]]
    edits += [whole[:at] + bytes([byte ^ bit]) + whole[at + 1 :] for at, byte in enumerate(whole) for bit in (1, 4)]
    for content in edits:
        path.write_bytes(content)
        with contextlib.suppress(ValueError):
            loaded = read(path)
            assert (exactly(loaded.values), loaded.random_state) == (want, (1, 2))


def test_with_a_crc_every_changed_byte_is_refused(tmp_path):
    path = tmp_path / "a.ckpt"
    write(path, SAMPLE, (1, 2), True)
    whole = path.read_bytes()
    for position, byte in enumerate(whole):
        path.write_bytes(whole[:position] + bytes([byte ^ 0x10]) + whole[position + 1 :])
        with refused(path):
            read(path)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"\x0a" + varint(2**40) + bytes(64), "claims 1099511627776 bytes"),
        (entry(b"w", [2**40, 2**40], b"Float32", bytes(4)), "'w' claims"),
        (entry(b"w", [0, 2**62], b"Float32", b""), "'w' claims"),
        (entry(b"w", [-1, -1], b"Int8", bytes(1)), "'w' claims"),
        (entry(b"w", [1] * 65, b"Int8", bytes(1)), "64 axes"),
        (entry(b"w", [2], b"Int4", bytes(1)), "Int4"),
        (entry(b"w", [1], b"Bool", b"\2"), "neither 0 nor 1"),
        (entry(b"w", [2], b"Int8", b"a") + entry(b"w", [2], b"UInt8", b"b"), "two different values"),
        (bytes_field(1000, int_field(1, 3)), "version is 3"),
        (b"version https://git-lfs.github.com/spec/v1\n", "another kind"),
    ],
)
def test_a_bad_ckpt_is_explained(tmp_path, content, reason):
    (tmp_path / "a.ckpt").write_bytes(content)
    with refused(tmp_path / "a.ckpt", reason):
        read(tmp_path / "a.ckpt")


@pytest.mark.parametrize(
    ("dtype", "shape", "size"),
    [("F32", [2**40], 2**42), ("F32", [0, 2**62], 0), ("F8_E4M3", [0], 0), ("U8", [0] * 65, 0)],
)
def test_a_bad_safetensors_file_is_refused(tmp_path, dtype, shape, size):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}).encode()
    (tmp_path / "a.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    with refused(tmp_path / "a.safetensors"):
        read(tmp_path / "a.safetensors")


def test_fuzzed_files_load_or_are_refused_by_name(path):
    write(path, SAMPLE, (1, 2))
    originals, dice, refusals = [path.read_bytes(), (FIXTURES / f"cnn{path.suffix}").read_bytes()], random.Random(0), 0
    for _ in range(1500):
        content = bytearray(dice.choice(originals))
        for _ in range(dice.randint(1, 3)):
            start, size = dice.randrange(len(content)), dice.randint(1, 3)
            content[start : start + dice.choice([0, size, size, size])] = dice.randbytes(size)
        path.write_bytes(content)
        try:
            read(path)
        except ValueError as error:
            assert str(path) in str(error)
            refusals += 1
    assert 0 < refusals < 1500


def test_a_missing_file_or_folder_is_named(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        read(path)
    with pytest.raises(FileNotFoundError, match=f"absent/{path.name}'"):
        write(path.parent / "absent" / path.name, SAMPLE)


@contextlib.contextmanager
def files_limited_to(size):
    """Makes a write fail part of the way, as a full disk does."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path):
    write(path, SAMPLE)
    before = path.read_bytes()
    with pytest.raises(OSError, match=path.name), files_limited_to(2**16):
        write(path, {"large": np.ones(2**16)})
    with pytest.raises(TypeError, match="'bad'"):
        write(path, {"good": np.ones(2), "bad": np.array([None])})
    with pytest.raises(KeyboardInterrupt), replacing(path):
        raise KeyboardInterrupt
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


def test_saving_keeps_links_and_permissions(path):
    write(path, {})
    (path.parent / "plain").touch()
    assert path.stat().st_mode == (path.parent / "plain").stat().st_mode
    path.chmod(0o400)  # as MindSpore leaves its files
    link = path.with_stem("latest")
    link.symlink_to(path)
    write(link, SAMPLE)
    assert link.is_symlink()
    assert (path.stat().st_mode & 0o777, read(path).values.keys()) == (0o400, SAMPLE.keys())


def test_a_safetensors_crc_is_mindspores_and_catches_damage(tmp_path):
    path, theirs = tmp_path / "a.safetensors", (FIXTURES / "crc.safetensors").read_bytes()
    WRITE[path.suffix](path, read(FIXTURES / "crc.safetensors"))
    assert re.search(rb'"crc_num":"\d+"', theirs)[0] in path.read_bytes()
    path.write_bytes(theirs[:-1] + b"\xff")
    with refused(path, "CRC"):
        read(path, lambda name: False)


MEASURE_PEAK = """
import re, sys
from sporo._io import formats as _formats
values = getattr(_formats, sys.argv[1])(sys.argv[2]).values
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], values["weight"][-1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_loading_a_gigabyte_needs_little_more(path):
    weight = np.zeros(250_000_000, np.float32)
    weight[-1] = 3
    write(path, {"weight": weight}, None, path.suffix == ".ckpt")
    output = subprocess.check_output([sys.executable, "-c", MEASURE_PEAK, READ[path.suffix].__name__, path], text=True)
    path.unlink()
    peak_kib, last = output.split()
    assert int(peak_kib) * 1024 < 1.2e9
    assert last == "3.0"


def test_safetensors_are_laid_out_as_the_library_does(tmp_path):
    """The library orders its metadata at random, so there is only one key."""
    kinds = [*"?bhilBHILefdF", ml_dtypes.bfloat16]
    rng = np.random.default_rng(0)
    for count in (0, 1, 5, 60):
        names = ["".join(rng.choice(list('ab.é"\\\n\x01\x7f😀'), 3)) for _ in range(count)]
        shapes = [rng.integers(0, 4, rng.integers(3)) for _ in names]
        arrays = {
            name: np.array(rng.integers(0, 99, shape)).astype(kinds[rng.integers(len(kinds))])
            for name, shape in zip(names, shapes, strict=True)
        }
        write_safetensors(tmp_path / "ours", Checkpoint(arrays, crc=False))
        assert (tmp_path / "ours").read_bytes() == safetensors.numpy.save(arrays, {"format": "ms"})
