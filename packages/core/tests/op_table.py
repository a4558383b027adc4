"""One row describes an op; every check in CHECKS then runs on it."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Callable
from unittest import mock

import numpy as np
import pytest
from cuda_rig import on_cpu, on_gpu

import sporo as ms
from sporo import Tensor, _native, ops
from sporo._core.autodiff import entries, tape
from sporo._core.dispatch import fusing


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def between(low, high, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape)


@dataclasses.dataclass
class Case:
    """`inputs` are arrays, or shapes of normal ones. `expect` gets them as float64 and returns NumPy's answer."""

    name: str
    function: Callable
    inputs: list
    expect: Callable
    dtype: object = None  # of the first result, where it is not the inputs' floating type
    compiles: bool = True  # False where the result's shape depends on data
    is_smooth: bool = True  # False where finite differences do not give the gradient
    tolerance: float = 1e-5
    has_halves: bool = True  # False where the result passes through complex values, which have no half types

    def __str__(self):
        return self.name

    def arrays(self, seed=0):
        made = [
            normal(*x, seed=seed + at) if isinstance(x, tuple) else np.asarray(x) for at, x in enumerate(self.inputs)
        ]
        return [x.astype(np.float32).astype(np.float64) if x.dtype == np.float64 else x for x in made]

    def tensors(self, dtype=ms.float32, seed=0):
        return [Tensor(x, dtype if x.dtype == np.float64 else None) for x in self.arrays(seed)]

    @property
    def floating(self):
        return tuple(at for at, x in enumerate(self.arrays()) if x.dtype == np.float64)

    def results(self, *tensors):
        return listed(self.function(*tensors))

    def scalar(self, *tensors):
        """A sum with uneven weights, so that a gradient in the wrong place shows."""
        outputs = [y for y in self.results(*tensors) if y.dtype.is_floating_point]
        return sum((y * Tensor(normal(*y.shape, seed=7 + at), y.dtype)).sum() for at, y in enumerate(outputs))

    def gradients(self, *tensors):
        return listed(ms.grad(self.scalar, self.floating)(*tensors))

    @property
    def has_gradient(self):
        return bool(self.floating) and any(y.dtype.is_floating_point for y in self.results(*self.tensors()))


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def assert_close(got, want, tolerance=1e-5):
    got, want = listed(got), listed(want)
    assert len(got) == len(want)
    for ours, theirs in zip(got, want, strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert ours.shape == theirs.shape
        wide = np.complex128 if ours.dtype.kind == "c" else np.float64
        ours, theirs = ours.astype(wide), theirs.astype(wide)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale)


def finite_differences(function, arrays, position, step=1e-6):
    slopes = np.zeros(arrays[position].shape)
    for index in np.ndindex(slopes.shape):
        values = []
        for change in (step, -step):
            moved = [x.copy() for x in arrays]
            moved[position][index] += change
            values.append(function(*map(Tensor, moved)).item())
        slopes[index] = (values[0] - values[1]) / (2 * step)
    return slopes


