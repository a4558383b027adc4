"""Cut, corrupt and foreign model files give an error with their name, at once."""

import itertools
import os
import random
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from exchange_tools import exported, floats, results
from onnx import helper

import sporo as ms
from sporo import nn
from sporo._io.exchange.model import Body, Model, Port, Step
from sporo._io.mindir import writing
from sporo._io.onnx import files
from sporo._io.protobuf import bytes_field, int_field

FIXTURES = Path(__file__).parents[2] / "fixtures"
FORMATS = pytest.mark.parametrize("file_format", ["ONNX", "MINDIR"])


def refused(path, message=""):
    started = time.process_time()
    with pytest.raises(ValueError, match=f"{path.name}.*{message}"):
        ms.load(path)
    assert time.process_time() - started < 5


@pytest.mark.parametrize("name", ["exported/version_1.mindir", "mindspore/branch.mindir", "exported/version_1.onnx"])
def test_a_cut_file_is_refused_unless_all_of_the_model_is_left(name, tmp_path):
    data, path = (FIXTURES / name).read_bytes(), tmp_path / Path(name).name
    notes = {"exported/version_1.mindir": 0, "mindspore/branch.mindir": 2}.get(name)  # which follow the model
    notes = len(data) - data.index(b"sporo.format_version") + 4 if notes is None else notes
    for size in [*range(0, len(data) - notes, len(data) // 300), len(data) - notes - 1]:
        path.write_bytes(data[:size])
        refused(path)


@pytest.mark.parametrize("suffix", [".onnx", ".mindir"])
def test_a_foreign_file_is_refused(suffix, tmp_path):
    other = "exported/version_1" + (".mindir" if suffix == ".onnx" else ".onnx")
    contents = [(FIXTURES / name).read_bytes() for name in (other, "mindspore/cnn.ckpt", "mindspore/cnn.safetensors")]
    for data in [*contents, b"version https://git-lfs.github.com/spec/v1\n", b"\x80\x04K\x01.", b"PK\3\4", bytes(999)]:
        (tmp_path / f"net{suffix}").write_bytes(data)
        refused(tmp_path / f"net{suffix}")
    (tmp_path / f"folder{suffix}").mkdir()
    refused(tmp_path / f"folder{suffix}")


@pytest.mark.parametrize("suffix", [".onnx", ".mindir"])
def test_a_later_format_version_is_refused(suffix, tmp_path):
    data = (FIXTURES / f"exported/version_1{suffix}").read_bytes()
    (tmp_path / f"net{suffix}").write_bytes(data.replace(b"format_version\x12\x011", b"format_version\x12\x012"))
    refused(tmp_path / f"net{suffix}", "a later sporo wrote it, in format version 2")


@pytest.mark.parametrize("rounds", [150, pytest.param(1500, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "name", ["exported/version_1.mindir", "mindspore/cnn.mindir", "mindspore/branch.mindir", "exported/version_1.onnx"]
)
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_gives_a_model_or_an_error_with_its_name(name, rounds, tmp_path):
    rng, original, path = random.Random(0), (FIXTURES / name).read_bytes(), tmp_path / Path(name).name
    arrays = np.load(FIXTURES / f"{name}.npz")
    inputs, loaded = [arrays[key] for key in arrays if key.startswith("input")], 0
    for _ in range(rounds):
        data = bytearray(original)
        for place in rng.sample(range(len(data)), rng.choice([1, 1, 1, 3])):
            data[place] = rng.choice([data[place] ^ 1 << rng.randrange(8), rng.randrange(4), rng.randrange(256)])
        path.write_bytes(data)
        graph = None
        try:
            graph = ms.load(path)
            loaded += 1
            nn.GraphCell(graph)(*map(ms.Tensor, inputs))
        except (ValueError, TypeError, IndexError, MemoryError) as error:
            assert path.name in str(error)
            assert graph is not None or type(error) is ValueError
    assert 0 < loaded < rounds


def mindir_with(path, parameter=b"", node=b""):
    parts = [bytes_field(3, parameter)] * bool(parameter) + [bytes_field(1, node)] * bool(node)
    path.write_bytes(bytes_field(1, b"1.1") + bytes_field(7, b"".join(parts) + bytes_field(6, bytes_field(1, b"w"))))
    return path


def onnx_with(path, tensor=None, nodes=(), functions=()):
    graph = helper.make_graph(nodes, "net", [], [helper.make_empty_tensor_value_info("w")], [tensor] * bool(tensor))
    path.write_bytes(helper.make_model(graph, functions=functions).SerializeToString())
    return path


@pytest.mark.parametrize(
    "shape", [[2**40], [2**62, 2**62], [-1], [1] * 1000, [0, 2**62, 2**62]], ids=lambda s: str(s[:3])
)
def test_an_absurd_size_is_refused(shape, tmp_path):
    tensor = b"".join(int_field(1, size) for size in shape) + int_field(2, 1) + bytes_field(7, b"w")
    refused(mindir_with(tmp_path / "net.mindir", tensor + bytes_field(9, bytes(4))), "'w'")
    for content in ({"raw_data": bytes(4)}, {"float_data": [0]}):
        refused(onnx_with(tmp_path / "net.onnx", onnx.TensorProto(name="w", dims=shape, data_type=1, **content)), "'w'")


def test_a_graph_that_always_calls_itself_is_refused(tmp_path):
    node = bytes_field(1, bytes_field(2, b"w") + bytes_field(4, b"REF::net"))
    graph = node + bytes_field(2, b"net") + bytes_field(6, bytes_field(1, b"w"))
    (tmp_path / "net.mindir").write_bytes(bytes_field(1, b"1.1") + bytes_field(7, graph))
    refused(tmp_path / "net.mindir", "calls itself without end")


def test_a_flood_of_fields_is_refused(tmp_path):
    (tmp_path / "net.mindir").write_bytes(int_field(20, 0) * 10**7)
    refused(tmp_path / "net.mindir", "more than 500000 fields")


def test_absurd_nesting_is_refused(tmp_path):
    value = b""
    for _ in range(3000):
        value = int_field(16, 20) + bytes_field(17, value)
    node = bytes_field(2, b"w") + bytes_field(4, b"Constant") + bytes_field(5, value)
    refused(mindir_with(tmp_path / "net.mindir", node=node), "nested more than")
    graph = b""
    for _ in range(3000):
        graph = bytes_field(1, bytes_field(4, b"If") + bytes_field(5, bytes_field(6, graph)))
    (tmp_path / "net.onnx").write_bytes(bytes_field(7, graph))
    refused(tmp_path / "net.onnx", "nested too deeply")


@pytest.mark.parametrize(("last", "message"), [("f0", "nested more than"), ("Relu", "a million nodes")])
def test_functions_without_end_are_refused(last, message, tmp_path):
    def call(name):
        return helper.make_node(name, ["w"], ["w"], domain="own")

    names = [*[f"f{number}" for number in range(25)], last]
    functions = [helper.make_function("own", a, ["w"], ["w"], [call(b)] * 3, []) for a, b in itertools.pairwise(names)]
    refused(onnx_with(tmp_path / "net.onnx", nodes=[call("f0")], functions=functions), message)


@pytest.mark.parametrize("suffix", [".onnx", ".mindir"])
def test_external_data_is_read_only_inside_the_models_folder(suffix, tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for path in (tmp_path / "outside", folder / "inside"):
        path.write_bytes(np.float32([1, 2]).tobytes())
    (folder / "link").symlink_to(tmp_path / "outside")
    os.mkfifo(folder / "pipe")

    def pointing_at(location, offset=0):
        if suffix == ".mindir":
            place = bytes_field(12, bytes_field(1, location.encode()) + int_field(2, offset))
            return mindir_with(folder / "net.mindir", int_field(1, 2) + int_field(2, 1) + bytes_field(7, b"w") + place)
        entries = [{"key": "location", "value": location}, {"key": "offset", "value": str(offset)}]
        tensor = onnx.TensorProto(name="w", dims=[2], data_type=1, data_location=1, external_data=entries)
        return onnx_with(folder / "net.onnx", tensor)

    assert nn.GraphCell(ms.load(pointing_at("inside")))().tolist() == [1, 2]
    for location in ("../outside", str(tmp_path / "outside"), "link", "", "a\0b"):
        refused(pointing_at(location), "outside the model's folder")
    for location, offset in (("absent", 0), ("pipe", 0), ("inside", 4), ("inside", -4), ("x" * 999, 0)):
        refused(pointing_at(location, offset))


@FORMATS
def test_a_cut_data_file_is_named(file_format, tmp_path, monkeypatch):
    for module in (files, writing):
        monkeypatch.setattr(module, "LARGEST_FILE", 0)
    path = exported(nn.Dense(40, 30), [floats(1, 40)], tmp_path, file_format)
    (data,) = [each for each in tmp_path.rglob("*data*") if each.is_file()]
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ValueError, match=f"{data.name}.*it is cut"):
        ms.load(path)


@pytest.mark.parametrize(
    ("operator", "fields", "operands"),
    [
        ("UpdateSlice", (((0, 10**6, 1),),), [floats(4), floats(1)]),
        ("UpdateSlice", (((-9, -5, 1),),), [floats(4), floats(4)]),
        ("Put", (7, True), [floats(4), np.int64([0]), floats(4, 1)]),
        ("Put", (0, True), [floats(4), np.int8([0]), floats(1)]),
        ("SumPool", (((2,), (0,), (1,), (0,), (0,)),), [floats(1, 1, 4)]),
        ("MaxPool", (((2,), (1,), (1,), (-9,), (20,)),), [floats(1, 1, 4)]),
        ("SumPoolGrad", (((2,), (1,), (1,), (0,), (0,)), (2,)), [floats(1, 1, 400)]),
        ("ConvWeightGrad", (((2,), (1,), (1,), (0,), (0,)), 1), [floats(1, 1, 400), floats(1, 1, 4)]),
        ("RandomUniform", ((4,),), [np.int8([1])]),
        ("CrossEntropy", (None,), [floats(2, 3), np.int8([1, 1])]),
        ("add", (), [floats(2)]),
    ],
)
def test_a_stored_primitive_is_checked_before_a_kernel_sees_it(operator, fields, operands, tmp_path):
    names = [f"value{position}" for position in range(1 + len(operands))]
    steps = [
        Step("Constant", [], [name], {"value": value}) for name, value in zip(names, [fields, *operands], strict=True)
    ]
    body = Body([], [*steps, Step(f"Sporo.{operator}", names, ["y"], {})], [Port("y", None, None)])
    writing.write_mindir(tmp_path / "net.mindir", Model(body, {}, set()), "net")
    with pytest.raises((ValueError, TypeError), match=rf"Sporo\.{operator} node.*net\.mindir"):
        results(nn.GraphCell(ms.load(tmp_path / "net.mindir")), [])
