"""Decoding TensorBoard's events, as sporo, PyTorch, tensorboardX and TensorFlow write them."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from tensorboardX.proto import event_pb2, graph_pb2, plugin_hparams_pb2

from sporo_insight._events.items import PLUGIN, Array, Confusion, Embedding, Event, GraphNode, Histogram, Item, Moments

# TensorFlow's number for each type, with the field that lists such values.
DTYPES = {
    1: ("float32", "float_val"),
    2: ("float64", "double_val"),
    3: ("int32", "int_val"),
    4: ("uint8", "int_val"),
    5: ("int16", "int_val"),
    6: ("int8", "int_val"),
    9: ("int64", "int64_val"),
    10: ("bool", "bool_val"),
    17: ("uint16", "int_val"),
    19: ("float16", "half_val"),
    22: ("uint32", "uint32_val"),
    23: ("uint64", "uint64_val"),
}


class TensorBoardDecoder:
    """Decodes one file, in which only a tag's first value need say which plugin it is for."""

    scalar_key = 0x15

    def __init__(self) -> None:
        self._plugins: dict[str, str] = {}

    def decode(self, payload: bytes) -> Event:
        event = event_pb2.Event.FromString(payload)
        items = [item for value in event.summary.value for item in self._items(value)]
        if event.graph_def:
            items.append(Item("graph", "model", _graph(event.graph_def)))
        if event.session_log.status == event_pb2.SessionLog.START:
            items.append(Item("start", "", None))
        elif event.session_log.status == event_pb2.SessionLog.STOP:
            items.append(Item("stop", "", None))
        return Event(event.wall_time, event.step, items)

    def _items(self, value: Any) -> Iterator[Item]:
        tag, field = value.tag, value.WhichOneof("value")
        if value.metadata.plugin_data.plugin_name:
            self._plugins[tag] = value.metadata.plugin_data.plugin_name
        plugin = self._plugins.get(tag, "")
        if field == "simple_value":
            yield Item("scalar", tag, np.float32(value.simple_value))
        elif field == "histo":
            yield Item("histogram", tag, _histogram(value.histo, value.metadata.summary_description))
        elif field == "image":
            yield Item("image", tag, value.image.encoded_image_string)
        elif plugin == "hparams":
            given = plugin_hparams_pb2.HParamsPluginData.FromString(value.metadata.plugin_data.content)
            settings = sorted(given.session_start_info.hparams.items())
            yield Item("facts", "lineage", {name: getattr(each, each.WhichOneof("kind")) for name, each in settings})
        elif tag.startswith(f"{PLUGIN}/") and value.tensor.string_val:
            yield _document(tag.removeprefix(f"{PLUGIN}/"), json.loads(value.tensor.string_val[0]))
        elif plugin == "images" and len(value.tensor.string_val) > 2:  # the width and the height come first
            yield Item("image", tag, value.tensor.string_val[2])
        elif plugin == "text":
            yield Item("text", tag.removesuffix("/text_summary"), _text(value.tensor))
        elif plugin.startswith(f"{PLUGIN}/"):
            yield _labelled(tag, plugin, _array(value.tensor), json.loads(value.metadata.plugin_data.content))
        elif value.tensor.dtype in DTYPES:
            yield _numeric(tag, plugin, _array(value.tensor))


def _document(name: str, content: Any) -> Item:
    if not name.startswith("graph/"):
        return Item("facts", name, dict(content))
    nodes = [GraphNode(**node) for node in content]
    if not all(0 <= source < len(nodes) for node in nodes for source in node.inputs):
        raise ValueError("a node of the graph reads one that is not there")
    return Item("graph", name.removeprefix("graph/"), nodes)


def _text(tensor: Any) -> str:
    """A table of strings gets a line for each row."""
    cells, dims = [each.decode(errors="replace") for each in tensor.string_val], tensor.tensor_shape.dim
    width = max(dims[-1].size, 1) if len(dims) > 1 else 1
    return "\n".join("\t".join(cells[start : start + width]) for start in range(0, len(cells), width))


def _labelled(tag: str, plugin: str, array: Array, names: Any) -> Item:
    rows, columns = array.shape
    if plugin == f"{PLUGIN}/confusion_matrix" and rows == columns == len(names):
        return Item("confusion_matrix", tag, Confusion(array, list(map(str, names))))
    if plugin == f"{PLUGIN}/embedding" and all(len(each) == rows for each in names.values()):
        return Item("embedding", tag, Embedding(array, {name: list(map(str, each)) for name, each in names.items()}))
    return Item("tensor", tag, array)


def _numeric(tag: str, plugin: str, array: Array) -> Item:
    if plugin == "pr_curves" and array.ndim == 2 and len(array) == 6 and array.size:
        return Item("pr_curve", tag, array)
    if plugin == "scalars":
        return Item("scalar", tag, array.reshape(())[()])
    if plugin == "histograms" and array.size:
        left, right, counts = array.astype(np.float64).T
        moments = Moments(counts.sum(), left[0], right[-1], (counts * (left + right) / 2).sum(), None, 0)
        return Item("histogram", tag, Histogram(np.append(left, right[-1]), counts, moments))
    return Item("tensor", tag, array)


def _array(tensor: Any) -> Array:
    (dtype, field), shape = DTYPES[tensor.dtype], [dim.size for dim in tensor.tensor_shape.dim]
    if tensor.tensor_content or not math.prod(shape):
        return np.frombuffer(tensor.tensor_content, dtype).reshape(shape)
    listed = list(getattr(tensor, field))
    array = np.array(listed, np.uint16).view(dtype) if field == "half_val" else np.array(listed, dtype)
    return array.reshape(shape)


def _histogram(histo: Any, description: str) -> Histogram:
    if len(histo.bucket) != len(histo.bucket_limit):
        raise ValueError("a histogram needs one limit for each bucket")
    noted = re.fullmatch(r"(\d+) values are not finite", description)
    non_finite = int(noted[1]) if noted else int(not math.isfinite(histo.min + histo.max))
    edges = np.clip([histo.min, *histo.bucket_limit], histo.min, histo.max)
    moments = Moments(histo.num, histo.min, histo.max, histo.sum, histo.sum_squares, non_finite)
    return Histogram(edges, np.array(histo.bucket), moments)


def _graph(serialized: bytes) -> list[GraphNode]:
    nodes = graph_pb2.GraphDef.FromString(serialized).node
    positions = {node.name: position for position, node in enumerate(nodes)}

    def converted(node: Any) -> GraphNode:
        names = (name if name in positions else name.lstrip("^").partition(":")[0] for name in node.input)
        shapes = node.attr["_output_shapes"].list.shape if "_output_shapes" in node.attr else ()
        inputs = [positions[name] for name in names if name in positions]
        outputs = [str([dim.size for dim in shape.dim]) for shape in shapes]
        return GraphNode(node.op, node.name.rpartition("/")[0], inputs, outputs, details={"name": node.name})

    return list(map(converted, nodes))
