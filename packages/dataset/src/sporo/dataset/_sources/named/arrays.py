"""Small images that are stored as arrays. They are read whole and checked when the dataset is made."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check

from ... import _arguments as arguments
from ..._arguments import DataError
from ..._engine.block import Array
from ..._engine.reading import ArrayTable, Table
from ..binary import read_idx
from .base import LikeTextFiles, NamedDataset, WholeDataset, fields_of, parsed, usages
from .matlab import read_matlab

__all__ = ["EMnistDataset", "QMnistDataset", "STL10Dataset", "SVHNDataset", "SemeionDataset", "USPSDataset"]

STL_PIXELS = 3 * 96 * 96


class LabelledArrays(NamedDataset):
    def _part(self, part: str) -> tuple[Array, Array]:
        """The images, as (N, H, W, C), and their labels."""
        raise NotImplementedError

    def _table(self, parts: Sequence[str]) -> Table:
        found = list(map(self._part, parts))
        for part, (images, labels) in zip(parts, found, strict=True):
            if len(images) != len(labels) or images.shape[1:] != found[0][0].shape[1:]:
                problem = f"has images of the shape {images.shape} and {len(labels)} labels, which do not fit"
                raise DataError(f"{self._call}: the part {part!r} of {self._folder} {problem}.")
        images, labels = (each[0] if len(each) == 1 else np.concatenate(each) for each in zip(*found, strict=True))
        return ArrayTable({"image": images, "label": labels}, labels if labels.ndim == 1 else labels[:, 0])

    def _idx(self, name: str, rank: int, dtype: str = "u1") -> Array:
        return read_idx(self._path(name, f"{name}.gz"), rank, dtype)


def classes(path: str, labels: Array, first: int) -> Array:
    """Ten classes, as they are numbered in the file."""
    if (wrong := labels[~np.isin(labels, range(first, first + 10))]).size:
        raise DataError(f"{path} has the label {wrong[0]}, but its labels go from {first} to {first + 9}.")
    return labels.astype(np.uint32)


class EMnistDataset(LabelledArrays):
    """EMNIST, from IDX files such as `emnist-letters-train-images-idx3-ubyte`. Its images are stored transposed.

    `name` is "byclass", "bymerge", "balanced", "letters", "digits" or "mnist". The columns and the other arguments are
    those of `MnistDataset`.
    """

    _usages = usages("test", "train")

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        name: str,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        self._split = check.choice("name", name, ("byclass", "bymerge", "balanced", "letters", "digits", "mnist"))
        super().__init__(
            dataset_dir, usage, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )

    def _part(self, part: str) -> tuple[Array, Array]:
        stem = f"emnist-{self._split}-{part}"
        return self._idx(f"{stem}-images-idx3-ubyte", 3)[..., None], self._idx(f"{stem}-labels-idx1-ubyte", 1).astype(
            "u4"
        )


class QMnistDataset(LabelledArrays):
    """QMNIST, from IDX files such as `qmnist-train-images-idx3-ubyte` and `qmnist-train-labels-idx2-int`.

    `usage` is "train", "test", "nist" or "all"; or "test10k" for the first 10,000 test images, and "test50k" for the
    rest. With `compat=False`, `label` has all 8 numbers about an image. All else is as in `MnistDataset`.
    """

    _usages = usages("train", "test", "nist") | {"test10k": ["test10k"], "test50k": ["test50k"]}

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        usage: str | None = None,
        compat: bool = True,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        self._compat = check.flag("compat", compat)
        super().__init__(
            dataset_dir, usage, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )

    def _part(self, part: str) -> tuple[Array, Array]:
        stem = {"train": "qmnist-train", "nist": "xnist"}.get(part, "qmnist-test")
        rows = {"test10k": slice(10000), "test50k": slice(10000, None)}.get(part, slice(None))
        images, labels = self._idx(f"{stem}-images-idx3-ubyte", 3), self._idx(f"{stem}-labels-idx2-int", 2, ">i4")
        return images[rows, ..., None], labels[rows, 0 if self._compat else slice(None)].astype(np.uint32)


class STL10Dataset(LabelledArrays):
    """STL-10, from `train_X.bin`, `train_y.bin` and their like: `image`, uint8 (96, 96, 3), and `label`.

    `usage` is "train", "test", "unlabeled", "train+unlabeled" or "all". A label is an int32 from 0 to 9, or -1
    if there is none. The other arguments are those of `MnistDataset`.
    """

    _usages = usages("test", "train", "unlabeled") | {"train+unlabeled": ["train", "unlabeled"]}

    def _part(self, part: str) -> tuple[Array, Array]:
        if (size := os.path.getsize(path := self._path(f"{part}_X.bin"))) % STL_PIXELS:
            raise DataError(f"{path} is cut or of another kind: {size} bytes are not whole images of {STL_PIXELS}.")
        images = np.fromfile(path, np.uint8).reshape(-1, 3, 96, 96).transpose(0, 3, 2, 1)
        if part == "unlabeled":
            return images, np.full(len(images), -1, np.int32)
        return images, classes(path := self._path(f"{part}_y.bin"), np.fromfile(path, np.uint8), 1).astype(np.int32) - 1


class SVHNDataset(LabelledArrays):
    """SVHN's digits, from `train_32x32.mat` and its like: `image`, uint8 (32, 32, 3), and a uint32 `label`.

    `usage` is "train", "test", "extra" or "all". All else is as in `MnistDataset`.
    """

    _usages = usages("train", "test", "extra")

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        super().__init__(dataset_dir, usage, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id)

    def _part(self, part: str) -> tuple[Array, Array]:
        images, labels = read_matlab(path := self._path(f"{part}_32x32.mat"), "X", "y")
        if images.ndim != 4 or images.dtype != np.uint8:
            raise DataError(f"{path}: X must be uint8 of shape (H, W, C, N), not {images.dtype} of {images.shape}.")
        return images.transpose(3, 0, 1, 2), classes(path, labels.ravel(), 1) % 10


class USPSDataset(LikeTextFiles, LabelledArrays):
    """USPS's digits, from LIBSVM's files `usps` and `usps.t`: `image`, uint8 (16, 16, 1), and a uint32 `label`.

    `usage` is "train", "test" or "all". The other arguments are those of `TextFileDataset`.
    """

    _usages = usages(train="usps", test="usps.t")

    def _part(self, part: str) -> tuple[Array, Array]:
        rows = np.array(parsed(path := self._path(part), self._digit)).reshape(-1, 257)
        return ((rows[:, 1:] + 1) / 2 * 255).astype(np.uint8).reshape(-1, 16, 16, 1), classes(path, rows[:, 0], 1) - 1

    @staticmethod
    def _digit(line: str) -> list[float]:
        label, *pairs = line.split()
        row = [float(label)] + [0.0] * 256  # the format leaves zeros out
        for place, value in (fields_of(pair, ":", 2) for pair in pairs):
            if not (1 <= int(place) <= 256 and -1 <= float(value) <= 1):
                raise ValueError(f"expected a place from 1 to 256 and a value from -1 to 1, not {place}:{value}.")
            row[int(place)] = float(value)
        return row


class SemeionDataset(WholeDataset, LabelledArrays):
    """Semeion's digits, from `semeion.data`: `image`, uint8 zeros and ones of shape (16, 16), and a uint32 `label`."""

    _usages = usages("semeion.data")

    def _part(self, part: str) -> tuple[Array, Array]:
        rows = np.array(parsed(self._path(part), self._digit), np.uint8).reshape(-1, 266)
        return rows[:, :256].reshape(-1, 16, 16), rows[:, 256:].argmax(1).astype(np.uint32)

    @staticmethod
    def _digit(line: str) -> list[float]:
        row = list(map(float, fields_of(line, None, 266)))
        if not {*row} <= {0, 1} or sum(row[256:]) != 1:
            raise ValueError("expected only zeros and ones, with a single one among the last ten.")
        return row
