"""Small writes into a large state, as a decoder makes into its cache."""

import numpy as np
import pytest
from cuda_rig import on_gpu
from hypothesis import given, settings
from hypothesis import strategies as st

import sporo as ms
from sporo import Parameter, Tensor, ops
from sporo._core.dispatch.bind import peek

SHAPE = (6, 7, 30, 8)
WRITES = {
    "index": lambda cache, at, new: cache.__setitem__((slice(None), slice(None), at), new),
    "layer": lambda cache, at, new: cache.__setitem__((1, slice(None), at), new),
    "rows": lambda cache, at, new: cache.__setitem__((ops.arange(6), slice(1, 3), at), new),
    "scatter": lambda cache, at, new: cache.scatter_(2, at.reshape(1, 1, 1, 1), new.reshape(1, 1, 1, 1)),
    "slice": lambda cache, at, new: cache.__setitem__((2, slice(None), slice(3, 4)), new),
}


def decoder(write):
    """Each layer writes twice, and the last looks a row up after all the writes."""
    caches, table = [Parameter(ops.zeros(SHAPE)) for _ in range(2)], ops.arange(5.0)

    def step(at, row):
        new = ops.ones(1)
        for cache in caches * 2:
            write(cache, at, new)
            new = new + cache[:, :, :5].sum()
        return new + table[row]

    return step, caches


def check_decoder(write):
    (plain, wanted), (step, caches) = decoder(write), decoder(write)
    step = ms.jit(step)
    for at in (3, -28, 4):
        assert step(Tensor([at]), Tensor([2])).item() == plain(Tensor([at]), Tensor([2])).item()
    for at, row in [(1, 5), *[(30, 0)] * (write is not WRITES["slice"])]:
        with pytest.raises(IndexError):
            step(Tensor([at]), Tensor([row]))
    for cache, want in zip(caches, wanted, strict=True):
        np.testing.assert_array_equal(cache.asnumpy(), want.asnumpy())
    return step.prepare(Tensor([0]), Tensor([0])).program


@pytest.mark.parametrize("name", WRITES)
def test_a_cache_is_not_copied_and_a_step_that_fails_leaves_it_as_it_was(name):
    assert check_decoder(WRITES[name]).arena_size < np.prod(SHAPE) * 4 / 2


@pytest.mark.gpu
@pytest.mark.parametrize("name", WRITES)
def test_the_same_on_a_gpu(name):
    with on_gpu():
        check_decoder(WRITES[name])


def test_a_check_of_what_was_written_still_comes_before_the_write_shows():
    cache = Parameter(ops.zeros(SHAPE, ms.int64))

    @ms.jit
    def step(at):
        cache[:, :, at] = 9
        return ops.arange(5)[cache[0, 0, 2, 0]]

    assert step(Tensor([1])).item() == 0
    with pytest.raises(IndexError):
        step(Tensor([2]))
    assert cache.sum((0, 1, 3)).nonzero().tolist() == [[1]]


def entries(size):
    arrays = st.sampled_from([(), (2,), (2, 1), (1, 2)]).map(
        lambda shape: np.arange(-2, 4, 3)[: np.prod(shape, dtype=int)].reshape(shape)
    )
    return st.just(slice(None)) | st.slices(size) | st.integers(-size, size - 1) | arrays


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.tuples(*map(entries, SHAPE)), st.integers(0, 5), st.booleans())
def test_any_index_writes_where_numpy_does(index, gap, is_compiled):
    index, want = (*index[:gap], *[...] * (gap < 5), *index[gap:]), np.zeros(SHAPE, np.float32)
    x, given = ops.zeros(SHAPE), tuple(Tensor(each) if isinstance(each, np.ndarray) else each for each in index)
    write = (ms.jit if is_compiled else lambda function: function)(lambda new: x.__setitem__(given, new))
    for turn in range(3):
        want[index] = new = np.arange(want[index].size, dtype=np.float32).reshape(want[index].shape) + turn
        write(Tensor(new))
        np.testing.assert_array_equal(x.asnumpy(), want)


def heads(*shape, seed=0):
    """As a decoder makes them, with the tokens outermost in memory."""
    return Tensor(np.random.default_rng(seed).random(shape, np.float32)).swapaxes(1, 2) + 0


def test_a_cache_that_grows_is_seldom_copied(wrap):
    grow, cache, addresses = wrap(lambda cache, new: ops.cat((cache, new), 2)), heads(1, 400, 3, 8), set()
    kept = []
    for turn in range(60):
        for _ in range(4):  # as for several layers, so that PyNative compiles the op
            grow(cache, heads(1, 1, 3, 8))
        cache = grow(cache, heads(1, 1, 3, 8, seed=turn))
        addresses.add(peek(cache).ctypes.data)
        kept.append(cache)
    assert len(addresses) <= 2
    np.testing.assert_array_equal(kept[5].asnumpy(), cache.asnumpy()[:, :, :406])


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from("ggggwnsd"), st.integers(0, 3)), max_size=25), st.booleans())
def test_tensors_that_grew_from_one_another_stay_apart(steps, is_compiled):
    wrap = ms.jit if is_compiled else lambda function: function
    grow, double = wrap(lambda x, new: ops.cat((x, new))), wrap(lambda x: x.mul_(2).sum())
    pairs, arrays = [(ops.zeros((100, 16)), np.zeros((100, 16), np.float32))], []
    for turn, (action, back) in enumerate(steps, 1):
        x, want = pairs[at := max(len(pairs) - 1 - back, 0)]
        if action == "g":
            new = np.full((1 + turn % 2, 16), turn, np.float32)
            pairs.append((grow(x, Tensor(new)), np.concatenate((want, new))))
        elif action == "w":
            x[-1] = want[-1] = -turn
        elif action == "n":
            arrays.append(x.numpy())
            arrays[-1][-1] = want[-1] = 0.5 + turn
        elif action == "s":
            double(x), np.multiply(want, 2, out=want)
        elif len(pairs) > 1:
            del pairs[at]
        del x
        for x, want in pairs:
            np.testing.assert_array_equal(peek(x), want)
