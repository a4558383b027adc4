"""Tensor methods with a signature of their own, and the small functions of the top-level namespace."""

import logging
import sys

import numpy as np
import pytest
from op_table import Case, assert_close, brief_table, normal

import sporo as ms
from sporo import Parameter, Tensor, ops

M, ROWS, PICKS = (2, 3), np.int32([1, 0, 1]), np.int32([[2, 2], [0, 1]])


def scattered(ufunc):
    def expect(x, index, src):
        ufunc.at(x := x.copy(), (np.array([[0], [1]]), index), src)
        return x

    return expect


CASES = [
    Case("mT", lambda x: (x.mT, x.mH, x[0].H), [(2, 2, 3)], lambda x: (x.swapaxes(1, 2), x.swapaxes(1, 2), x[0].T)),
    Case(
        "resize",
        lambda x: (x.resize(2, 4), x.resize((2,))),
        [M],
        lambda x: (np.r_[x.ravel(), 0, 0].reshape(2, 4), x[0, :2]),
    ),
    Case("sum_to_size", lambda x: x.sum_to_size(2, 1), [(2, *M)], lambda x: x.sum((0, 2))[:, None]),
    Case("expand", lambda x: x.expand(2, -1), [(1, 3)], lambda x: np.tile(x, (2, 1))),
    Case("remainder", lambda x: x.remainder(divisor=0.7), [M], lambda x: x % 0.7),
    Case("argmax_with_value", Tensor.argmax_with_value, [M], lambda x: (x.max(0), x.argmax(0))),
    Case("argmin_with_value", lambda x: x.argmin_with_value(None), [M], lambda x: (x.min(), x.argmin())),
    Case(
        "median", lambda x: (x[0].median()[0], x.T.median(dim=0)[0]), [M], lambda x: (np.median(x[0]), np.median(x, 1))
    ),
    Case("diag", lambda x: (x.diag(1), x[0].diag(-1)), [M], lambda x: (np.diag(x, 1), np.diag(x[0], -1))),
    Case("trace", lambda x: x.trace(1, 1, 2), [(2, *M)], lambda x: x.trace(1, 1, 2)),
    Case("select", lambda x: (x.select(1, -1), x.select(x > 0, 2.0)), [M], lambda x: (x[:, -1], np.where(x > 0, x, 2))),
    Case("take", lambda x: x.take(Tensor([-1, 9, 1])), [M], lambda x: x.ravel()[[5, 5, 1]]),
    Case(
        "index_add",
        lambda x, i, y: x.index_add(1, i, y, alpha=2),
        [M, ROWS, M],
        lambda x, i, y: x + 2 * y @ np.eye(3)[i],
    ),
    Case("scatter_add", lambda x, *rest: x.scatter_add(1, *rest), [M, PICKS, (2, 2)], scattered(np.add)),
    Case(
        "scatter_ add",
        lambda x, *rest: x.copy().scatter_(1, *rest, reduce="add"),
        [M, PICKS, (2, 2)],
        scattered(np.add),
    ),
    Case(
        "scatter_ multiply",
        lambda x, *rest: x.copy().scatter_(1, *rest, reduce="multiply"),
        [M, PICKS, (2, 2)],
        scattered(np.multiply),
    ),
    Case("addr", lambda x: x.addr(x[:, 0], x[0], 2, 3), [M], lambda x: 2 * x + 3 * np.outer(x[:, 0], x[0])),
]

test_methods = brief_table(CASES)

IN_PLACE = {
    "addmm_": (ops.ones((2, 2)), ops.eye(2)), "clamp_": (0.3, 0.5), "erfinv_": (), "exp_": (), "floor_": (),
    "log_": (), "floor_divide_": (0.25,), "masked_fill_": (Tensor([True, False]), 7), "remainder_": (0.25,),
    "sigmoid_": (), "sign_": (),
}  # fmt: skip


@pytest.mark.parametrize("name", IN_PLACE)
def test_in_place_method_writes_its_tensor(name, wrap):
    x = Tensor([[0.1, 0.4], [0.6, 0.9]])
    want = getattr(x, name[:-1])(*IN_PLACE[name])
    wrap(lambda x: getattr(x, name)(*IN_PLACE[name]))(x)
    assert_close(x, want)


