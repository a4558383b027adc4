"""Time the dashboard and the collector. Needs sporo, playwright and Chromium, on Linux.

python tools/bench_dashboard.py curves [--tensorboard PATH]   # 50 runs of 100,000 points, until the browser shows them
python tools/bench_dashboard.py reader                        # reading those runs: as arrays, or by the libraries
python tools/bench_dashboard.py graph                         # ResNet-50, from the click until its graph shows
python tools/bench_dashboard.py collector [--data DIR]        # the LeNet example, with and without
"""

import argparse
import contextlib
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from tensorboardX.proto import event_pb2

from sporo_insight._events.encoding import payloads
from sporo_insight._events.framing import FOOTER, HEADER, declared_size, framed, payload_at
from sporo_insight._events.items import Item
from sporo_insight._events.writer import first_payload
from sporo_insight._runs.tail import Tail

ROOT = Path(__file__).resolve().parents[1]
RUNS, POINTS = 50, 100_000
QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]
OUR_LINES = "document.querySelectorAll('.js-line').length"
THEIR_QUERY = "?forceSVG=true&smoothing=0"  # one path for each run, as on our page
THEIR_LINES = """Math.max(0, ...[...document.querySelectorAll('line-chart')]
    .map(chart => chart.querySelectorAll('.series-view path').length))"""
TIMED_EXAMPLE = """
import runpy, sys, time
import sporo, sporo.dataset.transforms, sporo.dataset.vision, sporo.train
_, side, threads, *sys.argv = sys.argv
if int(threads):
    sporo.set_context(runtime_num_threads=int(threads))
if side == "without":
    sporo.train.SummaryCollector = lambda folder: sporo.train.Callback()
clocks = time.perf_counter, time.thread_time, time.process_time
before = [clock() for clock in clocks]
runpy.run_path(sys.argv[0], run_name="__main__")
print(*(clock() - began for clock, began in zip(clocks, before)))
"""


def write_runs(base):
    for number in range(RUNS):
        noise = np.random.default_rng(number).normal(0, 0.05, POINTS)
        values = (np.exp(-np.arange(POINTS) / (10_000 + 500 * number)) + noise).tolist()
        began = 1.7e9 + number
        events = (payloads(began + step, step, Item("scalar", "loss", value))[0] for step, value in enumerate(values))
        (base / f"run-{number:02}").mkdir(parents=True)
        path = base / f"run-{number:02}/events.out.tfevents.{began:.0f}.bench"
        path.write_bytes(framed(first_payload(began)) + b"".join(map(framed, events)))


@contextlib.contextmanager
def new_page():
    """In a browser with nothing cached."""
    with sync_playwright() as playwright:
        flags = [f"--disable-{name}" for name in QUIET]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


