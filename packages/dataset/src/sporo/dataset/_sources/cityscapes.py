"""Cityscapes folders."""

from __future__ import annotations

import json
import os
from typing import Any

from sporo._core.extension import check

from .. import _arguments as arguments
from .._arguments import DataError
from .._engine.block import Row
from .._samplers import choose_sampler
from .annotations import AnnotatedTable, ImageLoader, Size, read_json, stated_size
from .file_dataset import FileDataset
from .images import files_below

CALL = "CityscapesDataset"
PHOTOS, PHOTO_ENDING = "leftImg8bit", "_leftImg8bit.png"
PARTS = {"fine": ("train", "test", "val"), "coarse": ("train", "train_extra", "val")}
TASKS = {"instance": "instanceIds.png", "semantic": "labelIds.png", "polygon": "polygons.json", "color": "color.png"}


class CityscapesDataset(FileDataset):
    """The photos in `leftImg8bit` as `image`, and their truth from `gtFine` or `gtCoarse` as `task`.

    `task` is "instance", "semantic" or "color" for a mask, or "polygon" for JSON text. A decoded mask has three
    channels, and is uint16 if its file is, as those of instances are. Shuffled by default.
    """

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        usage: str = "train",
        quality_mode: str = "fine",
        task: str = "instance",
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
        **kwargs: Any,
    ) -> None:
        root, load = arguments.folder(CALL, dataset_dir), ImageLoader(False if decode is None else decode)
        parts = PARTS[check.choice("quality_mode", quality_mode, list(PARTS))]
        check.choice(f"usage for {quality_mode!r}", usage, [*parts, "all"])
        truth, ending = f"gt{quality_mode.title()}", TASKS[check.choice("task", task, list(TASKS))]
        sampler = choose_sampler(CALL, sampler, num_samples, shuffle, num_shards, shard_id)
        images = [path for part in parts if usage in (part, "all") for path in photos(os.path.join(root, PHOTOS, part))]
        stems = [os.path.relpath(path, os.path.join(root, PHOTOS)).removesuffix(PHOTO_ENDING) for path in images]
        targets = [os.path.join(root, truth, f"{stem}_{truth}_{ending}") for stem in stems]
        for image, target in zip(images, targets, strict=True):
            if not os.path.isfile(target):
                raise DataError(f"{CALL}: {target}, the truth for {image}, does not exist.")

        def annotate(index: int) -> Row:
            if task != "polygon":
                return (load.mask(targets[index]),)
            return (json.dumps(read_json(targets[index]), ensure_ascii=False, separators=(",", ":"), sort_keys=True),)

        def size_of(index: int) -> Size:
            if task != "polygon":
                return load.mask_size(targets[index])
            found = read_json(targets[index])
            return stated_size(found.get("imgHeight"), found.get("imgWidth")) if isinstance(found, dict) else None

        masks = [] if task == "polygon" else targets
        table = AnnotatedTable(CALL, images, load, ["task"], annotate, size_of=size_of, masks=masks)
        super().__init__(table, sampler, num_parallel_workers, {"cache": cache, **kwargs})


def photos(part: str) -> list[str]:
    found = (
        [path for path in files_below(part, os.path.dirname(part)) if path.endswith(PHOTO_ENDING)]
        if os.path.isdir(part)
        else []
    )
    if not found:
        raise DataError(f"{CALL}: there are no photos such as {part}/CITY/NAME{PHOTO_ENDING}.")
    return found
