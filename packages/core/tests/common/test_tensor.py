"""Making, printing, sharing and storing tensors and Parameters."""

import copy
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import sporo as ms
from sporo import Parameter, ParameterTuple, Tensor, ops
from sporo.common.initializer import Normal, One, initializer

DTYPES = [bool, "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", ml_dtypes.bfloat16, "f4", "f8", "c8", "c16"]


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1, ms.int64),
        (1.0, ms.float32),
        (True, ms.bool_),
        (1j, ms.complex128),
        ([1, 2.5], ms.float32),
        (np.float64(1), ms.float64),
        (np.zeros(2), ms.float64),
        (np.zeros(2, ">i2"), ms.int16),
        ([Tensor(1, ms.int8), Tensor(2, ms.int8)], ms.int8),
    ],
    ids=repr,
)
def test_dtype_of_data(data, dtype):
    assert Tensor(data).dtype is dtype


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.filterwarnings("ignore:Casting complex")
def test_every_dtype_converts_moves_and_is_stored(dtype):
    array = np.array([[0, 1, 2], [3, 100, 5]]).astype(dtype)
    x = Tensor(array)
    for twin in (x, pickle.loads(pickle.dumps(x)), copy.deepcopy(x), ops.cat([x.T[:1], x.T[[1, 2]]]).T):
        np.testing.assert_array_equal(twin.asnumpy(), array, strict=True)
    for other in DTYPES:
        np.testing.assert_array_equal(x.astype(other).asnumpy(), array.astype(other), strict=True)
    assert x.sum().item() == array.astype("c16").sum() or dtype == "i1"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Tensor([1, 2]), "Tensor(shape=[2], dtype=Int64, value= [1, 2])"),
        (Tensor(1.5), "Tensor(shape=[], dtype=Float32, value= 1.5)"),
        (Tensor([1.0, -2.0]), "Tensor(shape=[2], dtype=Float32, value= [ 1.00000000e+00, -2.00000000e+00])"),
        (Tensor([[1, 2], [3, 4]]), "Tensor(shape=[2, 2], dtype=Int64, value=\n[[1, 2],\n [3, 4]])"),
        (Parameter(ops.ones(2), "p"), "Parameter (name=p, shape=(2,), dtype=Float32, requires_grad=True)"),
        (ms.float32, "mindspore.float32"),
    ],
)
def test_repr(value, text):
    assert repr(value) == text


def test_str_and_format():
    assert (str(Tensor([1.0, 2.0])), f"{Tensor(1.256):.2f}", str(ms.float32)) == ("[1. 2.]", "1.26", "Float32")


def test_python_conversions():
    assert (int(Tensor([2.9])), float(Tensor(2)), bool(Tensor([[0]])), [5, 6][Tensor(1)]) == (2, 2.0, False, 6)
    assert [row.tolist() for row in Tensor([[1], [2]])] == [[1], [2]]
    assert 2 in Tensor([1, 2])
    assert Tensor(1) != "one"


def test_numpy_and_dlpack_share_memory():
    array = np.zeros((2, 3), np.float32)
    for x in (ms.from_numpy(array), ms.from_dlpack(array), ms.from_dlpack(array.__dlpack__())):
        for shared in (x.asnumpy(), np.asarray(x), np.from_dlpack(x)):
            assert np.shares_memory(shared, array)
        x[0, 0] += 1
    assert array[0, 0] == 3
    assert np.shares_memory(np.from_dlpack(ms.from_numpy(array.T)), array)
    assert not np.shares_memory(np.array(x), array)
    assert not np.shares_memory(Tensor(array).asnumpy(), array)


def test_an_array_follows_assign_but_not_set_data():
    weight = Parameter(ops.zeros(2))
    array = weight.asnumpy()
    ops.assign(weight, 1)
    weight.set_data(ops.full(2, 2.0))
    assert (array.tolist(), weight.tolist()) == ([1, 1], [2, 2])


def test_a_write_to_an_array_reaches_no_copy():
    x = Tensor([1.0, 2.0])
    others = [Parameter(x), x.copy(), copy.deepcopy(x), x + 0, ops.cat([x]), x.sum(()), ops.tile(x, (1,))]
    before = [each.tolist() for each in others]
    x.asnumpy()[:] = 9
    assert [each.tolist() for each in others] == before


def test_asnumpy_gives_c_order_of_any_layout():
    x = ops.arange(6).reshape(2, 3).T
    assert (x.is_contiguous(), x.contiguous().is_contiguous(), x.asnumpy().flags.c_contiguous) == (False, True, True)


def test_view_as_another_dtype():
    assert Tensor([1.0]).view(ms.int32).tolist() == [0x3F800000]


def test_strings_can_be_held():
    words = Tensor(np.array(["ab", "ü"]))
    assert (words.dtype, words[1].item(), (words == "ab").tolist()) == (ms.string, "ü", [True, False])
    with pytest.raises(TypeError, match="strings"):
        words + 1


def test_a_parameter_keeps_its_settings_through_copies():
    weight = Parameter(Tensor([1.0, 2.0]), name="w", requires_grad=False)
    for twin in (weight.clone(), copy.copy(weight), copy.deepcopy(weight), pickle.loads(pickle.dumps(weight))):
        twin[0] = 5
        assert (type(twin), twin.name, twin.requires_grad, twin.tolist()) == (Parameter, "w", False, [5, 2])
    (moment,) = ParameterTuple([weight]).clone("moment", "zeros")
    assert (moment.name, moment.tolist(), weight.tolist()) == ("moment.w", [0, 0], [1, 2])


def test_set_data_keeps_dtype_and_shape():
    weight = Parameter(ops.zeros(2), name="w")
    assert weight.set_data(Tensor([1, 2])).dtype is ms.float32
    with pytest.raises(ValueError, match=r"w has shape \(2,\).*\(3,\)"):
        weight.set_data(ops.zeros(3))


def test_a_parameter_has_no_data_until_it_is_used(wrap):
    huge = Parameter(initializer("normal", (10**6, 10**6)))
    assert (huge.has_init, copy.deepcopy(huge).shape) == (True, (10**6, 10**6))
    weight = Parameter(initializer(Normal(1.0), (4,)))
    twin, read = copy.deepcopy(weight), wrap(lambda: weight * 1)
    assert read().tolist() == read().tolist() == weight.tolist() == twin.tolist()
    assert Tensor(shape=(2,), dtype=ms.int32, init=One()).tolist() == [1, 1]


def test_views_follow_writes_through_numpy():
    x = ops.zeros((2, 3))
    views = [x[0], x[0], x.T[:, 0], x.reshape(6)[:3]]
    assert [view.tolist() for view in views] == [[0] * 3] * 4
    x.asnumpy()[0] = 5
    assert [view.tolist() for view in views] == [[5] * 3] * 4
    array = x.asnumpy()
    for value in (6, 7):
        array[0] = value
        assert [view.tolist() for view in views] == [[value] * 3] * 4


@pytest.mark.parametrize("function", [np.mean, np.sum, np.max, np.std, np.prod, np.argmax, np.all])
def test_numpy_reductions_take_a_tensor(function):
    assert function(Tensor([1.0, 3.0])) == function([1.0, 3.0])


def test_bfloat16_loads_its_slow_library_at_first_use():
    program = """
import sys, sporo as ms
x = ms.jit(lambda x: x.astype(ms.bfloat16) + 1)(ms.Tensor([1.0]))
assert "ml_dtypes" not in sys.modules
assert (x.tolist(), ms.Tensor(x.asnumpy()).dtype) == ([2], ms.bfloat16)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
