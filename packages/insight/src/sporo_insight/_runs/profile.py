"""The trace that `ms.Profiler` writes, added up."""

import dataclasses
import functools
import json
from collections import defaultdict
from pathlib import Path

from sporo_insight._runs.run import TRACE, Run
from sporo_insight._runs.tail import open_inside


@dataclasses.dataclass
class Total:
    calls: int = 0
    milliseconds: float = 0.0
    flops: float = 0.0


@dataclasses.dataclass
class Profile:
    by_kernel: dict[str, Total]
    by_layer: dict[str, Total]
    in_python: dict[str, Total]  # by layer, outside its kernels and its sub-layers
    milliseconds: float  # from the first start to the last end


def profile_of(run: Run) -> Profile | str:
    """The profile, or what is wrong with its file."""
    return _read(run.base, run.folder / TRACE, run.trace_time)


@functools.lru_cache(8)
def _read(base: Path, path: Path, modified: float) -> Profile | str:
    by_kernel, by_layer, in_python = (defaultdict[str, Total](Total) for _ in range(3))
    try:
        with open_inside(base, path) as file:
            spans = [event for event in json.load(file)["traceEvents"] if event.get("ph") == "X"]
        for span in spans:
            more = span.get("args", {})
            layer, is_call = str(more.get("layer") or "(no layer)"), span.get("cat") == "python"
            for total in [in_python[layer]] if is_call else [by_kernel[str(span["name"])], by_layer[layer]]:
                total.calls += 1
                total.milliseconds += (more["python_us"] if is_call else span["dur"]) / 1e3
                total.flops += more.get("flops", 0)
        first = min((span["ts"] for span in spans), default=0)
        length = max((span["ts"] + span["dur"] for span in spans), default=0) - first
    except OSError as error:
        return f"{TRACE} cannot be read: {error.strerror}."
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return f"{TRACE} is damaged, or is not a trace from ms.Profiler."
    return Profile(dict(by_kernel), dict(by_layer), dict(in_python), length / 1e3)
