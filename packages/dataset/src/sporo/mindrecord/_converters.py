"""Writing common data sets as MindRecord files."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from sporo import dataset as ds
from sporo._core.extension import check
from sporo.dataset import _arguments as arguments
from sporo.dataset._sources.annotations import inside
from sporo.dataset._sources.files import is_hidden
from sporo.dataset._sources.named.base import fields_of, parsed
from sporo.dataset.vision._files import read_file

from ._writer import FileWriter

Records = Iterable[dict[str, Any]]


class Status(enum.Enum):
    """What a converter returns. It is always `SUCCESS`, as a failure is raised."""

    SUCCESS = 0
    FAILED = 1


SUCCESS, FAILED = Status.SUCCESS, Status.FAILED


def write(path: str, shards: int, types: Mapping[str, str], indexed: Sequence[str] | None, records: Records) -> Status:
    writer = FileWriter(path, shards)
    try:
        writer.add_schema({name: {"type": kind} for name, kind in types.items()})
        if indexed:
            writer.add_index(indexed)
        for record in records:
            writer.write_raw_data([record])
        writer.commit()
    finally:
        writer._discard()
    return SUCCESS


def rows_of(data: ds.Dataset) -> Iterator[dict[str, Any]]:
    return iter(data.create_dict_iterator(1, output_numpy=True))


def pictures(data: ds.Dataset) -> Iterator[dict[str, Any]]:
    for row in rows_of(data):
        yield {"data": ds.vision.encode_png(row.pop("image")).tobytes(), **{key: int(row[key]) for key in row}}


class Converter:
    def __init__(self, source: arguments.PathLike, destination: arguments.PathLike, partition_number: int = 1) -> None:
        self.source, self.destination = check.path("source", source), check.path("destination", destination)
        self.partition_number = check.integer("partition_number", partition_number, 1, 1000)


class MnistToMR(Converter):
    """Convert the MNIST files in the folder `source`, to records of an int64 `label` and a PNG file as `data`."""

    def transform(self) -> Status:
        """Write `{destination}_train.mindrecord` and `{destination}_test.mindrecord`, in `partition_number` files."""
        parts = {usage: ds.MnistDataset(self.source, usage, shuffle=False) for usage in ("train", "test")}
        for usage, data in parts.items():
            path = f"{self.destination}_{usage}.mindrecord"
            write(path, self.partition_number, {"label": "int64", "data": "bytes"}, ["label"], pictures(data))
        return SUCCESS


class Cifar10ToMR(Converter):
    """Convert CIFAR-10's binary version, to records of an int64 `id` and `label` and a PNG file as `data`."""

    _source: Callable[..., ds.Dataset] = ds.Cifar10Dataset

    def __init__(self, source: arguments.PathLike, destination: arguments.PathLike) -> None:
        super().__init__(source, destination)

    def transform(self, fields: Sequence[str] | None = None) -> Status:
        """Write the training part as `destination` and the test part as `{destination}_test`, and index `fields`."""
        parts = {
            end: self._source(self.source, usage, shuffle=False) for usage, end in (("train", ""), ("test", "_test"))
        }
        for end, data in parts.items():
            types = dict.fromkeys(["id", *data.get_col_names()[1:]], "int64") | {"data": "bytes"}
            write(self.destination + end, 1, types, fields, ({"id": i, **row} for i, row in enumerate(pictures(data))))
        return SUCCESS


class Cifar100ToMR(Cifar10ToMR):
    """As `Cifar10ToMR`, for CIFAR-100, with `fine_label` and `coarse_label` in place of `label`."""

    _source = ds.Cifar100Dataset


class ImageNetToMR(Converter):
    """Convert the JPEG files in `image_dir`, to records of an int32 `label`, the `image`'s bytes and its `file_name`.

    Each line of `map_file` has the name of a class's folder, and its label.
    """

    def __init__(
        self,
        map_file: arguments.PathLike,
        image_dir: arguments.PathLike,
        destination: arguments.PathLike,
        partition_number: int = 1,
    ) -> None:
        super().__init__(arguments.folder("ImageNetToMR", image_dir), destination, partition_number)
        self.map_file = check.path("map_file", map_file)

    def _class(self, line: str) -> list[tuple[str, int]]:
        name, label = fields_of(line, None, 2)
        folder = arguments.folder("ImageNetToMR", inside(self.source, name))
        names = sorted(
            each for each in os.listdir(folder) if each.lower().endswith((".jpg", ".jpeg")) and not is_hidden(each)
        )
        return [(os.path.join(self.source, name, each), int(label)) for each in names]

    def transform(self) -> Status:
        """Write `destination`, in `partition_number` files."""
        if not (files := [each for found in parsed(self.map_file, self._class) for each in found]):
            raise ValueError(f"ImageNetToMR: the folders that {self.map_file} names hold no JPEG file.")
        records = ({"label": label, "image": read_file(path).tobytes(), "file_name": path} for path, label in files)
        types = {"label": "int32", "image": "bytes", "file_name": "string"}
        return write(self.destination, self.partition_number, types, ["label", "file_name"], records)
