"""Time sporo beside PyTorch, JAX and MindSpore. Exits with 1 if a run of sporo fails or its results disagree."""

import argparse
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

import pipelines
import report
from every_op import table as every_op
from frameworks import FRAMEWORKS, Unavailable, interpreter, run
from race import WORKER, Entry, race
from sizes.tasks import TITLES as SIZES
from tokens import table as tokens
from workloads import GPU_WORKLOADS, LOOSE_TOLERANCE, WORKLOADS, tiny_ops

PEERS = [name for name in FRAMEWORKS if name != "sporo"]
TABLES = [*WORKLOADS, "ops", "every-op", "sizes", "tokens", "data", "model", "startup"]
BESIDE_TORCH = ["ops", "every-op"]
PRECISIONS = ["float32", "mixed"]
MIXED_ROWS = {  # on a CPU
    "sporo": {"sporo O2, float16": ("jit, mixed float16",), "sporo O2, bfloat16": ("jit, mixed",)},
    "torch": {
        "PyTorch, bfloat16": tuple(
            f"{mode}{layout}, mixed" for mode in ("eager", "compiled") for layout in ("", ", channels-last")
        )
    },
}


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.names = ["sporo", *options.peers]
        self.peak: float | None = None  # FLOP/s of the fastest framework in the matmul table
        self.pythons, self.install_errors = {}, {}
        for name in self.names:
            print(f"Preparing {name}", file=sys.stderr)
            try:
                environments = None if options.no_install else options.envs.absolute()
                self.pythons[name] = dict(options.python).get(name) or interpreter(name, environments)
            except Unavailable as error:
                self.install_errors[name] = f"could not be installed: {error}"

    def entry(self, name: str, row: str, variant: str, *arguments: str) -> Entry:
        command = [self.pythons.get(name, ""), *arguments]
        return Entry(name, row, variant, command, error=self.install_errors.get(name, ""))

    def worker_entry(self, name: str, row: str, task: str, variant: str) -> Entry:
        launcher = ["-m", "sporo", "run"] if name == "sporo" else []
        arguments = [WORKER, FRAMEWORKS[name].module, task, variant, str(self.options.threads)]
        return self.entry(name, row, variant, *launcher, *arguments)

    def training(self, task: str, *conditions: str) -> list[Entry]:
        workload = (WORKLOADS | GPU_WORKLOADS)[task]
        has_images = len(workload.input_shape) >= 4

        def entries_of(rows: dict[str, dict[str, tuple[str, ...]]]) -> list[Entry]:
            return [
                self.worker_entry(name, row, task, ", ".join([variant, *conditions]))
                for name in self.names
                for row, variants in rows.get(name, {}).items()
                for variant in variants
                if suits(variant, has_images, self.options)
            ]

        plain = entries_of({name: framework.rows for name, framework in FRAMEWORKS.items()})
        mixed = entries_of(MIXED_ROWS) if "mixed" in self.options.precisions and not conditions else []
        race(entries := plain + mixed, self.options.rounds, self.options.seconds)
        verdict = report.check_losses(plain, max(workload.loss_tolerance, LOOSE_TOLERANCE * bool(conditions)))
        if mixed:
            report.check_losses(entries, tolerance := max(workload.loss_tolerance, LOOSE_TOLERANCE))
            verdict += f" In halves, the limit is {tolerance:.0%}.\n\n{report.mixed_ratios(plain, mixed)}"
        if task == "matmul":
            self.peak = max((workload.flops / entry.median for entry in entries if not entry.error), default=None)
        ranking = report.ranking(entries, report.step_columns(workload.flops, self.peak))
        show(", ".join([workload.title, *conditions]), ranking, verdict, report.failures(entries))
        return entries

    def on_gpu(self, task: str) -> list[Entry]:
        full = self.training(task, "gpu") if "float32" in self.options.precisions else []
        mixed = self.training(task, "gpu", "mixed") if "mixed" in self.options.precisions else []
        print(f"\n{report.gpu_ratios(full, mixed)}", flush=True)
        return full + mixed

    def ops(self) -> list[Entry]:
        pairs = {
            f"{op}, {variant}": [self.worker_entry(name, name, f"op {op}", variant) for name in ("sporo", "torch")]
            for variant in ("plain", "recording")
            for op in tiny_ops()
        }
        entries = [entry for pair in pairs.values() for entry in pair]
        race(entries, self.options.rounds, self.options.seconds / 5)
        show("One op on a tiny tensor, without and with gradients", report.overhead(pairs), report.failures(entries))
        return entries

    def every_op(self) -> list[Entry]:
        outcome = self.entry("sporo", "sporo", "every op")
        try:
            if "torch" in self.install_errors:
                raise Unavailable(f"PyTorch {self.install_errors['torch']}")
            results, facts = every_op.measure(self.options, self.pythons["torch"])
        except Unavailable as error:
            show("Every op", f"Not timed: {error}")
            return []
        if self.options.csv:
            every_op.write_csv(results, self.options.csv)
        show("Every op", *every_op.paragraphs(results, facts, self.options))
        if "error" in facts or any(result["status"] in ("disagrees", "fails") for result in results):
            outcome.error = "an op fails or disagrees"
        return [outcome]

    def sizes(self) -> list[Entry]:
        rows = [("sporo", "sporo", "jit"), ("sporo", "sporo PyNative", "PyNative")]
        rows += [("torch", "PyTorch eager", how) for how in ("eager", "eager, sdpa")]
        rows += [("torch", "PyTorch compiled", "compiled, sdpa")]
        ragged = [self.worker_entry(name, row, "sizes ragged", how) for name, row, how in rows if name in self.names]
        self.streams(SIZES["ragged"], ragged)

        calls = {"known": "a known size", "extra": "more at a new size"}
        decoder = [self.worker_entry("sporo", row, "sizes decoder", variant) for variant, row in calls.items()]
        race(decoder, self.options.rounds, self.options.seconds)
        times = [[each.row, *[cell(each) for cell in report.TIMES.values()]] for each in decoder if not each.error]
        show(SIZES["decoder"], report.table(["call", *report.TIMES], times), report.failures(decoder))

        try:
            from huggingface_hub import hf_hub_download

            os.environ["BENCH_MODEL"] = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        except (ImportError, OSError) as error:
            show(SIZES["imported"], f"Not timed, since the model could not be fetched: {error}")
            return ragged + decoder
        command = [sys.executable, WORKER, "on_onnxruntime", "sizes imported", "", str(self.options.threads)]
        imported = [
            self.worker_entry("sporo", "sporo", "sizes imported", "jit"),
            Entry(*["onnxruntime"] * 2, "", command),
        ]
        self.streams(SIZES["imported"], imported)
        return ragged + decoder + imported

    def streams(self, title: str, entries: list[Entry]) -> None:
        race(entries, self.options.rounds, 4 * self.options.seconds)
        verdict = report.check_losses(entries, 1e-3)
        show(title, report.ranking(entries, report.STREAMS), verdict, report.failures(entries))

    def tokens(self) -> list[Entry]:
        everyone = []
        for model in self.options.models:
            for title, paragraphs, entries in tokens.tables(model, self.options, self.worker_entry):
                show(title, *paragraphs)
                everyone += entries
        return everyone

    def data(self) -> list[Entry]:
        names, everyone = [name for name in self.names if name != "jax"], []
        with pipelines.files():
            for task, title in pipelines.TITLES.items():
                entries = [self.worker_entry(n, FRAMEWORKS[n].title, f"data {task}", "default pool") for n in names]
                race(entries, self.options.rounds, self.options.seconds)
                show(title, report.ranking(entries, report.RATES), report.failures(entries))
                everyone += entries
        return everyone

    def model(self) -> list[Entry]:
        bare, fed = (
            self.worker_entry("sporo", row, task, "graph") for row, task in (("step", "lenet"), ("Model", "model"))
        )
        with pipelines.files():
            race([bare, fed], self.options.rounds, self.options.seconds)
        share = "" if bare.error or fed.error else f"It keeps {bare.median / fed.median:.0%} of the bare step's speed."
        show(
            "Model.train of LeNet-5 over MNIST files",
            report.ranking([bare, fed], report.TIMES),
            share,
            report.failures([bare, fed]),
        )
        return [bare, fed]

    def startup(self) -> list[Entry]:
        entries = [
            self.entry(name, FRAMEWORKS[name].title, "", "-c", FRAMEWORKS[name].first_result) for name in self.names
        ]
        for _ in range(self.options.rounds + 1):
            for entry in [entry for entry in entries if not entry.error]:
                start = time.perf_counter()
                try:
                    run(entry.command)
                except Unavailable as error:
                    entry.error = str(error)
                entry.times.append(time.perf_counter() - start)
        for entry in entries:
            del entry.times[:1]  # that round filled the file cache
        show("Import plus a first result", report.ranking(entries, report.TIMES), report.failures(entries))
        return entries


