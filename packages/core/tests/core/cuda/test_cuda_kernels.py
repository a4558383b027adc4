"""Each family of kernels on awkward shapes and values, in both warp orders, against the primitives' references."""

import functools
import itertools
import warnings

import numpy as np
import pytest
from cuda_rig import IS_REAL, on_cpu, on_gpu, only_on_the_rig
from hypothesis import given, settings
from hypothesis import strategies as st
from op_table import assert_close, listed, normal

import sporo as ms
from sporo import Tensor, ops
from sporo._core.backend.cuda import convolution
from sporo._core.backend.cuda.cudnn import cudnn_of
from sporo._core.backend.cuda.libraries import MissingLibraryError
from sporo._core.primitives import elementwise as E
from sporo._core.primitives import gated
from sporo._core.primitives.conv import Conv
from sporo._core.primitives.gather import Put, Take
from sporo._core.primitives.linalg import Solve
from sporo._core.primitives.matmul import matmul
from sporo._core.primitives.normalize import BatchNorm, LayerNorm
from sporo._core.primitives.ordering import Sorted
from sporo._core.primitives.pool import MaxPool, SumPool
from sporo._core.primitives.random import RandomMask, RandomUniform
from sporo._core.primitives.recurrent import GATE_COUNTS, Recurrence
from sporo._core.primitives.reduce import ArgReduce, Reduce
from sporo._core.primitives.scans import CumProd, CumSum, CumSumFromEnd
from sporo._core.primitives.softmax import CrossEntropy, Softmax
from sporo._core.primitives.window import Window

pytestmark = pytest.mark.gpu
TOLERANCES = {ms.float64: 1e-11, ms.float32: 2e-5, ms.float16: 4e-3, ms.bfloat16: 3e-2}
quickly = settings(max_examples=25, deadline=None, derandomize=True, database=None)


@pytest.fixture(params=["forwards", "backwards"])
def gpu(request):
    with on_gpu(backwards=request.param == "backwards"):
        yield


def floats(*shape, dtype=ms.float32, seed=0):
    return Tensor(normal(*shape, seed=seed), dtype)


def by_reference(primitive, *tensors):
    with np.errstate(all="ignore"):
        arrays = [x.asnumpy().astype(np.float64) if x.dtype.is_floating_point else x.asnumpy() for x in tensors]
        return listed(primitive.reference(np, *arrays))


def check(primitive, *tensors):
    """The results against the reference or the decomposition, and the gradients against the CPU's in float64."""
    tolerance, floating = TOLERANCES.get(tensors[0].dtype, 0), [x.dtype.is_floating_point for x in tensors]

    def total(*operands):
        y = listed(primitive(*operands))[0]
        return (y * Tensor(normal(*y.shape, seed=5).round(1), y.dtype)).sum()

    gradient = ms.grad(total, tuple(np.flatnonzero(floating).tolist())) if any(floating) else lambda *_: []
    with on_cpu():
        wide = [x.double() if is_floating else x for x, is_floating in zip(tensors, floating, strict=True)]
        want = by_reference(primitive, *tensors) if hasattr(primitive, "reference") else primitive.decompose(*wide)
        slopes = gradient(*wide) if primitive.is_differentiable else None
    assert_close(primitive(*tensors), want, tolerance)
    if slopes is not None:
        assert_close(gradient(*tensors), slopes, 4 * tolerance)


OPERATIONS = {each.name: each for module in (E, gated) for each in vars(module).values() if type(each) is E.Elementwise}
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -2.5, 3.0, 7.25, 1e-40, 1e30, -1e30, 2000.0, np.inf, -np.inf, np.nan]
WHOLE = [1, -1, 2, -3, 7, 63, 64, 127, -128]


def every_operation(a, b):
    """In one loop, so that one kernel holds every instruction."""
    results = []
    for operation in OPERATIONS.values():
        count = len(operation.derivatives) or 1 + (operation.name not in ("sign", "floor", "ceil", "trunc", "round"))
        operands = [a < b, a, b] if operation.typing is E.SELECT else [a, b, a][:count]
        takes_floats = operation.typing not in (E.BITS, E.INTEGER)
        takes_integers = operation is not E.masked_mul
        if operation.name not in ("real", "imag") and (takes_floats if a.dtype.is_floating_point else takes_integers):
            results.append(operation(*operands))
    return results


