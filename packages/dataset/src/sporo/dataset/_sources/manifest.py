"""Manifest files: a JSON object on each line, with an image's path, its use and its class names."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._arguments import DataError
from .._samplers import choose_sampler
from .annotations import AnnotatedTable, ImageLoader, blaming, class_name, field, inside, number_classes, read_lines
from .file_dataset import FileDataset

CALL = "ManifestDataset"
USAGES = ("train", "eval", "inference")
CLASSIFICATION = "modelarts/image_classification"


class ManifestDataset(FileDataset):
    """The images of a manifest that have this `usage` and a class. Shuffled by default.

    `label` is int32: a scalar, or a list for an image of several classes. The images must be inside `dataset_dir`,
    which is the manifest's own folder unless it is given.
    """

    def __init__(
        self,
        dataset_file: arguments.PathLike,
        usage: str = "train",
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        class_indexing: Mapping[str, int] | None = None,
        decode: bool = False,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
        *,
        dataset_dir: arguments.PathLike | None = None,
        **kwargs: Any,
    ) -> None:
        path, load = check.path("dataset_file", dataset_file), ImageLoader(decode)
        root = os.path.dirname(os.path.abspath(path)) if dataset_dir is None else arguments.folder(CALL, dataset_dir)
        sampler = choose_sampler(CALL, sampler, num_samples, shuffle, num_shards, shard_id)
        found = list(entries(path, root, check.choice("usage", usage, USAGES)))
        names = sorted({name for _, its_names in found for name in its_names})
        classes = number_classes(CALL, class_indexing, names, -(2**31))
        rows = [(image, [classes[name] for name in its_names if name in classes]) for image, its_names in found]
        images, labels = [row[0] for row in rows if row[1]], [row[1] for row in rows if row[1]]
        if not images:
            raise DataError(f"{CALL}: {path} has no image to read for usage {usage!r}; its classes there are {names}.")
        table = AnnotatedTable(CALL, images, load, ["label"], lambda i: (np.array(labels[i], np.int32).squeeze(),))
        table.class_indexing, table.labels = classes, np.array([each[0] for each in labels])
        super().__init__(table, sampler, num_parallel_workers, {"cache": cache, **kwargs})


def entries(path: str, root: str, usage: str) -> Iterator[tuple[str, list[str]]]:
    for number, line in read_lines(path):
        with blaming(f"{path}, line {number}"):
            try:
                record = json.loads(line)
            except json.JSONDecodeError as error:
                raise ValueError(
                    f"each line must be one JSON object. {error.msg} at character {error.colno}."
                ) from None
            if (given := field(record, "usage", str).strip().lower()) not in (*USAGES, "test"):
                raise ValueError(f"'usage' must be TRAIN, EVAL, TEST or INFERENCE, not {given!r}.")
            if given != usage:
                continue
            notes = field(record, "annotation", list) if "annotation" in record else []
            names = [class_name(field(note, "name", str)) for note in notes]
            if not all(names):
                raise ValueError("a class has an empty 'name'.")
            for note in notes:
                if note.get("type", CLASSIFICATION) != CLASSIFICATION:
                    raise ValueError(f"only {CLASSIFICATION} is read, not {note['type']!r}.")
            entry = image_path(root, field(record, "source", str)), names
        yield entry


def image_path(root: str, source: str) -> str:
    """A relative path starts from the dataset's folder; failing that, from the current one."""
    if not os.path.exists(os.path.join(root, source)) and os.path.exists(source):
        source = os.path.abspath(source)
    try:
        return inside(root, source)
    except ValueError as error:
        raise ValueError(f"{error} Pass the folder that holds the images as dataset_dir.") from None
