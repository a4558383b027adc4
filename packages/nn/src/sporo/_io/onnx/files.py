"""Between a Model and an .onnx file, through the onnx package."""

from __future__ import annotations

import contextlib
import io
import json
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sporo._core.extension import VERSION, Array, dtypes, replacing
from sporo._io.exchange.external import MAX_NESTING, array_in, element_count, external_array
from sporo._io.exchange.model import CONSTANT, Body, Model, Port, Step
from sporo._io.files import FormatError
from sporo._io.formats.checkpoint import bytes_of, dense
from sporo._io.onnx.types import CODES, DTYPES
from sporo._io.protobuf import Span

try:
    import onnx
    from google.protobuf.message import DecodeError
    from onnx import helper
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("ONNX files need the onnx package: pip install onnx", name=error.name) from None

LARGEST_FILE = 2**31 - 2**26  # bytes of tensors; protobuf stops at 2 GiB, and the graph needs some of that
FORMAT_VERSION = 1
_SMALL = 1024  # bytes; such tensors are never external, since runtimes read shapes from them
_ALIGNMENT = 4096


def write_onnx(path: Path, model: Model, name: str, opset: int) -> None:
    constants = [step.attributes["value"] for step in model.body.all_steps() if step.operator == CONSTANT]
    is_large = sum(array.nbytes for array in [*model.weights.values(), *constants]) > LARGEST_FILE
    data_path = path.with_name(f"{path.name}.data")
    with contextlib.ExitStack() as stack:
        temporary = stack.enter_context(replacing(path))
        data = stack.enter_context(stack.enter_context(replacing(data_path)).open("wb")) if is_large else None
        encoder = _Encoder(data, data_path.name)
        imports = [helper.make_opsetid("", opset)]
        proto = onnx.ModelProto(ir_version=helper.find_min_ir_version_for(imports), opset_import=imports)
        proto.producer_name, proto.producer_version = "sporo", VERSION
        encoder.graph(proto.graph, model.body, name)
        for key, array in model.weights.items():
            encoder.tensor(proto.graph.initializer.add(name=key), array)
        notes = {"sporo.format_version": str(FORMAT_VERSION), "sporo.frozen": json.dumps(sorted(model.frozen))}
        helper.set_model_props(proto, notes)
        temporary.write_bytes(proto.SerializeToString())


class _Encoder:
    def __init__(self, data: BinaryIO | None, location: str) -> None:
        self.data, self.location = data, location

    def tensor(self, proto: Any, array: Array) -> None:
        proto.data_type = CODES[dtypes.as_dtype(array.dtype)]
        proto.dims.extend(array.shape)
        if self.data is None or array.nbytes < _SMALL:
            proto.raw_data = dense(array).tobytes()
            return
        self.data.write(bytes(-self.data.tell() % _ALIGNMENT))
        proto.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", self.location), ("offset", self.data.tell()), ("length", array.nbytes)):
            proto.external_data.add(key=key, value=str(value))
        self.data.write(bytes_of(dense(array)))

    def graph(self, proto: Any, body: Body, name: str) -> None:
        proto.name = name
        for infos, ports in ((proto.input, body.inputs), (proto.output, body.outputs)):
            infos.extend(helper.make_tensor_value_info(p.name, CODES[p.dtype], p.shape) for p in ports if p.dtype)
        for step in body.steps:
            node = proto.node.add(op_type=step.operator, name=step.name, input=step.inputs, output=step.outputs)
            for key, value in step.attributes.items():
                if isinstance(value, Body):
                    self.graph(
                        node.attribute.add(name=key, type=onnx.AttributeProto.GRAPH).g, value, f"{step.name}_{key}"
                    )
                elif isinstance(value, np.ndarray):
                    self.tensor(node.attribute.add(name=key, type=onnx.AttributeProto.TENSOR).t, value)
                else:
                    node.attribute.append(helper.make_attribute(key, value))


def read_onnx(path: Path) -> tuple[Model, int, bool]:
    """The model, with every initializer of its main graph as a weight; its opset; and whether sporo wrote it."""
    proto = onnx.ModelProto()
    try:
        proto.ParseFromString(path.read_bytes())
    except DecodeError:
        raise FormatError("it is cut, corrupt, nested too deeply or of another kind") from None
    return decoded(proto, path)


