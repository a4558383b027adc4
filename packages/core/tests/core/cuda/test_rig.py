"""The rig must catch the faults that it is there for."""

import numpy as np
import pytest
from cuda_rig import on_gpu, only_on_the_rig

import sporo as ms
from sporo._core.backend.cuda.kernel import Function
from sporo._core.backend.cuda.launches import Launches
from sporo._core.base.settings import settings

pytestmark = only_on_the_rig


def launched(body, threads=64):
    function = Function("kernel", f'extern "C" __global__ void kernel(float* x) {{ {body} }}')
    x = settings.gpu.upload(np.arange(threads, dtype=np.float32))
    Launches(function.on_threads(threads, x.address))([])
    return np.frombuffer(x.on_host(), np.float32).tolist()


@pytest.mark.parametrize("barrier", ["__syncthreads();", "if (x[0] < 0) __syncthreads();"])
def test_a_missing_barrier_shows_in_one_of_the_two_orders(barrier):
    body = f"__shared__ float s[64]; s[threadIdx.x] = x[threadIdx.x]; {barrier} x[threadIdx.x] = s[63 - threadIdx.x];"
    for backwards in (False, True):
        with on_gpu(backwards=backwards):
            is_right = launched(f"{body} // {backwards}\n") == list(range(63, -1, -1))
        assert is_right == barrier.startswith("__")


def test_a_barrier_that_some_threads_skip_is_an_error():
    with on_gpu(), pytest.raises(AssertionError, match="wait for each other"):
        launched("if (threadIdx.x < 40) __syncthreads();")


def test_a_write_past_the_end_is_found():
    with pytest.raises(AssertionError, match="wrote outside"), on_gpu():
        launched("x[threadIdx.x + 1] = 0;")


def test_what_nvrtc_refuses_is_refused():
    with on_gpu(), pytest.raises(RuntimeError, match="does not compile"):
        launched("x[0] = int64_t(1);")


def test_a_graph_replays_the_addresses_of_its_capture():
    with on_gpu():
        device = settings.gpu
        source, target = device.upload(b"ab"), device.upload(b"??")
        replay = device.captured(lambda stream: device.copy(target.address, source.address, 2, stream))
        assert bytes(target.on_host()) == b"??"
        device.write(source.address, b"cd")
        replay()
        assert bytes(target.on_host()) == b"cd"
        source = None
        with pytest.raises(AssertionError, match="not allocated"):
            replay()


@pytest.mark.parametrize(
    "work",
    [
        lambda device, x, stream: device.write(x.address, b"ab", stream),
        lambda device, x, stream: x.on_host(),
        lambda device, x, stream: device.zero(x.address, 2),
        lambda device, x, stream: device.memory.allocate(8),
        lambda device, x, stream: device.cupy.zeros(2),
    ],
)
def test_a_capture_takes_only_launches_on_its_stream(work):
    with on_gpu(), pytest.raises(RuntimeError, match="while a stream is capturing"):
        x = settings.gpu.upload(b"ab")
        settings.gpu.captured(lambda stream: work(settings.gpu, x, stream))


def test_array_code_is_held_to_what_cupy_has():
    with on_gpu():
        cupy = settings.gpu.cupy
        x = cupy.asarray(np.ones(3))
        assert (x * 2 + x).sum().get() == 9
        for misuse in (lambda: x + np.ones(3), lambda: cupy.add(x, [1, 2, 3]), lambda: np.asarray(x)):
            with pytest.raises(TypeError):
                misuse()
        with pytest.raises(TypeError, match="initial"):
            cupy.sum(x, initial=1)
        for missing in (lambda: cupy.errstate, lambda: x.ctypes):
            with pytest.raises(AttributeError):
                missing()
    assert ms.get_current_device() == ("CPU", 0)
