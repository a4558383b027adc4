"""What a worker times. Each function gives a timer, and facts about its first calls."""

import functools
import os
import time
from collections.abc import Callable, Iterable

import numpy as np
from workloads import WEIGHT_DECAY

from sizes.llama import Llama

SMALL = Llama(words=2000, width=256, depth=4, heads=8, shared_heads=4, hidden=688)
DEEP = Llama(words=2000, width=192, depth=30, heads=6, shared_heads=2, hidden=512)
BATCH, RATE = 8, 3e-4
TITLES = {
    "ragged": f"Llama-style training, 4 layers of 256, batch {BATCH}, random lengths from 8 to 128, AdamW",
    "decoder": "A decoder of 30 layers with a cache: a call at a known size, and what it takes more at a new one",
    "imported": "all-MiniLM-L6-v2 from ONNX, batches of 1 to 11 with random lengths from 8 to 128",
}


def lengths(random: np.random.RandomState) -> list[int]:
    """One from each eleventh of 8 to 128, so that any two such lists take about as long."""
    return (8 + 11 * np.arange(11) + random.randint(11, size=11)).tolist()


def mean_time(step: Callable, inputs: Iterable) -> float:
    inputs, start = list(inputs), time.perf_counter()
    for each in inputs:
        step(each)
    return (time.perf_counter() - start) / len(inputs)


def _torch_step(variant: str):
    import torch

    weights = [torch.tensor(each, requires_grad=True) for each in SMALL.weights()]
    rotations, functional = list(map(torch.tensor, SMALL.rotations())), torch.nn.functional
    optimizer = torch.optim.AdamW(weights, RATE, weight_decay=WEIGHT_DECAY, fused=True)
    attention = (
        functools.partial(functional.scaled_dot_product_attention, is_causal=True) if "sdpa" in variant else None
    )

    def forward(tokens):
        logits = SMALL(torch, weights, rotations, tokens[:, :-1], attention=attention)[0]
        return functional.cross_entropy(logits.reshape(-1, SMALL.words), tokens[:, 1:].reshape(-1))

    forward = torch.compile(forward, dynamic=True) if "compiled" in variant else forward

    def step(tokens):
        optimizer.zero_grad()
        loss = forward(torch.tensor(tokens))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, None


def _sporo_step(variant: str):
    import sporo as ms
    from sporo import mint

    weights = [ms.Parameter(ms.Tensor(each), f"w{at}") for at, each in enumerate(SMALL.weights())]
    rotations, optimizer = (
        list(map(ms.Tensor, SMALL.rotations())),
        mint.optim.AdamW(weights, RATE, weight_decay=WEIGHT_DECAY),
    )

    def forward(tokens):
        logits = SMALL(mint, weights, rotations, tokens[:, :-1])[0]
        return mint.nn.functional.cross_entropy(logits.reshape(-1, SMALL.words), tokens[:, 1:].reshape(-1))

    def train(tokens):
        loss, grads = ms.value_and_grad(forward, None, weights)(tokens)
        optimizer(grads)
        return loss

    run = ms.jit(train) if variant == "jit" else train
    return lambda tokens: run(ms.Tensor(tokens)).item(), getattr(run, "cache", None)


def ragged(framework: str, variant: str):
    (step, cache), random = (_sporo_step if framework == "sporo" else _torch_step)(variant), np.random.RandomState(1)

    def batches():
        return [random.randint(SMALL.words, size=(BATCH, length + 1)) for length in lengths(random)]

    start = time.perf_counter()
    losses = [step(tokens % 50) for tokens in batches()]  # with few words the loss falls fast, so a wrong step shows
    first = time.perf_counter() - start
    for _ in range(3):
        mean_time(step, batches())
    facts = {"losses": losses[::2], "first_step": first, "traces": cache.trace_count if cache else 0}
    return lambda: mean_time(step, batches()), facts


def decoder(framework: str, variant: str):
    import sporo as ms
    from sporo import mint, ops

    weights, rotations = list(map(ms.Parameter, DEEP.weights())), list(map(ms.Tensor, DEEP.rotations()))
    run = ms.jit(lambda *inputs: DEEP(mint, weights, rotations, *inputs))
    every = [(batch, length, past) for batch in (2, 3) for length in range(2, 6) for past in range(2, 500)]
    unseen = iter([every[at] for at in np.random.RandomState(1).permutation(len(every))])

    def timer():
        batch, length, past = next(unseen)
        shape = batch, DEEP.shared_heads, past, DEEP.head_width
        inputs = ops.ones((batch, length), ms.int64), [[ops.ones(shape), ops.ones(shape)] for _ in range(DEEP.depth)]
        new, known = (mean_time(lambda each: run(*each), [inputs]) for _ in range(2))
        return new - known if variant == "extra" else known  # as a pair, since sizes differ far more

    for _ in range(20):
        timer()
    return timer, {"traces": run.cache.trace_count}


def imported(framework: str, variant: str):
    path, random, cache = os.environ["BENCH_MODEL"], np.random.RandomState(1), None
    if framework == "sporo":
        import sporo as ms

        network = ms.nn.GraphCell(ms.load(path))
        ms.set_context(mode=ms.GRAPH_MODE)
        cache = network._compiled.cache

        def run(feeds):
            return network(*map(ms.Tensor, feeds.values())).asnumpy()
    else:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
        session = onnxruntime.InferenceSession(path, options)

        def run(feeds):
            return session.run(None, feeds)[0]

    def batches():
        for batch, length in zip([6, 11, 1, 8, 3, 10, 5, 2, 9, 4, 7], lengths(random), strict=True):
            tokens = random.randint(1000, 30_000, size=(batch, length)).astype(np.int64)
            mask = (np.arange(length) < random.randint(length // 2, length + 1, size=(batch, 1))).astype(np.int64)
            yield {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}

    start = time.perf_counter()
    sizes = [float(np.abs(run(feeds)).mean()) for feeds in batches()]
    facts = {
        "losses": sizes[::2],
        "first_step": time.perf_counter() - start,
        "traces": cache.trace_count if cache else 0,
    }
    return lambda: mean_time(run, batches()), facts