RARER = [pytest.param(each, marks=pytest.mark.slow) for each in (ms.float64, ms.float16, ms.int8)]


@pytest.mark.parametrize("dtype", [ms.float32, ms.bfloat16, ms.int64, *RARER], ids=str)
def test_every_instruction_means_what_it_does_on_the_cpu(dtype):
    values = SPECIAL if dtype.is_floating_point else WHOLE
    a, b = (Tensor(np.array(each), dtype) for each in zip(*itertools.product(values, values), strict=True))
    want = every_operation(a, b)
    with on_gpu():
        got = ms.jit(lambda a, b: [y + 0 if y.dtype is not ms.bool_ else y for y in every_operation(a, b)])(a, b)
        for ours, theirs in zip(got, want, strict=True):
            ours, theirs = (np.asarray(each).astype(np.float64) for each in (ours, theirs))
            np.testing.assert_allclose(ours, theirs, rtol=TOLERANCES.get(dtype, 2e-5), atol=1e-6)


def test_conversions_round_saturate_and_wrap_as_on_the_cpu():
    x = Tensor([*SPECIAL, 65519.0, 65520.0, 1 + 2**-11, 1 + 3 * 2**-8, 6e-8, 300.7, -300.7])
    kinds = ms.bool_, ms.int8, ms.uint8, ms.int32, ms.int64, ms.float16, ms.bfloat16, ms.float64
    want = [x.astype(kind) for kind in kinds]
    with on_gpu():
        assert_close([x.astype(kind) for kind in kinds], want, 0)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float64], ids=str)
@pytest.mark.parametrize(
    ("shape", "order"), [((33, 70), (1, 0)), ((3, 9, 2, 40), (0, 3, 2, 1)), ((8, 5, 8), (2, 1, 0))]
)
def test_transposing_copies(gpu, shape, order, dtype):
    array = (np.arange(np.prod(shape)) % 251).reshape(shape).astype(dtype)
    np.testing.assert_array_equal(Tensor(array).permute(order).flatten() * 1, array.transpose(order).ravel())


@quickly
@given(st.data())
def test_operands_broadcast_in_any_layout(data):
    shape = data.draw(st.lists(st.sampled_from([1, 3, 4, 8]), max_size=3))
    arrays = [normal(*[size if data.draw(st.booleans()) else 1 for size in shape], seed=seed) for seed in (1, 2)]
    orders = [data.draw(st.permutations(range(len(shape)))) for _ in arrays]
    with on_gpu():
        a, b = (
            Tensor(x.transpose(order), ms.float32).permute(np.argsort(order).tolist())
            for x, order in zip(arrays, orders, strict=True)
        )
        assert_close(a - b, arrays[0] - arrays[1])


@quickly
@given(st.data(), st.sampled_from([np.uint8, np.float16, np.float32, np.complex128]))
def test_slices_are_read_and_written(data, dtype):
    shape = data.draw(st.lists(st.sampled_from([1, 2, 5, 16]), min_size=1, max_size=3))
    array, index = (
        (np.arange(np.prod(shape)) % 200).reshape(shape).astype(dtype),
        tuple(data.draw(st.slices(n)) for n in shape),
    )
    with on_gpu():
        x = Tensor(array)
        np.testing.assert_array_equal(ops.cat([x[index], x[index]], -1), np.concatenate([array[index]] * 2, -1))
        x[index] = Tensor(array[index][..., ::-1].copy())
        array[index] = array[index][..., ::-1].copy()
        np.testing.assert_array_equal(x, array)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((), ()), ((1,), (0,)), ((70_001,), (0,)), ((37, 301), (1,)), ((2100, 35), (0,)), ((3, 5000, 3), (1,)),
     ((4, 3, 5, 2), (0, 2)), ((5, 1, 7), (0, 1)), ((3, 9000), (1,)), ((700, 72), (0,)), ((3, 50, 12), (1,))],
)  # fmt: skip
def test_reductions(gpu, shape, axes):
    x = floats(*shape)
    for operation in ("sum", "max"):
        check(Reduce(operation, axes, False), x)
    if len(axes) == 1:
        ties = Tensor(np.where(normal(*shape) > 2.5, np.nan, normal(*shape).round()), ms.float32)
        check(ArgReduce("max", axes[0]), ties)
        check(ArgReduce("min", axes[0]), ties)


