"""What looks wrong in a run, in plain words."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from sporo_insight._events import items as tags
from sporo_insight._events.items import Moments
from sporo_insight._runs.curve import direction
from sporo_insight._runs.run import Run

EXPLODED_SIZE, EXPLODED_GROWTH, EXPLODED_FLOOR = 1e3, 1e3, 1.0
VANISHED_SIZE = 1e-7
CONVERGED_SHARE = 1e-4  # of the first loss
STILL_RECORDS = 3
STARVED_SHARE = 0.3
_GRADIENT = re.compile(r"(^|[/._ ])grad(ient)?s?($|[/._ ])", re.IGNORECASE)
_WEIGHT = re.compile(r"/auto$|weight|bias|kernel|gamma|beta", re.IGNORECASE)
_BIAS = ("bias", "beta")

History = list[tuple[int, Moments]]


class Evidence(NamedTuple):
    """A page of the dashboard, and what to search it for."""

    page: Literal["curves", "histograms", "graph", "profile"]
    search: str = ""


class Finding(NamedTuple):
    level: Literal["error", "warning", "note"]
    title: str
    step: int
    layers: Sequence[str]
    text: str
    evidence: Sequence[Evidence] = ()
    layer_page: Literal["histograms", "graph"] | None = "histograms"  # where each of the layers can be seen


def findings(run: Run) -> list[Finding]:
    """A weight that does not learn is listed once, under the most exact cause that is known."""
    gradients, weights = _histories(run)
    nans = list(_first_nan(run))
    spoiled = [
        step for history in (*gradients.values(), *weights.values()) for step, each in history if each.non_finite
    ]
    end = min(spoiled, default=math.inf)  # what follows says nothing about small gradients
    before = {layer: [each for each in history if each[0] < end] for layer, history in gradients.items()}
    stuck = [*_left_out(run, weights), *_cut_off(run, before)]
    stuck += () if _has_converged(run) else _vanishing(_without(before, stuck))
    stuck += _still(_without(weights, [*stuck, *notes(run)]))
    return [
        *nans,
        *_undefined_scores(run, nans[0].step if nans else math.inf),
        *_exploding(gradients),
        *stuck,
        *_starved(run),
    ]


def notes(run: Run) -> list[Finding]:
    """What is worth knowing, and no fault."""
    if not (frozen := frozen_weights(run)):
        return []
    step = _first_step(_histories(run)[1])
    return [Finding("note", "Frozen weights", step, frozen, "They have requires_grad=False, and so are not trained.")]


def frozen_weights(run: Run) -> list[str]:
    """Those that were frozen when training last began, less any that have moved since."""
    histograms, began = run.records["histogram"], run.facts.get("weights", {}).get("first_step", 0)

    def has_moved(name: str) -> bool:
        return len({each.moments for each in histograms.get(name + tags.WEIGHTS_SUFFIX, ()) if each.step >= began}) > 1

    return [name for name in _named(run, "weights", "frozen") if not has_moved(name)]


def _named(run: Run, facts: str, key: str) -> list[str]:
    names = run.facts.get(facts, {}).get(key)
    return list(map(str, names)) if isinstance(names, list) else []


def _first_step(histories: dict[str, History]) -> int:
    return min((history[0][0] for history in histories.values() if history), default=1)


def _without(histories: dict[str, History], found: Sequence[Finding]) -> dict[str, History]:
    explained = {layer for finding in found for layer in finding.layers}
    return {layer: history for layer, history in histories.items() if layer not in explained}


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
        if _GRADIENT.search(tag) and not tag.endswith(tags.WEIGHTS_SUFFIX):  # a layer may be named grad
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


def _spoiled_curves(run: Run) -> list[tuple[int, str]]:
    """Each curve that is not finite throughout, after the first step at which it is not."""
    marks = {tag: ~np.isfinite(curve.values) for tag, curve in run.curves.items()}
    return sorted((int(run.curves[tag].steps[is_bad.argmax()]), tag) for tag, is_bad in marks.items() if is_bad.any())


def _is_score(tag: str) -> bool:
    """A precision, say, is 0 / 0 until its class is predicted, and training is none the worse for it."""
    return direction(tag) == "max" or (direction(tag) is None and bool(tags.EVALUATION.match(tag)))


def _undefined_scores(run: Run, first_nan: float) -> Iterator[Finding]:
    if met := [(step, tag) for step, tag in _spoiled_curves(run) if _is_score(tag) and step < first_nan]:
        names = [tag for _, tag in met]
        text = (
            f"{', '.join(names)} had no finite value while the training was sound. Look for a division by zero in it."
        )
        yield Finding("warning", "A metric is undefined", met[0][0], [], text, [Evidence("curves", names[0])])


def _first_nan(run: Run) -> Iterator[Finding]:
    met = [(step, tag, False) for step, tag in _spoiled_curves(run) if not _is_score(tag)]
    for tag, records in run.records["histogram"].items():
        met += [(each.step, tag, True) for each in records if each.moments and each.moments.non_finite][:1]
    noted = run.facts.get("first_nan", {})
    if not met and "layer" not in noted:
        return
    step = min((at for at in (*(each[0] for each in met), noted.get("step")) if isinstance(at, int)), default=0)
    curves = [tag for at, tag, is_histogram in sorted(met) if not is_histogram and (at == step or "layer" in noted)]
    tensors = [tag for at, tag, is_histogram in met if at == step and is_histogram]
    evidence = [Evidence("curves", tag) for tag in curves[:1]] + [Evidence("histograms", tag) for tag in tensors[:1]]
    if "layer" in noted:
        event = noted.get("event") or f"it first goes wrong in {noted.get('op')}"
        text = f"When the step runs again, {event}" + (f", at {noted['source']}." if noted.get("source") else ".")
        text += " The loss scale skips such steps, and no smaller scale would help." * bool(noted.get("is_skipped"))
        is_a_cell = noted["layer"] not in ("", "the input", "the network")
        layers = [str(noted["layer"] or "the loss")]
        yield Finding("error", "First NaN or infinity", step, layers, text, evidence, "graph" if is_a_cell else None)
        return
    text = (
        f"{', '.join(curves or tensors[:1])} stopped being finite. Try a lower learning rate, and look for a log, root "
        "or division that can meet zero."
    )
    names = (tag.removeprefix(tags.GRADIENTS_PREFIX).removesuffix(tags.WEIGHTS_SUFFIX) for tag in tensors)
    yield Finding("error", "First NaN or infinity", step, list(dict.fromkeys(names)), text, evidence)


def _left_out(run: Run, weights: dict[str, History]) -> Iterator[Finding]:
    """One that moves is trained in some other way."""
    if names := [name for name in _named(run, "weights", "left_out") if _is_still(weights.get(name, []))]:
        text = "They are trainable, but the optimizer does not hold them. Make it from net.trainable_params()."
        yield Finding("warning", "Left out of the optimizer", _first_step(weights), names, text)


def _cut_off(run: Run, gradients: dict[str, History]) -> Iterator[Finding]:
    """A dead activation gives zeros too. The collector tells the two apart, and other tools do not."""
    zeros = {
        layer: history
        for layer, history in gradients.items()
        if len(history) > 1 and all(_size(each) == 0 for _, each in history)
    }
    if "cut_off" in run.facts:
        names = [layer for layer in zeros if layer in _named(run, "cut_off", "weights")]
        text = (
            "No path leads from the loss back to them. Look for a layer that is not called, stop_gradient or asnumpy."
        )
    else:
        names = [layer for layer in zeros if not layer.endswith(_BIAS)]
        text = "Their gradient has always been exactly zero. The loss does not use them, or their activations are dead."
    if names:
        yield Finding("warning", "Cut off from the loss", zeros[names[0]][0][0], names, text)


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


def _has_converged(run: Run) -> bool:
    """With next to no loss left, the gradients are rightly small."""
    if (curve := run.curves.get(tags.LOSS)) is None or not len(losses := abs(curve.values[np.isfinite(curve.values)])):
        return False
    return bool(np.median(losses[len(losses) * 3 // 4 :]) < CONVERGED_SHARE * losses[0])


def _vanishing(gradients: dict[str, History]) -> Iterator[Finding]:
    """Biases are left out: one before a norm rightly gets no gradient."""
    met = []
    for layer, history in gradients.items():
        since = max(
            (index + 1 for index, (_, each) in enumerate(history) if not _size(each) < VANISHED_SIZE), default=0
        )
        if len(history) - since >= max(2, len(history) // 4) and not layer.endswith(_BIAS):
            met.append((history[since][0], _size(history[-1][1]), layer))
    if met:
        step, size, layer = min(met)
        text = (
            f"The gradient of {layer} has stayed below {VANISHED_SIZE:g}, and was last {size:.3g}. Look for saturated "
            "or dead activations; norms and residual links help."
        )
        yield Finding("warning", "Vanishing gradients", step, [each[2] for each in sorted(met)], text)


def _is_still(history: History) -> bool:
    return all(each == history[0][1] and not each.non_finite for _, each in history)


def _still(weights: dict[str, History]) -> Iterator[Finding]:
    """A bias counts only with the weight of its layer: one before a norm rightly stays where it is."""
    still = {layer: each for layer, each in weights.items() if len(each) >= STILL_RECORDS and _is_still(each)}
    owners = {_owner(layer) for layer in still if not layer.endswith(_BIAS)}
    if names := [layer for layer in still if _owner(layer) in owners]:
        history = still[names[0]]
        text = (
            f"Their values are the same at step {history[-1][0]} as at step {history[0][0]}. Their learning rate is "
            "too small, or they are frozen, missing from the optimizer, or not used by the loss."
        )
        yield Finding("warning", "Weights that never move", history[0][0], names, text)


def _owner(weight: str) -> str:
    return re.sub(r"[^./]*$", "", weight)


def _starved(run: Run) -> Iterator[Finding]:
    times, waits = data_wait(run), run.curves.get(tags.DATA_WAIT)
    if times is None or waits is None or times[0] < max(STARVED_SHARE * sum(times), 1.0):
        return
    text = (
        f"A step waits {times[0]:.3g} ms for its batch and computes for {times[1]:.3g} ms, so "
        f"{times[0] / sum(times):.0%} of the time is idle. Raise num_parallel_workers, or use built-in transforms."
    )
    step = int(waits.steps[(waits.values >= times[0] / 2).argmax()])
    yield Finding(
        "warning", "The input pipeline is too slow", step, [], text, [Evidence("curves", "speed/"), Evidence("profile")]
    )
