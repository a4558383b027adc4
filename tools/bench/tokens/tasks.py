"""What a worker times: the seconds for a token that is written or read, with the error and the memory of doing so."""

import ctypes
import json
import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

PROMPT, WRITTEN = 128, 64
LONG = 192  # more lengths than jit keeps Programs for, so each is new to it, as in a conversation
EXAMPLES = Path(__file__).parents[3] / "examples"


class Model(NamedTuple):
    step: Callable  # from a list of ids, the cache and whether only the last counts, to logits and the new cache
    weights: int  # bytes


def _sporo_model(folder: Path, variant: str) -> Model:
    import sporo as ms
    from sporo._core.extension import packed_form

    sys.path.append(str(EXAMPLES))
    is_gpt2 = json.loads((folder / "config.json").read_bytes())["model_type"] == "gpt2"
    weights = variant.split(", ")[0]
    dtype = ms.float32 if "float32" in variant else ms.bfloat16
    net = import_module("tokens.gpt2" if is_gpt2 else "llama").load(folder, dtype)
    if weights.startswith("int"):
        ms.nn.quantize(net, weights)
    ms.set_context(mode=ms.GRAPH_MODE if "jit" in variant else ms.PYNATIVE_MODE)

    def step(ids, cache, only_last):
        logits, cache = net(ms.Tensor([ids]), cache, only_last)
        return logits.asnumpy()[0], cache

    forms = [(weight, packed_form(weight)) for weight in net.get_parameters()]
    return Model(step, sum(form.words.nbytes + form.scales.nbytes if form else each.nbytes for each, form in forms))


def _torch_model(folder: Path, variant: str) -> Model:
    import torch
    from transformers import AutoModelForCausalLM

    attention = "sdpa" if "sdpa" in variant else "eager"
    net = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16, attn_implementation=attention)

    @torch.inference_mode()
    def step(ids, cache, only_last):
        output = net(torch.tensor([ids]), past_key_values=cache, use_cache=True, logits_to_keep=int(only_last))
        return output.logits[0].float().numpy(), output.past_key_values

    return Model(step, sum(weight.nbytes for weight in net.parameters()))


def _write(model: Model, passage: list[int], count: int) -> float:
    """As llama-bench does, start with an empty cache. Unlike it, also choose each token."""
    token, cache, start = passage[0], None, time.perf_counter()
    for _ in range(count):
        logits, cache = model.step([token], cache, True)
        token = int(logits[-1].argmax())
    return (time.perf_counter() - start) / count


def _read(model: Model, passage: list[int]) -> float:
    start = time.perf_counter()
    model.step(passage[:PROMPT], None, True)
    return (time.perf_counter() - start) / PROMPT


def _log_probabilities(model: Model, passage: list[int], task: str) -> np.ndarray:
    """Those of the prompt, or of the tokens after it, which are fed one by one. The two take different kernels."""
    logits, cache = model.step(passage[:PROMPT], None, task == "write")
    if task == "write":
        rows = []
        for token in passage[PROMPT:]:
            row, cache = model.step([token], cache, True)
            rows.append(row)
        logits = np.concatenate(rows)
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def divergence(expected: np.ndarray, found: np.ndarray) -> float:
    """The mean over the rows of KL(expected || found), in nats."""
    return float((np.exp(expected) * (expected - found)).sum(-1, dtype=np.float64).mean())


def prepared(framework: str, task: str, variant: str, memory: Callable[[str], int]) -> tuple[Callable, dict[str, Any]]:
    """`task` is "write" or "read". The variant "reference" stores what the others are compared with."""
    scratch = Path(os.environ["BENCH_FILES"])
    passages, folder = np.load(scratch / "passages.npy").tolist(), Path(os.environ["BENCH_MODEL"])
    stored = [scratch / f"{task}-{number}.npy" for number in range(len(passages))]
    if variant == "reference":
        model = _sporo_model(folder, "float32")
        for path, passage in zip(stored, passages, strict=True):
            np.save(path, _log_probabilities(model, passage, task))
        return lambda: 0.0, {}

    model = (_sporo_model if framework == "sporo" else _torch_model)(folder, variant)
    count = LONG if f"{LONG} tokens" in variant else WRITTEN

    def timer():
        return _write(model, passages[0], count) if task == "write" else _read(model, passages[0])

    ctypes.CDLL(None).malloc_trim(0)  # the benchmark tells malloc to keep what loading has freed
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    facts = {"first_step": timer() * (count if task == "write" else PROMPT), "weights": model.weights}
    timer()
    facts["memory"] = memory("VmHWM")
    if count == WRITTEN:
        pairs = zip(stored, passages, strict=True)
        errors = [divergence(np.load(path), _log_probabilities(model, passage, task)) for path, passage in pairs]
        facts["divergence"] = np.mean(errors)
    return timer, facts
