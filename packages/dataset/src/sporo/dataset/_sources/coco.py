"""COCO annotation files."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._arguments import DataError
from .._engine.block import Array, Row
from .._samplers import choose_sampler
from .annotations import (
    AnnotatedTable,
    Decrypt,
    ImageLoader,
    Size,
    blaming,
    class_name,
    field,
    floats,
    inside,
    read_json,
    stated_size,
    whole,
)
from .file_dataset import FileDataset

CALL = "CocoDataset"
TASKS = {
    "Detection": ("bbox", "category_id", "iscrowd"),
    "Stuff": ("segmentation", "iscrowd"),
    "Panoptic": ("bbox", "category_id", "iscrowd", "area"),
    "Keypoint": ("keypoints", "num_keypoints"),
    "Captioning": ("captions",),
}
RUN_BITS = 35  # a longer number is no run of pixels


def run_lengths(text: str) -> list[int]:
    """Unpack a compressed mask: signed numbers in five bits a character, from the fourth on less the one two back."""
    runs: list[int] = []
    value = shift = 0
    for character in text:
        if not 0 <= (code := ord(character) - ord("0")) < 64 or shift >= RUN_BITS:
            raise ValueError(f"'counts' is not a compressed mask: {text!r:.60}.")
        value, shift = value | (code & 31) << shift, shift + 5
        if code < 32:
            runs.append(value - ((code & 16) << shift - 4) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    if shift or min(runs, default=0) < 0:
        raise ValueError(f"'counts' is a cut or damaged compressed mask: {text!r:.60}.")
    return runs


def outlines(record: Any) -> list[Array]:
    """A row for each polygon, or one with the run lengths of a mask."""
    shapes = field(record, "segmentation", list | dict)
    if isinstance(shapes, dict):
        counts = field(shapes, "counts", list | str)
        shapes = [run_lengths(counts) if isinstance(counts, str) else counts]
        if any(isinstance(run, int) and run > 2**24 and np.float32(run).item() != run for run in shapes[0]):
            raise ValueError("the mask has a run of over 2^24 pixels, which the float32 column cannot hold exactly.")
    return [floats("each part of 'segmentation'", shape) for shape in shapes]


def padded(rows: list[Array]) -> Array:
    result = np.full((len(rows), max(map(len, rows), default=0)), -1, np.float32)
    for row, values in zip(result, rows, strict=True):
        row[: len(values)] = values
    return result


def count(name: str) -> Callable[[Any], list[int]]:
    return lambda record: [whole(repr(name), field(record, name))]


def counts(rows: list[int]) -> Array:
    return np.array(rows, np.uint32)[:, None]


# For each column: the rows that one annotation adds, and how an image's rows become its array.
COLUMNS: dict[str, tuple[Callable[[Any], list[Any]], Callable[[list[Any]], Array]]] = {
    "bbox": (lambda record: [floats("'bbox'", field(record, "bbox"), 4)], padded),
    "keypoints": (lambda record: [floats("'keypoints'", field(record, "keypoints"))], padded),
    "segmentation": (outlines, padded),
    "category_id": (count("category_id"), counts),
    "num_keypoints": (count("num_keypoints"), counts),
    "iscrowd": (lambda record: [whole("'iscrowd'", record.get("iscrowd") or 0)], counts),
    "area": (lambda record: [whole("'area'", floats("'area'", [field(record, "area")])[0] // 1)], counts),
    "captions": (lambda record: [field(record, "caption", str)], lambda rows: np.array(rows)[:, None]),
}


class Annotations:
    """The images of a file that have annotations, in its order, with the columns of one task."""

    def __init__(self, path: str, root: str, task: str) -> None:
        self.path, self.root, self.task, self.columns = path, root, task, TASKS[task]
        self.images: dict[str, str] = {}
        self.sizes: dict[str, Size] = {}
        self.classes: dict[str, list[int]] = {}
        self.class_ids: set[int] = set()
        self.cells: dict[str, list[list[Any]]] = {}
        document = read_json(path)
        self.each(document, "images", self.add_image)
        if "category_id" in self.columns:
            self.each(document, "categories", self.add_class)
        self.each(document, "annotations", self.add_annotation)
        self.keys = [key for key in self.images if key in self.cells]
        if not self.keys:
            raise DataError(f"{path} has no image with an annotation.")

    def each(self, document: Any, name: str, add: Callable[[Any], None]) -> None:
        with blaming(self.path):
            records = field(document, name, list)
        for number, record in enumerate(records):
            with blaming(f"{self.path}, {name}[{number}] for the task {self.task!r}"):
                add(record)

    def add_image(self, record: Any) -> None:
        if (key := image_key(record, "id")) in self.images:
            raise ValueError(f"an earlier image has the id {key} too.")
        self.images[key] = inside(self.root, field(record, "file_name", str))
        self.sizes[key] = stated_size(record.get("height"), record.get("width"))

    def add_class(self, record: Any) -> None:
        numbers = [
            whole(repr(name), field(record, name)) for name in ["id", "isthing"][: 1 + (self.task == "Panoptic")]
        ]
        self.classes[class_name(field(record, "name", str))] = numbers
        self.class_ids.add(numbers[0])

    def add_annotation(self, record: Any) -> None:
        key = image_key(record, "image_id")
        for part in field(record, "segments_info", list) if self.task == "Panoptic" else [record]:
            for name, rows in zip(self.columns, self.cells.setdefault(key, [[] for _ in self.columns]), strict=True):
                rows += COLUMNS[name][0](part)
                if name == "category_id" and rows[-1] not in self.class_ids:
                    raise ValueError(f"the category {rows[-1]} is not in 'categories'.")

    def row(self, index: int) -> Row:
        return tuple(
            COLUMNS[name][1](rows) for name, rows in zip(self.columns, self.cells[self.keys[index]], strict=True)
        )


def image_key(record: Any, name: str) -> str:
    """The same for 7, 7.0 and "7"."""
    value = field(record, name, int | float | str)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


class CocoDataset(FileDataset):
    """The images in `dataset_dir` that a COCO file annotates, with a row in each column for each annotation.

    After `image` come, by `task`: "Detection" `bbox`, `category_id`, `iscrowd`; "Panoptic" those and `area`; "Stuff"
    `segmentation`, `iscrowd`; "Keypoint" `keypoints`, `num_keypoints`; "Captioning" `captions`. Shuffled by default.
    """

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        annotation_file: arguments.PathLike,
        task: str = "Detection",
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
        extra_metadata: bool = False,
        decrypt: Decrypt | None = None,
        **kwargs: Any,
    ) -> None:
        root, load = arguments.folder(CALL, dataset_dir), ImageLoader(decode, decrypt)
        sampler = choose_sampler(CALL, sampler, num_samples, shuffle, num_shards, shard_id)
        path = check.path("annotation_file", annotation_file)
        found = Annotations(path, root, check.choice("task", task, list(TASKS)))
        images = [found.images[key] for key in found.keys]
        size_of = None if task == "Captioning" else [found.sizes[key] for key in found.keys].__getitem__
        table = AnnotatedTable(CALL, images, load, found.columns, found.row, extra_metadata, size_of)
        table.class_indexing = found.classes
        super().__init__(table, sampler, num_parallel_workers, {"cache": cache, **kwargs})
