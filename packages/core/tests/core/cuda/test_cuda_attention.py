"""Attention of halves by cuDNN, against the CPU's in float64."""

import functools

import numpy as np
import pytest
from cuda_rig import IS_REAL, on_cpu, on_gpu, only_on_the_rig
from op_table import assert_close, normal

import sporo as ms
from sporo import Tensor
from sporo.ops._networks.attention import attention, self_attention

pytestmark = pytest.mark.gpu
TOLERANCES = {ms.float16: 4e-3, ms.bfloat16: 3e-2}


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr("sporo._core.backend.cuda.attention.FEWEST_WEIGHTS", 0)


def mask_of(kind, shape):
    """Some queries see no key, and to some all keys look far away."""
    if kind is None:
        return None
    hidden = normal(*shape, seed=7) > 0.5
    hidden[..., 0, :] |= shape[-2] > 1
    if kind == "Bool":
        return Tensor(hidden)
    far = -1e4 * (np.arange(shape[-2]) % 3 == 1)[:, None]
    return Tensor(np.where(hidden, -np.inf, normal(*shape, seed=8).round() + far), ms.float32)


def results(function, heads, mask, is_causal):
    def total(*heads):
        out = function(*heads, mask, is_causal)
        return (out * Tensor(normal(*out.shape, seed=5).round(1), out.dtype)).sum(), out

    grads, (out,) = ms.grad(total, tuple(range(len(heads))), has_aux=True)(*heads)
    return [out, *(grads if isinstance(grads, tuple) else [grads])]


def check(function, heads, mask=None, is_causal=False, wrap=lambda function: function):
    ms.set_seed(2)
    with on_cpu():
        want = results(function, [each.double() for each in heads], mask, is_causal)
    ms.set_seed(2)
    got = wrap(lambda *heads: results(function, heads, mask, is_causal))(*heads)
    assert_close(got, want, TOLERANCES[heads[0].dtype])


def heads_of(leading, queries, keys, widths=(16, 16), dtype=ms.float16):
    shapes = (queries, widths[0]), (keys, widths[0]), (keys, widths[1])
    return [Tensor(normal(*leading, *shape, seed=seed), dtype) for seed, shape in enumerate(shapes)]


CASES = [
    ((2, 3), 5, 7, (16, 8), None, None, False),
    ((), 9, 4, (8, 8), None, None, True),
    ((3,), 6, 6, (16, 16), "Bool", (6, 6), False),
    ((2, 3), 5, 7, (8, 8), "Bool", (2, 1, 1, 7), True),
    ((2, 3, 2), 4, 9, (8, 8), "added", (3, 1, 4, 9), False),
]
# A card's kernels have tiles, whose edges the rig does not.
CASES += IS_REAL * [
    ((2, 4), 257, 257, (64, 64), None, None, True),
    ((3, 2), 130, 333, (128, 128), "Bool", (3, 1, 1, 333), False),
    ((2, 2), 256, 256, (64, 64), "added", (2, 2, 256, 256), True),
    ((2, 3), 200, 77, (40, 40), "added", (200, 77), False),
    ((1, 1), 2, 1000, (32, 96), None, None, False),
]


@pytest.mark.parametrize(("leading", "queries", "keys", "widths", "kind", "mask_shape", "is_causal"), CASES, ids=str)
def test_attention(leading, queries, keys, widths, kind, mask_shape, is_causal, wrap):
    with on_gpu():
        check(attention, heads_of(leading, queries, keys, widths), mask_of(kind, mask_shape), is_causal, wrap)


SHARED = [((2, 6), 2, 5, 7, None, True), ((4,), 1, 6, 6, (4, 6, 6), False), ((2, 4), 2, 1, 9, (1, 9), False)]
SHARED += IS_REAL * [((2, 9), 3, 257, 257, None, True), ((3, 8), 1, 130, 333, (3, 1, 1, 333), False)]
SHARED += IS_REAL * [((2, 4), 2, 256, 256, (2, 4, 256, 256), True)]


