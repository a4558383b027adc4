"""PASCAL VOC folders."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._arguments import DataError
from .._engine.block import Row
from .._samplers import choose_sampler
from .annotations import (
    AnnotatedTable,
    Decrypt,
    ImageLoader,
    Size,
    blaming,
    class_name,
    floats,
    inside,
    number_classes,
    read_lines,
    read_xml,
    stated_size,
    whole,
)
from .file_dataset import FileDataset

CALL = "VOCDataset"
DETECTION = ("bbox", "label", "difficult", "truncate")


class Thing(NamedTuple):
    name: str
    box: list[float]
    difficult: int
    truncated: int


class VOCDataset(FileDataset):
    """The images that `ImageSets/Segmentation/USAGE.txt` or `ImageSets/Main/USAGE.txt` lists. Shuffled by default.

    "Segmentation" gives `image` and `target`. "Detection" gives `image`, `bbox` (x, y, width, height), `label`,
    `difficult` and `truncate`, with a row for each object of a class in `class_indexing`, by default all.
    """

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        task: str = "Segmentation",
        usage: str = "train",
        class_indexing: Mapping[str, int] | None = None,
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
        detects = check.choice("task", task, ("Segmentation", "Detection")) == "Detection"
        if class_indexing and not detects:
            raise DataError(f"{CALL}: class_indexing goes with task='Detection' only.")
        sampler = choose_sampler(CALL, sampler, num_samples, shuffle, num_shards, shard_id)
        listing = os.path.join(root, "ImageSets", "Main" if detects else task, check.text("usage", usage) + ".txt")
        images = listed(listing, root, "JPEGImages/{}.jpg")
        if detects:
            notes = listed(listing, root, "Annotations/{}.xml")
            found = [read_things(path) for path in notes]
            names = sorted({thing.name for things in found for thing in things})
            classes = number_classes(CALL, class_indexing, names, 0)
            found = [[thing for thing in things if thing.name in classes] for things in found]
            rows = [as_row(things, classes) for things in found if things]
            if not rows:
                raise DataError(f"{CALL}: no image in {listing} has an object to read; its classes are {names}.")
            images, notes = list(itertools.compress(images, found)), list(itertools.compress(notes, found))
            table = AnnotatedTable(
                CALL, images, load, DETECTION, rows.__getitem__, extra_metadata, lambda i: read_size(notes[i])
            )
            table.class_indexing = classes
        else:
            masks = listed(listing, root, "SegmentationClass/{}.png")
            table = AnnotatedTable(
                CALL,
                images,
                load,
                ["target"],
                lambda i: (load.mask(masks[i]),),
                extra_metadata,
                lambda i: load.mask_size(masks[i]),
                masks,
            )
        super().__init__(table, sampler, num_parallel_workers, {"cache": cache, **kwargs})


def listed(listing: str, root: str, pattern: str) -> list[str]:
    """The file that `pattern` gives for each name in an image set."""
    paths = []
    for number, name in read_lines(listing):
        with blaming(f"{listing}, line {number}"):
            paths.append(inside(root, pattern.format(name)))
            if not os.path.isfile(paths[-1]):
                raise ValueError(f"{paths[-1]} does not exist. A line holds one image's name, without its extension.")
    if not paths:
        raise DataError(f"{listing} lists no images.")
    return paths


def read_things(path: str) -> list[Thing]:
    document, things = read_xml(path), []
    if document.tag != "annotation":
        raise DataError(f"{path} is not a VOC annotation: it starts with <{document.tag}>, not <annotation>.")
    for number, element in enumerate(document.findall("object"), 1):
        with blaming(f"{path}, object {number}"):
            corners = [text_of(element, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
            left, top, right, bottom = floats("bndbox", corners).tolist()
            if right < left or bottom < top:
                raise ValueError(f"the box {corners} ends before it starts.")
            box = [left, top, right - left, bottom - top]
            name = class_name(text_of(element, "name"))
            things.append(Thing(name, box, flag(element, "difficult"), flag(element, "truncated")))
    return things


def read_size(path: str) -> Size:
    document = read_xml(path)
    return stated_size(document.findtext("size/height"), document.findtext("size/width"))


def text_of(element: Element, path: str) -> str:
    if not (text := element.findtext(path, "").strip()):
        raise ValueError(f"<{path}> is missing or empty.")
    return text


def flag(element: Element, name: str) -> int:
    text = element.findtext(name, "").strip()
    return whole(f"<{name}>", {"": 0, "unspecified": 0, "false": 0, "true": 1}.get(text.lower(), text))


def as_row(things: list[Thing], classes: dict[str, int]) -> Row:
    numbers = np.array([(classes[thing.name], thing.difficult, thing.truncated) for thing in things], np.uint32)
    return np.array([thing.box for thing in things], np.float32), *numbers.T[..., None]
