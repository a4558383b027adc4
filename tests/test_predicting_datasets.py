"""Model.predict over a whole dataset."""

import numpy as np
import pytest

import sporo as ms
import sporo.dataset as ds
from sporo import nn

X, Y = np.random.default_rng(0).random((2, 7, 3), np.float32)


def rows(**options):
    return ds.NumpySlicesDataset((X, Y), ["x", "y"], **options)


class Pair(nn.Cell):
    def construct(self, x, y=1.0):
        return {"sum": x + y, "rest": (x[:, 0], None)}


@pytest.mark.parametrize("size", [1, 3, 7])
def test_every_row_comes_in_order(size):
    data = rows(shuffle=False).batch(size)
    net = nn.SequentialCell(nn.Dense(3, 2, has_bias=False), nn.Dropout(p=0.5)).set_train()
    np.testing.assert_allclose(ms.Model(net).predict(data), X @ net[0].weight.asnumpy().T, atol=1e-6)
    both = ms.Model(Pair()).predict(data)
    assert both["sum"].tolist() == (X + Y).tolist() and both["rest"][0].tolist() == X[:, 0].tolist()
    assert ms.Model(Pair(), nn.MSELoss()).predict(data)["sum"].tolist() == (X + 1).tolist()


@pytest.mark.parametrize(
    "make", [rows, lambda: rows(shuffle=False).shuffle(4), lambda: ds.GeneratorDataset(list(X), ["x"])]
)
def test_an_unknown_order_is_refused(make):
    with pytest.raises(ValueError, match="shuffle=False"):
        ms.Model(nn.ReLU()).predict(make().batch(2))


def test_an_output_that_is_not_by_rows_is_refused():
    with pytest.raises(ValueError, match=r"batch of 3 rows one has shape \(\)"):
        ms.Model(nn.MSELoss()).predict(rows(shuffle=False).batch(3))


def test_rows_are_not_taken_for_batches():
    model = ms.Model(nn.Dense(3, 3, "ones", "zeros"))
    with pytest.raises(ValueError, match="no batch step"):
        model.predict(rows(shuffle=False))
    batches = ds.GeneratorDataset([X[:4], X[4:]], ["x"], shuffle=False).create_tuple_iterator(num_epochs=1)
    np.testing.assert_allclose(model.predict(batches), X @ np.ones((3, 3)), atol=1e-6)


def test_a_label_is_not_taken_for_an_optional_input():
    data = rows(shuffle=False).rename("y", "label").batch(3)
    with pytest.raises(ValueError, match="'label' would go to the optional input 'y'"):
        ms.Model(Pair()).predict(data)
    for output in (ms.Model(Pair()).predict(data.project("x")), ms.Model(Pair(), nn.MSELoss()).predict(data)):
        assert output["sum"].tolist() == (X + 1).tolist()
