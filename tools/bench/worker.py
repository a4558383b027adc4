"""One framework on one task, in a process of its own.

It replies with a line of JSON once it is ready. Then, for each duration that it reads, it works about that long and
replies with the seconds for one step, op or row.
"""

import ctypes
import itertools
import json
import os
import re
import statistics
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pipelines
import sizes.tasks
import tokens.tasks
from workloads import BATCH_COUNT, GPU_WORKLOADS, WORKLOADS

CHECKED_STEPS = 5
STEPS_BETWEEN_WAITS = 2 * BATCH_COUNT  # lets a framework that dispatches ahead do so


def step_timer(trainer):
    positions = itertools.cycle(range(BATCH_COUNT))

    def timer(steps):
        start = time.perf_counter()
        for position in itertools.islice(positions, steps):
            result = trainer.step(position)
        trainer.fetch(result)
        trainer.wait()
        return (time.perf_counter() - start) / steps

    timer(1)
    steps = max(1, min(STEPS_BETWEEN_WAITS, int(0.2 / timer(1))))
    return lambda: timer(steps)


def memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def prepared(framework, workload, variant):
    """A timer, and what the first steps gave and cost."""
    layers, batches = workload.network(), workload.batches()
    # malloc keeps what drawing the weights freed, and a framework that reused it would seem to need that much less.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before = memory("VmRSS")
    trainer = framework.trainer(workload, layers, batches, variant)

    def checked():
        # On one batch the loss falls fast, so a wrong gradient or update shows. An inference gives its mean size.
        return float(np.abs(trainer.fetch(trainer.step(0))).mean())

    start = time.perf_counter()
    losses = [checked()]
    first_step = time.perf_counter() - start
    losses += [checked() for _ in range(CHECKED_STEPS - 1 if workload.optimizer else 0)]
    timer = step_timer(trainer)
    return timer, {"losses": losses, "first_step": first_step, "memory": memory("VmHWM") - before}


def main(module, task, variant, threads):
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a framework prints goes to the log

    def reply(value):
        print(json.dumps(value), file=replies, flush=True)

    framework, facts = import_module(module), {}
    if "default pool" not in variant:  # the CPU affinity still limits it
        framework.use_threads(int(threads))
    name = "sporo" if module == "on_mindspore" else module.removeprefix("on_")
    if "sporo" in sys.modules and (instructions := os.environ.get("BENCH_INSTRUCTION_SET")):
        sys.modules["sporo._native"].use_instruction_set(instructions)
    if task.startswith("data "):
        timer = pipelines.row_timer(module, task.removeprefix("data "))
    elif task.startswith("sizes "):
        timer, facts = getattr(sizes.tasks, task.removeprefix("sizes "))(name, variant)
    elif module == "tokens.llama_cpp":
        timer, facts = framework.prepared(task.removeprefix("tokens "), variant)
    elif task.startswith("tokens "):
        timer, facts = tokens.tasks.prepared(name, task.removeprefix("tokens "), variant, memory)
    elif task == "model":
        timer = framework.model_timer(WORKLOADS["lenet"], Path(os.environ["BENCH_FILES"], "mnist"))
    elif task.startswith("op "):
        timer = framework.op_timer(task.removeprefix("op "), recording=variant == "recording")
    else:
        timer, facts = prepared(framework, (WORKLOADS | GPU_WORKLOADS)[task], variant)
    reply({"version": framework.VERSION, **facts})

    for duration in sys.stdin:
        timer()  # other processes have had the caches meanwhile
        samples, deadline = [], time.perf_counter() + float(duration)
        while not samples or time.perf_counter() < deadline:
            samples.append(timer())
        reply(statistics.median(samples))


if __name__ == "__main__":
    main(*sys.argv[1:])
