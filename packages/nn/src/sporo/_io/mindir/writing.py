"""From a Model to the bytes of a .mindir file."""

from __future__ import annotations

import contextlib
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from sporo import Type
from sporo._core.extension import Array, dtypes, replacing
from sporo._io.exchange.model import CONSTANT, Body, Model, Port, Step
from sporo._io.formats.checkpoint import bytes_of, dense
from sporo._io.mindir import schema
from sporo._io.mindir.schema import AttributeField as A
from sporo._io.mindir.schema import (
    GraphField,
    InfoField,
    Kind,
    ModelField,
    NodeField,
    PrimitiveField,
    TensorField,
)
from sporo._io.protobuf import bytes_field, int_field, varint

LARGEST_FILE = 2**30  # bytes of weights, above which MindSpore also puts them in a folder
CALL, PARTIAL = "call", "Partial"
_ALIGNMENT = 64
# The operators that MindSpore declares with attributes. The others take their settings as inputs.
_WITH_ATTRIBUTES = {"MakeTuple", "make_list", "make_dict", "TupleGetItem", "Switch", PARTIAL, "TensorToScalar"}


def graph_file_of(path: Path) -> Path:
    """Where the graph is when the weights are in a folder."""
    return path.with_name(f"{path.stem}_graph.mindir")


def write_mindir(path: Path, model: Model, name: str) -> None:
    if sum(array.nbytes for array in model.weights.values()) <= LARGEST_FILE:
        with replacing(path) as temporary, temporary.open("wb") as file:
            file.writelines(_Encoder(name).pieces(model, {}))
        return
    location, places = f"{path.stem}_variables/data_0", {}
    folder = (path.parent / location).parent
    is_new = not folder.exists()
    folder.mkdir(exist_ok=True)
    try:
        with replacing(graph_file_of(path)) as graph, replacing(path.parent / location) as data:
            with data.open("wb") as file:
                file.write(b"\1")  # little-endian
                for key, array in model.weights.items():
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                    places[key] = _text(1, location) + int_field(2, file.tell()) + int_field(3, array.nbytes)
                    file.write(bytes_of(dense(array)))
            graph.write_bytes(b"".join(_Encoder(name).pieces(model, places)))
    except BaseException:
        with contextlib.suppress(OSError):
            if is_new:
                folder.rmdir()
        raise
    path.unlink(missing_ok=True)  # an earlier export, which `load` would take for this one


def _text(number: int, text: str) -> bytes:
    return bytes_field(number, text.encode(errors="replace"))


def _described(shape: Any, dtype: Type) -> bytes:
    sizes = [int_field(TensorField.DIMS, size if isinstance(size, int) else -1) for size in shape]
    return b"".join(sizes) + int_field(TensorField.DATA_TYPE, schema.TENSOR_CODES[dtype])


def _tensor(array: Array) -> bytes:
    return _described(array.shape, dtypes.as_dtype(array.dtype))


def _fixed(number: int, layout: str, value: float) -> bytes:
    return varint(number << 3 | (5 if layout == "<f" else 1)) + struct.pack(layout, value)


def _value(value: Any, is_item: bool = False) -> bytes:
    """An attribute's type and content. An item of a tuple has its content in the field for lists."""
    match value:
        case None:
            kind, content = Kind.NONE, b""
        case bool() | int():
            kind, content = (
                Kind.BOOL if type(value) is bool else Kind.INT64,
                int_field(A.INTS if is_item else A.INT, value),
            )
        case np.floating():  # MindSpore takes a setting in float32
            kind, content = Kind.FLOAT, _fixed(A.FLOATS if is_item else A.FLOAT, "<f", float(value))
        case float():
            kind, content = Kind.DOUBLE, _fixed(A.DOUBLES if is_item else A.DOUBLE, "<d", value)
        case str():
            kind, content = Kind.STRING, _text(A.STRINGS if is_item else A.STRING, value)
        case tuple():
            kind, content = Kind.TUPLE, b"".join(bytes_field(A.VALUES, _value(item, True)) for item in value)
        case _:
            data = _text(TensorField.NAME, "value0") + bytes_field(TensorField.RAW_DATA, dense(value).tobytes())
            kind, content = Kind.TENSORS, bytes_field(A.TENSORS, _tensor(value) + data)
    return content + int_field(A.TYPE, kind)


def _attribute(number: int, name: str, value: Any) -> bytes:
    return bytes_field(number, _text(A.NAME, name) + _value(value))