def decoded(proto: Any, path: Path) -> tuple[Model, int, bool]:
    opsets = [each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")]
    if not (proto.opset_import and proto.graph.output):
        raise FormatError("it has no graph or no opset, so it is cut or of another kind")
    notes = {each.key: each.value for each in proto.metadata_props}
    if notes.get("sporo.format_version", str(FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise FormatError(f"a later sporo wrote it, in format version {notes['sporo.format_version']}")
    if proto.functions:
        proto = _inlined(proto)
    decoder = _Decoder(path)
    weights = {_text(tensor.name): decoder.array(tensor) for tensor in proto.graph.initializer}
    try:
        frozen = set(json.loads(notes.get("sporo.frozen", "[]")))
    except (ValueError, TypeError, RecursionError):
        raise FormatError("its list of frozen weights is corrupt") from None
    return Model(decoder.body(proto.graph, 0), weights, frozen), max(opsets, default=0), "sporo.frozen" in notes


def _inlined(proto: Any) -> Any:
    """Its own functions written out, unless they call themselves or would come to millions of nodes."""
    functions, sizes = {(each.domain, each.name): each for each in proto.functions}, {}

    def size(nodes: Any, depth: int) -> int:
        if depth > MAX_NESTING:
            raise FormatError(f"its functions are nested more than {MAX_NESTING} deep")
        total = 0
        for node in nodes:
            key = node.domain, node.op_type
            if key in functions and key not in sizes:
                sizes[key] = size(functions[key].node, depth + 1)
            total += sizes.get(key, 1) + sum(size(each.g.node, depth + 1) for each in node.attribute if each.g.node)
        return total

    if size(proto.graph.node, 0) > 10**6:
        raise FormatError("its functions come to more than a million nodes")
    from onnx import inliner

    try:
        return inliner.inline_local_functions(proto)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise FormatError(f"its functions cannot be inlined: {error}") from None


def _text(value: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode()


class _Decoder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def array(self, tensor: Any) -> Array:
        name, shape, dtype = _text(tensor.name), list(tensor.dims), DTYPES.get(tensor.data_type)
        if dtype is None:
            raise FormatError(f"the tensor {name!r} has {_type_name(tensor.data_type)} elements, which sporo lacks")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            place = {each.key: _text(each.value) for each in tensor.external_data}
            if not (offset := place.get("offset", "0")).isdecimal() or len(offset) > 20:
                raise FormatError(f"the data of {name!r} is said to start at byte {offset[:20]!r}")
            return external_array(self.path, place.get("location", ""), int(offset), name, shape, dtype)
        if tensor.HasField("raw_data"):
            data = tensor.raw_data
            return array_in(Span(io.BytesIO(data), 0, len(data)), name, shape, dtype)
        element_count(name, shape)
        try:
            return np.asarray(onnx.numpy_helper.to_array(tensor))
        except (ValueError, TypeError, OverflowError):
            raise FormatError(f"the tensor {name!r} does not have the elements of its shape {tuple(shape)}") from None

    def body(self, graph: Any, depth: int) -> Body:
        if depth > MAX_NESTING:
            raise FormatError(f"its graphs are nested more than {MAX_NESTING} deep")
        if graph.sparse_initializer:
            raise FormatError("it has sparse weights, which sporo does not read")
        inner = graph.initializer if depth else []
        steps = [Step(CONSTANT, [], [_text(each.name)], {"value": self.array(each)}) for each in inner]
        for node in graph.node:
            operator = _text(node.op_type) if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
            attributes = {_text(each.name): self.attribute(each, depth) for each in node.attribute}
            inputs, outputs = list(map(_text, node.input)), list(map(_text, node.output))
            steps.append(Step(operator, inputs, outputs, attributes, _text(node.name)))
        stored = {each.name for each in graph.initializer}
        inputs = [_port(each, is_needed=not depth) for each in graph.input if each.name not in stored]  # type: ignore[misc]
        return Body(inputs, steps, [_port(each, is_needed=False) for each in graph.output])  # type: ignore[arg-type]

    def attribute(self, attribute: Any, depth: int) -> Any:
        kinds = onnx.AttributeProto
        match attribute.type:
            case kinds.GRAPH:
                return self.body(attribute.g, depth + 1)
            case kinds.TENSOR:
                return self.array(attribute.t)
            case kinds.STRING:
                return attribute.s.decode(errors="replace")
            case kinds.STRINGS:
                return [each.decode(errors="replace") for each in attribute.strings]
            case kinds.FLOAT | kinds.INT:
                return attribute.f if attribute.type == kinds.FLOAT else attribute.i
            case kinds.FLOATS | kinds.INTS:
                return [*attribute.floats, *attribute.ints]
        return NotImplemented  # no operator that sporo has takes another kind


def _type_name(code: int) -> str:
    kinds = onnx.TensorProto.DataType
    return kinds.Name(code).lower() if code in kinds.values() else f"type {code}"


def _port(info: Any, is_needed: bool) -> Port:
    name, tensor = _text(info.name), info.type.tensor_type
    dtype = DTYPES.get(tensor.elem_type)
    if dtype is None and is_needed:
        kind = _type_name(tensor.elem_type) if info.type.HasField("tensor_type") else "no tensor"
        raise FormatError(f"its input {name!r} is {kind}, which sporo cannot take")
    sizes = [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None for d in tensor.shape.dim
    ]
    element_count(name, [size if isinstance(size, int) else 1 for size in sizes])
    return Port(name, dtype, tuple(sizes) if tensor.HasField("shape") else None)
