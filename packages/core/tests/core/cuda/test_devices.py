"""Choosing a GPU, moving and sharing tensors, memory, and users' own kernels."""

import copy
import ctypes
import gc
import multiprocessing
import pickle
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from cuda_rig import IS_REAL, on_gpu, only_on_the_rig, plugged_in

import sporo as ms
from sporo import Parameter, Tensor, ops
from sporo._core.backend import devices
from sporo._core.primitives.host import ForeignStep
from sporo._core.tensor.spec import Spec

pytestmark = pytest.mark.gpu


class NoDevice(RuntimeError):
    status = 100


def machine_with(driver=13000, count=1):
    def device_count():
        if not count:
            raise NoDevice("cudaErrorNoDevice: no CUDA-capable device is detected")
        return count

    versions = {"driverGetVersion": lambda: driver, "runtimeGetVersion": lambda: 13020}
    runtime = SimpleNamespace(**versions, getDeviceCount=device_count, CUDARuntimeError=NoDevice)
    return SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))


@pytest.mark.parametrize(
    ("cupy", "number", "message"),
    [
        (None, 0, r"CuPy is not installed; install sporo-core with its extra \[cuda12\] or \[cuda13\]"),
        (machine_with(driver=0), 0, "no NVIDIA driver was found; install one"),
        (machine_with(driver=12040), 0, r"driver is for CUDA 12, but CuPy needs 13; update .* sporo-core\[cuda12\]"),
        (machine_with(driver=11080), 0, r"driver is for CUDA 11, but CuPy needs 13; update the driver\.$"),
        (machine_with(count=0), 0, "offers no device .* check CUDA_VISIBLE_DEVICES"),
        (machine_with(count=2), 2, "no device 2; choose from 0 to 1"),
        (machine_with(), -1, "device_id must be an int from 0 up"),
    ],
)
def test_what_is_missing_is_said_in_one_line(cupy, number, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(devices, "_gpus", {})
    with pytest.raises((RuntimeError, ValueError), match=message) as caught:
        ms.set_context(device_target="GPU", device_id=number, mode=ms.GRAPH_MODE)
    assert "\n" not in str(caught.value)
    assert (ms.get_current_device(), ms.get_context("mode")) == (("CPU", 0), ms.PYNATIVE_MODE)
    assert ms.device_context.gpu.is_available() == ms.hal.is_available("GPU") == (number != 0)


def test_tensors_and_programs_from_before_follow_the_target():
    weight, x = Parameter(Tensor([1.0, 2.0])), Tensor([3.0, 4.0])
    step = ms.jit(lambda x: ops.assign_add(weight, x).sum())
    assert step(x) == 10
    with on_gpu():
        assert (step(x).item(), weight.device, ms.get_context("device_target")) == (17, "GPU:0", "GPU")
        made_there = x * 2
        copies = [copy.deepcopy(weight), pickle.loads(pickle.dumps(weight))]
    assert (step(made_there).item(), weight.device) == (31, "CPU")
    assert [(each + 1).tolist() for each in copies] == [[8, 11]] * 2


@only_on_the_rig
def test_a_weight_goes_up_once_and_the_number_may_come_first():
    from cuda_rig import machine

    weight = Parameter(np.ones((3, 2), np.float32))
    with on_gpu():
        x = ops.ones((4, 2))
        machine.traffic.clear()
        results = [x @ weight.T for _ in range(3)]
        assert (machine.traffic["up"], machine.traffic["down"]) == (1, 0)
        ms.set_device("CPU")
        ms.set_context(device_id=2)
        ms.set_context(device_target="GPU")
        assert ((results[0] @ weight).sum().item(), weight.device) == (48, "GPU:2")


def test_move_to_parks_a_tensor(wrap):
    with on_gpu():
        x = Tensor([[1.0, 2.0], [3.0, 4.0]])
        parked = x.move_to("CPU")
        assert {each.device for each in (parked, parked.T[0], parked @ parked + 1, x.to("CPU", ms.int32))} == {"CPU"}
        assert (parked.sum(0).tolist(), parked.move_to("GPU").device, parked.to(x).device) == ([4, 6], "GPU:0", "GPU:0")
        with pytest.raises(ValueError, match=r"add: the operands are on GPU:0 and CPU; .* move_to\('GPU:0'\)"):
            wrap(ops.add)(x, parked)
        assert Parameter(ops.zeros((2, 2))).set_data(parked).sum().device == Parameter(parked).device == "GPU:0"
        assert Tensor([1], device="CPU").device == Parameter(x, device="CPU").device == "CPU"
        assert ms.grad(lambda x: (x.move_to("CPU") ** 2).sum())(x).tolist() == [[2, 4], [6, 8]]
    with plugged_in():
        away = x.move_to("GPU")
        assert (away.device, away.tolist(), (away.move_to("CPU") + x)[0, 0].item()) == ("GPU:0", x.tolist(), 2)
        with pytest.raises(ValueError, match="on GPU:0, but ops run on CPU"):
            away * 2
        with pytest.raises(ValueError, match="'Ascend' is not available"):
            x.move_to("Ascend")


def test_an_array_that_a_tensor_shares_stays_in_step(wrap):
    array = np.ones(3, np.float32)
    with on_gpu():
        x, total = ms.from_numpy(array), wrap(lambda x: x.sum())
        assert total(x) == 3
        array[0] = 5
        assert total(x) == 7
        wrap(lambda x: x.mul_(2).sum())(x)
        assert array.tolist() == [10, 2, 2]
        y = Tensor([1.0])
        y.asnumpy()[0] = 2
        assert y.item() == 1


def test_dlpack_shares_device_memory(wrap):
    with on_gpu():
        cupy, x = sys.modules["cupy"], Tensor([[1.0, 2.0], [3.0, 4.0]])
        earlier = x + 0
        theirs = cupy.from_dlpack(x.T)
        assert (x.__dlpack_device__(), theirs.get().tolist()) == ((2, 0), [[1, 3], [2, 4]])
        theirs[0, 1] = 9
        wrap(lambda x: x.mul_(2).sum())(x)
        assert (theirs.get().tolist(), earlier[1, 0].item()) == ([[2, 18], [4, 8]], 3)
        for ours in (ms.from_dlpack(theirs), ms.from_dlpack(ms.to_dlpack(x.T))):
            theirs[0, 0] += 1
            assert (ours + 0).tolist() == theirs.get().tolist()
        assert (ms.from_dlpack(cupy.arange(6)[1::2]) * 1).tolist() == [1, 3, 5]
        assert (ms.from_dlpack(cupy.arange(5)[1:]) * 1).tolist() == [1, 2, 3, 4]


@only_on_the_rig
def test_a_consumer_of_dlpack_waits_for_our_stream_whichever_is_current(monkeypatch):
    from cuda_rig import arrays, machine

    current = ["the user's"]
    monkeypatch.setattr(machine.Stream, "__enter__", lambda self: current.append(self))
    monkeypatch.setattr(machine.Stream, "__exit__", lambda *_: current.pop() and None)
    monkeypatch.setattr(arrays.ndarray, "__dlpack__", lambda self, stream: (stream, current[-1]))
    with on_gpu():
        assert ops.ones(2).__dlpack__(stream=7) == (7, machine.Stream.null)


def test_ops_stay_on_their_gpu_when_another_library_chooses_another():
    with on_gpu():
        runtime, x = sys.modules["cupy"].cuda.runtime, ops.ones(3)
        if runtime.getDeviceCount() < 2:
            pytest.skip("it needs two GPUs")
        runtime.setDevice(1)
        assert ((x + x).tolist(), runtime.getDevice()) == ([2, 2, 2], 0)


def test_memory_is_counted_limited_and_recovered(monkeypatch):
    monkeypatch.setattr(devices, "_gpus", {})  # a used pool of CuPy's has free parts of blocks that it cannot give back
    with on_gpu():
        gc.collect()
        ms.runtime.empty_cache()
        ms.runtime.reset_peak_memory_stats()
        start, x = ms.runtime.memory_allocated(), ops.zeros(2**18)
        assert ms.runtime.memory_allocated() == start + 2**20 <= ms.runtime.memory_reserved()
        ms.set_context(max_device_memory=f"{(ms.runtime.memory_reserved() + 2**21) / 2**30:.6f}GB")
        with pytest.raises(
            MemoryError, match=r"zeros: GPU:0 cannot allocate 4.00 MiB; [\d.]+ MiB are in use, and max_dev"
        ):
            ops.zeros(2**20)
        assert (x + 1)[-1] == 1
        del x
        assert ms.runtime.max_memory_allocated() >= start + 2**21 > ms.runtime.memory_allocated() + 2**20
        ms.runtime.empty_cache()
        assert ms.runtime.memory_reserved() <= ms.runtime.max_memory_reserved() - 2**21


def in_a_worker(x, replies):
    replies.put((Tensor([2.0]) * 3).item())
    try:
        x.asnumpy()
    except RuntimeError as error:
        replies.put(str(error))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_computes_on_the_cpu():
    with on_gpu():
        context = multiprocessing.get_context("fork")
        replies = context.Queue()
        worker = context.Process(target=in_a_worker, args=(ops.ones(2), replies))
        worker.start()
        assert replies.get(timeout=60) == 6
        assert "cannot reach a tensor on GPU:0" in replies.get(timeout=60)
        worker.join()


KERNEL = """
extern "C" __global__ void Axpy(const float* x, const float* y, float* out, long long count) {
  const long long at = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (at < count) out[at] = 2 * x[at] + y[at];
}
"""
LAUNCHER = """
extern "C" int Launch(int, void** params, int*, int64_t** shapes, const char**, void* stream, void*) {
  const long long count = shapes[2][0];
  float** data = (float**)params;
  Axpy<<<(count + 31) / 32, 32, 0, (cudaStream_t)stream>>>(data[0], data[1], data[2], count);
  return 0;
}
"""
ON_THE_HOST = """
extern "C" int Twice(int, void** params, int*, long** shapes, const char**, void*, void*) {
  for (long i = 0; i < shapes[0][0]; ++i) ((float*)params[1])[i] = 2 * ((float*)params[0])[i];
  return 0;
}
"""


def test_a_custom_operator_in_cuda_source(tmp_path, wrap):
    (tmp_path / "axpy.cu").write_text(KERNEL, "utf-8-sig")
    axpy = ops.Custom(f"{tmp_path}/axpy.cu:Axpy", func_type="aot", bprop=lambda x, y, out, dout: (2 * dout, dout))
    x = Tensor(np.arange(300, dtype=np.float32).reshape(20, 15))
    with pytest.raises(RuntimeError, match="Axpy: it is written for a GPU"):
        wrap(lambda x: axpy(x, x))(x)
    with on_gpu():
        np.testing.assert_array_equal(wrap(lambda x: axpy(x.T, x.T + 1))(x), 3 * x.asnumpy().T + 1)
        assert wrap(ms.grad(lambda x: axpy(x, x).sum()))(x).mean() == 3
        (tmp_path / "axpy.cu").write_text(KERNEL.replace("2 *", "two *"))
        with pytest.raises(RuntimeError, match=r'(?s)axpy.cu does not compile.*axpy.cu\(4\).*"two"'):
            ops.Custom(f"{tmp_path}/axpy.cu:Axpy", func_type="aot")(x, x)


@only_on_the_rig
def test_a_users_kernel_never_sees_what_a_failed_step_has_left(tmp_path):
    from cuda_rig import machine

    (tmp_path / "axpy.cu").write_text(KERNEL)
    axpy = ops.Custom(f"{tmp_path}/axpy.cu:Axpy", func_type="aot")
    with on_gpu():
        step, x = ms.jit(lambda x, index: axpy(x[index], x.softmax(0)).softmax(0).softmax(0)), ops.ones(2)
        for _ in range(4):  # directly, and then as graphs
            assert step(x, Tensor([1, 0])).tolist() == [0.5, 0.5]
            machine.launches.clear()
            with pytest.raises(IndexError, match="index 9"):
                step(x, Tensor([0, 9]))
            ms.runtime.synchronize()
            assert not machine.launches["Axpy"]


def test_a_custom_operator_for_the_cpu_still_runs(tmp_path, wrap):
    (tmp_path / "twice.cpp").write_text(ON_THE_HOST)
    twice = ops.Custom(f"{tmp_path}/twice.cpp:Twice", func_type="aot")
    with on_gpu():
        assert wrap(lambda x: twice(x + 1) + 1)(ops.ones(2)).tolist() == [5, 5]


@only_on_the_rig
def test_a_function_with_gpu_code_gets_device_pointers_and_the_stream(wrap):
    from cuda_rig import machine

    sizes = ctypes.POINTER(ctypes.POINTER(ctypes.c_int64))
    signature = ctypes.CFUNCTYPE(
        ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_void_p), ctypes.c_void_p, sizes, *[ctypes.c_void_p] * 3
    )

    @signature
    def second_half(count, data, ranks, shapes, dtypes, stream, extra):
        machine.memcpyAsync(
            data[1], data[0] + 4 * shapes[1][0], 4 * shapes[1][0], machine.DEVICE_TO_DEVICE, stream or 0
        )
        return count - 2

    step = ForeignStep("Half", (Spec((2,), ms.float32),), ctypes.cast(second_half, ctypes.c_void_p).value, True)
    with on_gpu():
        assert wrap(lambda x: step(x + 1)[0] * 2)(Tensor([1.0, 2.0, 3.0, 4.0])).tolist() == [8, 10]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="it needs the CUDA toolkit")
def test_a_launcher_in_cuda_source_is_built_by_nvcc(tmp_path):
    (tmp_path / "axpy.cu").write_text(f"#include <cstdint>\n{KERNEL}{LAUNCHER}")
    launch, x = ops.Custom(f"{tmp_path}/axpy.cu:Launch", func_type="aot"), ops.ones(40)
    with pytest.raises(RuntimeError, match="Launch: it is written for a GPU"):
        launch(x, x)
    if IS_REAL:
        with on_gpu():
            assert launch(x, x).sum() == 120