class _Encoder:
    """In the file, every value's name starts with that of its graph."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.primitives: dict[bytes, str] = {}  # each one's name, by the rest of its message
        self.functions: list[bytes] = []

    def pieces(self, model: Model, places: dict[str, bytes]) -> list[Any]:
        """The file, with the weights left in their arrays. The graph comes last, so that any cut is in or before it."""
        graph: list[Any] = [self._graph(model.body, self.name)]
        for key, array in model.weights.items():
            start = _tensor(array) + _text(TensorField.NAME, f"{self.name}:{key}") + _text(TensorField.REF_KEY, key)
            if key in places:
                graph.append(
                    bytes_field(GraphField.PARAMETER, start + bytes_field(TensorField.EXTERNAL_DATA, places[key]))
                )
            else:
                start += bytes_field(TensorField.RAW_DATA, b"", array.nbytes)
                graph += [bytes_field(GraphField.PARAMETER, start, array.nbytes), bytes_of(dense(array))]
        notes = {schema.VERSION_KEY: str(schema.FORMAT_VERSION), schema.FROZEN_KEY: json.dumps(sorted(model.frozen))}
        return [
            _text(ModelField.IR_VERSION, "1.1") + _text(ModelField.PRODUCER, "sporo"),
            _text(ModelField.MODEL_VERSION, "2.10.0"),
            int_field(ModelField.LITTLE_ENDIAN, 1) + int_field(ModelField.MIND_IR_VERSION, 3),
            *[bytes_field(ModelField.USER_INFO, _text(1, key) + _text(2, value)) for key, value in notes.items()],
            *[
                bytes_field(ModelField.PRIMITIVES, _text(PrimitiveField.NAME, n) + rest)
                for rest, n in self.primitives.items()
            ],
            *[bytes_field(ModelField.FUNCTIONS, function) for function in self.functions],
            bytes_field(ModelField.GRAPH, b"", sum(map(len, graph))),
            *graph,
        ]

    def _graph(self, body: Body, name: str) -> bytes:
        def info(number: int, port: Port) -> bytes:
            tensor = bytes_field(InfoField.TENSOR, _described(port.shape, port.dtype)) if port.dtype else b""
            return bytes_field(number, _text(InfoField.NAME, f"{name}:{port.name}") + tensor)

        parts = [bytes_field(GraphField.NODE, self._node(step, name)) for step in body.steps]
        parts += [_text(GraphField.NAME, name), *[info(GraphField.INPUT, port) for port in body.inputs]]
        return b"".join([*parts, info(GraphField.OUTPUT, body.outputs[0])])

    def _node(self, step: Step, graph: str) -> bytes:
        inputs, output = [f"{graph}:{name}" for name in step.inputs], f"{graph}:{step.outputs[0]}"
        attributes, rest = step.attributes, _text(NodeField.DOMAIN, f"Default/{step.name}")
        if step.operator == PARTIAL:
            body = attributes["function"]  # or the name of the step that has it, for a function that calls itself
            function = f"{self.name}_{body if isinstance(body, str) else step.name}"
            self.functions += [] if isinstance(body, str) else [self._graph(body, function)]
            inputs, attributes = [function, *inputs], {}
        if step.operator == CONSTANT:
            kind, rest = CONSTANT, _attribute(NodeField.ATTRIBUTE, "value", attributes["value"])
        elif step.operator == CALL:
            kind = schema.REFERENCE + inputs.pop(0)
        else:
            kind = schema.REFERENCE + self._primitive(step.operator, attributes)
        names = [*[(NodeField.INPUT, name) for name in inputs], (NodeField.OUTPUT, output), (NodeField.NAME, output)]
        return b"".join([*[_text(*pair) for pair in names], _text(NodeField.OP_TYPE, kind), rest])

    def _primitive(self, operator: str, attributes: dict[str, Any]) -> str:
        has_attributes = operator in _WITH_ATTRIBUTES or any(not name.startswith("sporo_") for name in attributes)
        settings = [_attribute(PrimitiveField.ATTRIBUTE, name, value) for name, value in attributes.items()]
        kind = int_field(PrimitiveField.KIND, 1 if has_attributes else 2)
        message = b"".join([_text(PrimitiveField.OP_TYPE, operator), *settings, kind])
        return self.primitives.setdefault(message, f"{operator}:{len(self.primitives)}")
