"""Whole MindSpore programs run unmodified."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"


@pytest.mark.parametrize("path", sorted(PROGRAMS.glob("*.py")), ids=lambda path: path.stem)
def test_program(path, tmp_path):
    if path.stem == "lenet_fashion_mnist" and not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    command = [sys.executable, "-m", "sporo", "run", path]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()[-1] == "ok"
