"""Converters, whose files are read back."""

import io
import os

import numpy as np
import pytest
from dataset_helpers import write
from named_cases import idx, noise
from PIL import Image

from sporo import mindrecord


def records(path):
    return list(mindrecord.FileReader(path).get_next())


def pixels(record):
    return np.array(Image.open(io.BytesIO(record.pop("data"))))


def test_mnist():
    for part in ("train", "t10k"):
        write(f"{part}-images-idx3-ubyte", idx(noise(part, 1, 28, 28)))
        write(f"{part}-labels-idx1-ubyte", idx(np.array([len(part)], np.uint8)))
    assert mindrecord.MnistToMR(".", "out").transform() == mindrecord.SUCCESS != mindrecord.FAILED
    for name, part in (("train", "train"), ("test", "t10k")):
        (record,) = records(f"out_{name}.mindrecord")
        np.testing.assert_array_equal(pixels(record), noise(part, 28, 28))
        assert record == {"label": len(part)}


@pytest.mark.parametrize(
    ("kind", "train", "labels"),
    [("Cifar10ToMR", "data_batch_1", {"label": 6}), ("Cifar100ToMR", "train", {"coarse_label": 6, "fine_label": 70})],
)
def test_cifar(kind, train, labels):
    for part in (train, "test"):
        write(f"{part}.bin", (bytes(labels.values()) + noise(part, 3, 32, 32).tobytes()) * 2)
    getattr(mindrecord, kind)(".", "out").transform(list(labels))
    for name, part in (("out", train), ("out_test", "test")):
        _, record = records(name)
        np.testing.assert_array_equal(pixels(record), noise(part, 3, 32, 32).transpose(1, 2, 0))
        assert record == {"id": 1, **labels}


def test_imagenet():
    for path in ("in/n1/a.JPEG", "in/n1/._a.JPEG", "in/n1/notes.txt", "in/n2/b.jpg"):
        write(path, path)
    mindrecord.ImageNetToMR(write("map.txt", "n2 0\r\nn1 7\r\n"), "in", "out").transform()
    expected = [(0, "in/n2/b.jpg"), (7, "in/n1/a.JPEG")]
    assert records("out") == [{"label": label, "image": path.encode(), "file_name": path} for label, path in expected]
    with pytest.raises(ValueError, match=r"map\.txt, line 2.*n3 does not exist"):
        mindrecord.ImageNetToMR(write("map.txt", "n1 0\nn3 1"), "in", "other").transform()
    assert not os.path.exists("other")
