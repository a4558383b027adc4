"""The Profiler counts what ran, and changes no result."""

import json
import time

import pytest

import sporo as ms
from sporo import ops


def test_flops_and_bytes_of_a_convolution_and_its_gradients(wrap):
    x, weight = ops.ones((2, 4, 6, 6)), ops.ones((8, 2, 3, 3))
    slopes = wrap(ms.grad(lambda x, w: ops.conv2d(x, w, groups=2) ** 2, (0, 1)))
    want = slopes(x, weight)
    profiler = ms.Profiler()
    got = [slopes(x, weight) for _ in range(3)][-1]
    profiler.stop()
    slopes(x, weight)
    rows = [row for row in profiler.rows() if row.name.startswith("Conv") and row.flops]
    outputs = 2 * 8 * 4 * 4
    assert [(row.calls, row.flops) for row in rows] == [(3, 3 * 2 * outputs * 18)] * 3
    assert {row.bytes for row in rows} == {3 * 4 * (x.size + weight.size + outputs)}
    assert all(row.seconds > 0 for row in rows)
    assert [each.tolist() for each in got] == [each.tolist() for each in want]


def test_files(tmp_path, wrap):
    @ms.jit
    def inner(x):
        return ops.svd(x @ x)[0].sum()

    x = ops.ones((2, 2))
    with ms.Profiler(output_path=tmp_path, start_profile=False) as profiler:
        wrap(lambda x: inner(x))(x)
        profiler.step()
    events = {
        event["name"]: event for event in json.loads((tmp_path / "profiler/trace.json").read_text())["traceEvents"]
    }
    assert events["MatMul"]["args"]["layer"].endswith("inner")
    assert events["MatMul"]["ts"] < events["host Singular"]["ts"] < events["step 1"]["ts"]
    assert "MatMul float32[2, 2] float32[2, 2]" in (tmp_path / "profiler/summary.txt").read_text()


def test_one_records_at_a_time():
    first = ms.Profiler()
    with pytest.raises(RuntimeError, match="another one is recording"):
        ms.Profiler()
    first.stop()


def test_time_in_python_leaves_out_kernels_and_inner_calls():
    def inner(x):
        time.sleep(0.02)
        return x @ x * float(x.sum())  # which keeps it from compiling

    def outer(x):
        time.sleep(0.01)
        return inner(x) + inner(x)

    inner, outer = ms.jit(inner), ms.jit(outer)
    with pytest.warns(UserWarning, match="runs eagerly"):
        outer(ops.ones((2, 2))), inner(ops.ones((2, 2)))
    began, profiler = time.perf_counter(), ms.Profiler()
    outer(ops.ones((2, 2)))
    profiler.stop()
    elapsed, rows = time.perf_counter() - began, {row.name: row for row in profiler.rows("python")}
    assert {name: row.calls for name, row in rows.items()} == {"outer": 1, "outer/inner": 2}
    assert rows["outer"].seconds >= 0.01  # a sleep is never short
    assert rows["outer/inner"].seconds >= 0.04
    assert sum(row.seconds for row in [*rows.values(), *profiler.rows()]) <= elapsed  # nothing counts twice
