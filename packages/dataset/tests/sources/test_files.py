"""The file readers: files as people store them, and damaged ones."""

import gzip
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from dataset_helpers import encoded, picture, rows, values, write
from PIL import Image

import sporo.dataset as ds

FIXTURES = Path(__file__).parents[1] / "fixtures"
DIGITS = np.random.RandomState(0).randint(0, 256, (4, 28, 28), np.uint8)
IDX_IMAGES = struct.pack(">4i", 2051, 4, 28, 28) + DIGITS.tobytes()
IDX_LABELS = struct.pack(">2i", 2049, 4) + bytes([3, 1, 4, 1])


def cifar(*labels):
    return b"".join(bytes(label) + picture(32, 32).transpose(2, 0, 1).tobytes() for label in labels)


@pytest.mark.parametrize(
    ("dash", "ending", "pack"),
    [("-", "", bytes), (".", "", bytes), ("-", ".gz", gzip.compress), ("-", "", gzip.compress)],
)
def test_mnist(dash, ending, pack):
    for part in ("train", "t10k"):
        write(f"set/{part}-images{dash}idx3-ubyte{ending}", pack(IDX_IMAGES))
        write(f"set/{part}-labels{dash}idx1-ubyte{ending}", pack(IDX_LABELS))
    write("set/train-images-idx3-ubyte.gz", gzip.compress(IDX_IMAGES))
    [[images, labels]] = rows(ds.MnistDataset("set", "train", shuffle=False).batch(9))
    np.testing.assert_array_equal(images, DIGITS[..., None], strict=True)
    np.testing.assert_array_equal(labels, np.uint32([3, 1, 4, 1]), strict=True)
    assert len(ds.FashionMnistDataset("set")) == 8
    assert [int(y) for _, y in rows(ds.MnistDataset("set", sampler=ds.PKSampler(2)))] == [1, 1, 3, 3, 4, 4]


@pytest.mark.parametrize("count", [3, 5, 10**6, 2**31 - 1, -1])
def test_a_wrong_idx_header_is_refused(count):
    write("set/train-images-idx3-ubyte", struct.pack(">4i", 2051, count, 28, 28) + DIGITS.tobytes())
    write("set/train-labels-idx1-ubyte", IDX_LABELS)
    with pytest.raises(RuntimeError, match="train-images-idx3-ubyte"):
        ds.MnistDataset("set")


def test_cifar():
    write("10/data_batch_1.bin", cifar([9], [0]))
    write("10/test_batch.bin", cifar([5]))
    write("100/train.bin", cifar([19, 99]))
    assert [row[1] for row in values(ds.Cifar10Dataset("10", shuffle=False))] == [9, 0, 5]
    assert values(ds.Cifar10Dataset("10", "test")) == [[picture(32, 32).tolist(), 5]]
    assert values(ds.Cifar100Dataset("100").project(["coarse_label", "fine_label"])) == [[19, 99]]
    write("pickled/data_batch_1", b"\x80\x02")
    with pytest.raises(RuntimeError, match="binary"):
        ds.Cifar10Dataset("pickled")


def test_image_folders():
    colour = Image.new("RGB", (12, 8), (200, 40, 90))
    kinds = [
        ("L", "JPEG"),
        ("CMYK", "JPEG"),
        ("RGB", "JPEG"),
        ("RGBA", "PNG"),
        ("P", "PNG"),
        ("LA", "PNG"),
        ("1", "BMP"),
    ]
    paths = [write(f"照片/chat é/{i}.JPG", encoded(colour.convert(mode), kind)) for i, (mode, kind) in enumerate(kinds)]
    write("照片/猫/inner/deep.png", encoded(np.full((8, 12), 0x8040, np.uint16)))
    for junk in (".DS_Store", ".cache/1.png", "猫/._1.png", "猫/Thumbs.db", "猫/notes.txt", "__MACOSX/1.png"):
        write(f"照片/{junk}", bytes(9))
    data = ds.ImageFolderDataset("照片", shuffle=False, decode=True)
    *found, (deep, label) = rows(data)
    assert (data.get_class_indexing(), label, label.dtype) == ({"chat é": 0, "猫": 1}, 1, np.int32)
    np.testing.assert_array_equal(deep, np.full((8, 12, 3), 0x80))
    for (image, _), path in zip(found, paths, strict=True):
        np.testing.assert_allclose(image, np.asarray(Image.open(path).convert("RGB")), atol=1)
    assert len(ds.ImageFolderDataset("照片", extensions=[".jpg"])) == 7
    assert [row[1] for row in values(ds.ImageFolderDataset("照片", class_indexing={"猫": 7}))] == [7]


def claiming_huge_size(kind):
    data = bytearray(encoded(picture(), kind))
    if kind == "JPEG":
        at = data.index(b"\xff\xc0") + 5
        data[at : at + 4] = struct.pack(">2H", 65000, 65000)
    else:
        data[16:24] = struct.pack(">2I", 65000, 65000)
        data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.parametrize("step", [ds.vision.Decode(), ds.vision.RandomCropDecodeResize(4), [ds.vision.Decode(), abs]])
@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<html>",
        encoded(picture())[:99],
        encoded(picture(), "JPEG")[:-99],
        *map(claiming_huge_size, ["JPEG", "PNG"]),
    ],
    ids=["empty", "html", "cut png", "cut jpeg", "huge jpeg", "huge png"],
)
def test_a_bad_image_is_named(content, step):
    write("set/a/good.png", encoded(picture()))
    write("set/a/wrong.jpg", content)
    with pytest.raises(RuntimeError, match=r"wrong\.jpg"):
        rows(ds.ImageFolderDataset("set").shuffle(2).map(step))


@pytest.mark.parametrize(
    "name",
    ["train-images-idx3-ubyte", "train-labels-idx1-ubyte.gz", "test.bin", "rows.mindrecord", "rows.mindrecord.db"],
)
def test_fuzzed_files_load_or_give_an_error_that_names_them(name):
    shutil.copytree(FIXTURES, "set")
    write("set/train-images-idx3-ubyte", IDX_IMAGES)
    write("set/train-labels-idx1-ubyte.gz", gzip.compress(IDX_LABELS, mtime=0))
    write("set/test.bin", cifar([1, 2]))
    path, generator, refused = Path("set", name), np.random.default_rng(0), 0
    load = {"tra": ds.MnistDataset, "tes": ds.Cifar100Dataset, "row": lambda _: ds.MindDataset("set/rows.mindrecord")}
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    places = np.flatnonzero(whole)[: 1500 if name.startswith("rows") else 12]  # not padding or pixels
    for turn in range(150):
        damaged = whole.copy()
        damaged[generator.choice(places, 2)] = generator.integers(256, size=2)
        path.write_bytes(damaged[: generator.integers(len(whole))] if turn % 3 == 0 else damaged)
        try:
            rows(load[name[:3]]("set"))
        except RuntimeError as error:
            assert name.removesuffix(".db") in str(error)
            refused += 1
    assert refused >= 50
