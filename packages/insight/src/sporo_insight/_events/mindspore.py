"""Decoding MindSpore's summary and lineage events."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from sporo_insight._events.items import METRICS_PREFIX, Array, Event, GraphNode, Histogram, Item, Moments
from sporo_insight._events.mindspore_messages import MindSporeEvent

_NUMBERED = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
_DTYPES = dict(enumerate([*_NUMBERED, "float16", "float32", "float64"], 1)) | {46: "bfloat16"}


class MindSporeDecoder:
    scalar_key = 0x1D

    def decode(self, payload: bytes) -> Event:
        event = MindSporeEvent.FromString(payload)
        items = [item for value in event.summary.values for item in _summary(value)]
        if event.HasField("graph"):
            items.append(Item("graph", "model", _graph(event.graph)))
        if event.HasField("training"):
            items.append(Item("facts", "lineage", _training(event.training)))
        if event.HasField("evaluation"):
            metrics = json.loads(_plain(event.evaluation.metrics) or "{}")
            numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
            items += [Item("scalar", METRICS_PREFIX + name, np.float64(value)) for name, value in numbers.items()]
        if event.HasField("pipeline"):
            nodes: list[GraphNode] = []
            _add_pipeline(event.pipeline, nodes)
            items.append(Item("graph", "pipeline", nodes))
        if event.HasField("user_values"):
            items.append(Item("facts", "lineage", _user_values(event.user_values)))
        return Event(event.time, event.step, items)


def _plain(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _summary(value: Any) -> Iterator[Item]:
    tag = _plain(value.tag)
    if value.HasField("scalar"):
        yield Item("scalar", tag, np.float32(value.scalar))
    elif value.HasField("image"):
        yield Item("image", tag, value.image.encoded)
    elif value.HasField("tensor"):
        yield Item("tensor", tag, _array(value.tensor).reshape(value.tensor.dims))
    elif value.HasField("histogram"):
        yield Item("histogram", tag, _histogram(value.histogram))


def _array(tensor: Any) -> Array:
    for listed, dtype in ((tensor.floats, np.float32), (tensor.doubles, np.float64), (tensor.unsigned, np.uint64)):
        if listed:
            return np.array(listed, dtype)
    if tensor.HasField("raw"):
        return np.frombuffer(tensor.raw, _DTYPES[tensor.dtype])
    return np.array([*tensor.ints, *tensor.longs], np.int64)


def _histogram(histogram: Any) -> Histogram:
    buckets = histogram.buckets
    edges = [bucket.left for bucket in buckets] + [buckets[-1].left + buckets[-1].width if buckets else 0]
    counts = np.array([bucket.count for bucket in buckets], np.float64)
    non_finite = histogram.nan + histogram.above + histogram.below
    moments = Moments(counts.sum(), histogram.min, histogram.max, histogram.sum, None, non_finite)
    return Histogram(np.array(edges, np.float64), counts, moments)


def _shape(kind: Any) -> list[int]:
    return [dim.size for dim in kind.tensor.shape.dims]


def _specs(kind: Any) -> list[str]:
    if kind.HasField("tensor"):
        return [f"{_DTYPES.get(kind.tensor.dtype, '')}{_shape(kind)}"]
    return [spec for each in kind.sequence.items for spec in _specs(each)]


def _graph(graph: Any) -> list[GraphNode]:
    """Nodes that only order others (Load, UpdateState) are looked through."""
    sizes = {_plain(each.name): math.prod(_shape(each.type)) for each in graph.weights}
    nodes: list[GraphNode] = []
    sources: dict[str, int | str] = {}  # a node's position, or the name of the weight that it loads
    for node in graph.nodes:
        names, op = [_plain(each.name) for each in node.inputs], _plain(node.op)
        if op == "Load" and names:
            sources[_plain(node.name)] = names[0]
        elif op != "UpdateState":
            read = [sources[name] for name in names if name in sources]
            weights = {each: sizes[each] for each in read if isinstance(each, str) and each in sizes}
            inputs = [each for each in read if isinstance(each, int)]
            scope = re.sub("^Default/?", "", _plain(node.scope))
            sources[_plain(node.name)] = len(nodes)
            nodes.append(GraphNode(op, scope, inputs, _specs(node.type), weights, {"name": _plain(node.full_name)}))
    return nodes


def _training(lineage: Any) -> dict[str, Any]:
    facts = {field.name: _plain(value) for field, value in lineage.settings.ListFields()}
    if "learning_rate" in facts:
        facts["learning_rate"] = float(str(np.float32(facts["learning_rate"])))
    more = {"network": lineage.algorithm.name, "data": lineage.data.path, "samples": lineage.data.size}
    return facts | {name: _plain(value) for name, value in more.items() if value}


def _as_dict(*maps: Any) -> dict[str, Any]:
    return {_plain(entry.key): _plain(entry.value) for entries in maps for entry in entries}


def _user_values(info: Any) -> dict[str, Any]:
    values = _as_dict(info.integers, info.texts, info.numbers)
    for nested in info.nested:
        values |= _user_values(nested)
    return values


def _add_pipeline(step: Any, nodes: list[GraphNode]) -> int:
    inputs, options = [_add_pipeline(child, nodes) for child in step.inputs], step.options
    given = _as_dict(options.texts, options.flags, options.integers, options.numbers)
    settings = {name: str(value) for name, value in given.items()}
    operations = [_as_dict(each.options.texts).get("tensor_op_name", "") for each in step.operations]
    if any(operations):
        settings["operations"] = ", ".join(operations)
    nodes.append(GraphNode(settings.pop("op_type", "Dataset"), inputs=inputs, details=settings))
    return len(nodes) - 1