def compiled(function, *tensors):
    """The result of a replay, which fails if the function leaves the graph."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        jitted = ms.jit(function)
        jitted(*tensors)
        result = jitted(*tensors)
    assert jitted.cache.trace_count == 1
    return result


def matches_expected(case):
    want = listed(case.expect(*case.arrays()))
    for dtype, tolerance in ((ms.float32, case.tolerance), (ms.float64, min(case.tolerance, 1e-6))):
        got = case.results(*case.tensors(dtype))
        assert_close(got, want, tolerance)
        if case.dtype or case.floating:
            assert got[0].dtype is (case.dtype or dtype)


def first_gradient_matches(case):
    if not (case.is_smooth and case.has_gradient):
        pytest.skip("no gradient")
    arrays = case.arrays()
    exact = case.gradients(*case.tensors(ms.float64))
    assert_close(exact, [finite_differences(case.scalar, arrays, position) for position in case.floating], 1e-6)
    assert_close(case.gradients(*case.tensors()), exact, 10 * case.tolerance)  # float32 has kernels of its own


def matches_finite_differences(case):
    first_gradient_matches(case)
    arrays = case.arrays()

    def penalty(*tensors):
        return sum((slope * slope).sum() for slope in case.gradients(*tensors))

    first = case.floating[0]
    assert_close(ms.grad(penalty, first)(*case.tensors(ms.float64)), finite_differences(penalty, arrays, first), 1e-5)


def unfused():
    return mock.patch.object(_native, "recall", lambda *_: (None, None, None))


@contextlib.contextmanager
def as_on_a_long_tape():
    """It drops the data of large tensors that no rule reads, and small ones are made to count as large."""
    with mock.patch.object(entries, "SMALL", 16), mock.patch.object(tape, "ROOM", 40):
        yield


def rules_read_only_what_they_declare(case):
    if not case.has_gradient:
        pytest.skip("no gradient")

    def both_orders():
        tensors = case.tensors()
        penalty = ms.grad(lambda *xs: sum(slope.square().sum() for slope in case.gradients(*xs)), case.floating[0])
        return [*case.gradients(*tensors), *([penalty(*tensors)] if case.is_smooth else [])]

    with unfused():
        want = both_orders()
        with as_on_a_long_tape():
            assert_close(both_orders(), want, 0)


def replay_matches_pynative(case):
    if not case.compiles:
        with pytest.warns(UserWarning, match="runs eagerly"):
            assert_close(ms.jit(case.results)(*case.tensors()), case.results(*case.tensors()), 0)
        return
    functions = [case.results, case.gradients] if case.has_gradient else [case.results]
    for function in functions:
        assert_close(compiled(function, *case.tensors()), function(*case.tensors()), 1e-6)


def fusing_changes_no_bit(case):
    """A composed op is compiled once it has been called often, which here is once."""

    def everything():
        results = case.results(*case.tensors())
        if not (case.has_gradient and case.is_smooth):
            return results, []
        penalty = ms.grad(lambda *xs: sum(slope.square().sum() for slope in case.gradients(*xs)), case.floating[0])
        return [*results, *case.gradients(*case.tensors())], [penalty(*case.tensors())]

    with unfused():
        want, want_second = everything()
    with mock.patch.object(fusing, "WARM_UP", -math.inf), as_on_a_long_tape():
        everything()
        got, got_second = everything()
    assert [y.dtype for y in got] == [y.dtype for y in want]
    assert_close(got, want, 0)
    assert_close(got_second, want_second, 10 * case.tolerance)


def any_layout_gives_the_same(case):
    backwards = [x.T.contiguous().T for x in case.tensors()]
    assert_close(case.results(*backwards), case.results(*case.tensors()), case.tolerance)
    if case.has_gradient:
        assert_close(case.gradients(*backwards), case.gradients(*case.tensors()), 10 * case.tolerance)


def halves_round_a_float32_result(case):
    if not (case.floating and case.has_halves):
        pytest.skip("no halves")
    for dtype, tolerance in ((ms.float16, 5e-3), (ms.bfloat16, 4e-2)):
        halves = case.tensors(dtype)
        got = case.results(*halves)
        assert got[0].dtype is (case.dtype or dtype)
        assert_close(got, case.results(*[x.float() if x.dtype is dtype else x for x in halves]), tolerance)


def vmap_matches_a_loop(case):
    if not case.compiles or not case.inputs:
        pytest.skip("nothing to map")
    examples = [case.tensors(seed=seed) for seed in (0, 10)]
    batches = [ops.stack(pair) for pair in zip(*examples, strict=True)]
    for function in [case.results, case.gradients] if case.has_gradient else [case.results]:
        want = [np.stack(pair) for pair in zip(*[function(*example) for example in examples], strict=True)]
        assert_close(ms.vmap(function)(*batches), want, 10 * case.tolerance)
    for shared in range(len(batches) if len(batches) > 1 else 0):
        axes = tuple(None if at == shared else 0 for at in range(len(batches)))
        mixed = [[examples[0][shared] if at == shared else x for at, x in enumerate(each)] for each in examples]
        want = [np.stack(pair) for pair in zip(*[case.results(*each) for each in mixed], strict=True)]
        given = [examples[0][shared] if at == shared else batch for at, batch in enumerate(batches)]
        assert_close(ms.vmap(case.results, axes)(*given), want, 10 * case.tolerance)


def checking_numerics_raises_no_false_alarm(case):
    """An op may make an infinity on its way, as long as none comes out."""
    if "nan" in case.name:
        pytest.skip("it makes NaN on purpose")

    def everything():
        return [*case.results(*case.tensors()), *(case.gradients(*case.tensors()) if case.has_gradient else [])]

    want = everything()
    if not all(np.isfinite(each.asnumpy()).all() for each in want):
        pytest.skip("the alarm would be true")
    ms.set_context(check_numerics=True)
    try:
        assert_close(everything(), want, case.tolerance)
    finally:
        ms.set_context(check_numerics=False)


CHECKS = [
    matches_expected,
    matches_finite_differences,
    rules_read_only_what_they_declare,
    replay_matches_pynative,
    fusing_changes_no_bit,
    any_layout_gives_the_same,
    halves_round_a_float32_result,
    vmap_matches_a_loop,
    checking_numerics_raises_no_false_alarm,
]


def gpu_matches_expected(case):
    """Values and gradients in float32 alone, since each new kernel is compiled twice."""
    with on_gpu():
        assert_close(case.results(*case.tensors()), listed(case.expect(*case.arrays())), case.tolerance)
        if case.has_gradient:
            with on_cpu():
                want = case.gradients(*case.tensors())
            assert_close(case.gradients(*case.tensors()), want, 10 * case.tolerance)


def gpu_passes_every_check(case):
    with on_gpu(backwards=True):
        ms.set_deterministic(True)  # some checks compare the bits of two runs
        for check in CHECKS:
            with contextlib.suppress(pytest.skip.Exception):
                check(case)


GPU_CHECKS = [
    pytest.param(gpu_matches_expected, marks=pytest.mark.gpu),
    pytest.param(gpu_passes_every_check, marks=[pytest.mark.gpu, pytest.mark.slow]),
]


def brief_table(cases):
    """A cheaper `table`: only the slow tests check its rows' second gradients, run them on a GPU and export them."""
    on_a_gpu = pytest.param(gpu_matches_expected, marks=[pytest.mark.gpu, pytest.mark.slow])
    quick = [first_gradient_matches if each is matches_finite_differences else each for each in CHECKS]
    test = table(cases, [*quick, pytest.param(matches_finite_differences, marks=pytest.mark.slow), on_a_gpu])
    test.is_brief = True
    return test


def table(cases, checks=(*CHECKS, *GPU_CHECKS)):
    """The test that runs every check on every row."""

    @pytest.mark.parametrize("check", checks, ids=lambda check: check.__name__)
    @pytest.mark.parametrize("case", cases, ids=str)
    def test(case, check):
        check(case)

    test.cases, test.is_brief = cases, False  # for the tests of export
    return test
