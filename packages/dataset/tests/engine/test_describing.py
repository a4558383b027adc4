"""A pipeline in plain words."""

import sporo.dataset as ds


def test_each_step_is_named_and_no_user_code_runs():
    def explode(x):
        raise AssertionError

    first = ds.NumpySlicesDataset([1, 2], ["x"], shuffle=False).map(explode)
    batch = ds.zip((first, ds.NumpySlicesDataset([3, 4], ["y"]))).batch(2)._describe()
    assert (batch.name, batch.settings) == ("Batch", {"batch_size": "2", "drop_remainder": "False", "columns": "x, y"})
    mapped, source = batch.inputs[0].inputs
    assert (mapped.name, source.name, source.inputs) == ("map(explode)", "NumpySlicesDataset", [])
    assert (mapped.inputs[0].settings["order"], source.settings["order"]) == ("as stored", "RandomSampler")
