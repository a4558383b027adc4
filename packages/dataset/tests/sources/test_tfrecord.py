"""TFRecord files, written here byte by byte."""

import gzip
import struct
import zlib

import pytest

import sporo as ms
import sporo.dataset as ds


def checksum(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


def framed(data):
    length = struct.pack("<Q", len(data))
    return length + checksum(length) + data + checksum(data)


def record(i):
    lists = {b"x": (2, struct.pack("<2f", i, 0.5)), b"label": (3, bytes([0x80 + i, 2])), b"name": (1, "é".encode())}
    entries = [field(1, field(1, key) + field(2, field(kind, field(1, data)))) for key, (kind, data) in lists.items()]
    return framed(field(1, b"".join(entries)))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a.tfrecord").write_bytes(record(0) + record(1) + record(2))
    (tmp_path / "b.tfrecord").write_bytes(record(3))
    return tmp_path / "a.tfrecord"


def rows(*args, **kwargs):
    data = ds.TFRecordDataset(*args, shuffle=False, **kwargs)
    return [[cell.tolist() for cell in row] for row in data.create_tuple_iterator(output_numpy=True, num_epochs=1)]


def schema(**columns):
    made = ds.Schema()
    for name, description in columns.items():
        made.add_column(name, *description)
    return made


def test_features_schemas_and_shards(path):
    assert rows(path)[2] == [[258], [0xC3, 0xA9], [2, 0.5]]
    assert rows(path, schema(x=(ms.float32, [-1, 1]), name=(ms.string, [])))[1] == [[[1], [0.5]], "é"]
    assert rows(str(path.with_name("*.tfrecord")), None, ["label"], num_shards=2, shard_id=1) == [[[258]], [[259]]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": (ms.uint8,)}, "does not fit in uint8"),
        ({"x": (ms.int32,)}, "holds floats"),
        ({"x": (ms.float32, [3])}, "reshape"),
        ({"x": (ms.string,)}, "holds numbers"),
        ({"y": (ms.int32,)}, "'y': it is missing"),
    ],
)
def test_a_schema_that_does_not_suit(path, columns, message):
    with pytest.raises(ValueError, match=message):
        rows(path, schema(**columns))


def test_any_changed_byte_or_cut_is_an_error_that_names_the_file(path):
    whole = record(0)
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for data in [*changed, *(whole[:at] for at in range(len(whole))), framed(b"\xff")]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"a\.tfrecord"):
            rows(path)


@pytest.mark.parametrize(("kind", "compress"), [("GZIP", gzip.compress), ("ZLIB", zlib.compress)])
def test_compression(path, kind, compress):
    files, plain = str(path.with_name("*.tfrecord")), path.read_bytes()
    expected = rows(files)
    path.with_name("b.tfrecord").write_bytes(compress(record(3)))
    path.write_bytes(compress(b"") + compress(plain[:50]) + compress(plain[50:]))
    assert rows(files, compression_type=kind) == expected
    with pytest.raises(ValueError, match="pass compression_type"):
        rows(path)
    path.write_bytes(compress(plain * 3000))  # more than one piece
    assert len(ds.TFRecordDataset(path, compression_type=kind)) == 9000
    whole = compress(plain)
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(10, len(whole))]
    cut = [whole[:at] for at in range(len(whole))]
    for data in [*changed, *cut, plain, whole + b"x", compress(plain[:-1]), compress(bytes(10**6))]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"a\.tfrecord"):
            rows(path, compression_type=kind)


def test_shuffling_only_the_files_keeps_each_in_order(path):
    data = ds.TFRecordDataset(str(path.with_name("*.tfrecord")), None, ["label"], shuffle=ds.Shuffle.FILES)
    assert {tuple(label.item() - 256 for (label,) in data) for _ in range(12)} == {(0, 1, 2, 3), (3, 0, 1, 2)}


def test_a_file_that_changes_is_an_error(path):
    data = ds.TFRecordDataset(path)
    path.write_bytes(record(5) * 4)
    with pytest.raises(ValueError, match="has changed"):
        list(data)
