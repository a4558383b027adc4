"""Build sporo on a machine with a GPU, test it there, time it beside PyTorch, and write one report.

    python tools/gpu_check.py [build] [tests] [transformer] [resnet50] [resnet50-float32]

With no stage named, all run. Each ends within 8 minutes, needs no network, and rewrites its own part of the report.
"""

import argparse
import collections
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 8 * 60
# The most telling first: if the time runs out, the tables of ops are what is left.
TESTS = [
    "packages/core/tests/core/cuda",
    "tests/test_gpu_training.py",
    "packages/parallel/tests/communication/test_nccl.py",
    "packages/core/tests",
]
SLOW_PATH = "SlowPathWarning"


class Check:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.folder = options, options.folder.resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        sources = [ROOT / "packages" / name / "src" for name in ("core", "nn", "dataset", "parallel")]
        paths = [*sources, self.folder / "site", ROOT / "tools", *filter(None, [os.environ.get("PYTHONPATH")])]
        self.environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        self.environment["SPORO_REAL_GPU"] = "0" if options.rig else "1"
        self.deadline, self.is_interrupted = 0.0, False

    def run(self, *command: Any, **variables: str) -> tuple[int, str]:
        """The exit status and the output. At the stage's deadline, the command and all that it started are ended."""
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            environment = self.environment | variables
            process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log, process_group=0)
            while process.poll() is None and time.monotonic() < self.deadline:
                time.sleep(0.1)
            for ending in (signal.SIGINT, signal.SIGKILL):
                if process.poll() is None:
                    os.killpg(process.pid, ending)
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(5)
            log.seek(0)
            return process.wait(), log.read()

    def interrupt(self, *_: object) -> None:
        """Ctrl-C ends the stage as its deadline would, so the report keeps what is known."""
        self.deadline, self.is_interrupted = 0.0, True

    def build(self) -> tuple[bool, str]:
        import pybind11

        build, given = self.folder / "cmake", (f"-DPython_EXECUTABLE={sys.executable}", "-G", "Ninja")
        for command in (
            ("-S", "packages/core", "-B", build, f"-Dpybind11_DIR={pybind11.get_cmake_dir()}", *given),
            ("--build", build),
            ("--install", build, "--prefix", self.folder / "site"),
        ):
            status, output = self.run("cmake", *command)
            if status:
                return False, _quoted(output)
        status, output = self.run(sys.executable, "-m", "sporo", "info")
        return not status, _quoted(output)

    def tests(self) -> tuple[bool, str]:
        logs = [self.folder / f"tests-{share}.jsonl" for share in range(self.options.jobs)]
        with ThreadPoolExecutor(len(logs)) as pool:
            problems = set(pool.map(self._run_share, range(len(logs)), logs)) - {""}
        results = {name: result for log in logs for name, result in _results(log).items()}
        counts = collections.Counter(outcome for outcome, _ in results.values())
        slow = sum(SLOW_PATH in text for outcome, text in results.values() if outcome == "failed")
        lines = [", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items())) or "No test ran"]
        lines[0] += f". Tests that fell back to a slow path: {slow}."
        for name, (outcome, text) in results.items():
            if outcome in ("failed", "crashed"):
                lines += [f"### {outcome}: `{name}`", _quoted(text)]
        is_fine = counts["passed"] > 0 and counts.keys() <= {"passed", "skipped"} and not problems
        return is_fine, "\n\n".join([*lines, *map(_quoted, problems)])

    def _run_share(self, share: int, log: Path) -> str:
        """After a crash, a new process takes the rest. Gives pytest's output if it could not run them at all."""
        log.write_text("")
        command = sys.executable, "-m", "pytest", "-p", "gpu_check", "--tb=short", "-m", "gpu", "-k", self.options.k
        while True:
            done = sum(outcome != "not run" for outcome, _ in _results(log).values())
            job = json.dumps([str(log), share, self.options.jobs])
            status, output = self.run(*command, *self.options.tests, SPORO_GPU_CHECK=job)
            results = _results(log)
            crashed = [name for name, (outcome, text) in results.items() if outcome == "crashed" and not text]
            for name in crashed:
                _note(log, name, "crashed", output)
            outcomes = [outcome for outcome, _ in results.values()]
            if len(outcomes) - outcomes.count("not run") == done and status not in (0, 5):  # 5: no test was left
                return output
            if "not run" not in outcomes or time.monotonic() > self.deadline:
                return ""

    def benchmark(self, table: str, *precisions: str) -> tuple[bool, str]:
        command = sys.executable, "tools/bench", "--device", "gpu", "--no-install", "--tables", table
        options = "--threads", str(len(os.sched_getaffinity(0))), "--precisions", *precisions
        status, output = self.run(*command, *options, PYTHONWARNINGS="error:cuDNN refuses")
        return not status, output.replace("\n## ", "\n### ")


STAGES: dict[str, Callable[[Check], tuple[bool, str]]] = {
    "build": Check.build,
    "tests": Check.tests,
    "transformer": lambda check: check.benchmark("gpu-transformer", "float32", "mixed"),
    # torch.compile takes too long over this one for both precisions to fit one stage.
    "resnet50": lambda check: check.benchmark("gpu-resnet50", "mixed"),
    "resnet50-float32": lambda check: check.benchmark("gpu-resnet50", "float32"),
}


def _quoted(output: str) -> str:
    return "\n".join(f"    {line}" for line in output.strip().splitlines()[-40:])


def _note(log: Path, name: str, outcome: str, text: str = "") -> None:
    with log.open("a") as file:
        print(json.dumps([name, outcome, text]), file=file)


def _results(log: Path) -> dict[str, tuple[str, str]]:
    """The last that is known of each test."""
    return {name: (outcome, text) for name, outcome, text in map(json.loads, log.read_text().splitlines())}


# In the processes that run tests, this file is a plugin of pytest's.


def _job() -> tuple[Path, int, int]:
    log, share, shares = json.loads(os.environ["SPORO_GPU_CHECK"])
    return Path(log), share, shares


def pytest_collection_finish(session: Any) -> None:
    def rank(item: Any) -> int:
        return next((at for at, path in enumerate(TESTS) if item.nodeid.startswith(path)), 0)

    (log, share, shares), unique = _job(), {item.nodeid: item for item in session.items}
    known = _results(log)
    own = sorted(unique.values(), key=rank)[share::shares]
    session.items = [item for item in own if known.get(item.nodeid, ("not run",))[0] == "not run"]
    for item in session.items:
        _note(log, item.nodeid, "not run")


def pytest_runtest_logstart(nodeid: str) -> None:
    _note(_job()[0], nodeid, "crashed")  # unless a result follows


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        _note(_job()[0], report.nodeid, report.outcome, report.longreprtext)


def pytest_runtest_logfinish(nodeid: str) -> None:
    if "cudaError" in _results(_job()[0])[nodeid][1]:  # such an error spoils the process for all later tests
        os._exit(1)


def _stages(check: Check, names: list[str]) -> Iterator[bool]:
    for name in names:
        print(f"Stage {name}", flush=True)
        start = time.monotonic()
        check.deadline = start + SECONDS - 10
        is_fine, text = STAGES[name](check)
        heading = f"## {name}: {'passed' if is_fine else 'FAILED'}, in {time.monotonic() - start:.0f} s"
        (check.folder / f"{name}.part").write_text(f"{heading}\n\n{text}\n")
        parts = [path.read_text() for each in STAGES if (path := check.folder / f"{each}.part").exists()]
        (check.folder / "report.md").write_text("\n".join(["# sporo on a GPU\n", *parts]))
        print(heading, text, sep="\n", flush=True)
        yield is_fine
        if check.is_interrupted or (name == "build" and not is_fine):
            return


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stages", nargs="*", metavar="stage", help=f"of {', '.join(STAGES)}")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/gpu", help="for the build and report.md")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 12), help="processes that run tests")
    parser.add_argument("--tests", nargs="+", default=TESTS, metavar="PATH", help="where to look for tests")
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="pytest's choice of tests by name")
    parser.add_argument("--rig", action="store_true", help="test on the stand-in for a GPU, which cannot be timed")
    options = parser.parse_args()
    offered = list(STAGES)[: 2 if options.rig else None]
    if unknown := [name for name in options.stages if name not in offered]:
        parser.error(f"{unknown[0]!r} is not one of the stages {', '.join(offered)}")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    check = Check(options)
    signal.signal(signal.SIGINT, check.interrupt)
    is_fine = all(list(_stages(check, [name for name in offered if name in (options.stages or offered)])))
    print(f"The report is {check.folder / 'report.md'}")
    return int(not is_fine)


if __name__ == "__main__":
    sys.exit(main())
