"""Parquet and JSON Lines, which read the same records alike."""

import datetime
import decimal
import json
import random
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from dataset_helpers import column, rows, values, write
from pyarrow import parquet

import sporo.dataset as ds
from sporo.dataset._sources import parquet as parquet_source

RECORDS = [
    {"n": 1, "x": 2, "ok": True, "text": "é\n", "grid": [[1, 2], [3, 4]], "chat": [{"role": "a"}], "at": {"y": 5}},
    {"n": 2**40, "x": 0.5, "ok": False, "text": "2024-01-01", "grid": [], "chat": [], "at": {"y": 6}},
]


def as_parquet(records, name="a", **options):
    parquet.write_table(pa.Table.from_struct_array(pa.array(records)), f"{name}.parquet", row_group_size=3)
    return ds.ParquetDataset("*.parquet", **{"shuffle": False, **options})


def as_json(records, name="a", **options):
    write(f"{name}.jsonl", "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))
    return ds.JSONLinesDataset("*.jsonl", **{"shuffle": False, **options})


@pytest.fixture(params=[as_parquet, as_json])
def source(request):
    return request.param


def test_columns_types_and_shapes(source):
    data = source(RECORDS, columns_list=list(RECORDS[0]))
    assert data.get_col_names() == ["n", "x", "ok", "text", "grid", "chat.role", "at.y"]
    assert values(data) == [
        [1, 2, True, "é\n", [[1, 2], [3, 4]], ["a"], 5],
        [2**40, 0.5, False, "2024-01-01", [], [], 6],
    ]
    for row in rows(data):
        assert [(cell.dtype.kind, cell.ndim) for cell in row] == list(
            zip("ifbUiUi", [0, 0, 0, 0, 2, 1, 0], strict=True)
        )
    assert values(source(RECORDS, columns_list=["at.y", "n"])) == [[5, 1], [6, 2**40]]
    with pytest.raises(ValueError, match=r"no column 'y'.*at\.y"):
        source(RECORDS, columns_list=["y"])


@pytest.mark.parametrize("shaped", [lambda i: i, lambda i: [i]])
def test_shuffles_shards_and_limits(source, shaped):
    source([{"i": shaped(i)} for i in range(8)])

    def order(**options):
        return np.ravel(column(source([{"i": shaped(i)} for i in range(8, 12)], "b", **options))).tolist()

    assert order(num_samples=10) == list(range(10))
    assert order(num_shards=3, shard_id=1) == [4, 5, 6, 7]
    assert sorted(mixed := order(shuffle=True)) == list(range(12)) != mixed
    assert order(shuffle=ds.Shuffle.FILES) in (list(range(12)), [*range(8, 12), *range(8)])


@pytest.mark.parametrize(
    ("cells", "fill", "expected"),
    [
        ([1, None], -1, [1, -1]),
        ([0.5, None], 0, [0.5, 0]),
        (["a", None], "?", ["a", "?"]),
        ([[1], [2, None]], 0, [[1], [2, 0]]),
        ([[1], None], 0, [[1], []]),
    ],
)
def test_nulls(source, cells, fill, expected):
    records = [{"a": {"v": cell}} for cell in cells]
    with pytest.raises(ValueError, match=r"(row|line) 2: column 'a\.v'.*null.*fill_values"):
        rows(source(records))
    assert column(source(records, fill_values={"a.v": fill})) == expected
    with pytest.raises(ValueError, match="fill_values has b'x' for column"):
        source(records, fill_values={"a.v": b"x"})


def test_a_column_of_nothing_but_nulls(source):
    assert values(source([{"a": None, "b": None}], fill_values={"a": "", "b": 3})) == [["", 3]]
    source([{"a": None, "b": None}])
    assert values(source([{"a": "x", "b": 0.5}], "b", fill_values={"a": "", "b": 3})) == [["", 3], ["x", 0.5]]


def test_uneven_lists_and_files_that_disagree(source):
    with pytest.raises(ValueError, match=r"'a'.*differ in length"):
        rows(source([{"a": [[1], [2, 3]]}]))
    with pytest.raises(ValueError, match="column 'a' holds"):
        source([{"a": "text"}], "b")


@pytest.mark.parametrize("seed", range(5))
def test_random_arrays_come_back(source, seed):
    generator = np.random.default_rng(seed)
    arrays = [generator.normal(size=generator.integers(1, 4, seed % 4)).tolist() for _ in range(10)]
    assert column(source([{"a": array} for array in arrays])) == arrays


def test_parquets_own_types():
    columns = {
        "bytes": ([b"\0\xff\0"], pa.binary()),
        "small": ([7], pa.uint8()),
        "half": (np.array([0.5], np.float16), pa.float16()),
        "price": ([decimal.Decimal("1.25")], pa.decimal128(5, 2)),
        "day": ([datetime.date(2024, 1, 2)], pa.date32()),
        "class": (["cat"], pa.dictionary(pa.int8(), pa.string())),
        "pair": ([[1, 2]], pa.list_(pa.float32(), 2)),
        "__index_level_0__": ([0], pa.int64()),
    }
    parquet.write_table(pa.table({name: pa.array(*each) for name, each in columns.items()}), "a.parquet")
    data = ds.ParquetDataset("a.parquet")
    assert values(data) == [[[0, 255, 0], 7, 0.5, 1.25, "2024-01-02", "cat", [1, 2]]]
    assert [each.char for each in data.output_types()] == list("BBedUUf")
    parquet.write_table(pa.table({"m": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8()))}), "a.parquet")
    with pytest.raises(ValueError, match="has changed"):
        rows(data)
    with pytest.raises(ValueError, match="column 'm' has the type map"):
        ds.ParquetDataset("a.parquet")


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_row_group_is_decoded_once_and_then_dropped(monkeypatch, shuffle):
    decode, held = parquet_source.ParquetTable.decode, []
    monkeypatch.setattr(
        parquet_source.ParquetTable, "decode", lambda self, *args: held.append(len(self.held)) or decode(self, *args)
    )
    data = as_parquet([{"i": i} for i in range(600)], shuffle=shuffle, num_parallel_workers=1)
    assert sorted(column(data)) == list(range(600))
    assert len(held) == 200 and (shuffle or max(held) <= 2) and not data._node.table.held


