"""MNIST (IDX) and CIFAR files. They are small, so they are read whole and checked when the dataset is made."""

from __future__ import annotations

import gzip
import math
import os
import re
import struct
import zlib
from typing import Any

import numpy as np

from .. import _arguments as arguments
from .._arguments import DataError
from .._engine.block import Array
from .._engine.reading import ArrayTable, Table
from .._samplers import choose_sampler
from .file_dataset import FileDataset
from .files import is_hidden

__all__ = ["Cifar10Dataset", "Cifar100Dataset", "FashionMnistDataset", "KMnistDataset", "MnistDataset"]

MAX_IDX_BYTES = 2**32
READ_BYTES = 1 << 20
IDX_IMAGES = re.compile(r"(.*(train|t10k|test).*)-images[-.]idx3-ubyte(\.gz)?", re.IGNORECASE)
IDX_TYPES = {"u1": 8, ">i4": 12}
CIFAR_PIXELS = 3 * 32 * 32


class PackedImages(FileDataset):
    """A standard set of small images, with a training part and a test part."""

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
        **kwargs: Any,
    ) -> None:
        call = type(self).__name__
        if usage not in (None, "train", "test", "all"):
            raise ValueError(f"{call}: usage must be 'train', 'test' or 'all', not {usage!r}.")
        sampler = choose_sampler(call, sampler, num_samples, shuffle, num_shards, shard_id)
        folder = arguments.folder(call, dataset_dir)
        files = {name: os.path.join(folder, name) for name in sorted(os.listdir(folder)) if not is_hidden(name)}
        table = self._load(folder, files, usage or "all")
        super().__init__(table, sampler, num_parallel_workers, {"cache": cache, **kwargs})

    def _load(self, folder: str, files: dict[str, str], usage: str) -> Table:
        raise NotImplementedError


class MnistDataset(PackedImages):
    """The MNIST digits, from the IDX files in `dataset_dir`. Nothing is downloaded.

    The columns are `image`, uint8 of shape (28, 28, 1), and `label`, a uint32 from 0 to 9. `usage="train"` reads
    `train-images-idx3-ubyte` and `train-labels-idx1-ubyte`, "test" the pair that starts with `t10k`, and the default
    reads both. The files may be gzipped, and are held in memory.

    The rows are shuffled unless `shuffle=False`, and `num_samples` limits their number. `num_shards` and `shard_id`
    give each process of a job its own share. A `sampler` chooses the rows in place of all these.

    >>> import struct
    >>> from pathlib import Path
    >>> Path("mnist").mkdir(exist_ok=True)  # with one blank image of a 7, in place of the real files
    >>> _ = Path("mnist/train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, 1, 28, 28) + bytes(28 * 28))
    >>> _ = Path("mnist/train-labels-idx1-ubyte").write_bytes(struct.pack(">2IB", 2049, 1, 7))
    >>> [(image.shape, label.item()) for image, label in ds.MnistDataset("mnist", usage="train")]
    [((28, 28, 1), 7)]
    """

    def _load(self, folder: str, files: dict[str, str], usage: str) -> Table:
        parts: dict[str, str] = {}
        for name, path in files.items():
            match = IDX_IMAGES.fullmatch(name)
            if match and usage in ("all", "train" if match[2].lower() == "train" else "test"):
                parts.setdefault(match[1], path)  # a file beside its own .gz counts once
        if not parts:
            example = "t10k" if usage == "test" else "train"
            raise DataError(f"{folder} has no IDX file for usage {usage!r}, such as {example}-images-idx3-ubyte.")
        images, labels = [], []
        for prefix, path in parts.items():
            pattern = re.compile(re.escape(prefix) + r"-labels[-.]idx1-ubyte(\.gz)?", re.IGNORECASE)
            label_path = next((files[name] for name in files if pattern.fullmatch(name)), None)
            if label_path is None:
                raise DataError(f"{path} has no {prefix}-labels-idx1-ubyte beside it.")
            images.append(read_idx(path, 3))
            labels.append(read_idx(label_path, 1))
            if len(images[-1]) != len(labels[-1]):
                raise DataError(f"{path} has {len(images[-1])} images, but {label_path} has {len(labels[-1])} labels.")
            if images[-1].shape[1:] != images[0].shape[1:]:
                raise DataError(f"{path} has images of {images[-1].shape[1:]}, the others {images[0].shape[1:]}.")
        image = images[0] if len(images) == 1 else np.concatenate(images)
        label = np.concatenate(labels).astype(np.uint32)
        return ArrayTable({"image": image[..., None], "label": label}, label)


class FashionMnistDataset(MnistDataset):
    """The Fashion-MNIST pictures of clothes, from the IDX files in `dataset_dir`. Nothing is downloaded.

    The columns are `image`, uint8 of shape (28, 28, 1), and `label`, a uint32 from 0 to 9. `usage` is "train", "test"
    or "all", the default. The rows are shuffled unless `shuffle=False`. The names of the files and the other arguments
    are those of `MnistDataset`.

    >>> import struct
    >>> from pathlib import Path
    >>> Path("fashion").mkdir(exist_ok=True)  # with one blank image of class 3, in place of the real files
    >>> _ = Path("fashion/t10k-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, 1, 28, 28) + bytes(28 * 28))
    >>> _ = Path("fashion/t10k-labels-idx1-ubyte").write_bytes(struct.pack(">2IB", 2049, 1, 3))
    >>> [(image.shape, label.item()) for image, label in ds.FashionMnistDataset("fashion", usage="test")]
    [((28, 28, 1), 3)]
    """


