"""Decoding MindSpore's summary and lineage events."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from sporo_insight._events.items import METRICS_PREFIX, Array, Event, GraphNode, Histogram, Item, Moments
from sporo_insight._events.wire import Message

_NUMBERED = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
_DTYPES = dict(enumerate([*_NUMBERED, "float16", "float32", "float64"], 1)) | {46: "bfloat16"}
_HYPERPARAMETERS = {1: "optimizer", 2: "learning_rate", 3: "loss_function", 4: "epochs", 8: "batch_size"}


class MindSporeDecoder:
    scalar_key = 0x1D

    def decode(self, payload: bytes) -> Event:
        event = Message(payload)
        items = [item for value in event.child(5).children(1) for item in _summary(value)]
        if 4 in event:
            items.append(Item("graph", "model", _graph(event.child(4))))
        if 6 in event:
            items.append(Item("facts", "lineage", _training(event.child(6))))
        if 7 in event:
            metrics = json.loads(event.child(7).text(2) or "{}")
            numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
            items += [Item("scalar", METRICS_PREFIX + name, np.float64(value)) for name, value in numbers.items()]
        if 9 in event:
            nodes: list[GraphNode] = []
            _add_pipeline(event.child(9), nodes)
            items.append(Item("graph", "pipeline", nodes))
        if 10 in event:
            items.append(Item("facts", "lineage", _user_values(event.child(10))))
        return Event(float(event.get(1)), int(event.get(2)), items)


def _summary(value: Message) -> Iterator[Item]:
    tag = value.text(1)
    if 3 in value:
        yield Item("scalar", tag, np.float32(value.get(3)))
    elif 4 in value:
        yield Item("image", tag, value.child(4).get(4, b""))
    elif 8 in value:
        yield Item("tensor", tag, _array(value.child(8)))
    elif 9 in value:
        yield Item("histogram", tag, _histogram(value.child(9)))


def _array(tensor: Message) -> Array:
    for number, dtype in ((3, "<f4"), (6, "<f8")):
        if number in tensor:
            return np.frombuffer(b"".join(tensor.fields[number]), dtype).reshape(tensor.integers(1))
    if 8 in tensor:
        return np.frombuffer(tensor.get(8), _DTYPES[tensor.get(2)]).reshape(tensor.integers(1))
    listed = np.array([value for number in (4, 5, 7) for value in tensor.integers(number)], np.int64)
    return listed.astype(np.uint64 if 7 in tensor else np.int64).reshape(tensor.integers(1))


def _histogram(histogram: Message) -> Histogram:
    buckets = histogram.children(1)
    edges = [bucket.get(1) for bucket in buckets] + [buckets[-1].get(1) + buckets[-1].get(2) if buckets else 0]
    counts = np.array([bucket.get(3) for bucket in buckets], np.float64)
    non_finite = sum(histogram.get(number) for number in (2, 3, 4))
    moments = Moments(counts.sum(), histogram.get(6), histogram.get(5), histogram.get(7), None, non_finite)
    return Histogram(np.array(edges, np.float64), counts, moments)


def _shape(kind: Message) -> list[int]:
    return [dim.get(1) for dim in kind.child(2).child(2).children(1)]


def _specs(kind: Message) -> list[str]:
    if 2 in kind:
        return [f"{_DTYPES.get(kind.child(2).get(1), '')}{_shape(kind)}"]
    return [spec for each in kind.child(3).children(1) for spec in _specs(each)]


def _graph(graph: Message) -> list[GraphNode]:
    """Nodes that only order others (Load, UpdateState) are looked through."""
    sizes = {each.text(1): math.prod(_shape(each.child(2))) for each in graph.children(3)}
    nodes: list[GraphNode] = []
    sources: dict[str, int | str] = {}  # a node's position, or the name of the weight that it loads
    for node in graph.children(1):
        names, op = [each.text(1) for each in node.children(1)], node.text(3)
        if op == "Load" and names:
            sources[node.text(2)] = names[0]
        elif op != "UpdateState":
            read = [sources[name] for name in names if name in sources]
            weights = {each: sizes[each] for each in read if isinstance(each, str) and each in sizes}
            inputs, scope = [each for each in read if isinstance(each, int)], re.sub("^Default/?", "", node.text(4))
            sources[node.text(2)] = len(nodes)
            nodes.append(GraphNode(op, scope, inputs, _specs(node.child(6)), weights, {"name": node.text(8)}))
    return nodes


def _plain(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _training(lineage: Message) -> dict[str, Any]:
    given = lineage.child(1)
    facts = {name: _plain(given.get(number)) for number, name in _HYPERPARAMETERS.items() if number in given}
    if "learning_rate" in facts:
        facts["learning_rate"] = float(str(np.float32(facts["learning_rate"])))
    more = {"network": lineage.child(3).text(1), "data": lineage.child(2).text(1), "samples": lineage.child(2).get(2)}
    return facts | {name: value for name, value in more.items() if value}


def _map(message: Message, *numbers: int) -> dict[str, Any]:
    return {entry.text(1): _plain(entry.get(2)) for number in numbers for entry in message.children(number)}


def _user_values(info: Message) -> dict[str, Any]:
    values = _map(info, 3, 4, 5)
    for nested in info.children(1):
        values |= _user_values(nested)
    return values


def _add_pipeline(step: Message, nodes: list[GraphNode]) -> int:
    inputs = [_add_pipeline(child, nodes) for child in step.children(1)]
    settings = {name: str(value) for name, value in _map(step.child(2), 1, 3, 4, 5).items()}
    operations = [_map(each.child(1), 1).get("tensor_op_name", "") for each in step.children(3)]
    if any(operations):
        settings["operations"] = ", ".join(operations)
    nodes.append(GraphNode(settings.pop("op_type", "Dataset"), inputs=inputs, details=settings))
    return len(nodes) - 1