def test_a_method_taken_from_ops_is_the_function_of_its_name():
    shared = [name for name in dir(Tensor) if name in ops.__all__ and callable(getattr(Tensor, name))]
    crossed = [name for name in shared if getattr(Tensor, name).__module__.startswith("sporo.ops")]
    copying = ["scatter_div", "scatter_max", "scatter_min", "scatter_mul"]  # as in MindSpore, `ops.tensor_scatter_*`
    others = [name for name in crossed if getattr(Tensor, name) is not getattr(ops, name)]
    assert others == ["arcsin", *copying, "true_divide"]
    assert len(crossed) > 150


def test_descriptions_and_conversions():
    x = Tensor(normal(2, 3), ms.float32)
    assert (x.stride(), x.T.stride(0), x.strides, x.storage_offset()) == ([3, 1], 1, (12, 4), 0)
    assert (x.type(), x.is_signed(), x.byte().is_signed(), x.ndimension(), x.nelement()) == (
        "Float32",
        True,
        False,
        2,
        6,
    )
    assert [y.dtype for y in (x.short(), x.bfloat16(), x.type(ms.int8))] == [ms.int16, ms.bfloat16, ms.int8]
    assert [y.dtype for y in (x.count_nonzero(dim=0), x.count_nonzero())] == [ms.int64, ms.int32]
    assert repr(x.int().new_full((1,), 2.5)) == repr(x[0, :1].int().fill(2)) == repr(Tensor([2], ms.int32))
    assert (x.allclose(x + 1e-9), x.allclose(x + 1), x.new_empty(4).shape) == (True, False, (4,))
    assert Tensor.from_dlpack(x.to_dlpack()).tolist() == x.tolist()
    with pytest.raises(TypeError, match="exp_: .*cannot hold"):
        Tensor([1]).exp_()


def test_data_is_a_view_with_no_gradient():
    x = Tensor([1.0, 2.0])
    assert ms.grad(lambda x: x.data * x)(x).tolist() == [1, 2]
    x.data[0] = 5
    assert x.tolist() == [5, 2]
    p = Parameter(x)
    p.data = x * 2
    assert p.tolist() == [10, 4]


def test_set_dtype_reaches_a_compiled_function(wrap):
    p = Parameter(Tensor([1.5]), name="p")
    double = wrap(lambda: p * 2)
    double()
    p.set_dtype(ms.float16)
    assert (p.name, double().dtype, double().tolist()) == ("p", ms.float16, [3])


def test_no_grad_cuts_results_and_views(wrap):
    square = ms.jit(lambda x: x * x)

    def function(x):
        early = x[0]
        with ms._no_grad():
            cut = x.exp() + square(x) + early, x[1], x.T
        return early * 2 + ms._no_grad()(ops.sin)(x).sum() + sum(each.sum() for each in cut)

    assert wrap(ms.grad(function))(Tensor([1.0, 2.0])).tolist() == [2, 0]
    with ms._no_grad():
        assert ms.grad(ops.square)(Tensor(3.0)).item() == 6
        assert not (Tensor(1.0).requires_grad_() * 2).requires_grad


def test_top_level_functions(monkeypatch):
    data = bytearray(8)
    shared = ms.frombuffer(data, ms.uint8, 2, 4)
    data[5] = 7
    assert shared.tolist() == [0, 7]
    a, b = Tensor([1.0]), Tensor([2, 3])
    ms.swap_tensors(a, b)
    assert (a.tolist(), b.tolist()) == ([2, 3], [1.0])
    assert ms.seed() == ms.initial_seed()
    assert Tensor(shape=(ms.Symbol(), None, 2), dtype=ms.float32).shape == (-1, -1, 2)
    monkeypatch.setattr(logging.getLogger("sporo"), "level", logging.ERROR)
    assert ms.get_log_config()["GLOG_v"] == ms.get_level() == "3"
    limits = []
    monkeypatch.setattr(sys, "setrecursionlimit", limits.append)
    ms.set_recursion_limit(10**6)
    assert limits == [10**6]


def test_older_spellings():
    x = Tensor([0.5, 0.25])
    assert (ops.inv(x).tolist(), ops.top_k(x, 1)[1].tolist(), ops.reverse(x, [0]).tolist()) == (
        [2, 4],
        [0],
        [0.25, 0.5],
    )
    assert (ops.hyper_add((1, (2,)), (3, (4,))), ops.tail((1, 2)), ops.zip_operation([1], [2])) == (
        (4, (6,)),
        (2,),
        ((1, 2),),
    )
    assert_close([ops.arcsin(x), ops.inplace_sigmoid(x.copy())], [np.arcsin([0.5, 0.25]), x.sigmoid()])
    assert ms.no_inline(ops.exp) is ops.add_flags(a=True)(ops.exp) is ops.exp