@pytest.mark.parametrize("dtype", [ms.bool_, ms.int8, ms.uint64, ms.float64, ms.complex64], ids=str)
def test_reductions_of_other_types(dtype):
    x = Tensor(np.arange(60).reshape(3, 20) % 7 + 1, dtype)
    operations = ["sum", "prod"] + ["min"] * (not dtype.is_complex)
    want = [Reduce(operation, (1,), True)(x) for operation in operations]
    with on_gpu():
        assert_close([Reduce(operation, (1,), True)(x) for operation in operations], want)


def test_long_sums_do_not_drift_and_variance_does_not_cancel():
    with on_gpu():
        assert ops.ones(5000, ms.bfloat16).sum().item() == 4992  # the nearest bfloat16; adding in it stops at 256
        assert ops.full((300_000,), 0.1, dtype=ms.float32).sum().item() == pytest.approx(30_000, rel=3e-6)
        x, ones = Tensor(normal(3000, 2) + 1e4, ms.float32), ops.ones(2)
        assert_close(BatchNorm(0.0)(x, ones, ones)[2], x.asnumpy().astype(float).var(0), 1e-3)
        assert_close(LayerNorm(0.0)(x.T, ops.ones(3000), ops.ones(3000))[2], x.asnumpy().astype(float).var(0), 1e-5)


