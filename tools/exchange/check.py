"""Run each model of a folder in sporo, compiled, and compare it with the outputs that lie beside it."""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np

import sporo as ms
from sporo import nn
from sporo._core.base import tree

TOLERANCE = 1e-3


def difference(path):
    """The largest one, the spread of the expected values, and the host steps of the one Program."""
    saved, net = np.load(f"{path}.npz"), nn.GraphCell(ms.load(path))
    inputs = [ms.Tensor(saved[name]) for name in saved if name.startswith("input")]
    with warnings.catch_warnings(action="error"):  # leaving the graph warns
        outputs = tree.leaves(net.compile_and_run(*inputs))
    wanted = [saved[name].astype(float) for name in saved if name.startswith("output")]
    if [each.shape for each in outputs] != [each.shape for each in wanted]:
        raise ValueError(f"the outputs have the shapes {[each.shape for each in outputs]}")
    worst = np.max([np.abs(got.asnumpy() - want).max() for got, want in zip(outputs, wanted, strict=True)])
    return worst, wanted[0].std(axis=0).mean(), net._compiled.prepare(net, *inputs).program.host_step_count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    paths = sorted(each.with_suffix("") for each in parser.parse_args().folder.glob("*.npz"))
    passed = 0
    for path in paths:
        try:
            worst, spread, host_steps = difference(path)
        except (ValueError, TypeError, IndexError, UserWarning) as error:
            print(f"{path.name:40} {error}", flush=True)
            continue
        passed += worst < TOLERANCE
        print(f"{path.name:40} differs by {worst:.1e}; examples by {spread:.1e}; {host_steps} host steps", flush=True)
    print(f"{passed} of {len(paths)} match within {TOLERANCE}")
    sys.exit(0 if paths and passed == len(paths) else 1)
