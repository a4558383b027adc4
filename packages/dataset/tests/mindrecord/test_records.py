"""Reading and writing MindRecord files, against those that MindSpore wrote."""

import json
from pathlib import Path

import numpy as np
import pytest
from dataset_helpers import column, rows, values
from hypothesis import given, settings
from hypothesis import strategies as st

import sporo.dataset as ds
from sporo.mindrecord import FileReader, FileWriter
from sporo.mindrecord._schema import pack_integers, unpack_integers

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_reading_a_file_that_mindspore_wrote():
    expected = json.loads((FIXTURES / "rows.mindrecord.json").read_text())
    found = list(ds.MindDataset(FIXTURES / "rows.mindrecord", shuffle=False).create_dict_iterator(1, True))
    plain = [{name: cell.tolist() for name, cell in row.items()} for row in found]
    assert json.loads(json.dumps(plain, default=bytes.hex)) == expected["rows"]
    assert all(found[0][name].dtype == expected["dtypes"][name] for name in ("label", "score", "ids", "box"))


def test_writing_gives_the_blobs_that_mindspore_wrote():
    reader, writer = FileReader(FIXTURES / "rows.mindrecord"), FileWriter("copy")
    writer.set_header_size(2**14)
    writer.set_page_size(2**15)
    writer.add_schema(reader.schema())
    writer.write_raw_data(list(reader.get_next()))
    writer.commit()
    first_page = slice(2**14, 2**14 + 2**15)
    assert Path("copy").read_bytes()[first_page] == (FIXTURES / "rows.mindrecord").read_bytes()[first_page]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-40000, 40000)))
def test_packed_integers_come_back(numbers):
    assert unpack_integers(pack_integers(np.array(numbers, np.int64))).tolist() == numbers


def test_records_over_many_pages_and_files():
    records = [{"i": i, "text": "é" * 900, "data": bytes([i, 0]) * i * 40} for i in range(1, 100)]
    writer = FileWriter("set", 2)
    writer.set_page_size(2**15)
    writer.add_schema({"i": {"type": "int32"}, "text": {"type": "string"}, "data": {"type": "bytes"}})
    with pytest.raises(ValueError, match="record 1: field 'i'"):
        writer.write_raw_data([records[0], {**records[0], "i": 2**31}])
    writer.write_raw_data(records)
    assert not Path("set0").exists()
    writer.commit()
    assert list(FileReader("set1").get_next()) == records
    assert [x.tobytes() for (x,) in rows(ds.MindDataset(["set0"], ["data"], shuffle=False))] == [
        record["data"] for record in records[:50]
    ]
    padded = ds.MindDataset("set0", ["i"], None, False, 2, 1, padded_sample={"i": -1}, num_padded=1)
    assert column(padded) == [*range(2, 100, 2), -1]
    with pytest.raises(RuntimeError, match="overwrite"):
        FileWriter("set", 2)


def test_save_writes_whole_files_or_none():
    data = ds.NumpySlicesDataset({"a": np.ones((3, 2, 2)), "b": ["x", "yy", ""], "c": [1, 2, 3]}, shuffle=False)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        data.map(lambda c: 1 // (3 - int(c)), "c").save("rows")
    assert not list(Path().iterdir())
    data.save("rows")
    assert values(ds.MindDataset("rows", shuffle=False)) == values(data)
