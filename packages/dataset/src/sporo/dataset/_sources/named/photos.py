"""Photos, each in a file of its own. `image` holds the file's bytes, or RGB with `decode=True`."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from sporo._core.extension import check

from ... import _arguments as arguments
from ..._arguments import DataError
from ..._engine.block import Row
from ..._engine.reading import Table
from ..annotations import ImageLoader, inside, numbered_text, whole
from ..images import endings_of, find_classes
from .base import ItemTable, NamedDataset, Usages, fields_of, parsed, usages
from .matlab import read_matlab

__all__ = [
    "Caltech101Dataset", "Caltech256Dataset", "CelebADataset", "DIV2KDataset", "FlickrDataset", "Flowers102Dataset",
    "Food101Dataset", "OmniglotDataset", "Places365Dataset", "RenderedSST2Dataset", "SBUDataset", "SUN397Dataset",
]  # fmt: skip

IMAGES = (".jpg", ".jpeg", ".png")
CALTECH_ANNOTATIONS = {
    "Faces": "Faces_2",
    "Faces_easy": "Faces_3",
    "Motorbikes": "Motorbikes_16",
    "airplanes": "Airplanes_Side_2",
}
DIV2K_SCALES = {"bicubic": (2, 3, 4, 8), "unknown": (2, 3, 4), "mild": (4,), "difficult": (4,), "wild": (4,)}


class Photos(NamedDataset):
    _decrypt: Callable[[str], bytes] | None = None

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        self._load = ImageLoader(decode, self._decrypt)
        super().__init__(
            dataset_dir, usage, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )

    def _photos(self, columns: str, items: Sequence[Row]) -> ItemTable:
        """Each item is a photo's path, and then the other cells."""
        return ItemTable(self._call, columns, items, lambda path, *cells: (self._load.photo(path), *cells))

    def _by_folder(
        self, folders: Sequence[tuple[str, int]], kind: type = np.uint32, columns: str = "image label"
    ) -> ItemTable:
        items = [(path, kind(label)) for folder, label in folders for path in self._files(folder, IMAGES)]
        table = self._photos(columns, items)
        table.labels = np.array([label for _, label in items])
        return table

    def _folders(self, name: str) -> list[str]:
        return [os.path.join(name, each) for each in find_classes(self._path(name), None)]


class WholePhotos(Photos):
    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        super().__init__(
            dataset_dir, None, num_samples, num_parallel_workers, shuffle, decode, sampler, num_shards, shard_id, cache
        )


def numbered(folders: Sequence[str]) -> list[tuple[str, int]]:
    return [(folder, label) for label, folder in enumerate(folders)]


class Caltech256Dataset(WholePhotos):
    """Caltech-256, from folders such as `001.ak47`: `image`, and an int32 `label` that numbers the folders from 0."""

    def _table(self, parts: Sequence[str]) -> Table:
        table = self._by_folder(numbered(folders := self._folders("")), np.int32)
        table.class_indexing = dict(numbered(folders))
        return table


class Caltech101Dataset(Photos):
    """Caltech-101, from `101_ObjectCategories` without its background class, and from `Annotations`.

    After `image` come an int64 `category`, or for a `target_type` of "annotation" the object's outline in that column,
    or for "all" both.
    """

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        target_type: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = 1,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        self._target = check.choice("target_type", target_type or "category", ("category", "annotation", "all"))
        super().__init__(
            dataset_dir, None, num_samples, num_parallel_workers, shuffle, decode, sampler, num_shards, shard_id
        )

    def _table(self, parts: Sequence[str]) -> Table:
        folders = [each for each in self._folders("101_ObjectCategories") if not each.endswith("BACKGROUND_Google")]
        table = self._by_folder(numbered(folders), np.int64, "image category")
        table.class_indexing = dict(numbered(list(map(os.path.basename, folders))))
        if self._target != "category":
            table.columns = ("image", *["category"] * (self._target == "all"), "annotation")
            table.load = self._annotated
        return table

    def _annotated(self, path: str, category: np.int64) -> Row:
        folder, number = os.path.basename(os.path.dirname(path)), os.path.splitext(path)[0].rpartition("_")[2]
        outline = self._path(f"Annotations/{CALTECH_ANNOTATIONS.get(folder, folder)}/annotation_{number}.mat")
        image = self._load.annotated_photo(path, lambda: None)
        return image, *[category] * (self._target == "all"), *read_matlab(outline, "obj_contour")


class OmniglotDataset(Photos):
    """Omniglot's characters: `image`, and an int32 `label` that numbers the characters of all alphabets from 0.

    It reads `images_background`, or with `background=False` `images_evaluation`.
    """

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        background: bool | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        self._top = (
            "images_background" if background is None or check.flag("background", background) else "images_evaluation"
        )
        super().__init__(
            dataset_dir, None, num_samples, num_parallel_workers, shuffle, decode, sampler, num_shards, shard_id, cache
        )

    def _table(self, parts: Sequence[str]) -> Table:
        characters = [each for alphabet in self._folders(self._top) for each in self._folders(alphabet) or [alphabet]]
        return self._by_folder(numbered(characters), np.int32)


