"""The findings of the Health page."""

import numpy as np
import pytest
from insight_kit import curve_rows, loaded, write_run

from sporo_insight._runs.health import findings

NOISE = np.random.default_rng(0).normal(size=50)


def histograms(tag, scales):
    return [(10 * step, "histogram", tag, NOISE * scale) for step, scale in enumerate(scales, 1)]


def timings(wait):
    return curve_rows("speed/data_wait_ms", [wait] * 3) + curve_rows("speed/compute_ms", [10] * 3)


HEALTHY = [*curve_rows("loss", [3, 2]), *histograms("a/auto", [1, 2, 3]), *histograms("gradients/a", [1e-3, 0.5, 1e-4])]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (timings(1) + histograms("gradients/b.bias", [0, 0, 0]), []),
        (histograms("b/auto", [1, np.nan, np.nan]), [("First NaN or infinity", 20, ["b"])]),
        (curve_rows("other", [1, 2, np.inf, np.nan]), [("First NaN or infinity", 3, [])]),
        (histograms("gradients/b", [0.01, 0.1, 50]), [("Exploding gradients", 30, ["b"])]),
        (histograms("gradients/b", [0.1, 1e-9, 0]), [("Vanishing gradients", 20, ["b"])]),
        (histograms("b/auto", [1, 1, 1]), [("Weights that never move", 10, ["b"])]),
        (histograms("gradients/b", [0, 0, 0]), [("Cut off from the loss", 10, ["b"])]),
        (histograms("b.bias/auto", [1, 1, 1]) + histograms("b.weight/auto", [1, 2, 3]), []),
        (
            [(3, "scalar", "other", np.nan), (3, "facts", "first_nan", {"step": 3, "layer": "Net/fc", "op": "log"})],
            [("First NaN or infinity", 3, ["Net/fc"])],
        ),
        (timings(20), [("The input pipeline is too slow", 1, [])]),
        (histograms("grad.weight/auto", [1e4, 2e4, 3e4]), []),
        (
            curve_rows("eval/precision", [np.nan, 1]) + histograms("gradients/b", [0.1, 1e-9, 0]),
            [("A metric is undefined", 1, []), ("Vanishing gradients", 20, ["b"])],
        ),
        (
            curve_rows("val_f1", [np.nan, 1, 1]) + curve_rows("other", [1, 2, np.nan]),
            [("First NaN or infinity", 3, []), ("A metric is undefined", 1, [])],
        ),
        (
            curve_rows("val_f1", [1, 1, np.nan]) + curve_rows("other", [1, 2, np.nan]),
            [("First NaN or infinity", 3, [])],
        ),
    ],
    ids=[
        "healthy",
        "nan weight",
        "infinite curve",
        "exploding",
        "vanishing",
        "still",
        "no gradient",
        "still bias",
        "released note",
        "starved",
        "a layer named grad",
        "a NaN metric hides nothing",
        "a NaN metric is not the first NaN",
        "a NaN metric after the first NaN",
    ],
)
def test_health_names_the_step_and_the_layer(tmp_path, rows, expected):
    write_run(tmp_path, HEALTHY + rows)
    assert [(each.title, each.step, each.layers) for each in findings(loaded(tmp_path).runs["."])] == expected
