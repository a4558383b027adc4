"""Images in one folder for each class."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _arguments as arguments
from .._arguments import DataError
from .._engine.block import Block, Row, ragged
from .._engine.plan import Place
from .._engine.reading import Table
from .._samplers import choose_sampler
from .annotations import ImageLoader, check_classes
from .file_dataset import FileDataset
from .files import entries_below, is_folder, is_hidden, leads_back, refuse_broken_link

CALL = "ImageFolderDataset"
NOTES = (".txt", ".md", ".csv", ".json", ".xml", ".html", ".xmp", ".aae", ":zone.identifier")  # left beside images


def is_note(path: str) -> bool:
    return path.lower().endswith(NOTES)


def endings_of(extensions: Sequence[str] | None) -> tuple[str, ...]:
    extensions = [extensions] if isinstance(extensions, str) else extensions or ()
    return tuple("." + extension.lower().lstrip(".") for extension in extensions)


def files_below(folder: str, root: str) -> Iterator[str]:
    for entry in entries_below(folder, root):
        if entry.is_symlink() and not is_note(entry.name):
            refuse_broken_link(entry.path)
        if not is_folder(entry):
            yield entry.path


class ImageTable(Table):
    columns = ("image", "label")

    def __init__(
        self, root: str, classes: dict[str, int], wanted: Callable[[str], bool], load: Callable[[str], Any]
    ) -> None:
        files = {name: list(filter(wanted, files_below(os.path.join(root, name), root))) for name in sorted(classes)}
        self.paths = ragged([path for paths in files.values() for path in paths])
        self.labels = np.repeat([classes[name] for name in files], [len(paths) for paths in files.values()])
        self.labels, self.class_indexing, self.load = self.labels.astype(np.int32), classes, load
        if not len(self.paths):
            raise DataError(f"{CALL}: {root} has no images. It needs a folder for each class, as in {root}/cat/1.jpg.")

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, indices: Block, place: Place) -> Block:
        paths, labels = self.paths[indices.columns[0]], self.labels[indices.columns[0]]  # type: ignore[index]

        def read_row(i: int, row: Row) -> Row:
            return self.load(paths[i]), labels[i, ...]

        return replace(indices, origins=paths).map_rows(read_row, 2, CALL)


class ImageFolderDataset(FileDataset):
    """Images that are sorted into one folder for each class, as in `dataset_dir/cat/1.jpg`.

    The column `image` holds the bytes of the file, for `vision.Decode`; with `decode=True` it holds uint8 RGB of shape
    (H, W, 3). The column `label` is an int32 that numbers the class folders from 0, in the sorted order of their names.

    - `class_indexing` is a dict from folder names to labels of your own. Only those folders are read.
    - `extensions`, such as `[".jpg", ".png"]`, limits the files. By default, all are read but hidden files and notes
      such as `.txt` files.
    - `decrypt(path)` is called in place of reading a file, and returns its bytes.

    The rows are shuffled unless `shuffle=False`, and `num_samples` limits their number. `num_shards` and `shard_id`
    give each process of a job its own share. A `sampler` chooses the rows in place of all these.

    >>> import os
    >>> for name in ("dog", "cat"):
    ...     os.makedirs(f"pets/{name}", exist_ok=True)
    ...     vision.write_png(f"pets/{name}/1.png", np.zeros((8, 8, 3), np.uint8))
    >>> data = ds.ImageFolderDataset("pets", decode=True, shuffle=False)
    >>> [(image.shape, label.item()) for image, label in data]
    [((8, 8, 3), 0), ((8, 8, 3), 1)]
    """

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        extensions: Sequence[str] | None = None,
        class_indexing: Mapping[str, int] | None = None,
        decode: bool = False,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
        decrypt: Callable[[str], bytes] | None = None,
        **kwargs: Any,
    ) -> None:
        root, load = arguments.folder(CALL, dataset_dir), ImageLoader(decode, decrypt)
        sampler = choose_sampler(CALL, sampler, num_samples, shuffle, num_shards, shard_id)
        endings = endings_of(extensions)

        def wanted(path: str) -> bool:
            return path.lower().endswith(endings) if endings else not is_note(path)

        table = ImageTable(root, find_classes(root, class_indexing), wanted, load.photo)
        super().__init__(table, sampler, num_parallel_workers, {"cache": cache, **kwargs})


def find_classes(root: str, given: Mapping[str, int] | None) -> dict[str, int]:
    paths = {name: os.path.join(root, name) for name in sorted(os.listdir(root)) if not is_hidden(name)}
    for name, path in paths.items():
        if name in given if given else not is_note(name):  # a class that went missing would shift the later labels
            refuse_broken_link(path)
    names = [name for name, path in paths.items() if os.path.isdir(path) and not leads_back(path, root)]
    if not given:
        return {name: label for label, name in enumerate(names)}
    if missing := sorted(set(given) - set(names)):
        raise DataError(f"{CALL}: class_indexing names {missing}, but {root} has only the folders {names}.")
    return check_classes(CALL, given, -(2**31))
