"""Reading and writing event files, sound and damaged."""

import errno
import io
import json
import os
import signal
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorboardX
from hypothesis import given, settings
from hypothesis import strategies as st
from insight_kit import curve_rows, frame, loaded, points, scalar_record, wait_for, write_records, write_run
from tensorboardX.proto import event_pb2

from sporo_insight._events import writer as writing
from sporo_insight._events.items import GraphNode, Item
from sporo_insight._runs import tail
from sporo_insight._runs.store import Store

FIXTURES = Path(__file__).parents[4] / "tests/fixtures/mindspore"
quick = settings(max_examples=40, deadline=None, derandomize=True)


def pixels_of(png):
    """Of a PNG with one data chunk and no filters."""
    width, height, _, colour = struct.unpack(">IIBB", png[16:26])
    lines = np.frombuffer(zlib.decompress(png[41:-16]), np.uint8).reshape(height, -1)
    return lines[:, 1:].reshape(height, width, {0: 1, 2: 3}[colour])


@quick
@given(
    tags=st.lists(st.text(min_size=1, max_size=40), min_size=1, max_size=4, unique=True),
    first=st.sampled_from([-50, 0, 100, 16_300, 2**40]),
    count=st.sampled_from([3, 300]),
    chunk=st.sampled_from([997, 1 << 20]),
)
def test_scalars_read_back_whatever_their_tags_and_steps(tmp_path_factory, tags, first, count, chunk):
    base, values = tmp_path_factory.mktemp("runs"), np.random.default_rng(0).normal(size=(count, len(tags)))
    rows = [(tag, first + row, values[row, at], 5.0 + row) for row in range(count) for at, tag in enumerate(tags)]
    write_records(base, [scalar_record(*row) for row in rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tail, "CHUNK", chunk)
        run = loaded(base).runs["."]
    assert (run.notices, set(run.curves)) == ([], set(tags))
    for at, tag in enumerate(tags):
        assert points(run, tag) == list(enumerate(values[:, at].astype(np.float32).tolist(), first))
        assert run.curves[tag].times.tolist() == [5.0 + row for row in range(count)]


@quick
@given(
    place=st.floats(0, 0.999),
    length=st.integers(1, 90),
    how=st.sampled_from(["flip", "zero", "drop"]),
    chunk=st.sampled_from([499, 1 << 20]),
)
def test_damage_loses_only_the_records_that_it_touches(tmp_path_factory, place, length, how, chunk):
    records = [scalar_record("loss", step, step / 4) for step in range(200, 400)]
    size, data = len(records[0]), b"".join(records)
    start = int(place * (len(data) - 200))
    old = data[start : start + length]
    new = {"flip": bytes(byte ^ 0x55 for byte in old), "zero": bytes(length), "drop": b""}[how]
    changed = data[:start] + new + data[start + length :]
    base = write_records(tmp_path_factory.mktemp("runs"), [changed]).parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tail, "CHUNK", chunk)
        run = loaded(base).runs["."]
    whole = [step for step, record in enumerate(records, 200) if record in changed]
    assert points(run, "loss") == [(step, step / 4) for step in whole]
    assert bool(run.notices) == (len(whole) * size != len(changed))


@quick
@given(
    place=st.integers(12, 20_000),
    length=st.integers(1, 19_000),
    chunk=st.sampled_from([499, 1 << 20]),
    grows=st.booleans(),
)
def test_bytes_missing_from_a_large_record_lose_no_later_one(tmp_path_factory, place, length, chunk, grows):
    base, large = tmp_path_factory.mktemp("runs"), scalar_record("x" * 40_000, 1, 1)
    cut, store = large[:place] + large[place + length :], Store(base)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tail, "CHUNK", chunk)
        write_records(base, [scalar_record("loss", 1, 1), cut, scalar_record("loss", 2, 2)])
        store.refresh()
        write_records(base, [scalar_record("loss", 3, 3)] * grows)
        store.refresh()
    run = store.runs["."]
    assert points(run, "loss") == [(1, 1), (2, 2), (3, 3)][: 2 + grows]
    assert ["damaged in one place" in text for text in run.notices] == [True]


def test_records_after_several_cut_ones_are_found(tmp_path):
    cut = scalar_record("x" * 40_000, 1, 1)[:500]
    write_records(tmp_path, [cut, scalar_record("loss", 1, 1), cut, cut, scalar_record("loss", 2, 2), cut])
    run = loaded(tmp_path).runs["."]
    assert points(run, "loss") == [(1, 1), (2, 2)]
    assert ("damaged in 3 places" in run.notices[0], "last 500 bytes" in run.notices[1]) == (True, True)


