"""From the bytes of a .mindir file to a Model."""

from __future__ import annotations

import io
import json
import struct
from collections import defaultdict
from pathlib import Path
from typing import Any

from sporo._core.extension import Array
from sporo._io.exchange.external import MAX_NESTING, array_in, element_count, external_array
from sporo._io.exchange.model import CONSTANT, Body, Model, Port, Step
from sporo._io.files import FormatError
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
from sporo._io.mindir.writing import CALL, PARTIAL
from sporo._io.protobuf import Span

FUNCTION = "function"  # the operator whose result is a Body that can be called
_FOREIGN = "so it is cut, corrupt or of another kind"
_MOST_FIELDS = 500_000  # and so nodes in a graph
_INTEGER_KINDS = (2, 3, 4, 5, 6, 7, 12, 13)


class Message:
    """The fields of one message. Those that hold bytes are read when they are asked for."""

    def __init__(self, span: Span) -> None:
        self.fields: defaultdict[int, list[int | Span]] = defaultdict(list)
        for count, (number, value) in enumerate(span.fields()):
            if count > _MOST_FIELDS:
                raise FormatError(f"a message has more than {_MOST_FIELDS} fields, {_FOREIGN}")
            self.fields[number].append(value)

    def spans(self, number: int) -> list[Span]:
        spans = [each for each in self.fields[number] if isinstance(each, Span)]
        if len(spans) != len(self.fields[number]):
            raise FormatError(f"a field {number} holds a number in place of bytes, {_FOREIGN}")
        return spans

    def messages(self, number: int) -> list[Message]:
        return list(map(Message, self.spans(number)))

    def texts(self, number: int) -> list[str]:
        return [span.read().decode() for span in self.spans(number)]

    def text(self, number: int) -> str:
        return ["", *self.texts(number)][-1]

    def integers(self, number: int) -> list[int]:
        if sum(each.size for each in self.fields[number] if isinstance(each, Span)) > _MOST_FIELDS:
            raise FormatError(f"a list of sizes or settings has more than {_MOST_FIELDS} bytes, {_FOREIGN}")
        values = [v for each in self.fields[number] for v in (each.varints() if isinstance(each, Span) else [each])]
        return [(value + 2**63) % 2**64 - 2**63 for value in values]

    def integer(self, number: int) -> int:
        return [0, *self.integers(number)][-1]

    def real(self, numbers: tuple[int, int], layout: str) -> float:
        data = b"".join(span.read() for number in numbers for span in self.spans(number))
        if len(data) not in (0, struct.calcsize(layout)):
            raise FormatError(f"a floating number has {len(data)} bytes, {_FOREIGN}")
        return struct.unpack(layout, data)[0] if data else 0.0


def read_mindir(path: Path) -> tuple[Model, bool]:
    """The model, and whether sporo wrote it. A step's operator is the type of its primitive."""
    with path.open("rb") as file:
        model = Message(Span(file, 0, path.stat().st_size))
        notes = {each.text(1): each.text(2) for each in model.messages(ModelField.USER_INFO)}
        version = notes.get(schema.VERSION_KEY, str(schema.FORMAT_VERSION))
        if version != str(schema.FORMAT_VERSION):
            raise FormatError(f"a later sporo wrote it, in format version {version[:20]}")
        if len(model.fields[ModelField.GRAPH]) != 1 or not model.text(ModelField.IR_VERSION):
            raise FormatError(f"it has no graph, {_FOREIGN}")
        if model.integers(ModelField.LITTLE_ENDIAN) == [0]:
            raise FormatError("it was written on a big-endian machine")
        try:
            frozen = set(json.loads(notes.get(schema.FROZEN_KEY, "[]")))
        except (ValueError, TypeError, RecursionError):
            raise FormatError("its list of frozen weights is corrupt") from None
        return Model(*_Decoder(path, model).decoded(), frozen), schema.VERSION_KEY in notes


