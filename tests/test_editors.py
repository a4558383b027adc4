"""What an editor shows. Type checkers read the installed packages, flag misspelt names, and accept the examples."""

import ast
import doctest
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PRELUDE = """
import numpy as np
import sporo as ms
import sporo.dataset as ds
from sporo import Parameter, Tensor, communication, mint, nn, ops, parallel, train
from sporo.dataset import transforms, vision
"""
MISSPELT = ["nn.Dens", "ops.rellu", "ms.Tensr", "ds.Mnist", "mint.summ", "train.Modle", "vision.Resise"]


@pytest.fixture
def installed(tmp_path_factory, monkeypatch):
    """The packages in one folder, as pip leaves them. A checker cannot put an editable install together."""
    site = tmp_path_factory.mktemp("site")
    for source in ROOT.glob("packages/*/src"):
        shutil.copytree(source, site, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setenv("PYTHONPATH", str(site))


def write_docstring_examples(folder):
    """One module for each docstring, without the lines that show an error."""
    for path in ROOT.glob("packages/*/src/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and ">>>" in (text := ast.get_docstring(node) or ""):
                lines = [each.source for each in doctest.DocTestParser().get_examples(text) if not each.exc_msg]
                name = f"{path.parent.name}_{path.stem}_{node.name}_{node.lineno}.py"
                (folder / name).write_text(PRELUDE + "".join(lines), encoding="utf-8")


def pyright(folder):
    (folder / "pyrightconfig.json").write_text('{"reportMissingImports": false}')  # some examples need tokenizers
    command = [sys.executable, "-m", "pyright", "--outputjson", "--level", "error", "--pythonpath", sys.executable]
    report = json.loads(subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout)
    assert report["summary"]["filesAnalyzed"] > 0
    return [f"{Path(each['file']).name}: {each['message']}" for each in report["generalDiagnostics"]]


def mypy(folder):
    command = [sys.executable, "-m", "mypy", "--no-error-summary", "--ignore-missing-imports", "."]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert result.stderr == ""
    return [line for line in result.stdout.splitlines() if ": error: " in line]


@pytest.mark.parametrize("checker", [pyright, mypy])
def test_a_checker_flags_misspelt_names_and_nothing_else(checker, tmp_path, installed):
    (tmp_path / "misspelt.py").write_text(PRELUDE + "\n".join(f"print({name})" for name in MISSPELT))
    for path in (ROOT / "examples").glob("*.py"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    write_docstring_examples(tmp_path)
    faults = checker(tmp_path)
    assert [fault for fault in faults if not fault.startswith("misspelt.py")] == []
    assert len(faults) == len(MISSPELT)
    assert all(f'"{name.split(".")[1]}"' in fault for name, fault in zip(MISSPELT, faults, strict=True))
