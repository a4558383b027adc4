"""Event files and servers for the tests. The framing here is written apart from the package's."""

import contextlib
import os
import re
import struct
import subprocess
import sys
import time

import google_crc32c
from tensorboardX.proto import event_pb2

from sporo_insight._events.items import Item
from sporo_insight._events.writer import EventWriter
from sporo_insight._runs.store import Store

PATIENCE = 90  # seconds; only a failing test waits this long


def frame(payload):
    def masked(data):
        crc = google_crc32c.value(data)
        return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)

    length = struct.pack("<Q", len(payload))
    return length + masked(length) + payload + masked(payload)


def scalar_record(tag, step, value, time=1e9):
    event = event_pb2.Event(wall_time=time, step=step)
    event.summary.value.add(tag=tag, simple_value=value)
    return frame(event.SerializeToString())


def write_records(folder, records, name="events.out.tfevents.1.host"):
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / name, "ab") as file:
        file.writelines(records)
    return folder / name


def write_run(folder, rows, suffix=""):
    """Each row is a step, a kind, a tag and a value."""
    writer = EventWriter(folder, suffix=suffix, is_strict=True)
    for step, *item in rows:
        writer.add(step, [Item(*item)])
    writer.close()
    return writer.path


def curve_rows(tag, values, first=1):
    return [(step, "scalar", tag, value) for step, value in enumerate(values, first)]


def loaded(base):
    store = Store(base)
    store.refresh()
    store.refresh()
    return store


def points(run, tag):
    return list(zip(run.curves[tag].steps.tolist(), run.curves[tag].values.tolist(), strict=True))


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def insight(state, *arguments):
    command = [sys.executable, "-m", "sporo_insight", *map(str, arguments)]
    environment = os.environ | {"XDG_STATE_HOME": str(state)}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False, timeout=3 * PATIENCE)


@contextlib.contextmanager
def serving(state, base, *options):
    """The address of a real server in the background."""
    started = insight(state, "start", "--summary-base-dir", base, "--port", 0, "--reload-interval", 0.2, *options)
    assert started.returncode == 0, started.stderr
    found = re.search(r"http://127\.0\.0\.1:(\d+)\S*", started.stdout)
    try:
        yield found[0]
    finally:
        insight(state, "stop", "--port", found[1])
    assert [text for log in state.rglob("*.log") if (text := log.read_text())] == []
