"""Whole MindSpore programs run unmodified, apart from the check that needs communication."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
NOT_BUILT = ("check_parallel_modes_in_one_process",)


def arguments_for(path):
    source = path.read_text()
    if path.stem == "extra_spellings":
        return [path, *[name for name in re.findall(r"def (check_\w+)", source) if name not in NOT_BUILT]]
    return [path]


@pytest.mark.parametrize("path", sorted(PROGRAMS.glob("*.py")), ids=lambda path: path.stem)
def test_program(path, tmp_path):
    if path.stem == "lenet_fashion_mnist" and not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    command = [sys.executable, "-m", "sporo", "run", *arguments_for(path)]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()[-1] == "ok"
