"""Sizes that the rig would take too long for: many blocks at once, and more items than 32 bits can count."""

import numpy as np
import pytest
from cuda_rig import IS_REAL, on_gpu
from op_table import assert_close, listed, normal

import sporo as ms
from sporo import Tensor, ops
from sporo._core.base.settings import settings

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not IS_REAL, reason="it needs a real GPU")]
WORDS = np.random.default_rng(0).integers(0, 5003, 3000)
FUNCTIONS = {
    "batch norm": (lambda x, w: ops.batch_norm(x, None, None, w, w, True), [(16, 72, 37, 41), (72,)]),
    "layer norm": (lambda x, w: ops.layer_norm(x, w.shape, w, w), [(3001, 776), (776,)]),
    "wide softmax": (lambda x: ops.log_softmax(x), [(67, 50257)]),
    "cross-entropy": (lambda x: ops.cross_entropy(x, Tensor(WORDS), reduction="none"), [(3000, 5003)]),
    "sums": (lambda x: ops.cat([x.mean(0), x.mean(1), x.amax(0), x.mean().reshape(1)]), [(4099, 1032)]),
    "pools": (lambda x: ops.max_pool2d(x, 3, 2, 1) + ops.avg_pool2d(x, 3, 2, 1), [(8, 24, 113, 110)]),
    "transposes": (lambda x: ops.cat([x.permute(2, 0, 1).flatten(), x.T.flatten()]), [(70, 130, 333)]),
    "convolution": (lambda x, w: ops.conv2d(x, w / 16, None, 2, "same", groups=2), [(8, 64, 45, 44), (48, 32, 3, 3)]),
    "dense": (lambda x, w, b: ops.gelu(ops.dense(x, w / 32, b)), [(7, 301, 1000), (515, 1000), (515,)]),
    "embedding": (lambda x: x[Tensor(WORDS % 40)], [(5003, 264)]),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(ms.float32, 2e-5), (ms.bfloat16, 2e-2)], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_the_cpus(name, dtype, tolerance, wrap):
    function, shapes = FUNCTIONS[name]
    operands = [Tensor(normal(*shape, seed=seed), dtype) for seed, shape in enumerate(shapes)]

    def results(*given):
        out, backward = ms.vjp(function, *given)
        return [out, *listed(backward(Tensor(normal(*out.shape, seed=9).round(), out.dtype)))]

    want = results(*[each.double() for each in operands])
    with on_gpu():
        step = wrap(results)
        for _ in range(4):  # the later calls are compiled, or replayed
            assert_close(step(*operands), want, tolerance)


@pytest.mark.slow
def test_indices_beyond_32_bits():
    rows, columns = 2**16 + 8, 2**16 + 3
    with on_gpu():
        if settings.gpu.cuda.runtime.memGetInfo()[0] < 2**35:
            pytest.skip("it needs 32 GiB")
        down, across = (ops.arange(size) % 5 for size in (rows, columns))
        x = down.astype(ms.int8)[:, None] * across.astype(ms.int8)
        assert x[-1, -7:].tolist() == (down[-1] * across[-7:]).tolist()
        assert x.amax(1).tolist() == (4 * down).tolist() and x.amax(0).tolist() == (4 * across).tolist()
        assert x.T.flatten()[-7:].tolist() == (down[-7:] * across[-1]).tolist()
        del x
        ms.runtime.empty_cache()
