"""The CIFAR-10 example learns, on generated files in which each class is one colour."""

import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLE = Path(__file__).parents[1] / "examples/resnet_cifar10.py"


def test_resnet_learns_colours(tmp_path):
    random = np.random.default_rng(0)
    labels, colours = random.integers(10, size=256), random.integers(30, 226, (10, 3))
    pixels = colours[labels].repeat(1024, 1) + random.integers(-30, 30, (256, 3072))
    for name in ("data_batch_1.bin", "test_batch.bin"):
        np.column_stack([labels, pixels]).astype(np.uint8).tofile(tmp_path / name)
    output = subprocess.check_output(
        [sys.executable, EXAMPLE, tmp_path, "--epochs", "80", "--samples", "64"], text=True
    )
    assert float(output.split()[-1].removesuffix("%")) > 90