def test_a_curve_whose_steps_do_not_rise_says_so(tmp_path):
    write_records(tmp_path, [scalar_record("loss", 0, value) for value in range(5)])
    run = loaded(tmp_path).runs["."]
    assert (points(run, "loss"), "steps of loss repeat" in run.notices[0]) == ([(0, 4)], True)


def test_a_file_opens_with_tensorboards_version():
    assert (
        writing.first_payload(2.5) == event_pb2.Event(wall_time=2.5, file_version="brain.Event:2").SerializeToString()
    )


def test_a_record_that_arrives_in_pieces_waits_and_a_cut_one_is_noted(tmp_path):
    first, second = scalar_record("loss", 1, 1), scalar_record("loss", 2, 2)
    write_records(tmp_path, [first, second[:20]])
    store = loaded(tmp_path)
    assert points(store.runs["."], "loss") == [(1, 1)]
    assert "cut short" in store.runs["."].notices[0]
    write_records(tmp_path, [second[20:]])
    store.refresh()
    assert (points(store.runs["."], "loss"), store.runs["."].notices) == ([(1, 1), (2, 2)], [])


@pytest.mark.parametrize(
    "rubbish",
    [np.random.default_rng(0).bytes(9000), bytes(9000), frame(b"\xff\xff\xff"), frame(b"\xff" * 30) * 100],
    ids=["random", "zeros", "no event", "many that are no event"],
)
@pytest.mark.parametrize("name", ["events.out.tfevents.1", "events.out.events.summary.1_MS"])
def test_a_file_of_rubbish_gives_a_notice(tmp_path, rubbish, name):
    write_records(tmp_path, [rubbish], name)
    run = loaded(tmp_path).runs["."]
    assert run.curves == {}
    assert f"{name} is damaged" in run.notices[0]


def test_records_inside_a_tensor_are_not_taken_for_events(tmp_path):
    inner = np.frombuffer(b"".join(scalar_record("ghost", step, 0) for step in range(100)), np.uint8)
    write_run(tmp_path, [(1, "tensor", "bytes", inner), *curve_rows("loss", range(100))])
    assert list(loaded(tmp_path).runs["."].curves) == ["loss"]


@pytest.mark.parametrize("is_watched", [False, True])
def test_a_resumed_run_replaces_what_it_repeats(tmp_path, is_watched):
    store = Store(tmp_path)
    write_run(tmp_path, [*curve_rows("loss", [1] * 6), (6, "scalar", "acc", 1), (5, "histogram", "w", np.ones(2))])
    if is_watched:
        store.refresh()
    write_run(tmp_path, [(4, "start", "", None), *curve_rows("loss", [2], first=4)])
    store.refresh()
    run = store.runs["."]
    assert points(run, "loss") == [(1, 1), (2, 1), (3, 1), (4, 2)]
    assert (list(run.curves), run.records["histogram"]) == (["loss"], {})
    assert "began again at step 4" in run.notices[0]


def test_a_killed_run_has_ended_once_its_resume_has(tmp_path):
    killed = write_records(tmp_path, [scalar_record("loss", 1, 1)])
    os.utime(killed, (killed.stat().st_mtime - 1,) * 2)
    assert loaded(tmp_path).runs["."].is_live
    write_run(tmp_path, [(2, "start", "", None)])
    assert not loaded(tmp_path).runs["."].is_live


def test_runs_appear_change_and_vanish(tmp_path):
    store = loaded(tmp_path)
    path = write_records(tmp_path / "a/b", [scalar_record("loss", 1, 1)])
    store.refresh()
    assert store.runs["a/b"].is_live
    path.write_bytes(scalar_record("loss", 7, 7, time=2e9) * 2)
    os.utime(path, (0, 0))
    store.refresh()
    assert (points(store.runs["a/b"], "loss"), store.runs["a/b"].is_live) == ([(7, 7)], False)
    path.unlink()
    revision = store.revision
    store.refresh()
    assert (store.runs, store.revision > revision) == ({}, True)


def test_a_folder_whose_name_is_not_utf8_gets_one_that_a_url_can_hold(tmp_path):
    write_records(tmp_path / os.fsdecode(b"caf\xe9"), [scalar_record("loss", 1, 1)])
    assert points(loaded(tmp_path).runs[r"caf\xe9"], "loss") == [(1, 1)]


