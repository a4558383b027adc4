"""Times the chosen rows on one count of threads, in a process that has both frameworks. It prints lines of JSON."""

import gc
import json
import os
import re
import resource
import sys
import time
from typing import Any

import sporo as ms
from every_op import rows


def reply(**value: Any) -> None:
    print(json.dumps(value), flush=True)


def main(options: dict[str, Any]) -> None:
    def wanted(name: str, family: str) -> bool:
        return bool(re.search(options["ops"], name)) and family in (options["families"] or [family])

    plan = rows.plan(wanted)
    reply(skipped=plan.skipped, written=sorted(plan.also_covered))
    sys.path += options["torch_path"]  # after this environment's own, whose NumPy both then use
    import torch

    from every_op import timing

    # A call that needs far more memory in one framework then raises an error, and does not end the whole table.
    resource.setrlimit(resource.RLIMIT_DATA, (os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2,) * 2)
    threads = options["threads"]
    torch.set_num_threads(threads)
    ms.set_context(runtime_num_threads=threads)
    clock = time.thread_time if options["clock"] == "cpu" else time.perf_counter
    turns, seconds = (2, 0.0005) if options["quick"] else (3, 0.001)
    method = timing.Method(clock, options["turns"] or turns, seconds, threads)
    blocks = [b"1" * 2**24 for _ in range(32)]  # the heap grows now, so that no turn pays for new pages
    del blocks
    gc.collect()
    gc.freeze()  # so that no collection walks the test tables
    covered = set(plan.also_covered)
    for row in plan.rows:
        dtypes = [dtype for dtype in options["dtypes"] if row.is_main or dtype == "float32"]
        variants = [
            (dtype, slope) for dtype in dtypes for slope in options["gradients"] if not slope or dtype == "float32"
        ]
        for size in options["sizes"] if variants else ():
            for result in timing.measured(row, size, variants, method):
                reply(result=result)
                covered |= {row.name} if "ours" in result else set()
    reply(version=torch.__version__, uncovered=rows.uncovered(covered))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
