"""Embeddings as TensorBoard's projector keeps them: a list in the run's folder, and tables beside it."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from google.protobuf import text_format

from sporo_insight._events.items import Array, Embedding
from sporo_insight._events.messages import message_class
from sporo_insight._runs.tail import open_inside

CONFIG = "projector_config.pbtxt"
_MESSAGES = {
    "Config": "embeddings=1:Listed*",
    "Listed": "tensor_name=1:string metadata_path=2:string tensor_shape=4:uint32* tensor_path=6:string",
}
_Config = message_class("Config", _MESSAGES)


class Projector:
    """The list, as it was when its file was last `modified`. `problem` says why it could not be read."""

    def __init__(self, base: Path, path: Path, modified: float) -> None:
        self.base, self.path, self.modified, self.problem = base, path, modified, ""
        self._listed: list[Any] = []
        try:
            with self._text(CONFIG) as file:
                self._listed = list(text_format.Parse(file.read(), _Config(), allow_unknown_field=True).embeddings)
        except ValueError as error:
            self.problem = str(error)

    def entries(self) -> Iterator[tuple[int, str, int]]:
        """The step, tag and position of each embedding. A name such as "words:00030" holds the first two."""
        for position, each in enumerate(self._listed):
            parts = re.fullmatch(r"(.*):(-?\d{1,18})", each.tensor_name, re.DOTALL)
            yield (int(parts[2]), parts[1], position) if parts else (0, each.tensor_name, position)

    def value_at(self, position: int, kind: str, tag: str) -> Embedding | str:
        """The embedding, or what is wrong with its files."""
        listed = self._listed[position]
        if not listed.tensor_path:
            return f"{CONFIG} gives it no tensor_path. Embeddings inside TensorFlow's checkpoints are not read."
        try:
            vectors = self._vectors(listed.tensor_path, list(listed.tensor_shape))
            return Embedding(vectors, self._labels(listed.metadata_path, len(vectors)) if listed.metadata_path else {})
        except ValueError as error:
            return str(error)

    @contextlib.contextmanager
    def _opened(self, name: str) -> Iterator[IO[bytes]]:
        """Whatever goes wrong with the file becomes a ValueError that names it."""
        try:
            with open_inside(self.base, self.path.parent / name) as file:
                yield file
        except OSError as error:
            raise ValueError(f"{name} cannot be read: {error.strerror}.") from None
        except UnicodeError:
            raise ValueError(f"{name} cannot be read: it is not UTF-8 text.") from None
        except (ValueError, text_format.ParseError, RecursionError) as error:
            raise ValueError(f"{name} cannot be read: {str(error).partition('; use')[0].rstrip('.')[:200]}.") from None

    @contextlib.contextmanager
    def _text(self, name: str) -> Iterator[IO[str]]:
        with self._opened(name) as file, io.TextIOWrapper(file, "utf-8-sig") as text:
            yield text

    def _vectors(self, name: str, shape: list[int]) -> Array:
        if name.endswith(".bytes"):
            with self._opened(name) as raw:
                if len(shape) != 2:
                    raise ValueError(f"{CONFIG} must give it a tensor_shape of two sizes")
                return np.frombuffer(raw.read(), "<f4").reshape(shape)
        with self._text(name) as file, warnings.catch_warnings(action="ignore"):  # of an empty file
            rows = (line.rstrip() for line in file)
            return np.loadtxt(rows, np.float32, comments=None, delimiter="\t", quotechar='"', ndmin=2)

    def _labels(self, name: str, count: int) -> dict[str, list[str]]:
        """A label may be blank, so blank lines are passed over only if there are too many lines."""
        with self._text(name) as file:
            lines = [line.rstrip("\t\n") for line in file]
            headings = lines.pop(0).split("\t") if lines and "\t" in lines[0] else ["label"]
            lines = lines[:count] if not "".join(lines[count:]).strip() else [line for line in lines if line.strip()]
            if len(lines) != count:
                rule = "the first line counts as headings if it has a tab, and only then"
                raise ValueError(f"it has {len(lines):,} lines of labels for {count:,} vectors; {rule}")
            rows = [line.split("\t", len(headings) - 1) for line in lines]
            return {each: [row[at] if at < len(row) else "" for row in rows] for at, each in enumerate(headings)}