class KMnistDataset(MnistDataset):
    """Kuzushiji-MNIST, which has the same files and columns as MNIST."""


def read_idx(path: str, rank: int, dtype: str = "u1") -> Array:
    """Memory grows with the bytes that are really there, never with what the header claims."""
    if os.path.isdir(path):  # some archive tools unpack each file into a folder of its own
        inner = [name for name in os.listdir(path) if not is_hidden(name)]
        path = os.path.join(path, inner[0]) if len(inner) == 1 else path
    try:
        with open(path, "rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            header = file.read(4 + 4 * rank)
            if len(header) < 4 + 4 * rank or header[:4] != bytes([0, 0, IDX_TYPES[dtype], rank]):
                raise DataError(
                    f"{path} is not an IDX file of {rank}-d {np.dtype(dtype).name}: it starts with {header[:8]!r}."
                )
            shape = struct.unpack(f">{rank}I", header[4:])
            if not 0 < (size := math.prod(shape) * np.dtype(dtype).itemsize) <= MAX_IDX_BYTES:
                raise DataError(f"{path} claims the shape {shape}; an IDX file may hold from 1 byte to 4 GiB.")
            data = bytearray()
            while len(data) <= size and (chunk := file.read(READ_BYTES)):
                data += chunk
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} cannot be read: {error}") from None
    if len(data) != size:
        found = f"only {len(data)}" if len(data) < size else "more"
        raise DataError(f"{path} is damaged: the shape {shape} needs {size} bytes, but it holds {found}.")
    return np.frombuffer(data, dtype).reshape(shape)


class Cifar10Dataset(PackedImages):
    """The CIFAR-10 images, from the `.bin` files of its binary version in `dataset_dir`. Nothing is downloaded.

    The columns are `image`, uint8 RGB of shape (32, 32, 3), and `label`, a uint32 from 0 to 9. `usage="train"` reads
    `data_batch_*.bin`, "test" reads `test_batch.bin`, and the default reads both. They are held in memory. CIFAR's
    Python version is a pickle, and is not read.

    The rows are shuffled unless `shuffle=False`, and `num_samples` limits their number. `num_shards` and `shard_id`
    give each process of a job its own share. A `sampler` chooses the rows in place of all these.

    >>> from pathlib import Path
    >>> Path("cifar10").mkdir(exist_ok=True)  # with one black image of class 6, in place of the real files
    >>> _ = Path("cifar10/data_batch_1.bin").write_bytes(bytes([6]) + bytes(32 * 32 * 3))
    >>> [(image.shape, label.item()) for image, label in ds.Cifar10Dataset("cifar10", usage="train")]
    [((32, 32, 3), 6)]
    """

    _labels: tuple[tuple[str, int], ...] = (("label", 10),)  # each label byte's column and number of classes
    _train = "data_batch"

    def _load(self, folder: str, files: dict[str, str], usage: str) -> Table:
        words = {"train": [self._train], "test": ["test"], "all": [self._train, "test"]}[usage]
        names = [name for name in files if name.lower().endswith(".bin") and any(w in name.lower() for w in words)]
        if not names:
            raise DataError(
                f"{folder} has no {words[0]}*.bin file. Pass the folder that holds the .bin files of CIFAR's binary "
                "version; the Python version is a pickle, which is never loaded."
            )
        records = np.concatenate([self._read(files[name]) for name in names])
        planes = records[:, len(self._labels) :].reshape(-1, 3, 32, 32)
        labels = {name: records[:, i].astype(np.uint32) for i, (name, _) in enumerate(self._labels)}
        image = np.stack([planes[:, channel] for channel in range(3)], axis=-1)
        return ArrayTable({"image": image, **labels}, labels[self._labels[-1][0]])

    def _read(self, path: str) -> Array:
        width, data = len(self._labels) + CIFAR_PIXELS, np.fromfile(path, np.uint8)
        if not data.size or data.size % width:
            raise DataError(f"{path} is cut or of another kind: {data.size} bytes are not whole records of {width}.")
        records = data.reshape(-1, width)
        for i, (name, classes) in enumerate(self._labels):
            if (wrong := np.flatnonzero(records[:, i] >= classes)).size:
                value = records[wrong[0], i]
                raise DataError(
                    f"{path} is damaged: record {wrong[0]} has {name} {value}, but the last is {classes - 1}."
                )
        return records


class Cifar100Dataset(Cifar10Dataset):
    """The CIFAR-100 images, from `train.bin` and `test.bin` in `dataset_dir`. Nothing is downloaded.

    The columns are `image`, uint8 RGB of shape (32, 32, 3), and two uint32 labels: `coarse_label`, one of 20 groups,
    and `fine_label`, one of 100 classes. Use `project` to keep the label that you train on. `usage` is "train", "test"
    or "all", the default. The rows are shuffled unless `shuffle=False`; the other arguments are those of
    `Cifar10Dataset`.

    >>> from pathlib import Path
    >>> Path("cifar100").mkdir(exist_ok=True)  # with one black image, in place of the real files
    >>> _ = Path("cifar100/train.bin").write_bytes(bytes([11, 19]) + bytes(32 * 32 * 3))
    >>> data = ds.Cifar100Dataset("cifar100", usage="train").project(["image", "fine_label"])
    >>> [(image.shape, label.item()) for image, label in data]
    [((32, 32, 3), 19)]
    """

    _labels = (("coarse_label", 20), ("fine_label", 100))
    _train = "train"
