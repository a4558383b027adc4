"""A quantized matrix stands for its floats in every op, and products and look-ups read it as it is stored."""

import copy
import pickle

import numpy as np
import pytest
from cuda_rig import on_gpu
from op_table import normal

import sporo as ms
from sporo import Parameter, Tensor, ops
from sporo._core.primitives.quantized import Dequantize
from sporo._core.primitives.quantized_tensors import quantized

every_width = pytest.mark.parametrize("bits", [4, 8])


def weight(bits, shape=(45, 70), is_transposed=False, dtype=ms.float32):
    made = Parameter(Tensor(normal(*shape), dtype), name="w")
    return made.assign_value(quantized(made, bits, is_transposed))


def relative_error(got, want):
    return np.linalg.norm(got.float().asnumpy() - want) / np.linalg.norm(want)


@pytest.mark.parametrize(("bits", "most"), [(4, 0.11), (8, 0.007)])
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize("shape", [(45, 70), (1, 33), (130, 2100)])
def test_weights_are_as_near_as_their_bits_allow(bits, most, scale, shape):
    given = normal(*shape)
    assert relative_error(quantized(Tensor(given * scale, ms.float32), bits) / scale, given) < most


@every_width
@pytest.mark.parametrize("shape", [(3, 40), (0, 40), (3, 0)])
def test_zeros_stay_zeros(bits, shape):
    zeros = quantized(ops.zeros(shape), bits)
    np.testing.assert_array_equal(zeros.asnumpy(), np.zeros(shape))
    np.testing.assert_array_equal(ops.dense(ops.ones((2, shape[1])), zeros).asnumpy(), np.zeros((2, shape[0])))


@every_width
@pytest.mark.parametrize("dtype", [ms.float32, ms.bfloat16], ids=str)
@pytest.mark.parametrize(
    "product",
    [
        ops.dense,
        lambda x, w: ops.dense(x, w, ops.ones(45, x.dtype)),
        lambda x, w: x @ w.T,
        lambda x, w: ops.matmul(x[0, 0], w.swapaxes(0, 1).astype(ms.float16).astype(x.dtype).contiguous()),
        ops.BatchMatMul(transpose_b=True),
    ],
)
def test_products_never_unpack_the_matrix(bits, dtype, product, wrap, monkeypatch):
    x, w = Tensor(normal(2, 3, 70, seed=1), dtype), weight(bits, dtype=dtype)
    want, function = product(x.float(), Tensor(w.float().asnumpy())).asnumpy(), wrap(lambda x: product(x, w))
    monkeypatch.delattr(Dequantize, "infer")
    for _ in range(4):  # by which a composed op would be compiled
        got = function(x)
        assert got.dtype == dtype and relative_error(got, want) < 0.01


@every_width
def test_a_matrix_with_its_inputs_first(bits, wrap):
    x, w = Tensor(normal(3, 45), ms.float32), weight(bits, is_transposed=True)
    assert relative_error(wrap(lambda x: x @ w)(x), x.asnumpy() @ w.asnumpy()) < 0.01
    assert relative_error(wrap(lambda x: x @ w @ w.T)(x), x.asnumpy() @ w.asnumpy() @ w.asnumpy().T) < 0.01


@every_width
def test_look_ups_unpack_only_their_rows(bits, wrap, monkeypatch):
    w, ids = weight(bits), np.array([[44, 0, 33], [7, 7, 31]])
    want = w.asnumpy()
    monkeypatch.delattr(Dequantize, "infer")
    np.testing.assert_array_equal(wrap(lambda ids: ops.embedding(ids, w))(Tensor(ids)).asnumpy(), want[ids])
    np.testing.assert_array_equal(wrap(lambda ids: w[ids])(Tensor(-ids)).asnumpy(), want[-ids])
    with pytest.raises(IndexError, match="45"):
        wrap(lambda ids: w[ids])(Tensor([45]))


@every_width
def test_gradients_reach_the_inputs_and_vmap_the_rows(bits, wrap):
    x, w = Tensor(normal(2, 3, 70), ms.float32), weight(bits)
    grad = wrap(ms.grad(lambda x: (ops.dense(x, w) * ops.arange(45)).sum()))(x)
    np.testing.assert_allclose(grad.asnumpy()[1, 2], np.arange(45) @ w.asnumpy(), 1e-4, 1e-3)
    np.testing.assert_array_equal(ms.vmap(lambda x: ops.dense(x, w))(x).asnumpy(), ops.dense(x, w).asnumpy())


def test_a_compiled_function_follows_quantizing_and_takes_open_sizes():
    w = Parameter(Tensor(normal(45, 70), ms.float32))
    function = ms.jit(lambda ids: ops.dense(ops.embedding(ids, w), w))
    function(ops.arange(2))
    w.assign_value(quantized(w, 4))
    for count in range(2, 9):
        ids = ops.arange(count)
        np.testing.assert_array_equal(function(ids).asnumpy(), ops.dense(ops.embedding(ids, w), w).asnumpy())
    assert function.cache.trace_count <= 3


@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.add_(1),
        lambda w: w.set_data(ops.ones(w.shape)),
        lambda w: w.T.zero_(),
        lambda w: w.__setitem__((0, 0), 1.0),
        lambda w: w[3].fill_(1),
        lambda w: ms.grad(lambda: w.sum(), None, [w])(),
    ],
)
def test_it_cannot_be_written_or_trained(change, wrap):
    w = weight(8)
    before = w.asnumpy()
    with pytest.raises(TypeError, match="quantized to 8 bits"):
        wrap(lambda: change(w))()
    np.testing.assert_array_equal(w.asnumpy(), before)


def test_a_copy_can_be_written(wrap):
    w = weight(8)

    def doubled():
        twin = w.astype(ms.float16)
        turned = twin.T
        twin.mul_(2)
        return turned

    function = wrap(doubled)
    for _ in range(3):
        np.testing.assert_array_equal(function().asnumpy(), 2 * w.asnumpy().T.astype(np.float16))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w)), Parameter.copy])
def test_duplicates_stay_quantized(duplicate):
    w = weight(4, is_transposed=True)
    twin = duplicate(w)
    assert twin.name == "w" and twin._link.packing == w._link.packing
    np.testing.assert_array_equal(twin.asnumpy(), w.asnumpy())


def test_what_cannot_be_quantized():
    with pytest.raises(ValueError, match="infinity or a NaN"):
        quantized(Tensor([[1.0, np.inf]]), 8)
    with pytest.raises(TypeError, match="only a matrix"):
        quantized(ops.ones((2, 2), ms.float64), 8)


@pytest.mark.gpu
@every_width
@pytest.mark.parametrize(("dtype", "most"), [(ms.float32, 1e-5), (ms.bfloat16, 0.01)], ids=str)
def test_on_a_gpu(bits, dtype, most, wrap):
    w = weight(bits, (45, 1100), dtype=dtype)
    floats = w.float().asnumpy()
    with on_gpu():
        function = wrap(lambda ids: ops.dense(w[ids], w))
        for ids in ([44, 3], [*range(20)]):
            assert relative_error(function(Tensor(ids)), floats[ids] @ floats.T) < most
