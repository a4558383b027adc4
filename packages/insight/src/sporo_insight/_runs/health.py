"""What looks wrong in a run, in plain words."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from sporo_insight._events import items as tags
from sporo_insight._events.items import Moments
from sporo_insight._runs.run import Run

EXPLODED_SIZE, EXPLODED_GROWTH, EXPLODED_FLOOR = 1e3, 1e3, 1.0
VANISHED_SIZE = 1e-7
STILL_RECORDS = 3
STARVED_SHARE = 0.3
_GRADIENT = re.compile(r"(^|[/._ ])grad(ient)?s?($|[/._ ])", re.IGNORECASE)
_WEIGHT = re.compile(r"/auto$|weight|bias|kernel|gamma|beta", re.IGNORECASE)

History = list[tuple[int, Moments]]


class Finding(NamedTuple):
    level: Literal["error", "warning"]
    title: str
    step: int
    layers: Sequence[str]
    text: str


def findings(run: Run) -> list[Finding]:
    gradients, weights = _histories(run)
    nans = list(_first_nan(run))
    end = nans[0].step if nans else math.inf  # what follows a NaN says nothing about small gradients
    before = {layer: [each for each in history if each[0] < end] for layer, history in gradients.items()}
    return [*nans, *_exploding(gradients), *_vanishing(before), *_still(weights), *_starved(run)]


def unchecked(run: Run) -> list[str]:
    """The checks for which this run has recorded too little."""
    gradients, weights = _histories(run)
    lacks = {
        "gradients": not gradients,
        "the movement of weights": all(len(history) < STILL_RECORDS for history in weights.values()),
        "the input pipeline": data_wait(run) is None,
    }
    return [name for name, is_lacking in lacks.items() if is_lacking]


def data_wait(run: Run) -> tuple[float, float] | None:
    """The milliseconds that a step spends, on average, waiting for data and computing."""
    waits, computes = run.curves.get(tags.DATA_WAIT), run.curves.get(tags.COMPUTE)
    if waits is None or computes is None:
        return None
    means = []
    for curve in (waits, computes):
        spans = np.diff(curve.steps)  # each point is the mean of the steps since the one before
        means.append(float(np.average(curve.values, weights=np.append(spans[:1] if len(spans) else 1, spans))))
    return (means[0], means[1]) if 0 < sum(means) < math.inf else None


def _histories(run: Run) -> tuple[dict[str, History], dict[str, History]]:
    gradients, weights = {}, {}
    for tag, records in run.records["histogram"].items():
        history = [(record.step, record.moments) for record in records if record.moments]
        if _GRADIENT.search(tag):
            gradients[tag.removeprefix(tags.GRADIENTS_PREFIX)] = history
        elif _WEIGHT.search(tag):
            weights[tag.removesuffix(tags.WEIGHTS_SUFFIX)] = history
    return gradients, weights


def _size(moments: Moments) -> float:
    """The root mean square, or where a file does not keep squares, the largest magnitude."""
    if not moments.size:
        return math.nan
    return (
        math.sqrt(abs(moments.squares / moments.size)) if moments.squares else max(abs(moments.low), abs(moments.high))
    )


def _first_nan(run: Run) -> Iterator[Finding]:
    met = [
        (int(curve.steps[is_bad.argmax()]), tag, False)
        for tag, curve in run.curves.items()
        if (is_bad := ~np.isfinite(curve.values)).any()
    ]
    for tag, records in run.records["histogram"].items():
        met += [(each.step, tag, True) for each in records if each.moments and each.moments.non_finite][:1]
    if not met:
        return
    step, noted = min(met)[0], run.facts.get("first_nan", {})
    curves = [tag for at, tag, is_histogram in met if at == step and not is_histogram]
    tensors = [tag for at, tag, is_histogram in met if at == step and is_histogram]
    text = f"{', '.join(curves) or tensors[0]} stopped being finite."
    if "layer" in noted:
        where = f", at {noted['source']}" if noted.get("source") else ""
        text += f" Run again with the last finite weights, the step first goes wrong in {noted.get('op')}{where}."
        layers = [str(noted["layer"])]
    else:
        text += " Try a lower learning rate, and look for a log, root or division that can meet zero."
        names = (tag.removeprefix(tags.GRADIENTS_PREFIX).removesuffix(tags.WEIGHTS_SUFFIX) for tag in tensors)
        layers = list(dict.fromkeys(names))
    yield Finding("error", "First NaN or infinity", step, layers, text)


def _exploding(gradients: dict[str, History]) -> Iterator[Finding]:
    met = []
    for layer, history in gradients.items():
        first = next((size for _, moments in history if (size := _size(moments)) > 0), math.inf)
        limit = min(EXPLODED_SIZE, max(EXPLODED_GROWTH * first, EXPLODED_FLOOR))
        met += [(step, -_size(moments), layer) for step, moments in history if _size(moments) > limit][:1]
    if met:
        step, size, layer = min(met)
        text = f"The gradient of {layer} reached a size of {-size:.3g}. Lower the learning rate, or clip the gradients."
        yield Finding("error", "Exploding gradients", step, [each[2] for each in sorted(met)], text)


def _vanishing(gradients: dict[str, History]) -> Iterator[Finding]:
    """Biases are left out: one before a norm rightly gets no gradient."""
    met = []
    for layer, history in gradients.items():
        since = max(
            (index + 1 for index, (_, each) in enumerate(history) if not _size(each) < VANISHED_SIZE), default=0
        )
        if len(history) - since >= max(2, len(history) // 4) and not layer.endswith(("bias", "beta")):
            met.append((history[since][0], _size(history[-1][1]), layer))
    if met:
        step, size, layer = min(met)
        text = (
            f"The gradient of {layer} has stayed below {VANISHED_SIZE:g}, and was last {size:.3g}. Look for saturated "
            "or dead activations; norms and residual links help."
        )
        yield Finding("warning", "Vanishing gradients", step, [each[2] for each in sorted(met)], text)


def _still(weights: dict[str, History]) -> Iterator[Finding]:
    still = {
        layer: history
        for layer, history in weights.items()
        if len(history) >= STILL_RECORDS and all(each == history[0][1] and not each.non_finite for _, each in history)
    }
    if still:
        history = next(iter(still.values()))
        text = (
            f"Their values are the same at step {history[-1][0]} as at step {history[0][0]}. They are frozen, missing "
            "from the optimizer, or not used by the loss."
        )
        yield Finding("warning", "Weights that never move", history[0][0], list(still), text)


def _starved(run: Run) -> Iterator[Finding]:
    times, waits = data_wait(run), run.curves.get(tags.DATA_WAIT)
    if times is None or waits is None or times[0] < max(STARVED_SHARE * sum(times), 1.0):
        return
    text = (
        f"A step waits {times[0]:.3g} ms for its batch and computes for {times[1]:.3g} ms, so "
        f"{times[0] / sum(times):.0%} of the time is idle. Raise num_parallel_workers, or use built-in transforms."
    )
    step = int(waits.steps[(waits.values >= times[0] / 2).argmax()])
    yield Finding("warning", "The input pipeline is too slow", step, [], text)
