"""The tables of one model: llama.cpp in each format, and then everyone at writing and at reading."""

import argparse
import hashlib
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import report
from frameworks import Unavailable
from race import WORKER, Entry, race

from tokens import llama_cpp
from tokens.tasks import LONG, PROMPT, WRITTEN

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
TASKS = {"write": f"writing {WRITTEN} tokens", "read": f"reading a prompt of {PROMPT}"}
WEIGHTS = ["bfloat16", "int8", "int4"]
TEXT, PASSAGES = Path(__file__).parents[3] / "docs/architecture.md", 4
FINALISTS = 2  # of llama.cpp's formats and modes, so many race with the others
BROKEN = 1.0  # nats; a model that is this far from float32 is not the same model


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the table of tokens")
    group.add_argument("--models", nargs="+", default=MODELS, help="hub names or folders (default: SmolLM2 and GPT-2)")
    group.add_argument("--llama-cpp", type=Path, metavar="FOLDER", help="where llama-bench is (default: on the PATH)")


def _fetched(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model).absolute()
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model, allow_patterns=["config.json", "tokenizer.json", "model*.safetensors*"]))


def _passages(folder: Path) -> np.ndarray:
    """Stretches of the page's prose, spread evenly over it."""
    from tokenizers import Tokenizer

    paragraphs = [" ".join(each.split()) for each in TEXT.read_text("utf-8").split("\n\n") if each[:1].isalpha()]
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from tokenizers 1.0 on
    ids = np.ravel(tokenizer.encode("\n\n".join(paragraphs)).ids).astype(np.int64)
    return np.stack([part[: PROMPT + WRITTEN] for part in np.array_split(ids, PASSAGES)])


def _screened(folder: Path, options: argparse.Namespace) -> dict[str, dict[str, float]]:
    """The seconds for a token of each of llama.cpp's formats and attention modes, by task."""
    program = shutil.which("llama-bench", path=options.llama_cpp)
    if program is None:
        raise Unavailable("there is no llama-bench; name its folder with --llama-cpp")
    program, store = Path(program).absolute(), options.envs.absolute() / "gguf"
    store /= hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    os.environ.update(BENCH_LLAMA=str(program), BENCH_GGUF=str(store))
    files, times = llama_cpp.files_of(folder, program.parent, store), {}
    for (kind, file), flash in itertools.product(files.items(), (False, True)):
        variant = f"{kind}, flash attention" if flash else kind
        if not any(text in variant for text in options.skip):
            times[variant] = {task: llama_cpp.measure(program, file, task, flash, 3)[0] for task in TASKS}
    return times


def _variants(task: str, options: argparse.Namespace) -> list[tuple[str, str, str]]:
    """The framework, the row and the variant of each entry but llama.cpp's."""
    rows = [("sporo", f"sporo {weights}", f"{weights}, jit") for weights in WEIGHTS]
    if task == "write":
        rows += [(name, f"{row}, new lengths", f"{variant}, {LONG} tokens") for name, row, variant in rows]
    rows += [("sporo", "sporo PyNative", "bfloat16, PyNative")]
    rows += [("torch", "PyTorch eager", f"bfloat16, {how}") for how in ("eager", "sdpa") if "torch" in options.peers]
    return [each for each in rows if not any(text in each[2] for text in options.skip)]


def ranking(entries: list[Entry]) -> str:
    best = report.fastest_variants(entries)
    peers = {entry.row: entry.median for entry in best}

    def ratio(peer: str) -> Callable[[Entry], str]:
        return lambda entry: f"{peers[peer] / entry.median:.2f}x" if peer in peers else ""

    columns: report.Columns = {
        "framework": lambda entry: entry.row,
        "version": lambda entry: entry.version,
        "variant": lambda entry: entry.variant,
        "tokens a second": report.RATES["rows a second"],
        "range": report.RATES["range"],
        "/ llama.cpp's": ratio("llama.cpp"),
        "/ PyTorch's": ratio("PyTorch eager"),
        "KL, nats": lambda entry: "" if entry.divergence is None else f"{entry.divergence:.4f}",
        "first run, s": lambda entry: f"{entry.first_step:.2f}" if entry.first_step else "",
        "weights, MB": lambda entry: f"{entry.weights / 1e6:.0f}",
        "resident above them, MB": lambda entry: f"{(entry.memory - entry.weights) / 1e6:.0f}" if entry.memory else "",
    }
    return report.table(list(columns), [[cell(entry) for cell in columns.values()] for entry in best])


def tables(
    model: str, options: argparse.Namespace, entry_of: Callable[..., Entry]
) -> Iterator[tuple[str, list[str], list[Entry]]]:
    """The title, the paragraphs and the entries of each table."""
    try:
        folder = _fetched(model)
        passages = _passages(folder)
    except (ImportError, OSError) as error:
        yield model, [f"Not timed, since the model could not be fetched: {error}"], []
        return
    try:
        screened = _screened(folder, options)
        rows = [[variant, *(f"{1 / each:,.0f}" for each in times.values())] for variant, times in screened.items()]
        outcome = report.table(["format", *TASKS.values()], rows)
    except (ImportError, Unavailable) as error:
        screened, outcome = {}, f"Not timed: {error}"
    yield f"{model} in llama.cpp, tokens a second", [outcome], []

    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(BENCH_FILES=scratch, BENCH_MODEL=str(folder))
        np.save(Path(scratch, "passages.npy"), passages)
        for task, title in TASKS.items():
            reference = entry_of("sporo", "sporo float32", f"tokens {task}", "reference")
            race([reference], 0, 0)
            entries = [
                entry_of(name, row, f"tokens {task}", variant) for name, row, variant in _variants(task, options)
            ]
            for _, variant in sorted((times[task], variant) for variant, times in screened.items())[:FINALISTS]:
                command = [sys.executable, WORKER, "tokens.llama_cpp", f"tokens {task}", variant, str(options.threads)]
                entries.append(Entry("llama.cpp", "llama.cpp", variant, command))
            race(entries, options.rounds, options.seconds)
            for entry in entries:
                if entry.divergence is not None and not entry.divergence < BROKEN:
                    entry.error = f"its KL divergence from float32 is {entry.divergence:.2f}"
            everyone = [reference, *entries]
            yield f"{model}, {title}", [ranking(entries), report.failures(everyone)], everyone
