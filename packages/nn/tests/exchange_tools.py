"""Sending a network through a file, and comparing what comes out."""

import warnings

import numpy as np
import onnx
import onnxruntime

import sporo as ms
from sporo import Tensor, nn
from sporo._core.base import tree


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def any_size(*shape, dtype=ms.float32):
    return Tensor(shape=shape, dtype=dtype)


def results(net, arrays):
    return [np.asarray(each) for each in tree.leaves(net(*map(Tensor, arrays))) if each is not None]


def assert_same(got, want, tolerance=2e-5):
    assert [(each.shape, each.dtype) for each in got] == [(each.shape, each.dtype) for each in want]
    for ours, theirs in zip(got, want, strict=True):
        wide = np.complex128 if ours.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(ours.astype(wide), theirs.astype(wide), rtol=5 * tolerance, atol=tolerance)


def exported(net, examples, folder, file_format, **options):
    """The file's path. Whether MindSpore could run it is not asked."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*MindSpore cannot")
        ms.export(net, *examples, file_name=folder / "net", file_format=file_format, **options)
    return folder / f"net.{file_format.lower()}"


def onnxruntime_of(path):
    """A function from arrays to arrays, for a file that passes onnx's checker."""
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda arrays: session.run(
        None, {port.name: x for port, x in zip(session.get_inputs(), arrays, strict=True)}
    )


def operators_in(path):
    return [node.op_type for node in onnx.load(path).graph.node if node.op_type != "Constant"]


def compiled_graph_cell(path):
    """A function from arrays to arrays, which fails if the loaded model leaves the graph."""
    cell = nn.GraphCell(ms.load(path))

    def run(arrays):
        with warnings.catch_warnings(action="error"):
            return results(cell.compile_and_run, arrays)

    return run


def runners(net, examples, folder, file_format, **options):
    """Every way to run the exported network."""
    path = exported(net, examples, folder, file_format, **options)
    return [compiled_graph_cell(path), *([onnxruntime_of(path)] if file_format == "ONNX" else [])]
