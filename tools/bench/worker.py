"""One framework on one task, in a process of its own.

It replies with a line of JSON once it is ready. Then, for each duration that it reads, it works about that long and
replies with the seconds for one step or op.
"""

import itertools
import json
import os
import statistics
import sys
import time
from importlib import import_module

from workloads import BATCH_COUNT, WORKLOADS

CHECKED_STEPS = 5
STEPS_BETWEEN_WAITS = 2 * BATCH_COUNT  # lets a framework that dispatches ahead do so


def step_timer(trainer):
    positions = itertools.cycle(range(BATCH_COUNT))

    def timer(steps):
        start = time.perf_counter()
        for position in itertools.islice(positions, steps):
            loss = trainer.step(position)
        float(loss)
        trainer.wait()
        return (time.perf_counter() - start) / steps

    timer(1)
    steps = max(1, min(STEPS_BETWEEN_WAITS, int(0.2 / timer(1))))
    return lambda: timer(steps)


def main(module, task, variant, threads):
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a framework prints goes to the log

    def reply(value):
        print(json.dumps(value), file=replies, flush=True)

    framework = import_module(module)
    if "default pool" not in variant:  # the CPU affinity still limits it
        framework.use_threads(int(threads))
    if task in WORKLOADS:
        trainer = framework.trainer(task, WORKLOADS[task], variant)
        # On one batch the loss falls fast, so a wrong gradient or update shows.
        losses = [float(trainer.step(0)) for _ in range(CHECKED_STEPS)]
        timer = step_timer(trainer)
    else:
        losses, timer = [], framework.op_timer(task, recording=variant == "recording")
    reply({"version": framework.VERSION, "losses": losses})

    for duration in sys.stdin:
        timer()  # other processes have had the caches meanwhile
        samples, deadline = [], time.perf_counter() + float(duration)
        while not samples or time.perf_counter() < deadline:
            samples.append(timer())
        reply(statistics.median(samples))


if __name__ == "__main__":
    main(*sys.argv[1:])
