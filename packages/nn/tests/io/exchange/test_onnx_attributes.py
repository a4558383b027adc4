"""An imported operator means what it meant in its file's operator set, and an absurd setting is refused."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import sporo as ms
from sporo import nn

X = np.random.default_rng(0).normal(size=(2, 4, 5, 7)).astype(np.float32)
HUGE = 2**30


def floats(*values):
    return np.array(values, np.float32)


def integers(*values):
    return np.array(values, np.int64)


def saved(path, name, opset, attributes, constants):
    stored = [numpy_helper.from_array(each, f"c{number}") for number, each in enumerate(constants)]
    node = helper.make_node(name, ["x", *[each.name for each in stored]], ["y"], **attributes)
    ends = [helper.make_tensor_value_info("x", 1, X.shape)], [helper.make_tensor_value_info("y", 1, None)]
    graph = helper.make_graph([node], "g", *ends, stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=7), path)
    return path


OLDER = [
    ("Softmax", 11, {}, []),
    ("Softmax", 12, {"axis": 2}, []),
    ("Softmax", 13, {"axis": 1}, []),
    ("LogSoftmax", 9, {}, []),
    ("Hardmax", 11, {}, []),
    ("Clip", 10, {"min": 0.0}, []),
    ("Pad", 10, {"pads": [0, 0, 1, -1, 0, 0, -2, 2], "value": 3.0}, []),
    ("Pad", 13, {"mode": "reflect"}, [integers(0, 0, 1, 2, 0, 0, 2, 1)]),
    ("ReduceSum", 11, {"axes": [1], "keepdims": 0}, []),
    ("ReduceMean", 13, {}, []),
    ("Slice", 9, {"starts": [-3], "ends": [100], "axes": [3]}, []),
    ("Slice", 13, {}, [integers(-1), integers(-(2**63)), integers(3), integers(-2)]),
    ("Upsample", 7, {"scales": [1.0, 1.0, 2.0, 2.0], "mode": "linear"}, []),
    ("Upsample", 9, {}, [floats(1, 1, 1.5, 2.5)]),
    ("Resize", 10, {"mode": "linear"}, [floats(1, 1, 2, 1.5)]),
    ("Resize", 10, {}, [floats(1, 1, 2, 1.5)]),
    ("Resize", 10, {}, [floats(1, 1, 0.6, 0.6)]),
    ("Resize", 11, {"mode": "cubic"}, [floats(), floats(1, 1, 1.7, 0.6)]),
    ("AveragePool", 7, {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}, []),
    ("AveragePool", 11, {"kernel_shape": [2, 2], "auto_pad": "SAME_LOWER", "strides": [2, 2]}, []),
    ("MaxPool", 10, {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}, []),
    ("DepthToSpace", 10, {"blocksize": 2}, []),
    ("Dropout", 10, {"ratio": 0.5}, []),
    ("ConvTranspose", 10, {"strides": [2, 2], "auto_pad": "SAME_UPPER"}, [floats(*range(36)).reshape(4, 1, 3, 3)]),
    ("ConvTranspose", 11, {"strides": [2, 2], "output_shape": [10, 14]}, [floats(*range(36)).reshape(4, 1, 3, 3)]),
    ("LRN", 9, {"size": 3, "alpha": 0.5}, []),
    ("Resize", 10, {}, [floats(1, 1, 0.7, 1.5)]),
    ("Resize", 10, {"mode": "linear"}, [floats(1, 1, 0.7, 0.5)]),
]


@pytest.mark.parametrize("case", OLDER, ids=lambda case: f"{case[0]}-{case[1]}")
def test_an_older_operator_matches_onnxruntime(case, tmp_path):
    path = saved(tmp_path / "a.onnx", *case)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": X})
    np.testing.assert_allclose(nn.GraphCell(ms.load(path))(ms.Tensor(X)).asnumpy(), expected, rtol=1e-4, atol=1e-4)


ABSURD = [
    ("MaxPool", 18, {"kernel_shape": [2, 2], "pads": [2**40, 0, 0, 0]}, []),
    ("MaxPool", 18, {"kernel_shape": [9000, 9000], "pads": [4500] * 4}, []),
    ("AveragePool", 18, {"kernel_shape": [2, 2], "pads": [0, 0, 0, HUGE]}, []),
    ("LpPool", 18, {"kernel_shape": [HUGE, HUGE], "auto_pad": "SAME_UPPER"}, []),
    ("Conv", 18, {"dilations": [HUGE, 1], "auto_pad": "SAME_UPPER"}, [np.ones((1, 4, 3, 3), np.float32)]),
    ("ConvTranspose", 18, {"strides": [HUGE, HUGE]}, [np.ones((4, 1, 3, 3), np.float32)]),
    ("LRN", 18, {"size": HUGE}, []),
    ("Pad", 18, {"mode": "edge"}, [integers(0, 0, HUGE, HUGE, 0, 0, 0, 0)]),
    ("Resize", 18, {"mode": "linear"}, [floats(), floats(1, 1, 1e7, 1e7)]),
    ("Tile", 18, {}, [integers(1, 1, HUGE, HUGE)]),
]


@pytest.mark.parametrize("case", ABSURD, ids=lambda case: case[0])
def test_an_absurd_setting_is_refused(case, tmp_path):
    with pytest.raises((ValueError, MemoryError), match=rf"{case[0]} node.*(absurd|cannot allocate)"):
        nn.GraphCell(ms.load(saved(tmp_path / "a.onnx", *case)))(ms.Tensor(X))