def suits(variant: str, has_images: bool, options: argparse.Namespace) -> bool:
    """A GPU gets images only with channels last, as its tensor cores want them: each variant takes long to compile."""
    if any(text in variant for text in options.skip):
        return False
    if options.device == "gpu":
        return ("channels-last" in variant) == has_images or not variant.startswith(("eager", "compiled"))
    return "CUDA graphs" not in variant and (has_images or "channels-last" not in variant)


def show(title: str, *paragraphs: str) -> None:
    print(f"\n## {title}", *filter(None, paragraphs), sep="\n\n", flush=True)


def limit_threads(count: int, pins: bool) -> None:
    """Give every process that starts from here on the same cores, and the same settings."""
    if pins:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    os.environ.update(OMP_NUM_THREADS=str(count), MKL_NUM_THREADS=str(count), OPENBLAS_NUM_THREADS=str(count))
    # Without these, glibc hands large blocks back after each step, and frameworks that use malloc pay in page faults.
    os.environ.update(MALLOC_MMAP_THRESHOLD_=str(2**25), MALLOC_TRIM_THRESHOLD_=str(2**32))
    os.environ["JAX_PLATFORMS"] = "cpu"


def peer_python(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if name not in PEERS or not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"{text!r} must be one of {', '.join(PEERS)}, then = and the path of a Python")
    return name, str(Path(path).absolute())


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/bench", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu", help="where they run (default: cpu)")
    parser.add_argument("--tables", nargs="+", choices=[*TABLES, *GPU_WORKLOADS], help="what to time (default: all)")
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="against whom (default: all)")
    parser.add_argument("--threads", type=int, default=2, help="cores and threads for each (default: 2)")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each (default: 7)")
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a turn (default: 0.5)")
    parser.add_argument("--envs", type=Path, default=Path("build/peers"), help="where the peers' environments are kept")
    parser.add_argument(
        "--no-install", action="store_true", help="use the peers that this Python has; needs no network"
    )
    parser.add_argument(
        "--precisions", nargs="+", choices=PRECISIONS, help="of steps (default: float32, and on a GPU both)"
    )
    parser.add_argument("--instruction-set", help="hold sporo to one, such as avx2")
    parser.add_argument("--skip", nargs="+", default=[], metavar="TEXT", help="leave out the variants that hold it")
    parser.add_argument(
        "--python",
        type=peer_python,
        action="append",
        default=[],
        metavar="PEER=PATH",
        help="a Python that has the peer",
    )
    every_op.add_options(parser)
    tokens.add_options(parser)
    options = parser.parse_args()
    on_gpu = options.device == "gpu"
    options.precisions = options.precisions or PRECISIONS[: 1 + on_gpu]
    trained = [name for name, workload in (WORKLOADS | GPU_WORKLOADS).items() if workload.optimizer]
    tables, peers = (trained, ["torch"]) if on_gpu else (TABLES, PEERS)
    options.tables = options.tables or (list(GPU_WORKLOADS) if on_gpu else TABLES)
    if options.peers is None:
        options.peers = ["torch"] if set(options.tables) <= {*BESIDE_TORCH, "sizes", "tokens"} else peers
    if others := [name for name in (*options.tables, *options.peers) if name not in (*tables, *peers)]:
        parser.error(f"{others[0]} is not timed with --device {options.device}")
    if sys.platform != "linux":
        parser.error("only Linux can hold every framework to the same cores")
    if not 1 <= options.threads <= len(os.sched_getaffinity(0)):
        parser.error(f"--threads must be between 1 and {len(os.sched_getaffinity(0))}, the cores available")
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds must be positive")
    if set(options.tables) & set(BESIDE_TORCH) and "torch" not in options.peers:
        parser.error("the tables of ops compare with PyTorch: add torch to --peers, or choose --tables")
    if options.instruction_set and "every-op" in options.tables:
        parser.error("--instruction-set does not reach the every-op table: choose others with --tables")
    if options.clock == "cpu" and (options.threads, options.tables) != (1, ["every-op"]):
        parser.error("--clock cpu is the time of one thread: it needs --tables every-op --threads 1")
    return options


def main() -> int:
    options = parse_options()
    bench = Bench(options)
    limit_threads(options.threads, pins=options.clock == "wall")
    os.environ["BENCH_INSTRUCTION_SET"] = options.instruction_set or ""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    rounds = f", medians of {options.rounds} rounds" * (options.tables != ["every-op"])
    print(f"{model[1] if model else platform.machine()}, {options.threads} threads{rounds}")
    if options.instruction_set:
        print(f"sporo is held to {options.instruction_set}.")
    if options.device == "gpu":
        subprocess.run([sys.executable, "-m", "sporo", "info"], check=False)  # it names the card
    entries = []
    for table in sorted(options.tables, key=[*TABLES, *GPU_WORKLOADS].index):
        if options.device == "gpu":
            entries += bench.on_gpu(table)
        else:
            entries += bench.training(table) if table in WORKLOADS else getattr(bench, table.replace("-", "_"))()
    return int(any(entry.error for entry in entries if entry.framework == "sporo"))


sys.exit(main())
