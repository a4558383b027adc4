"""Operators that users write, and the functional tools of older code."""

import pickle
import shutil

import numpy as np
import pytest
from op_table import assert_close, normal

import sporo as ms
from sporo import Tensor, ops

CUBE = """
#include <cstdint>
#include <cstring>
extern "C" int Cube(int count, void** params, int* ndims, int64_t** shapes, const char** dtypes, void*, void*) {
  if (count != 2 || std::strcmp(dtypes[0], "float32")) return 42;
  int64_t size = 1;
  for (int axis = 0; axis < ndims[0]; ++axis) size *= shapes[0][axis];
  auto *x = static_cast<float*>(params[0]), *y = static_cast<float*>(params[1]);
  for (int64_t i = 0; i < size; ++i) y[i] = x[i] * x[i] * x[i];
  return 0;
}
"""


def cube_slope(x, out, dout):
    return (3 * x * x * dout,)


class NumpyCube(ops.PrimitiveWithInfer):
    @ops.prim_attr_register
    def __init__(self, power=3):
        pass

    def infer_shape(self, shape):
        return shape

    def infer_dtype(self, dtype):
        return dtype

    def compute(self, x):
        return x**self.power

    bprop = staticmethod(cube_slope)


class CallingCube(NumpyCube):
    def __call__(self, x):
        return Tensor(x.asnumpy() ** 3)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    path = tmp_path_factory.mktemp("with space") / "cube.cc"
    path.write_text(CUBE)
    return path


@pytest.fixture(params=["composition", "compute", "call", "pyfunc", "aot"])
def cube(request):
    if request.param == "aot":
        return ops.Custom(f"{request.getfixturevalue('source')}:Cube", func_type="aot", bprop=cube_slope)
    return {
        "composition": ms.jit(lambda x: x * x * x),
        "compute": NumpyCube(),
        "call": CallingCube(),
        "pyfunc": ops.Custom(lambda x: x**3, lambda shape: shape, lambda dtype: dtype, "pyfunc", cube_slope),
    }[request.param]


@pytest.mark.filterwarnings("error")
def test_value_and_derivatives(cube, wrap):
    def function(x):
        return cube((x + 1).T).T

    forms = [wrap(form) for form in (function, ms.grad(function), ms.grad(ms.grad(function)), ms.vmap(function))]
    for seed in range(2):
        x = normal(2, 3, seed=seed)
        want = [(x + 1) ** 3, 3 * (x + 1) ** 2, 6 * (x + 1), (x + 1) ** 3]
        assert_close([form(Tensor(x, ms.float32)) for form in forms], want)


def test_a_c_function_is_a_kernel_and_its_failure_an_error(source, wrap):
    cube = pickle.loads(pickle.dumps(ops.Custom(f"{source}:Cube", func_type="aot")))
    assert ms.jit(cube).prepare(ops.ones(2)).program.host_step_count == 0
    with pytest.raises(RuntimeError, match="42"):
        wrap(cube)(ops.ones(2, ms.int32))
    with pytest.raises(NotImplementedError, match="Cube: it has no bprop"):
        ms.grad(cube)(ops.ones(2))
    with pytest.raises(ValueError, match=r"cube\.cc has no function 'Square'"):
        ops.Custom(f"{source}:Square", func_type="aot")


def test_several_outputs(wrap):
    both = ops.Custom(lambda x: (x.max(), x.argmax()), ((), ()), (ms.float32, ms.int32), "pyfunc")
    assert [each.item() for each in wrap(both)(Tensor([1.0, 5.0]))] == [5, 1]


def test_wrong_shapes_from_the_users_code_are_errors(wrap):
    with pytest.raises(ValueError, match=r"gave shapes \[\(1,\)\].*\[\(2,\)\]"):
        wrap(ops.Custom(lambda x: x[:1], func_type="pyfunc"))(ops.ones(2))
    with pytest.raises(ValueError, match=r"bprop returned a gradient of shape \(1,\)"):
        wrap(ms.grad(ops.Custom(np.sin, func_type="pyfunc", bprop=lambda x, out, dout: (dout[:1],))))(ops.ones(2))


def test_print_runs_in_every_replay(capsys):
    show = ms.jit(lambda x: ops.Print()("x is", x))
    for value in (1, 2):
        show(Tensor(value))
    assert (capsys.readouterr().out.count("x is"), show.cache.trace_count) == (2, 1)


def test_hyper_map_with_overloads(wrap):
    scale = ops.MultitypeFuncGraph("scale")
    scale.register("Number", "Tensor")(lambda factor, x: x * factor)
    scale.register("Number", "Number")(lambda factor, x: -x)
    mapped = wrap(lambda nested: ops.HyperMap()(ops.partial(scale, 3), nested))(ms.mutable((Tensor(1), [Tensor(2), 5])))
    assert (mapped[0].item(), mapped[1][0].item(), mapped[1][1]) == (3, 6, -5)
    assert ops.Map(lambda a, b: a + b, reverse=True)((1, 2), (10, 20)) == (11, 22)
    with pytest.raises(TypeError, match="no overload"):
        scale("a", 1)


def test_a_result_that_the_declared_dtype_cannot_hold_is_an_error(wrap):
    halve = wrap(ops.Custom(lambda x: x / 2, func_type="pyfunc"))
    assert halve(Tensor([2, 4])).tolist() == [1, 2]
    with pytest.raises(TypeError, match="float64 values that Int64 cannot hold"):
        halve(Tensor([2, 3]))