class RenderedSST2Dataset(Photos):
    """SST-2 as pictures, from folders such as `train/negative`: `image`, and a uint32 `label`, 1 if positive.

    `usage` is "train", "val", "test" or "all".
    """

    _usages = usages("test", "train", val="valid")

    def _table(self, parts: Sequence[str]) -> Table:
        return self._by_folder([each for part in parts for each in numbered([f"{part}/negative", f"{part}/positive"])])


class SUN397Dataset(WholePhotos):
    """SUN397's scenes: `image`, and a uint32 `label` that numbers the folders in `ClassName.txt` from 0."""

    def _table(self, parts: Sequence[str]) -> Table:
        return self._by_folder(
            numbered(parsed(self._path("ClassName.txt"), lambda line: inside(self._folder, line.lstrip("/"))))
        )


class Food101Dataset(Photos):
    """Food-101, from `images` and the lists in `meta`: `image`, and the dish's name as `label`.

    `usage` is "train", "test" or "all".
    """

    _usages = usages("train", "test")

    def _table(self, parts: Sequence[str]) -> Table:
        def item(line: str) -> Row:
            return inside(images, f"{line}.jpg"), fields_of(line, "/", 2)[0]

        images = self._path("images")
        return self._photos(
            "image label", [each for part in parts for each in parsed(self._path(f"meta/{part}.txt"), item)]
        )


class Places365Dataset(Photos):
    """Places365: `image`, and a uint32 `label`, as a list such as `places365_val.txt` gives them.

    `usage` is "train-standard", the default, "train-challenge" or "val". `small` reads `data_256_standard`,
    `data_256_challenge` or `val_256`, and not the folder with "large" in place of 256.
    """

    _usages: ClassVar[Usages] = {
        "train-standard": ["train_standard", "data_{}_standard"],
        "train-challenge": ["train_challenge", "data_{}_challenge"],
        "val": ["val", "val_{}"],
    }

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        usage: str | None = None,
        small: bool = True,
        decode: bool = False,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        self._size = "256" if check.flag("small", small) else "large"
        super().__init__(
            dataset_dir, usage, num_samples, num_parallel_workers, shuffle, decode, sampler, num_shards, shard_id, cache
        )

    def _table(self, parts: Sequence[str]) -> Table:
        def item(line: str) -> Row:
            name, label = fields_of(line, None, 2)
            return inside(images, name.lstrip("/")), np.uint32(whole("the label", label))

        images = self._path(parts[1].format(self._size))
        table = self._photos("image label", items := parsed(self._path(f"places365_{parts[0]}.txt"), item))
        table.labels = np.array([label for _, label in items])
        return table


class CelebADataset(Photos):
    """CelebA's faces, beside `list_attr_celeba.txt`: `image`, and `attr`, a uint32 0 or 1 for each attribute.

    `usage` is "all", or with `list_eval_partition.txt` "train", "valid" or "test". `extensions` and `decrypt` are as in
    `ImageFolderDataset`.
    """

    _usages: ClassVar[Usages] = {"all": [], "train": ["0"], "valid": ["1"], "test": ["2"]}

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        usage: str = "all",
        sampler: Any = None,
        decode: bool = False,
        extensions: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
        decrypt: Callable[[str], bytes] | None = None,
    ) -> None:
        self._endings, self._decrypt = endings_of(extensions), decrypt
        super().__init__(
            dataset_dir, usage, num_samples, num_parallel_workers, shuffle, decode, sampler, num_shards, shard_id, cache
        )

    def _table(self, parts: Sequence[str]) -> Table:
        def item(line: str) -> Row:
            name, *values = fields_of(line, None, 1 + len(names.split()))
            if not {*values} <= {"1", "-1"}:
                raise ValueError(f"an attribute must be 1 or -1, not {min({*values} - {'1', '-1'})!r:.40}.")
            if parts and name not in partition:
                raise ValueError(f"list_eval_partition.txt does not list {name}.")
            is_wanted = (not parts or partition[name] in parts) and name.lower().endswith(self._endings or "")
            return (inside(self._folder, name), np.array([each == "1" for each in values], "u4")) if is_wanted else ()

        path = self._path("list_attr_celeba.txt")
        count, names, *_ = [line for _, line in itertools.islice(numbered_text(path), 2)] + ["", ""]
        partition = dict(
            parsed(self._path("list_eval_partition.txt"), lambda line: fields_of(line, None, 2)) if parts else []
        )
        if str(len(items := parsed(path, item, skip=2))) != count:
            raise DataError(f"{path} lists {len(items)} images, but its first line says {count!r:.40}.")
        return self._photos("image attr", list(filter(None, items)))