def test_links_out_of_the_base_folder_and_pipes_are_not_read(tmp_path):
    outside, base = write_records(tmp_path / "outside", [scalar_record("secret", 1, 1)]), tmp_path / "base"
    (base / "run").mkdir(parents=True)
    (base / "run" / outside.name).symlink_to(outside)
    (base / "folder").symlink_to(outside.parent)
    os.mkfifo(base / "run/events.out.tfevents.pipe")
    store = loaded(base)
    assert (list(store.runs), store.runs["run"].curves) == (["run"], {})
    assert sorted("outside" in text for text in store.runs["run"].notices + store.notices) == [False, True, True]


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).normal(size=(300, 300)).astype(np.float32),
        np.array([np.nan, 1, 2.3, np.inf, 7]),
        np.array([-3e38, 1e30, 3e38], np.float32),
        np.array([0, 1e-44], np.float32),
        np.array([-128, 3, 127], np.int8),
        np.full(5, 2.5, np.float16),
    ],
    ids=["normal", "not finite", "huge", "tiny", "integers", "constant"],
)
def test_histograms_agree_with_numpy(tmp_path, values):
    write_run(tmp_path, [(1, "histogram", "w", values)])
    edges, counts, moments = loaded(tmp_path).runs["."].records["histogram"]["w"][0].load()
    finite = values[np.isfinite(values)].astype(np.float64)
    assert counts.tolist() == np.histogram(finite, len(counts))[0].tolist()
    assert (edges[0], edges[-1]) == (finite.min(), finite.max())
    expected = (finite.size, finite.min(), finite.max(), finite.sum(), (finite**2).sum(), values.size - finite.size)
    assert moments == pytest.approx(expected)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (255, 0), (4, -2)], ids=["unit", "bytes", "normalised"])
def test_images_are_tiled_and_keep_their_range(tmp_path, scale, shift):
    batch = np.random.default_rng(0).integers(0, 256, (9, 3, 4, 5))
    batch.flat[:2] = 0, 255
    write_run(tmp_path, [(1, "image", "x", batch / 255 * scale + shift)])
    pixels = pixels_of(loaded(tmp_path).runs["."].records["image"]["x"][0].load())
    assert pixels.shape == (8, 40, 3)
    np.testing.assert_array_equal(pixels[:4, 5:10], batch[1].transpose(1, 2, 0))
    np.testing.assert_array_equal(pixels[4:, :5], batch[8].transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 0.2, 1.004], [0, 51, 255]),
        ([-0.03, 0.2, 1.05], [0, 51, 255]),
        ([0, 0.3, 1.5], [0, 51, 255]),
        ([0, 2, 10], [0, 51, 255]),
        ([-3, 51, 258], [0, 51, 255]),
        ([0, 0.2, 0.4], [0, 51, 102]),
        ([0, 51, 102], [0, 51, 102]),
    ],
)
def test_an_image_that_passes_its_range_is_not_drawn_black(tmp_path, values, expected):
    write_run(tmp_path, [(1, "image", "x", np.array(values, np.float64).reshape(1, 1, 1, 3))])
    assert pixels_of(loaded(tmp_path).runs["."].records["image"]["x"][0].load()).ravel().tolist() == expected


def test_tensors_graphs_and_facts_read_back(tmp_path):
    nodes = [GraphNode("Input", outputs=["float32[2]"]), GraphNode("relu", "a/b", [0], ["float32[2]"], {"w": 3})]
    tensor = np.arange(6, dtype=np.int16).reshape(2, 3).T
    write_run(tmp_path, [(1, "tensor", "t", tensor), (1, "graph", "model", nodes), (1, "facts", "lineage", {"é": 1})])
    run = loaded(tmp_path).runs["."]
    np.testing.assert_array_equal(run.records["tensor"]["t"][0].load(), tensor, strict=True)
    assert (run.records["graph"]["model"][0].load(), run.lineage, run.is_live) == (nodes, {"é": 1}, False)


def test_a_killed_run_keeps_what_it_recorded_without_a_flush(tmp_path):
    script = "import sys, pathlib; from sporo_insight._events.writer import *; "
    script += "EventWriter(pathlib.Path(sys.argv[1])).add(3, [Item('scalar', 'loss', 0.5)]); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE) as process:
        wait_for(lambda: any(run.curves for run in loaded(tmp_path).runs.values()))
        process.send_signal(signal.SIGKILL)
    run = loaded(tmp_path).runs["."]
    assert (points(run, "loss"), run.notices) == ([(3, 0.5)], [])


def test_a_full_disk_warns_once_and_leaves_a_whole_file(tmp_path, monkeypatch, recwarn):
    class Filling(io.FileIO):
        def write(self, data):
            super().write(data[:7])
            raise OSError(errno.ENOSPC, "No space left on device")

    writer = writing.EventWriter(tmp_path)
    for step in range(1, 6):
        with monkeypatch.context() as patch:
            if step in (2, 3, 4):
                patch.setattr(writing, "open", lambda path, mode, buffering: Filling(path, mode), raising=False)
            writer.add(step, [Item("scalar", "loss", step)])
            writer.flush()
    writer.close()
    run = loaded(tmp_path).runs["."]
    assert ["No space left" in str(each.message) for each in recwarn] == [True]
    assert (points(run, "loss"), run.notices) == ([(1, 1), (5, 5)], [])


