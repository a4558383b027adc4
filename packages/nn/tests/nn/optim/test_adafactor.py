"""AdaFactor against its paper's formulas in float64."""

import numpy as np
import pytest

import sporo as ms
from sporo import Parameter, Tensor, nn


def adafactor_by_the_paper(weight, grads, rate=None, beta1=0.9, decay=0.0, scales=True):
    rows = columns = squares = mean = 0
    for step, grad in enumerate(grads, 1):
        lr = (rate or min(1e-2, step**-0.5)) * (max(1e-3, np.sqrt((weight**2).mean())) if scales else 1)
        share = step**-0.8
        if weight.ndim > 1:
            rows, columns = (old + share * ((grad**2).sum(axis) - old) for old, axis in ((rows, 1), (columns, 0)))
            squares = np.outer(rows, columns) / rows.sum()
        else:
            squares = squares + share * (grad**2 - squares)
        change = grad / np.sqrt(squares)
        mean = beta1 * mean + (1 - beta1) * lr * change / max(1, np.sqrt((change**2).mean()))
        weight = weight - mean - lr * decay * weight
    return weight


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {}),
        ({"beta1": None, "weight_decay": 0.5}, {"beta1": 0, "decay": 0.5}),
        ({"learning_rate": 0.1, "relative_step": False, "scale_parameter": False}, {"rate": 0.1, "scales": False}),
    ],
)
def test_adafactor(options, expected, mode):
    random = np.random.default_rng(1)
    series = [
        random.normal(size=(5, *shape)) * np.arange(1, 6).reshape(5, *[1] * len(shape)) for shape in [(3, 4), (2,)]
    ]
    weights = [Parameter(Tensor(each[0], ms.float32), f"w{at}") for at, each in enumerate(series)]
    optimizer = nn.AdaFactor(weights, **options)
    for step in range(1, 5):
        optimizer([Tensor(each[step], ms.float32) for each in series])
    for weight, each in zip(weights, series, strict=True):
        np.testing.assert_allclose(
            weight - each[0], adafactor_by_the_paper(each[0], each[1:], **expected) - each[0], atol=1e-6
        )
    assert optimizer.parameters_dict()["exp_avg_sq_col_w0"].shape == (4,)
    with pytest.raises(ValueError, match="relative_step=False"):
        nn.AdaFactor(weights, 0.1)