class _Decoder:
    """Constants and functions belong to the whole file. Each Body gets a step for those that it uses."""

    def __init__(self, path: Path, model: Message) -> None:
        self.path = path
        self.graphs = [*model.messages(ModelField.GRAPH), *model.messages(ModelField.FUNCTIONS)]
        self.bodies = [Body([], [], []) for _ in self.graphs]
        self.nodes = [graph.messages(GraphField.NODE) for graph in self.graphs]
        self.primitives = {
            each.text(PrimitiveField.NAME): (
                each.text(PrimitiveField.OP_TYPE),
                self.attributes(each, PrimitiveField.ATTRIBUTE),
            )
            for each in model.messages(ModelField.PRIMITIVES)
        }
        self.monads: set[str] = set()  # values that only put effects in order, which the steps already are
        self.shared = {
            graph.text(GraphField.NAME): (FUNCTION, {"body": body})
            for graph, body in zip(self.graphs, self.bodies, strict=True)
        }
        for node in [node for nodes in self.nodes for node in nodes if node.text(NodeField.OP_TYPE) == CONSTANT]:
            name, values = node.text(NodeField.OUTPUT), node.messages(NodeField.ATTRIBUTE)
            if not values:
                raise FormatError(f"the constant {name!r} has no value, {_FOREIGN}")
            self.shared[name] = CONSTANT, {"value": self.value(values[0])}
            if values[0].integer(A.TYPE) in (Kind.STATE_MONAD, Kind.IO_MONAD):
                self.monads.add(name)

    def decoded(self) -> tuple[Body, dict[str, Array]]:
        weights = {}
        for tensor in self.graphs[0].messages(GraphField.PARAMETER):
            name = tensor.text(TensorField.NAME)
            key = tensor.text(TensorField.REF_KEY) or name.partition(":")[2] or name
            if key in weights or not key:
                raise FormatError(f"two of its weights are named {key!r}, or one has no name")
            weights[key] = self.array(tensor)
            if key != name:
                self.bodies[0].steps.append(Step("Load", [key], [name], {}, key))
        for graph, nodes, body in zip(self.graphs, self.nodes, self.bodies, strict=True):
            self.fill(body, graph, nodes)
        return self.bodies[0], weights

    def fill(self, body: Body, graph: Message, nodes: list[Message]) -> None:
        made: set[str] = set()

        def local(name: str) -> str:
            """A constant's name may also be that of a weight."""
            if name in self.shared and name not in made:
                made.add(name)
                body.steps.append(Step(self.shared[name][0], [], [f"\0{name}"], self.shared[name][1], name))
            return f"\0{name}" if name in self.shared else name or "\0"

        infos, outputs = graph.messages(GraphField.INPUT), graph.messages(GraphField.OUTPUT)
        self.monads.update(each.text(InfoField.NAME) for each in infos if "Monad" in each.text(InfoField.DENOTATION))
        body.inputs = list(map(self.port, infos))
        for node in nodes:
            if (kind := node.text(NodeField.OP_TYPE)) == CONSTANT:
                continue
            inputs, output, target = (
                node.texts(NodeField.INPUT),
                node.text(NodeField.OUTPUT),
                kind.removeprefix(schema.REFERENCE),
            )
            if target in self.primitives:
                operator, attributes = self.primitives[target]
            elif kind == target:  # older files describe the operator in the node
                operator, attributes = kind, self.attributes(node, NodeField.ATTRIBUTE)
            else:
                operator, attributes, inputs = CALL, {}, [target, *inputs]
            if operator == "UpdateState" or (operator == "Depend" and self.monads.intersection(inputs[:1])):
                operator, inputs = "UpdateState", []
                self.monads.add(output)
            inputs = [local(name) for name in inputs if operator in (CALL, PARTIAL) or name not in self.monads]
            name = node.text(NodeField.DOMAIN).removeprefix("Default/") or output
            body.steps.append(Step(operator, inputs, [output], dict(attributes), name))
        if len(outputs) != 1:
            raise FormatError(f"one of its graphs has {len(outputs)} outputs in place of 1, {_FOREIGN}")
        body.outputs = [Port(local(outputs[0].text(InfoField.NAME)), None, None)]

    def port(self, info: Message) -> Port:
        name, tensors = info.text(InfoField.NAME), info.messages(InfoField.TENSOR)
        if len(tensors) != 1:
            return Port(name, None, None)
        sizes = tensors[0].integers(TensorField.DIMS)
        element_count(name, [max(size, 1) for size in sizes])
        shape = None if -2 in sizes else tuple([size if size >= 0 else None for size in sizes])
        return Port(name, self.dtype(tensors[0]), shape)

    def dtype(self, tensor: Message) -> Any:
        if (code := tensor.integer(TensorField.DATA_TYPE)) not in schema.TENSOR_DTYPES:
            raise FormatError(
                f"the tensor {tensor.text(TensorField.NAME)!r} has element type {code}, which sporo lacks"
            )
        return schema.TENSOR_DTYPES[code]

    def array(self, tensor: Message) -> Array:
        name, shape, dtype = tensor.text(TensorField.NAME), tensor.integers(TensorField.DIMS), self.dtype(tensor)
        if tensor.integer(TensorField.COMPRESSION):
            raise FormatError(f"the tensor {name!r} is compressed, which sporo does not read")
        for place in tensor.messages(TensorField.EXTERNAL_DATA):
            return external_array(self.path, place.text(1), place.integer(2), name, shape, dtype)
        return array_in([Span(io.BytesIO(), 0, 0), *tensor.spans(TensorField.RAW_DATA)][-1], name, shape, dtype)

    def attributes(self, owner: Message, number: int) -> dict[str, Any]:
        return {each.text(A.NAME): self.value(each) for each in owner.messages(number)}

    def value(self, attribute: Message, depth: int = 0) -> Any:
        if depth > MAX_NESTING:
            raise FormatError(f"its tuples are nested more than {MAX_NESTING} deep")
        match attribute.integer(A.TYPE):
            case Kind.FLOAT:
                return attribute.real((A.FLOAT, A.FLOATS), "<f")
            case Kind.DOUBLE:
                return attribute.real((A.DOUBLE, A.DOUBLES), "<d")
            case kind if kind == Kind.BOOL or kind in _INTEGER_KINDS:
                number = attribute.integer(A.INT) or attribute.integer(A.INTS)
                return bool(number) if kind == Kind.BOOL else number
            case Kind.STRING:
                return attribute.text(A.STRING) or attribute.text(A.STRINGS)
            case Kind.TUPLE | Kind.LIST:
                return tuple([self.value(item, depth + 1) for item in attribute.messages(A.VALUES)])
            case Kind.TENSOR | Kind.TENSORS:
                for tensor in attribute.messages(A.TENSOR) + attribute.messages(A.TENSORS):
                    has_data = tensor.fields[TensorField.RAW_DATA] or 0 in tensor.integers(TensorField.DIMS)
                    code = tensor.integer(TensorField.DATA_TYPE)
                    return self.array(tensor) if has_data else schema.TENSOR_DTYPES.get(code, NotImplemented)
            case Kind.NONE | Kind.STATE_MONAD | Kind.IO_MONAD:
                return None
        return NotImplemented  # no operator that sporo has takes another kind