def test_logs_of_a_summary_writer_are_read(tmp_path):
    with tensorboardX.SummaryWriter(str(tmp_path)) as writer:
        for step in [*range(100), *range(90, 95)]:  # a resume that says nothing of itself
            writer.add_scalar("Loss/train", step / 2, step)
        writer.add_histogram("fc.weight", np.arange(10.0), 3)
        writer.add_text("note", "hello")
        writer.add_hparams({"lr": 0.5, "name": "a", "deep": True}, {"acc": 0.75}, name="trial")
    runs = loaded(tmp_path).runs
    assert points(runs["."], "Loss/train") == [(step, step / 2) for step in range(95)]
    assert runs["."].records["histogram"]["fc.weight"][0].load().counts.sum() == 10
    assert (runs["."].lineage, runs["."].notices) == ({"lr": 0.5, "name": "a", "deep": True}, [])
    assert runs["."].records["text"]["note"][0].load() == "hello"


def test_scalars_that_are_stored_as_tensors_are_read(tmp_path):
    events = [event_pb2.Event(step=step) for step in (1, 2)]
    events[0].summary.value.add(
        tag="a", tensor={"dtype": 2, "double_val": [0.1]}
    ).metadata.plugin_data.plugin_name = "scalars"
    events[1].summary.value.add(tag="a", tensor={"dtype": 1, "tensor_content": struct.pack("<f", 0.5)})
    write_records(tmp_path, [frame(event.SerializeToString()) for event in events])
    assert points(loaded(tmp_path).runs["."], "a") == [(1, 0.1), (2, 0.5)]


def test_mindspores_summary_record_is_read():
    expected, run = json.loads((FIXTURES / "summary.json").read_text()), loaded(FIXTURES).runs["summary"]
    assert {tag: {str(step): value for step, value in points(run, tag)} for tag in run.curves} == expected["scalars"]
    histograms = {str(each.step): each.load().moments for each in run.records["histogram"]["weights"]}
    for step, figures in expected["histograms"]["weights"].items():
        assert histograms[step][:3] == (figures["count"], figures["min"], figures["max"])
    assert struct.unpack(">II", run.records["image"]["sample"][0].load()[16:24]) == (6, 4)
    assert run.records["tensor"]["grid"][0].load().tolist() == expected["tensors"]["grid"]["3"]


def test_mindspores_collector_is_read():
    run = loaded(FIXTURES).runs["collector"]
    assert (run.curves["loss/auto"].steps.tolist(), points(run, "eval/acc")) == ([*range(1, 9)], [(0, 0.9375)])
    facts = {"optimizer": "SGD", "learning_rate": 0.125, "batch_size": 4, "note": "tiny", "depth": 1, "share": 0.5}
    assert run.lineage.items() >= facts.items()
    product = next(node for node in run.records["graph"]["model"][0].load() if node.op == "MatMul")
    assert (product.outputs, sum(product.parameters.values())) == (["float32[4, 2]"], 8)
    assert [node.op for node in run.records["graph"]["pipeline"][0].load()][-2:] == ["Map", "Batch"]


def test_pytorchs_summary_writer_is_read():
    ((name, run),) = loaded(FIXTURES.with_name("pytorch")).runs.items()
    assert (name, run.lineage, run.notices) == ("summary", {"lr": 0.5, "optimizer": "SGD"}, [])
    curves = {tag: curve.values.tolist() for tag, curve in run.curves.items()}
    assert curves == {"loss": [3, 2, 1], "new_style": [0, 0.5, 1], "hparam/loss": [1]}
    found = {tag: records[0].load() for tags in run.records.values() for tag, records in tags.items()}
    assert (found["sample"], found["confusion"].tolist()) == ("é\n**two**", [[3, 1], [0, 1999]])
    assert found["cat"][4:] == pytest.approx(np.array([[1 / 2, 2 / 3, 1], [1, 1, 1 / 2]]))
    assert (found["w"].counts.sum(), struct.unpack(">II", found["x"][16:24])) == (10, (4, 2))
    vectors, labels = found["words/in"]
    assert (vectors.tolist(), labels) == ([[1, 2.5], [-3, 0.25]], {"label": ["é", "b c"]})


def test_an_old_collectors_evaluations_open_whole():
    run = loaded(FIXTURES.with_name("sporo")).runs["summary"]
    scores = [points(run, f"{series}/mae") for series in ("eval", "eval_2", "eval_3")]
    assert (scores, run.notices) == ([[(1, 0.5), (2, 0.25), (3, 0.125)], [(3, 1.125)], [(0, 2.125)]], [])
