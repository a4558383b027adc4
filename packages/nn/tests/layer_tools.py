"""A row of the layer tables, and the checks that run on each."""

import copy
import dataclasses
import warnings
from collections.abc import Callable

import numpy as np

import sporo as ms
from sporo import Tensor, nn
from sporo._core.base import tree


class Random(tuple):
    """The shape of an input of normal numbers, for which gradients are checked too."""

    def __new__(cls, *shape):
        return super().__new__(cls, shape)


def f32(values):
    return np.array(values, np.float32)


def uniform(*shape):
    return f32(np.random.default_rng(shape).uniform(0.1, 0.9, shape))


def as_tensors(value):
    return tree.map_leaves(lambda each: Tensor(each) if isinstance(each, np.ndarray) else each, value)


class Function(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, *inputs):
        return self.function(*inputs)


@dataclasses.dataclass
class Case:
    """`expect(parameters, *inputs)` gives the outputs in NumPy, in eval mode unless `training`. None is for chance."""

    layer: nn.Cell
    inputs: list
    expect: Callable | None
    training: bool = False

    def __str__(self):
        return self.layer.cls_name

    def start(self):
        """A copy of the layer with random Parameters, those as arrays, and the arrays of its Random inputs."""
        rng, layer = np.random.default_rng(0), copy.deepcopy(self.layer).set_train(self.training)
        parameters = {}
        for name, parameter in layer.parameters_and_names():
            if parameter.dtype.is_floating_point:
                parameters[name] = f32(rng.uniform(-0.8 if parameter.requires_grad else 0.2, 0.8, parameter.shape))
                parameter.set_data(Tensor(parameters[name]))
        shapes = [each for each in self._leaves() if isinstance(each, Random)]
        return layer, parameters, [f32(rng.standard_normal(shape)) for shape in shapes]

    def _leaves(self):
        return [leaf for each in self.inputs for leaf in (each if isinstance(each, list) else [each])]

    def arguments(self, drawn):
        """The inputs, with the Random ones filled in. A list of them becomes a tuple."""
        drawn = iter(drawn)

        def filled(each):
            return (
                tuple(map(filled, each))
                if isinstance(each, list)
                else next(drawn)
                if isinstance(each, Random)
                else each
            )

        return [filled(each) for each in self.inputs]

    def expected(self, parameters, drawn):
        wide = {name: value.astype(np.float64) for name, value in parameters.items()}
        outputs = self.expect(wide, *self.arguments([each.astype(np.float64) for each in drawn]))
        return [np.asarray(each) for each in (outputs if isinstance(outputs, tuple | list) else [outputs])]

    def with_gradients(self, layer):
        """A function from the drawn inputs to the outputs, their gradients, and those of the trainable Parameters."""

        def forward(drawn):
            outputs = tree.leaves(layer(*as_tensors(self.arguments(drawn))))
            floating = [each for each in outputs if each.dtype.is_floating_point]
            return sum([(each * Tensor(_cotangent(each.shape))).sum() for each in floating], Tensor(0.0)), outputs

        def run(*drawn):
            positions, weights = tuple(range(len(drawn))), layer.trainable_params()
            if not (positions or weights):
                return forward(drawn)[1], []
            both = ms.value_and_grad(lambda *drawn: forward(drawn), positions or None, weights or None, has_aux=True)
            (_, outputs), gradients = both(*drawn)
            return outputs, tree.leaves(gradients)

        return run


def _cotangent(shape):
    return f32(np.cos(np.arange(np.prod(shape))).reshape(shape))


def assert_close(got, want, tolerance=2e-5):
    got, want = (each.asnumpy() if isinstance(each, Tensor) else np.asarray(each) for each in (got, want))
    assert got.shape == want.shape
    np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol=5 * tolerance, atol=tolerance)


def matches_expected(case):
    layer, parameters, drawn = case.start()
    outputs = tree.leaves(layer(*as_tensors(case.arguments(drawn))))
    for got, want in zip(outputs, case.expected(parameters, drawn), strict=True):
        assert_close(got, want)
        assert got.dtype in {"f": [ms.float32], "i": [ms.int32, ms.int64], "b": [ms.bool_]}[want.dtype.kind]


def matches_finite_differences(case):
    """Each gradient, along a random direction, against differences of the NumPy reference."""
    layer, parameters, drawn = case.start()
    gradients = case.with_gradients(layer)(*map(Tensor, drawn))[1]
    trained = [name for name, parameter in layer.parameters_and_names() if parameter.requires_grad]
    values = dict(enumerate(drawn)) | parameters
    for key, gradient in zip([*range(len(drawn)), *trained], gradients, strict=True):
        direction, totals = np.random.default_rng(1).standard_normal(gradient.shape), []
        for step in (1e-6, -1e-6):
            moved = values | {key: values[key] + step * direction}
            outputs = case.expected({name: moved[name] for name in parameters}, [moved[n] for n in range(len(drawn))])
            totals.append(sum((each * _cotangent(each.shape)).sum() for each in outputs if each.dtype.kind == "f"))
        slope = (gradient.asnumpy() * direction).sum()
        np.testing.assert_allclose(slope, (totals[0] - totals[1]) / 2e-6, rtol=1e-3, atol=2e-4, err_msg=str(key))


def traces_like_pynative(case):
    """In both modes, one trace serves new inputs, and gives PyNative's outputs, gradients and state."""
    for training in (False, True):
        results = []
        for is_compiled in (False, True):
            layer, _, drawn = case.start()
            run = case.with_gradients(layer.set_train(training))
            run = ms.jit(run) if is_compiled else run
            ms.set_seed(1)
            with warnings.catch_warnings(action="error"):  # a read of a value warns
                calls = [run(*[Tensor(each * f32(scale)) for each in drawn]) for scale in (0.5, 1)]
            results.append(tree.leaves([calls, list(layer.get_parameters())]))
        assert run.cache.trace_count == 1
        for eager, compiled in zip(*results, strict=True):
            assert compiled.dtype is eager.dtype
            assert_close(compiled, eager)


def each_check(cases):
    """The rows for `parametrize("case, verify", ...)`."""
    by_reference = [matches_expected, matches_finite_differences]
    return [(case, verify) for case in cases for verify in [*by_reference * bool(case.expect), traces_like_pynative]]


def label(value):
    return getattr(value, "__name__", None) or str(value)