def test_a_damaged_parquet_file_is_named():
    parquet.write_table(pa.Table.from_pylist(RECORDS), "a.parquet", write_page_checksum=True, store_schema=False)
    whole, generator, failures = Path("a.parquet").read_bytes(), random.Random(0), 0
    for at in generator.sample(range(len(whole)), 60):
        for data in (whole[:at], whole[:at] + bytes([generator.randrange(256)]) + whole[at + 1 :]):
            write("a.parquet", data)
            try:
                assert len(rows(ds.ParquetDataset("a.parquet"))) == 2  # much of the footer is only statistics
            except ValueError as error:
                assert "a.parquet" in str(error)
                failures += 1
    assert failures > 70


def test_parquet_names_its_extra(monkeypatch):
    write("a.parquet", "")
    parquet_source.arrow.cache_clear()
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ModuleNotFoundError, match=r"extra 'parquet'.*pip install pyarrow"):
        ds.ParquetDataset("a.parquet")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_lines_as_people_save_them(encoding):
    write("a.jsonl", '\r\n {"a": "é\u2028", "b": 1}\r\n\r\n{"b": 2, "a": ""}'.encode(encoding))
    assert values(ds.JSONLinesDataset("a.jsonl", shuffle=False)) == [["é\u2028", 1], ["", 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n{"a": ', "line 2: expected one whole JSON object"),
        ('[{"a": 1}]', "line 1: expected one whole JSON object"),
        ('{"a": 1}\n{"a": true}', "line 2: column 'a' holds true or false, but a number"),
        ('{"a": 1}\n{"a": {"b": 1}}', "line 2: column 'a' holds an object"),
        ('{"a": 1}\n{"a": []}', "other lines have a list"),
        ('{"a": 1}\n{"b": 1}', "line 1: column 'b'.*no value"),
        ('{"a": 99999999999999999999}', "does not fit in int64"),
        ('{"a.b": 1, "a": {"b": 1}}', "different column names"),
        ('{"a": ' + "[" * 50 + "]" * 50 + "}", "30 levels"),
        ("[" * 10**5, "line 1"),
        ("\n", "there is no value in a.jsonl"),
    ],
    ids=range(11),
)
def test_bad_json_lines(text, message):
    with pytest.raises(ValueError, match=message):
        rows(ds.JSONLinesDataset(write("a.jsonl", text), shuffle=False))
