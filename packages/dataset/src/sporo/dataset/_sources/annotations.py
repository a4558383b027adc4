"""Images with annotation files: reading those files, which are not trusted, and the table of their rows."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from sporo._core.extension import check

from .._arguments import DataError
from .._engine.block import FILE_NAME_COLUMN, Array, Block, Row, ragged
from .._engine.plan import Place
from .._engine.reading import Table
from ..vision._decode import decode as decode_image
from ..vision._decode import decode_unchanged, opened, stored_size
from ..vision._files import existing_file, read_file
from ..vision._modes import is_deep
from ..vision._orientation import SIDEWAYS, take_orientation
from .lines import LINE_END, NUL, Lines, TextFile

# XML's own `encoding=`. Among the Unicode encodings the byte order mark decides, as in any other file.
DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!(?i:utf))([\w.-]+)""")
Size = tuple[int, int] | None  # height and width
Decrypt = Callable[[str], bytes]


@contextlib.contextmanager
def blaming(where: str) -> Iterator[None]:
    """Turn a complaint about the content of a file into an error that says where it is."""
    try:
        yield
    except (ValueError, LookupError, OverflowError, RecursionError, expat.ExpatError) as error:
        raise DataError(f"{where}: {error}") from None


class Annotation(TextFile):
    """The sources of annotated images take no `encoding`."""

    def remedy(self, encodings: str) -> str:
        return "Save it as UTF-8."


def read_text(path: str, encoding: str | None = None) -> str:
    file = Annotation(existing_file(path), encoding)
    with file.opened() as opened:
        text = opened.read()
    if "\0" in text:
        raise file.not_text(len(LINE_END.split(text.partition("\0")[0])), NUL)
    return text


def numbered_text(path: str) -> Iterator[tuple[int, str]]:
    """The number and the text of each line that is not blank, one at a time. Only ASCII's spaces are stripped."""
    lines = enumerate((line.strip(" \t\r\n\f\v\x1a") for line in Lines(Annotation(existing_file(path)))), 1)
    return ((number, line) for number, line in lines if line)


def read_lines(path: str) -> list[tuple[int, str]]:
    """The number and the stripped text of each line that is not empty."""
    return [(number, text) for number, line in numbered_text(path) if (text := line.strip())]


def read_json(path: str) -> Any:
    text = read_text(path)
    with blaming(f"{path} is not valid JSON"):
        return json.loads(text)


def read_xml(path: str) -> Element:
    """Entities are refused, so nothing is expanded and no other file is opened."""

    def refuse(name: str, *_: Any) -> None:
        raise ValueError(f"the entity {name!r} is not allowed; write out its text.")

    declared = DECLARED_ENCODING.match(read_file(path).tobytes())
    try:
        text = read_text(path, declared[1].decode() if declared else None)
    except LookupError as error:
        raise DataError(f"{path} declares an {error}.") from None
    builder, parser = TreeBuilder(), expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    with blaming(f"{path} cannot be read as XML"):
        parser.Parse(text.lstrip(), True)
    return builder.close()


def field(record: Any, name: str, kind: Any = object) -> Any:
    """A member of a JSON object."""
    if not isinstance(record, dict):
        raise ValueError(f"expected an object with {name!r}, not {record!r:.60}.")
    if record.get(name) is None:
        raise ValueError(f"{name!r} is missing.")
    if not isinstance(record[name], kind):
        raise ValueError(f"{name!r} must be of type {getattr(kind, '__name__', kind)}, not {record[name]!r:.60}.")
    return record[name]


def floats(name: str, values: Any, length: int | None = None) -> Array:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        array = np.array(values, np.float64)
        if array.ndim == 1 and length in (None, len(array)) and (np.abs(array) < 2**127).all():
            return array.astype(np.float32)
    raise ValueError(f"{name} must be {length or 'a list of'} finite number(s), not {values!r:.80}.")