@contextlib.contextmanager
def server(command):
    """Its address once it accepts connections, and its process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], **quiet) as process:
        try:
            while True:
                with socket.socket() as client:
                    if not client.connect_ex(("127.0.0.1", port)):
                        break
                if process.poll() is not None:
                    sys.exit(f"{command[0]} ended with status {process.returncode}.")
                time.sleep(0.01)
            yield f"http://127.0.0.1:{port}/", process.pid
        finally:
            process.terminate()


def insight(base):
    return [sys.executable, "-m", "sporo_insight", "start", "--foreground", "--summary-base-dir", base]


def peak_megabytes(process):
    """Of a process and its children."""
    own = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024 / 1e6
    children = [each for path in Path(f"/proc/{process}/task").glob("*/children") for each in path.read_text().split()]
    return own + sum(map(peak_megabytes, children))


def time_curves(command, query, lines):
    """Seconds from the command to the first curve and to all; and from opening a page again to its first curve."""

    def until(count):
        reloaded = time.perf_counter()
        while page.evaluate(lines) < count:
            if time.perf_counter() > began + 120:
                sys.exit(f"{command[0]} did not show {count} curves in two minutes.")
            if time.perf_counter() > reloaded + 1:  # TensorBoard's page would only look again after 30 s
                page.evaluate("document.querySelector('app-header-reload button')?.click()")
                reloaded = time.perf_counter()
            page.wait_for_timeout(50)
        return time.perf_counter() - began

    with new_page() as page:
        began = time.perf_counter()
        with server(command) as (address, process):
            page.goto(address + query, wait_until="commit")
            first, every, browser = until(1), until(RUNS), page.context.browser
            page.close()
            page = browser.new_page(viewport={"width": 1280, "height": 800})
            began = time.perf_counter()
            page.goto(address + query, wait_until="commit")
            return first, every, until(1), peak_megabytes(process)


def curves(arguments, base):
    write_runs(base)
    query = "?" + "&".join(f"runs=run-{number:02}" for number in range(RUNS))
    entries = {"insight": (insight(base), query, OUR_LINES)}
    if arguments.tensorboard:
        entries["TensorBoard"] = ([arguments.tensorboard, "--logdir", base], THEIR_QUERY, THEIR_LINES)
    print("| server | command to first curve | to all 50 | a new page, later | peak memory |\n" + "| --- " * 5 + "|")
    for name, entry in entries.items():
        *seconds, memory = np.median([time_curves(*entry) for _ in range(arguments.rounds)], axis=0)
        print(f"| {name} | {' | '.join(f'{each:.1f} s' for each in seconds)} | {memory:.0f} MB |", flush=True)


def graph(arguments, base):
    sys.path.append(str(ROOT / "tools/bench"))
    ms = sys.modules["mindspore"] = import_module("sporo")
    sys.modules["mindspore.experimental"] = import_module("sporo.experimental")
    ms.set_context(mode=ms.GRAPH_MODE)
    network = import_module("on_mindspore").sequence(import_module("networks").resnet50())
    model = ms.Model(network, ms.nn.CrossEntropyLoss(), ms.nn.Momentum(network.trainable_params(), 0.1, 0.9))
    batch = np.ones((2, 3, 224, 224), np.float32), np.zeros(2, np.int32)
    model.train(1, [batch], callbacks=[ms.SummaryCollector(base / "resnet50")])
    times = []
    for _ in range(arguments.rounds):
        with server(insight(base)) as (address, _), new_page() as page:
            page.goto(address + "?page=images")
            page.wait_for_selector(".picture")
            clicks = {"#to-graph": ".node.cell", "text=Compiled program": "button[title=backward]"}
            for target, result in clicks.items():
                began = time.perf_counter()
                page.click(target)
                page.wait_for_selector(result)
                times.append(time.perf_counter() - began)
    print(f"model: {statistics.median(times[::2]):.2f} s, compiled program: {statistics.median(times[1::2]):.2f} s")


def collector(arguments, base):
    """The two sides take turns, each in a new process, so that both pay for compiling and one for the import."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(base / "bytecode")}
    example = [ROOT / "examples/lenet.py", "--data", arguments.data, "--epochs", arguments.epochs, "--summary", base]

    def seconds(side):
        command = [sys.executable, "-c", TIMED_EXAMPLE, side, arguments.threads, *example]
        output = subprocess.check_output([*map(str, command)], env=environment, text=True)
        return [*map(float, output.splitlines()[-1].split())]

    seconds("with")  # writes the bytecode, as an install does
    rounds, deadline = [], time.monotonic() + arguments.seconds
    while time.monotonic() < deadline:
        times = {side: seconds(side) for side in ("without", "with")[:: (-1) ** len(rounds)]}
        rounds.append([times["without"], times["with"]])
    print(f"{len(rounds)} rounds\n| clock | best without | best with | cost | quartiles of the cost in a round |")
    print("| --- " * 5 + "|")
    for name, (plain, collected) in zip(("wall", "training thread", "process"), np.transpose(rounds), strict=True):
        quartiles = ", ".join(f"{each:+.1%}" for each in np.percentile(collected / plain - 1, [25, 50, 75]))
        best = f"{plain.min():.3f} s | {collected.min():.3f} s | {collected.min() / plain.min() - 1:+.1%}"
        print(f"| {name} | {best} | {quartiles} |")


def by_records(path, decodes):
    """The payloads of a sound file, each checked by google_crc32c and perhaps parsed by protobuf."""
    data, at, found = path.read_bytes(), 0, []
    while at < len(data):
        size = declared_size(data, at)
        payload = payload_at(data, at, size)
        found.append(event_pb2.Event.FromString(payload).summary.value[0:1] if decodes else payload)
        at += HEADER + size + FOOTER
    return found


def as_arrays(base, path):
    tail = Tail(base, path)
    tail.look()
    return list(tail.read_new())


def reader(arguments, base):
    write_runs(base)
    ways = {
        "as arrays: checked and decoded": lambda path: as_arrays(base.resolve(), path),
        "by the libraries: only checked": lambda path: by_records(path, decodes=False),
        "by the libraries: checked and decoded": lambda path: by_records(path, decodes=True),
    }
    seconds = {name: [] for name in ways}
    for _ in range(arguments.rounds):
        for name, read in ways.items():
            began = time.process_time()
            for path in base.glob("*/*"):
                read(path)
            seconds[name].append(time.process_time() - began)
    for name, found in seconds.items():
        print(f"{name}: {statistics.median(found):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["curves", "reader", "graph", "collector"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tensorboard", help="the tensorboard command, from an environment of its own")
    parser.add_argument("--data", type=Path, default=ROOT / "examples/data")
    parser.add_argument("--epochs", type=int, default=100, help="of the LeNet example; 100 take over 10 s")
    parser.add_argument("--threads", type=int, default=1, help="0 leaves the choice to sporo")
    parser.add_argument("--seconds", type=float, default=300, help="how long to go on timing the collector")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        globals()[arguments.what](arguments, Path(folder, "runs"))


if __name__ == "__main__":
    main()
