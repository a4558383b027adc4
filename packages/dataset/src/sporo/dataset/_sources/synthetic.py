"""Sources that read no data: random rows for trying a pipeline, and filler rows."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._engine.block import Array, Block, Row, as_cell, ragged
from .._engine.draws import fresh_key
from .._engine.plan import Place
from .._engine.reading import ArrayTable, Table
from .._samplers import SequentialSampler, choose_sampler
from .annotations import blaming, field, read_json
from .file_dataset import FileDataset

__all__ = ["FakeImageDataset", "PaddedDataset", "RandomDataset", "Schema"]

MAX_ELEMENTS = 2**30  # in one random cell
LONGEST_FREE_AXIS, MOST_FREE_ROWS, MOST_FREE_COLUMNS = 32, 1024, 4
TYPES = ("bool", "string", "float16", "float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)))


class Schema:
    """The names, types and shapes for a `RandomDataset` or a `TFRecordDataset`, from JSON or `add_column`."""

    def __init__(self, schema_file: arguments.PathLike | None = None) -> None:
        self.columns: list[dict[str, Any]] = []
        self.num_rows: int | None = None
        if schema_file is not None:
            document = read_json(path := check.path("schema_file", schema_file))
            with blaming(path):
                self.from_json(document)

    def add_column(self, name: str, de_type: Any, shape: Sequence[int] | None = None) -> None:
        """Add a column of a sporo type, or of one named as in "uint8". In `shape`, -1 is any size; None is a scalar."""
        if not isinstance(de_type, str):
            de_type = arguments.dtype("Schema", de_type).name.replace("str", "string")
        column: dict[str, Any] = {"name": check.text("name", name)}
        column["type"] = check.choice(f"the type of {name!r}", de_type, TYPES)
        if any(other["name"] == name for other in self.columns):
            raise ValueError(f"Schema: there is a column {name!r} already.")
        if shape is not None:
            if not isinstance(shape, list | tuple) or not all(type(size) is int and size >= -1 for size in shape):
                raise ValueError(f"Schema: the shape of {name!r} must be a list of sizes or -1, not {shape!r}.")
            column["shape"] = list(shape)
        self.columns.append({**column, "rank": 1 if shape is None else len(shape)})

    def parse_columns(self, columns: Mapping[str, Any] | Sequence[Any]) -> None:
        """Replace the columns by a list of dicts with "name", "type" and "shape", or by a dict of them by name."""
        named = columns.items() if isinstance(columns, Mapping) else [(field(c, "name", str), c) for c in columns]
        parsed = Schema()
        for name, column in named:
            kind, rank = field(column, "type", str), column.get("rank")
            parsed.add_column(name, kind, column.get("shape", [-1] * rank if rank in (0, 2, 3, 4) else None))
        self.columns = parsed.columns

    def from_json(self, json_obj: Mapping[str, Any]) -> None:
        """Take "columns" and "numRows" from a parsed schema file."""
        self.parse_columns(field(json_obj, "columns", list | dict))
        rows = field(json_obj, "numRows", int) if "numRows" in json_obj else None
        self.num_rows = None if rows is None else int(check.real("numRows", rows, 0))

    def to_json(self) -> str:
        """The text of a schema file."""
        return json.dumps({"columns": self.columns, **({"numRows": self.num_rows} if self.num_rows else {})}, indent=2)

    @staticmethod
    def get_num_rows(schema: Schema | arguments.PathLike) -> int:
        """The "numRows" of a schema or of its file, or 0."""
        return (schema if isinstance(schema, Schema) else Schema(schema)).num_rows or 0


class RandomTable(Table):
    """Each row is drawn when it is read, from the seed and its index, so it is the same in every epoch."""

    def __init__(
        self, columns: Sequence[str], size: int, seed: int, draw: Callable[[np.random.Generator], Row]
    ) -> None:
        self.columns, self.size, self.seed, self.draw = tuple(columns), size, seed, draw

    def __len__(self) -> int:
        return self.size

    def read(self, indices: Block, place: Place) -> Block:
        rows = [self.draw(np.random.default_rng(self.seed + index)) for index in indices.columns[0].tolist()]
        return Block.of_rows(rows, len(self.columns))


def check_elements(call: str, shape: Sequence[int]) -> None:
    if math.prod(LONGEST_FREE_AXIS if size < 0 else size for size in shape) > MAX_ELEMENTS:
        raise ValueError(f"{call}: the shape {list(shape)} is over the limit of {MAX_ELEMENTS} elements.")


def random_cell(kind: str, shape: Sequence[int], generator: np.random.Generator) -> Array:
    sizes = [generator.integers(LONGEST_FREE_AXIS) + 1 if size < 0 else size for size in shape]
    if kind.startswith("float"):
        return generator.random(sizes).astype(kind)
    if kind in ("bool", "string"):
        return generator.integers(2, size=sizes).astype(bool if kind == "bool" else "U1")
    return generator.integers(np.iinfo(kind).min, np.iinfo(kind).max, sizes, np.dtype(kind), endpoint=True)


class RandomDataset(FileDataset):
    """Random rows with the columns of `schema`: integers over their type's range, floats from 0 to 1.

    Whatever is not given is drawn too: the number of rows, and columns named `c0`, `c1`, ... with their types.
    """

    def __init__(
        self,
        total_rows: int | None = None,
        schema: Schema | arguments.PathLike | None = None,
        columns_list: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        cache: None = None,
        shuffle: bool | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        **kwargs: Any,
    ) -> None:
        call, generator = "RandomDataset", np.random.default_rng(key := fresh_key())
        sampler = choose_sampler(call, None, num_samples, shuffle, num_shards, shard_id)
        if schema is None:
            schema, names = Schema(), [f"c{i}" for i in range(generator.integers(MOST_FREE_COLUMNS) + 1)]
            for name in arguments.names(call, "columns_list", columns_list or names):
                shape = generator.integers(LONGEST_FREE_AXIS, size=generator.integers(1, 3)) + 1
                schema.add_column(name, str(generator.choice(TYPES[2:])), shape.tolist())
        schema = schema if isinstance(schema, Schema) else Schema(schema)
        names = [column["name"] for column in schema.columns]
        columns = [schema.columns[i] for i in arguments.positions(call, columns_list or names, names)]
        forms = [(column["type"], column.get("shape", [])) for column in columns]
        for _, sizes in forms:
            check_elements(call, sizes)
        size = check.optional_integer("total_rows", total_rows, 0) or schema.num_rows
        size = size or max(num_samples or 0, int(generator.integers(MOST_FREE_ROWS)) + 1)

        def draw(generator: np.random.Generator) -> Row:
            return tuple(random_cell(kind, shape, generator) for kind, shape in forms)

        table = RandomTable([column["name"] for column in columns], size, key, draw)
        super().__init__(table, sampler, num_parallel_workers, {"cache": cache, **kwargs})


class FakeImageDataset(FileDataset):
    """Noise as uint8 `image`, with a random uint32 `label`. Row `i` comes from `base_seed + i`. Shuffled by default."""

    def __init__(
        self,
        num_images: int = 1000,
        image_size: Sequence[int] = (224, 224, 3),
        num_classes: int = 10,
        base_seed: int = 0,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
        **kwargs: Any,
    ) -> None:
        call = "FakeImageDataset"
        if not isinstance(image_size, list | tuple) or len(image_size) != 3:
            raise ValueError(f"{call}: image_size must be (height, width, channels), not {image_size!r}.")
        check_elements(call, shape := [check.integer("image_size", size, 1) for size in image_size])
        self._num_classes = classes = check.integer("num_classes", num_classes, 1, 2**32)
        size, seed = check.integer("num_images", num_images, 1), check.integer("base_seed", base_seed, 0)
        sampler = choose_sampler(call, sampler, num_samples, shuffle, num_shards, shard_id)

        def draw(generator: np.random.Generator) -> Row:
            label = np.array(generator.integers(classes), np.uint32)
            return random_cell("uint8", shape, generator), label

        table = RandomTable(("image", "label"), size, seed, draw)
        super().__init__(table, sampler, num_parallel_workers, {"cache": cache, **kwargs})

    def num_classes(self) -> int:
        """The number of classes that labels are drawn from."""
        return self._num_classes


class PaddedDataset(FileDataset):
    """The given rows, each a dict of columns, in order. Add them to a dataset to make its shards equal.

    >>> len(ds.NumpySlicesDataset([1, 2, 3], ["x"]) + ds.PaddedDataset([{"x": 0}]))
    4
    """

    def __init__(self, padded_samples: Sequence[Mapping[str, Any]]) -> None:
        call, rows = "PaddedDataset", padded_samples
        if not isinstance(rows, list | tuple) or not all(isinstance(row, Mapping) for row in rows):
            raise TypeError(f"{call}: padded_samples must be a list of dicts, not {rows!r:.80}.")
        if not rows or any(row.keys() != rows[0].keys() for row in rows):
            raise ValueError(f"{call}: padded_samples must be one or more dicts with the same keys.")
        names = arguments.names(call, "the keys", list(rows[0]))
        table = ArrayTable({name: ragged([as_cell(row[name]) for row in rows]) for name in names})
        super().__init__(table, SequentialSampler(), 1, {})
