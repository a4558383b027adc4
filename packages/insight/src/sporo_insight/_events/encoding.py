"""Values as TensorBoard's messages."""

import json
import math
import struct
import zlib
from typing import Any

import numpy as np
from tensorboardX.proto import event_pb2, graph_pb2, plugin_pr_curve_pb2

from sporo_insight._events.items import PLUGIN, Array, GraphNode, Item
from sporo_insight._events.tensorboard import DTYPES

_BUCKETS = 40
_SHARES = np.arange(1, _BUCKETS + 1) / _BUCKETS
_PIECE = 1 << 16  # values that are widened at a time
_OVERSHOOT = 0.1  # how far past black or white noise and resizing may take a pixel
_STRING = 7
_TYPE_NUMBERS = {name: number for number, (name, _) in DTYPES.items()}


def payloads(time: float, step: int, item: Item) -> list[bytes]:
    """The events for one item. The model's graph takes two, since TensorBoard's own message has no place for much."""
    event, before = event_pb2.Event(wall_time=time, step=step), []
    match item.kind:
        case "scalar":
            event.summary.value.add(tag=item.tag, simple_value=item.value)
        case "histogram":
            _set_histogram(event.summary.value.add(tag=item.tag), item.value)
        case "image":
            _set_image(event.summary.value.add(tag=item.tag).image, item.value)
        case "tensor":
            _set_tensor(event.summary.value.add(tag=item.tag), item.value)
        case "text":
            _set_text(event.summary.value.add(tag=item.tag), item.value, "text")
        case "pr_curve":
            content = plugin_pr_curve_pb2.PrCurvePluginData(num_thresholds=item.value.shape[1]).SerializeToString()
            _set_tensor(event.summary.value.add(tag=item.tag), item.value, "pr_curves", content)
        case "confusion_matrix" | "embedding":
            array, names = item.value
            _set_tensor(
                event.summary.value.add(tag=item.tag), array, f"{PLUGIN}/{item.kind}", json.dumps(names).encode()
            )
        case "facts":
            _set_document(event.summary.value.add(tag=f"{PLUGIN}/{item.tag}"), item.value, "text")
        case "graph":
            _set_document(event.summary.value.add(tag=f"{PLUGIN}/graph/{item.tag}"), [*map(vars, item.value)], PLUGIN)
            if item.tag == "model":
                before.append(event_pb2.Event(wall_time=time, step=step, graph_def=_graph_def(item.value)))
        case "start" | "stop":
            event.session_log.status = event_pb2.SessionLog.SessionStatus.Value(item.kind.upper())
    return [each.SerializeToString() for each in (*before, event)]


def _set_histogram(value: Any, array: Array) -> None:
    values = array.ravel("K")
    value.histo.SetInParent()
    if not values.size:
        return
    low, high = float(values.min()), float(values.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        finite = values[np.isfinite(values)]
        value.metadata.summary_description = f"{values.size - finite.size} values are not finite"
        _set_histogram(value, finite)
        return
    buckets = _BUCKETS if low < high else 1
    limits = np.maximum.accumulate((low * (1 - _SHARES) + high * _SHARES).clip(low, high))[-buckets:]  # no overflow
    below, total, squares = np.zeros(buckets + 1, np.int64), 0.0, 0.0
    for start in range(0, values.size, _PIECE):
        # Sorting is quicker than finding each value's bucket, and lets the training thread run meanwhile.
        piece = values[start : start + _PIECE].astype(np.promote_types(values.dtype, np.float32))
        piece.sort()
        piece = piece.astype(np.float64, copy=False)
        below[1:-1] += piece.searchsorted(limits[:-1])
        with np.errstate(over="ignore", invalid="ignore"):
            total, squares = total + piece.sum(), squares + np.einsum("i,i", piece, piece)
    below[-1] = values.size  # the largest value closes the last bucket
    histo = value.histo
    histo.min, histo.max, histo.num, histo.sum, histo.sum_squares = low, high, values.size, total, squares
    histo.bucket_limit.extend(limits.tolist())
    histo.bucket.extend((below[1:] - below[:-1]).tolist())


def _set_image(image: Any, batch: Array) -> None:
    pixels = _tiled(_as_bytes(batch))
    image.height, image.width, image.colorspace = pixels.shape
    image.encoded_image_string = _png(pixels)


def _as_bytes(batch: Array) -> Array:
    """Values that keep near to [0, 1] or [0, 255] keep their brightness. Any others are stretched.

    Values that stay below 32 are not taken for bytes, as which they would be all but black.
    """
    if batch.dtype == np.uint8:
        return batch
    values = batch.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    white = 255 if high >= 32 else 1
    if low >= -_OVERSHOOT * min(white, high) and high <= (1 + _OVERSHOOT) * white:
        low, high = 0, white
    elif low >= 0:
        low = 0
    return np.nan_to_num((values - low) / ((high - low) or 1) * 255).clip(0, 255).round().astype(np.uint8)


def _tiled(batch: Array) -> Array:
    """NCHW images as one HWC picture, at most eight to a row."""
    count, channels, height, width = batch.shape
    columns = min(count, 8)
    rows = math.ceil(count / columns)
    grid = np.zeros((rows * columns, channels, height, width), np.uint8)
    grid[:count] = batch
    tiles = grid.reshape(rows, columns, channels, height, width).transpose(0, 3, 1, 4, 2)
    return tiles.reshape(rows * height, columns * width, channels)


def _png(pixels: Array) -> bytes:
    def chunk(name: bytes, content: bytes) -> bytes:
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    height, width, channels = pixels.shape
    lines = np.zeros((height, 1 + width * channels), np.uint8)  # each opens with its filter, which is none
    lines[:, 1:] = pixels.reshape(height, -1)
    header = struct.pack(">IIBBBBB", width, height, 8, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    content = zlib.compress(lines.tobytes(), 1)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", content) + chunk(b"IEND", b"")


def _set_tensor(value: Any, array: Array, plugin: str = PLUGIN, content: bytes = b"") -> None:
    value.metadata.plugin_data.plugin_name, value.metadata.plugin_data.content = plugin, content
    value.tensor.dtype, value.tensor.tensor_content = _TYPE_NUMBERS[array.dtype.name], array.tobytes()
    for size in array.shape:
        value.tensor.tensor_shape.dim.add(size=size)


def _set_text(value: Any, text: str, plugin: str) -> None:
    value.metadata.plugin_data.plugin_name, value.tensor.dtype = plugin, _STRING
    value.tensor.string_val.append(text.encode(errors="backslashreplace"))


def _set_document(value: Any, content: Any, plugin: str) -> None:
    _set_text(value, json.dumps(content), plugin)


def _graph_def(nodes: list[GraphNode]) -> bytes:
    graph = graph_pb2.GraphDef(versions={"producer": 22})
    names = [f"{node.scope}/{node.op}_{position}".lstrip("/") for position, node in enumerate(nodes)]
    for name, node in zip(names, nodes, strict=True):
        added = graph.node.add(name=name, op=node.op, input=[names[source] for source in node.inputs])
        for spec in node.outputs:
            sizes = json.loads(spec[spec.index("[") :])
            added.attr["_output_shapes"].list.shape.add(dim=[{"size": size} for size in sizes])
    return graph.SerializeToString()