@pytest.mark.parametrize(("leading", "shared", "queries", "keys", "mask_shape", "is_causal"), SHARED, ids=str)
@pytest.mark.parametrize("dropout", [0, 0.25])
def test_shared_heads(leading, shared, queries, keys, mask_shape, is_causal, dropout):
    query, *others = heads_of(leading, queries, keys, (64, 64) if IS_REAL else (8, 8))
    function = functools.partial(attention, dropout=dropout, shares_heads=True)
    heads, mask = [query, *[each[..., :shared, :, :] for each in others]], mask_of(mask_shape and "added", mask_shape)
    with on_gpu():
        check(function, heads, mask, is_causal)


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4), (1, 3, 0, 2, 4), (4, 1, 3, 0, 2)], ids=str)
def test_packed_heads_in_any_layout(order):
    stored = Tensor(normal(3, 2, 3, 6, 8).transpose(order), ms.bfloat16)
    with on_gpu():
        check(self_attention, [stored.permute(np.argsort(order).tolist())], mask_of("Bool", (2, 1, 1, 6)))


@pytest.mark.parametrize(("length", "is_causal"), [(7, False), (8, True), *[(256, False), (131, True)] * IS_REAL])
def test_dropout_drops_what_the_cpu_does(length, is_causal):
    with on_gpu():
        for mask in (None, mask_of("Bool", (2, 1, 1, length))):
            check(functools.partial(attention, dropout=0.25), heads_of((2, 3), length, length), mask, is_causal)


@pytest.mark.parametrize("seed", range(48 if IS_REAL else 2))
def test_any_sizes_masks_and_options(seed):
    """cuDNN accepts some forms that it then gets wrong, so a card is given many."""
    random = np.random.default_rng(seed)
    lengths = [2, 7, 64, 100, 128, 129, 255, 384, 520] if IS_REAL else [2, 7]
    leading, sizes = random.integers(1, 4, 2).tolist(), random.choice(lengths, 2).tolist()
    widths = random.choice([8, 24, 64, 80, 128], 1 + (seed % 4 == 0)).tolist() * 2
    shape = [*[size if random.random() < 0.5 else 1 for size in (*leading, sizes[0])], sizes[1]]
    function = functools.partial(attention, dropout=float(random.choice([0, 0, 0.1])))
    heads = heads_of(leading, *sizes, widths[:2], [ms.float16, ms.bfloat16][seed % 2])
    if random.random() < 0.5:  # as they come out of a Dense layer
        heads = [Tensor(np.ascontiguousarray(x.asnumpy().swapaxes(1, 2))).swapaxes(1, 2) for x in heads]
    with on_gpu():
        ms.set_deterministic(seed % 5 == 0)
        check(function, heads, mask_of([None, "Bool", "added"][seed % 3], shape), bool(random.random() < 0.4))


@only_on_the_rig
def test_a_step_is_one_kernel_in_each_direction_and_keeps_no_weights():
    from cuda_rig import machine

    heads, mask = heads_of((1, 8), 64, 64, (8, 8)), mask_of("added", (1, 64))
    with on_gpu():
        step = ms.jit(lambda *heads: results(attention, heads, mask, False))
        step(*heads)[1].asnumpy()
        machine.launches.clear()
        step(*heads)[1].asnumpy()
        assert (machine.launches["cudnn"], machine.launches["cublas"]) == (2, 0)
        assert step.prepare(*heads).program.arena_size < 8 * 64 * 64 * 2


@only_on_the_rig
def test_what_cudnn_refuses_is_decomposed(monkeypatch):
    monkeypatch.setattr("cuda_rig.front_end.ENGINES", [])
    with on_gpu(), pytest.warns(UserWarning, match="cuDNN refuses attention of float16"):
        check(attention, heads_of((2,), 4, 5), mask_of("added", (4, 5)), is_causal=True)
        check(self_attention, [Tensor(normal(3, 4, 8), ms.float16)])