def whole(name: str, value: Any) -> int:
    """A number for a uint32 column, however it was typed."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if 0 <= (number := float(value)) < 2**32 and number.is_integer():
            return int(number)
    raise ValueError(f"{name} must be a whole number from 0 to 2^32 - 1, not {value!r:.60}.")


def inside(folder: str, name: str) -> str:
    """The path that an annotation names. Links that the user has put in the folder may lead anywhere."""
    root = os.path.join(os.path.abspath(folder), "")
    path = os.path.normpath(os.path.join(root, name.replace("\\", "/")))
    if not path.startswith(root) or "\0" in path:
        raise ValueError(f"{name!r} is not a file inside the dataset folder {folder}.")
    if path.isascii():
        return path
    # macOS stores an accent as a character of its own, and other systems do not.
    forms = (root + unicodedata.normalize(form, path.removeprefix(root)) for form in ("NFC", "NFD"))
    return next(filter(os.path.exists, (path, *forms)), path)


def class_name(text: str) -> str:
    """One form for names that look the same, which would otherwise be different classes."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def number_classes(call: str, given: Mapping[str, int] | None, names: list[str], low: int) -> dict[str, int]:
    """The label of each class: as given, or by the order of the names."""
    classes = check_classes(call, given or {name: label for label, name in enumerate(names)}, low)
    return {class_name(check.text("a class name", name)): label for name, label in classes.items()}


class ImageLoader:
    """Gives an image file as its bytes, or decoded."""

    def __init__(self, decode: bool, decrypt: Decrypt | None = None) -> None:
        self.decodes = check.flag("decode", decode)
        self.decrypt = None if decrypt is None else check.function("decrypt", decrypt)

    def read(self, path: str) -> Array:
        return np.frombuffer(self.decrypt(path), np.uint8).copy() if self.decrypt else read_file(path)

    def photo(self, path: str) -> Array:
        return decode_image(self.read(path)) if self.decodes else self.read(path)

    def annotated_photo(self, path: str, annotated_size: Callable[[], Size]) -> Array:
        """A photo that lies as its coordinates or mask do: as stored, unless they were made on it turned sideways.

        Its bytes lose their EXIF orientation, so that whatever decodes them later does not turn it either.
        """
        orientation, data = take_orientation(original := self.read(path))
        if orientation in SIDEWAYS:
            height, width = stored_size(data)
            data = original if height != width and annotated_size() == (width, height) else data
        return decode_image(data) if self.decodes else data

    def mask(self, path: str) -> Array:
        """Decoded, it has three channels, and all its bits, since scaling would merge classes."""
        _, data = take_orientation(self.read(path))
        if not self.decodes:
            return data
        with blaming(path):
            mask = decode_unchanged(data)
        return mask.repeat(3 // mask.shape[2], 2)

    def mask_size(self, path: str) -> Size:
        with blaming(path):
            return stored_size(self.read(path))


def stated_size(height: Any, width: Any) -> Size:
    """The size that an annotation gives for its image, if it gives one."""
    with contextlib.suppress(ValueError):
        return whole("height", height), whole("width", width)
    return None


def check_classes(call: str, given: Mapping[str, int], low: int) -> dict[str, int]:
    if not isinstance(given, Mapping):
        raise TypeError(f"{call}: class_indexing must be a dict from names to labels, not {given!r}.")
    return {name: check.integer(f"class_indexing[{name!r}]", label, low, 2**31 - 1) for name, label in given.items()}


class AnnotatedTable(Table):
    """An `image` column from `paths`, then `columns` from `annotate(index)`, then the file's name if asked for.

    Where the annotation refers to places in the image, `size_of(index)` is the size that it takes the image to have.
    Where it is a mask, `masks` are the files.
    """

    def __init__(
        self,
        call: str,
        paths: Sequence[str],
        load: ImageLoader,
        columns: Sequence[str],
        annotate: Callable[[int], Row],
        with_names: bool = False,
        size_of: Callable[[int], Size] | None = None,
        masks: Sequence[str] = (),
    ) -> None:
        self.size_of, self.masks = size_of, masks
        self.call, self.paths, self.load, self.annotate = call, ragged(paths), load, annotate
        self.with_names = check.flag("extra_metadata", with_names)
        self.columns = ("image", *columns, *[FILE_NAME_COLUMN] * self.with_names)

    def __len__(self) -> int:
        return len(self.paths)

    def has_deep_masks(self, column: str) -> bool:
        if not self.masks or self.load.decodes or column != self.columns[1]:
            return False
        with blaming(self.masks[0]), opened(self.load.read(self.masks[0])) as mask:
            return is_deep(mask)

    def read(self, indices: Block, place: Place) -> Block:
        def read_row(_: int, row: Row) -> Row:
            path = self.paths[index := int(row[0])]
            name = [os.path.splitext(os.path.basename(path))[0]] * self.with_names
            if self.size_of:
                image = self.load.annotated_photo(path, functools.partial(self.size_of, index))
            else:
                image = self.load.photo(path)
            return image, *map(np.array, (*self.annotate(index), *name))

        return replace(indices, origins=self.paths[indices.columns[0]]).map_rows(read_row, len(self.columns), self.call)