class Flowers102Dataset(Photos):
    """Oxford's flowers, from `jpg`, `imagelabels.mat` and `setid.mat`: `image`, and a uint32 `label` from 0.

    For the `task` "Segmentation", the picture in `segmim` comes between them as `segmentation`. `usage` is "train",
    "valid", "test" or "all".
    """

    _usages = usages(train="trnid", test="tstid", valid="valid")

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        task: str = "Classification",
        usage: str = "all",
        num_samples: int | None = None,
        num_parallel_workers: int | None = 1,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        self._task = check.choice("task", task, ("Classification", "Segmentation"))
        super().__init__(
            dataset_dir, usage, num_samples, num_parallel_workers, shuffle, decode, sampler, num_shards, shard_id
        )

    def _table(self, parts: Sequence[str]) -> Table:
        labels = read_matlab(path := self._path("imagelabels.mat"), "labels")[0].ravel()
        numbers = np.concatenate([each.ravel() for each in read_matlab(self._path("setid.mat"), *parts)])
        if not np.isin(numbers, range(1, len(labels) + 1)).all() or not np.isin(labels, range(1, 103)).all():
            raise DataError(f"{path} must have a label from 1 to 102 for each image that setid.mat numbers.")
        images, numbers = self._path("jpg"), numbers.astype(int)
        items = [(os.path.join(images, f"image_{i:05}.jpg"), i, np.uint32(labels[i - 1] - 1)) for i in numbers]
        columns = "image label" if self._task == "Classification" else "image segmentation label"
        return ItemTable(self._call, columns, items, self._row, labels[numbers - 1] - 1)

    def _row(self, path: str, number: int, label: np.uint32) -> Row:
        if self._task == "Classification":
            return self._load.photo(path), label
        mask = self._path(f"segmim/segmim_{number:05}.jpg")
        return self._load.annotated_photo(path, lambda: self._load.mask_size(mask)), self._load.mask(mask), label


class DIV2KDataset(Photos):
    """DIV2K's pairs of a photo, `hr_image`, and the same made `scale` times as small, `lr_image`.

    `usage` is "train", "valid" or "all". `downgrade` is "bicubic" (with a scale of 2, 3, 4 or 8), "unknown" (2, 3 or
    4), or "mild", "difficult" or "wild" (4).
    """

    _usages = usages("train", "valid")

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        usage: str = "train",
        downgrade: str = "bicubic",
        scale: int = 2,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        check.choice("scale", scale, DIV2K_SCALES[check.choice("downgrade", downgrade, DIV2K_SCALES)])
        if scale == 8:
            self._small = "x8/{}x8.png"
        elif downgrade in ("bicubic", "unknown"):
            self._small = f"{downgrade}/X{scale}/{{}}x{scale}.png"
        else:
            self._small = f"{downgrade}/{{}}x4{downgrade[0]}.png"
        decode = False if decode is None else decode
        super().__init__(
            dataset_dir, usage, num_samples, num_parallel_workers, shuffle, decode, sampler, num_shards, shard_id, cache
        )

    def _table(self, parts: Sequence[str]) -> Table:
        items = [
            (path, self._path(f"DIV2K_{part}_LR_{self._small.format(os.path.splitext(os.path.basename(path))[0])}"))
            for part in parts
            for path in self._files(f"DIV2K_{part}_HR", ".png")
        ]
        return ItemTable(self._call, "hr_image lr_image", items, lambda *paths: tuple(map(self._load.photo, paths)))


class FlickrDataset(Photos):
    """Flickr8k or Flickr30k: each `image` in `dataset_dir`, and its captions as the vector `annotation`.

    A line of `annotation_file` is a file's name, "#" and a number, a tab, and a caption.
    """

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        annotation_file: arguments.PathLike,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        self._captions, decode = check.path("annotation_file", annotation_file), False if decode is None else decode
        super().__init__(
            dataset_dir, None, num_samples, num_parallel_workers, shuffle, decode, sampler, num_shards, shard_id, cache
        )

    def _table(self, parts: Sequence[str]) -> Table:
        def item(line: str) -> tuple[str, str]:
            name, caption = fields_of(line, "\t", 2)
            return inside(self._folder, fields_of(name, "#", 2)[0]), caption

        captions: dict[str, list[str]] = {}
        for path, caption in parsed(self._captions, item):
            captions.setdefault(path, []).append(caption)
        return self._photos("image annotation", sorted(captions.items()))


class SBUDataset(WholePhotos):
    """SBU's photos: each `image` that was fetched into `sbu_images`, and its `caption`.

    The lines of `SBU_captioned_photo_dataset_urls.txt` and `SBU_captioned_photo_dataset_captions.txt` go in pairs.
    """

    def _table(self, parts: Sequence[str]) -> Table:
        def photo(url: str) -> str:
            return inside(images, url[23:].replace("/", "_"))  # the name that SBU's own script gives it

        images, stem = self._path("sbu_images"), "SBU_captioned_photo_dataset"
        paths, captions = parsed(self._path(f"{stem}_urls.txt"), photo), parsed(self._path(f"{stem}_captions.txt"), str)
        if len(paths) != len(captions):
            raise DataError(f"{self._call}: {self._folder} lists {len(paths)} addresses, but {len(captions)} captions.")
        return self._photos(
            "image caption", [item for item in zip(paths, captions, strict=True) if os.path.exists(item[0])]
        )