@pytest.mark.parametrize("dtype", [ms.float32, ms.float16], ids=str)
@pytest.mark.parametrize("width", [1, 33, 100, 777, 4200])
def test_kernels_on_rows(gpu, width, dtype):
    x = floats(5, width, dtype=dtype) * 3
    check(Softmax(False), x)
    check(Softmax(True), x)
    check(CrossEntropy(-100), x, Tensor([width - 1, -100, 0, width // 2, 0]))
    if width > 1:
        check(LayerNorm(1e-5), x, floats(width, seed=1), floats(width, seed=2))


@pytest.mark.parametrize("dtype", [ms.float32, ms.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(5, 3), (3, 35, 5, 7), (2, 1, 900), (9, 24, 7, 11)])
def test_batch_norm(gpu, shape, dtype):
    check(BatchNorm(1e-5), floats(*shape, dtype=dtype), floats(shape[1], seed=1), floats(shape[1], seed=2))


WINDOWS = [
    (Window((3,), (2,), (1,), (1,), (1,)), (9,)),
    (Window((3, 2), (2, 1), (1, 2), (0, 1), (1, 1)), (6, 5)),  # more padding after than before
    (Window((2, 2), (1, 3), (1, 1), (1, 1), (0, 0)), (4, 7)),  # and less
    (Window((1, 1), (2, 2), (1, 1), (0, 0), (0, 0)), (4, 1)),
    (Window((2, 3, 2), (1, 2, 1), (2, 1, 1), (1, 1, 0), (1, 1, 0)), (4, 5, 3)),
]


@pytest.mark.parametrize(("channels", "dtype"), [(3, ms.float32), (16, ms.float16)], ids=str)
@pytest.mark.parametrize(("window", "size"), WINDOWS)
def test_pools(gpu, window, size, channels, dtype):
    x = floats(2, channels, *size, dtype=dtype)
    check(SumPool(window), x)
    check(MaxPool(window), x.round())
    holed = ops.where(x > 1, np.nan, x)
    assert_close(MaxPool(window)(holed), by_reference(MaxPool(window), holed), 0)


@pytest.mark.parametrize(
    ("groups", "dtype", "method"),
    [(1, ms.float32, "cuDNN"), (2, ms.float16, "cuDNN"), (4, ms.bfloat16, "cuDNN"), (2, ms.float16, "our own"),
     (1, ms.float32, "our own"), (4, ms.float64, "the default")],
    ids=str,
)  # fmt: skip
@pytest.mark.parametrize(("window", "size"), WINDOWS)
def test_convolutions(gpu, window, size, groups, dtype, method, monkeypatch):
    if method == "our own":
        monkeypatch.setattr(convolution, "cudnn_of", lambda device: None)
    weight = floats(8, 4 // groups, *window.kernel, dtype=dtype)
    check(Conv(window, groups), floats(2, 4, *size, dtype=dtype), weight, floats(8, dtype=dtype))


def test_without_cudnn_there_is_one_warning(monkeypatch):
    def refuse(*_):
        raise MissingLibraryError("no cudnn.")

    monkeypatch.setattr("sporo._core.backend.cuda.cudnn.front_end", refuse)
    monkeypatch.setattr(convolution, "cudnn_of", functools.cache(cudnn_of.__wrapped__))
    with on_gpu(), warnings.catch_warnings(record=True, action="always") as caught:
        for window, size in WINDOWS[:2]:
            check(Conv(window, 1), floats(1, 2, *size), floats(3, 2, *window.kernel))
    assert ["without cuDNN" in str(each.message) for each in caught] == [True]


@only_on_the_rig
def test_what_cudnn_refuses_runs_without_it(monkeypatch):
    monkeypatch.setattr("cuda_rig.front_end.ENGINES", [])
    with on_gpu(), pytest.warns(UserWarning, match=r"cuDNN refuses Conv\w* of float32") as caught:
        check(Conv(WINDOWS[0][0], 1), floats(1, 2, 9), floats(3, 2, 3))
    assert len(caught) == 3  # one for each direction


@only_on_the_rig
def test_a_failure_of_cudnn_is_no_refusal(monkeypatch):
    def fail(*_):
        raise RuntimeError("CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED")

    monkeypatch.setattr("cuda_rig.front_end.pygraph.build_plan_at_index", fail)
    with on_gpu(), pytest.raises(RuntimeError, match="LOADING_FAILED"):
        ops.conv2d(floats(1, 2, 5, 5), floats(3, 2, 3, 3))


@only_on_the_rig
def test_the_fastest_allowed_engine_is_chosen_once_for_a_shape():
    from cuda_rig import front_end, machine

    x, weight = floats(1, 2, 5, 5), floats(3, 2, 3, 3)

    def engine():
        machine.launches.clear()
        for _ in range(3):
            ops.conv2d(x, weight).asnumpy()
        assert machine.launches["cudnn search"] == 1
        return front_end.history[-1]

    with on_gpu():
        assert engine() == 3
        ms.device_context.gpu.op_precision.conv_allow_tf32(True)
        assert engine() == 2
        ms.set_deterministic(True)
        assert engine() == 0


@only_on_the_rig
@pytest.mark.parametrize("durations", [(1, 2), (2, 1)], ids=str)
def test_no_clock_chooses_a_deterministic_engine(durations, monkeypatch):
    from cuda_rig import front_end

    monkeypatch.setattr(front_end, "ENGINES", [(duration, 0, set()) for duration in durations])
    with on_gpu():
        ms.set_deterministic(True)
        ops.conv2d(floats(1, 2, 5, 5), floats(3, 2, 3, 3)).asnumpy()
        assert front_end.history[-1] == 0


@quickly
@given(st.data(), st.sampled_from([ms.float32, ms.float64, ms.float16, ms.bfloat16, ms.complex64, ms.int32]))
def test_products_in_any_layout(data, dtype):
    batch = data.draw(st.lists(st.integers(1, 3), max_size=2))
    m, k, n = (data.draw(st.sampled_from([1, 2, 5])) for _ in range(3))
    with on_gpu():
        operands = []
        for sizes in ((m, k), (k, n)):
            shape = [
                *[size if data.draw(st.booleans()) else 1 for size in batch][data.draw(st.integers(0, 1)) :],
                *sizes,
            ]
            order = data.draw(st.permutations(range(len(shape))))
            stored = Tensor((normal(*shape) * 2).round().transpose(order), dtype)
            operands.append(stored.permute(np.argsort(order).tolist()))
        operands += [Tensor(normal(n).round(), dtype)] * data.draw(st.booleans())
        assert_close(matmul(*operands), by_reference(matmul, *operands), 0)


@pytest.mark.parametrize("switch", ["matmul", "conv"])
def test_tf32_is_a_switch(switch):
    x = ops.full((1, 64, 32, 32), 1 + 2**-14, dtype=ms.float32)
    run = (
        (lambda: x.reshape(1024, 64) @ ops.ones((64, 64)))
        if switch == "matmul"
        else lambda: ops.conv2d(x, ops.ones((64, 64, 1, 1)))
    )
    with on_gpu():
        assert run().min().item() == 64 + 2**-8
        getattr(ms.device_context.gpu.op_precision, f"{switch}_allow_tf32")(True)
        assert run().max().item() in ((64, 64 + 2**-8) if IS_REAL else (64,))  # a real library may decline


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("dtype", [ms.float32, ms.float16, ms.int8, ms.complex64], ids=str)
def test_gather_and_scatter(gpu, dtype, deterministic):
    ms.set_deterministic(deterministic)
    index = Tensor(np.random.default_rng(0).integers(-5, 5, 70))
    for shape, axis in [((5,), 0), ((3, 5, 8), 1)]:
        x = Tensor(normal(*shape).round(), dtype)
        updates = Tensor(normal(*Take(axis)(x, index).shape).round(), dtype)
        check(Take(axis), x, index)
        check(Put(axis, False), x, index, updates)
        check(Put(axis, True), x, index, updates)


@pytest.mark.parametrize(
    ("cell", "reverse", "dtype"),
    [("lstm", False, ms.float32), ("lstm", True, ms.float16), ("gru", True, ms.float32), ("gru", False, ms.float64),
     ("tanh", False, ms.bfloat16), ("relu", True, ms.float32)],
    ids=str,
)  # fmt: skip
def test_recurrent_layers(cell, reverse, dtype):
    rows, c_size = GATE_COUNTS[cell] * 5, 5 * (cell == "lstm")
    shapes = (4, 3, 2), (rows, 2), (rows,), (rows, 5), (rows,), (3, 5), (3, c_size)
    operands = [Tensor(normal(*shape, seed=seed) / 2, dtype) for seed, shape in enumerate(shapes)]

    def results(*given):
        def total(*given):
            outputs = Recurrence(cell, reverse)(*given[:5], Tensor([4, 0, 2]), *given[5:])[:3]
            return sum((y * Tensor(normal(*y.shape).round(1), y.dtype)).sum() for y in outputs), *outputs

        grads, outputs = ms.grad(total, tuple(range(7)), has_aux=True)(*given)
        return [*outputs, *grads]

    want = results(*[each.double() for each in operands])
    with on_gpu():
        step = ms.jit(results)
        for got in (results(*operands), step(*operands)):
            assert_close(got, want, 2 * TOLERANCES[dtype])
        names = [node.primitive.name for node, _ in step.prepare(*operands).program.steps]
        assert names.count("Recurrence") == names.count("RecurrenceGrad") == 1


def test_philox_gives_the_cpus_numbers(gpu):
    state = Tensor([-(2**62) - 12345, 2**40 + 3])
    for shape in [(), (3, 343)]:
        (want,) = by_reference(RandomUniform(shape), state)
        np.testing.assert_array_equal(RandomUniform(shape)(state), want)
        np.testing.assert_array_equal(RandomMask(shape, 0.3)(state), want < np.float32(0.3))


def test_empty_tensors():
    def results():
        x, none = ops.ones((0, 3)), Tensor(np.zeros(0, np.int64))
        products = x @ ops.ones((3, 2)), x.T @ x, ops.conv2d(ops.ones((0, 1, 3, 3)), ops.ones((2, 1, 2, 2)))
        return (
            x + 1,
            x.sum(0),
            x.prod(0),
            x.softmax(1),
            x.T.softmax(1),
            ops.cat([x, ops.ones((1, 3))]),
            ops.ones(3)[none],
            x.cumsum(0),
            *products,
        )

    want = results()
    with on_gpu():
        assert_close(results(), want, 0)


def test_a_failed_factorization_is_noticed():
    with on_gpu():
        with pytest.raises(ValueError, match="not positive definite"):
            ops.cholesky(Tensor([[1.0, 2.0], [2.0, 1.0]]))
        solved = Solve()(Tensor([[[1.0, 2.0], [2.0, 4.0]], [[2.0, 0.0], [0.0, 4.0]]]), ops.eye(2))
        assert_close(solved, np.array([np.full((2, 2), np.nan), np.diag([0.5, 0.25])]))
        for shape in [(2, 2), (3, 2, 2), (2, 300, 300)]:
            assert ops.inverse(ops.full(shape, np.nan)).isnan().all()


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_arithmetic_has_the_special_values_of_the_cpu(dtype):
    parts = [0.0, -1.5, 3e25, np.inf, np.nan]
    numbers = np.array([complex(a, b) for a in parts for b in parts], dtype)
    formula = ms.jit(lambda x, y: (x / y, x * y.real() - y, abs(x), ops.Complex()(x.imag(), y.real())))
    with on_gpu():
        got = [each.asnumpy() for each in formula(Tensor(numbers[:, None]), Tensor(numbers))]
        assert formula.prepare(Tensor(numbers[:, None]), Tensor(numbers)).program.host_step_count == 0
    for each, want in zip(got, formula(Tensor(numbers[:, None]), Tensor(numbers)), strict=True):
        for part in (np.real, np.imag):
            np.testing.assert_allclose(part(each), part(want.asnumpy()), 1e-6)


def test_ill_conditioned_float32_matrices_keep_their_digits(gpu):
    u, v = (np.linalg.qr(normal(40, 40, seed=seed))[0] for seed in (0, 1))
    a, b = np.float32(u * np.logspace(0, -4, 40) @ v), np.float32(normal(40, 2))
    want = np.linalg.solve(np.float64(a), b)
    np.testing.assert_allclose(Solve()(Tensor(a), Tensor(b)).asnumpy(), want, atol=1e-6 * abs(want).max())


@pytest.mark.parametrize(
    ("dtype", "shape", "kept"),
    [
        (np.float32, (70, 5, 1), 5),
        (np.float32, (2, 300, 3), 7),
        (np.float32, (1, 2048, 1), 2048),
        (np.float32, (2, 11000, 1), 500),
        (np.float16, (3, 1, 2), 1),
        (np.int32, (1, 2049, 2), 3),
        (np.uint32, (2, 33, 1), 33),
    ],
)
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_with_nan_last(dtype, shape, kept, descending):
    if np.issubdtype(dtype, np.integer):
        items = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, *range(40)], dtype)
    else:
        items = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, *normal(200)], dtype)
    x = np.random.default_rng(0).choice(items, shape)
    ranks = np.unique(x, return_inverse=True)[1].reshape(shape)
    want = np.argsort(-ranks if descending else ranks, 1, kind="stable")[:, :kept]
    with on_gpu():
        select = ms.jit(lambda x: (*Sorted(1, descending, kept, ms.int32)(x), x[:, :99].argsort(1, descending)))
        values, positions, order = (each.asnumpy() for each in select(Tensor(x)))
        assert all(plan.kernel for _, plan in select.prepare(Tensor(x)).program.steps)
    np.testing.assert_array_equal(positions, want)
    np.testing.assert_array_equal(values, np.take_along_axis(x, want, 1))
    np.testing.assert_array_equal(order, np.argsort((-ranks if descending else ranks)[:, :99], 1, kind="stable"))


@pytest.mark.parametrize("shape", [(5, 7, 3), (2, 33, 1), (2, 700, 2), (1, 9001, 1)])
@pytest.mark.parametrize("dtype", [ms.float32, ms.bfloat16, ms.int32], ids=str)
def test_running_sums_and_products(shape, dtype, gpu):
    x = Tensor(normal(*shape) * 2**30, dtype) if dtype is ms.int32 else Tensor(1 + normal(*shape) / 50, dtype)
    exact = x.asnumpy() if dtype is ms.int32 else x.double().asnumpy()
    wanted = [
        np.cumsum(exact, 1, exact.dtype),
        np.cumsum(exact[:, ::-1], 1, exact.dtype)[:, ::-1],
        np.cumprod(exact, 1, exact.dtype),
    ]
    for kind, want in zip((CumSum, CumSumFromEnd, CumProd), wanted, strict=True):
        np.testing.assert_allclose(
            kind(1)(x).double().asnumpy(), want, {ms.float32: 1e-7, ms.bfloat16: 2**-8}.get(dtype, 0)
        )
