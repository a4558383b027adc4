"""Whole MindSpore programs run unmodified."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
MARKS = {"lenet_fashion_mnist": pytest.mark.needs("dataset-fashion-mnist")}


@pytest.mark.parametrize(
    "path", [pytest.param(path, id=path.stem, marks=MARKS.get(path.stem, ())) for path in sorted(PROGRAMS.glob("*.py"))]
)
def test_program(path, tmp_path):
    command = [sys.executable, "-m", "sporo", "run", path]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()[-1] == "ok"
