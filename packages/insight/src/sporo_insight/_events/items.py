"""What an event holds, whichever format it came in."""

import dataclasses
import re
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
Sampled = Literal["histogram", "image", "tensor", "text", "pr_curve", "confusion_matrix", "embedding", "graph"]
Kind = Literal["scalar", Sampled, "facts", "start", "stop"]

PLUGIN = "sporo_insight"  # marks the JSON documents that TensorBoard has no message for
LOSS, LEARNING_RATE, EPOCH, INPUT_IMAGES = "loss/auto", "learning_rate", "epoch", "input_data/auto"
THROUGHPUT, DATA_WAIT, COMPUTE = "speed/samples_per_second", "speed/data_wait_ms", "speed/compute_ms"
WEIGHTS_SUFFIX, GRADIENTS_PREFIX, METRICS_PREFIX = "/auto", "gradients/", "eval/"
RESULTS_PREFIX = "hparam/"  # of the final results that `add_hparams` was given
EVALUATION = re.compile(r"eval(?:_(\d{1,9}))?/")  # opens the tags of the first series of evaluations, and of the others


class Item(NamedTuple):
    """A graph's tag is "model", "program" or "pipeline". Facts are a dict, tagged "lineage" or "first_nan".

    A "pr_curve" has a column for each of some even thresholds from 0 to 1. Its six rows are the true and false
    positives, the true and false negatives, precision and recall.
    """

    kind: Kind
    tag: str
    value: Any


class Event(NamedTuple):
    time: float
    step: int
    items: list[Item]


class Moments(NamedTuple):
    """Figures of the finite values of a histogram, and the number of the others."""

    size: float
    low: float
    high: float
    total: float
    squares: float | None
    non_finite: int


class Histogram(NamedTuple):
    edges: Array  # one more than the counts
    counts: Array
    moments: Moments


class Confusion(NamedTuple):
    counts: Array  # a row for each true class, and a column for each predicted one
    names: list[str]


class Embedding(NamedTuple):
    vectors: Array  # a row for each point
    labels: dict[str, list[str]]  # by heading, one for each point


@dataclasses.dataclass
class GraphNode:
    op: str
    scope: str = ""  # the path of its Cell
    inputs: list[int] = dataclasses.field(default_factory=list)  # positions of other nodes
    outputs: list[str] = dataclasses.field(default_factory=list)  # as in "float32[32, 10]"
    parameters: dict[str, int] = dataclasses.field(default_factory=dict)  # the size of each weight that it reads
    details: dict[str, str] = dataclasses.field(default_factory=dict)
