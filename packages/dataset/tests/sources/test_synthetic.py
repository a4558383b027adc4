"""Sources that read no data."""

import numpy as np
import pytest
from dataset_helpers import column, numbers, rows, values, write

import sporo as ms
import sporo.dataset as ds


def test_a_fake_image_depends_on_its_seed_and_index_only():
    data = ds.FakeImageDataset(40, (2, 3, 1), 4, shuffle=False)
    found = values(data)
    assert (data.output_shapes(), data.output_types(), data.num_classes()) == ([[2, 3, 1], []], ["u1", "u4"], 4)
    assert {label for _, label in found} == {0, 1, 2, 3}
    assert sorted(values(ds.FakeImageDataset(35, (2, 3, 1), 4, base_seed=5))) == sorted(found[5:])


def test_random_rows_follow_a_schema_or_its_file():
    schema = ds.Schema()
    schema.add_column("image", ms.uint8, [2, -1])
    schema.add_column("score", "float16")
    data = ds.RandomDataset(30, schema, shuffle=False)
    assert (len(data), data.output_types(), data.output_shapes(True)) == (30, ["u1", "f2"], [[2, None], []])
    assert values(ds.RandomDataset(30, write("schema.json", schema.to_json()), shuffle=False)) == values(data)
    write("schema.json", '{"numRows": 3, "columns": {"a": {"type": "int8", "rank": 0}, "b": {"type": "bool"}}}')
    assert np.shape(rows(ds.RandomDataset(schema="schema.json", columns_list=["a"]))) == (3, 1)
    assert (ds.Schema.get_num_rows("schema.json"), ds.Schema.get_num_rows(schema)) == (3, 0)
    assert ds.RandomDataset(columns_list=["p", "q"]).get_col_names() == ["p", "q"]


def test_padded_rows_follow_the_data():
    assert column(numbers(2) + ds.PaddedDataset([{"x": np.int64(-1)}, {"x": -2}])) == [0, 1, -1, -2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ds.PaddedDataset([{"a": 1}, {"b": 1}]), "same keys"),
        (lambda: ds.FakeImageDataset(image_size=(2**16, 2**16, 3)), "limit"),
        (lambda: ds.Schema(write("s.json", '{"columns": [{"name": "a", "type": "int7"}]}')), "s.json.*int7"),
        (lambda: ds.Schema(write("s.json", '{"columns": {"a": {"type": "int8", "shape": 3}}}')), "s.json.*shape"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
