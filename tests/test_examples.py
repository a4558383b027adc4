"""The examples reach the accuracy that the README promises."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

LENET = Path(__file__).parents[1] / "examples/lenet.py"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def accuracy(*arguments):
    output = subprocess.check_output([sys.executable, LENET, *arguments], text=True)
    return float(re.fullmatch(r"Test accuracy: ([\d.]+)%", output.splitlines()[-1])[1])


def test_lenet_reads_digits_equally_well_in_both_modes():
    graph, pynative = accuracy(), accuracy("--mode", "pynative")
    assert min(graph, pynative) >= 95
    assert graph == pytest.approx(pynative, abs=1)


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_lenet_learns_fashion_mnist():
    assert accuracy("--data", FASHION_MNIST, "--epochs", "3") >= 85
