"""`sporo check` lists the names that sporo lacks, and runs nothing."""

import argparse
import json
import subprocess
import sys

import pytest

from sporo._cli.check import run_check_of_names

SCRIPT = """\
# naïve
import mindspore as ms
import mindspore.nowhere
import mindspore.ops.functional as F
from mindspore import Tensor, ops, Absent
from mindspore.common.initializer import *

raise SystemExit("it ran")
P = ms.ops
P.Relu()(F.cast(Tensor.no_method, ms.float32)).anything
Normal.no_attribute, Absent.more, ms.float32.whatever, ms.nowhere_else.deeper


def own(ops, size=ops.no_default):
    return ops.anything, [ms.x for ms in ops], F.no_function


ops.added = 1
try:
    from mindspore import jit
except ImportError:
    from mindspore import old_jit as jit
try:
    from mindspore import brand_new
except ImportError:
    from mindspore import older
"""
EXPECTED = [
    (3, "mindspore.nowhere"),
    (5, "mindspore.Absent"),
    (10, "mindspore.Tensor.no_method"),
    (10, "mindspore.ops.Relu"),
    (11, "mindspore.common.initializer.Normal.no_attribute"),
    (11, "mindspore.nowhere_else"),
    (14, "mindspore.ops.no_default"),
    (15, "mindspore.ops.functional.no_function"),
    (24, "mindspore.brand_new"),
    (26, "mindspore.older"),
]


def checked(capsys, *paths):
    status = run_check_of_names(argparse.Namespace(paths=paths))
    output = capsys.readouterr()
    return status, output.out.splitlines(), output.err


@pytest.mark.parametrize(
    "content",
    [
        SCRIPT.encode(),
        SCRIPT.replace("\n", "\r\n").encode("utf-8-sig"),
        SCRIPT.encode("utf-16"),
        SCRIPT.replace("# naïve", "# coding: latin-1 ï").encode("latin-1"),
    ],
    ids=["plain", "Windows", "UTF-16", "declared"],
)
def test_each_missing_name_is_listed_with_its_line(content, tmp_path, capsys):
    (tmp_path / "train.py").write_bytes(content)
    status, (*reports, total), _ = checked(capsys, tmp_path)
    lines = sorted((each for each in reports if "train.py" in each), key=lambda each: (int(each.split(":")[1]), each))
    starts = [f"{tmp_path}/train.py:{line}: sporo does not provide {name}." for line, name in EXPECTED]
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts
    assert "mindspore.ops.ReLU" in lines[3]
    assert [line.endswith("A try catches this.") for line in lines] == [False] * 8 + [True, False]
    unknown = sum(line.endswith("lacks it too.") for line in lines)
    assert 0 < unknown < 9 and status == 1
    assert total.startswith(f"Files read: 1. Uses of missing names: {9 - unknown}.") and total.endswith(f" {unknown}.")


def test_a_notebooks_cells_share_their_names(tmp_path, capsys):
    sources = [
        "import mindspore as ms\n%matplotlib inline",
        "%%bash\nls | ms.x",
        "if 1:\n    !pip list\nx = !ls\nms.absent",
    ]
    cells = [
        {"cell_type": "markdown", "source": "ms.y"},
        *[{"cell_type": "code", "source": [each]} for each in sources],
    ]
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": cells}))
    status, lines, _ = checked(capsys, tmp_path / "a.ipynb")
    assert (status, len(lines)) == (0, 3)
    assert "a.ipynb:cell 4, line 4: sporo does not provide mindspore.absent." in lines[1]


def test_unreadable_files_are_named_and_the_rest_are_read(tmp_path, capsys):
    files = {"a.py": "def f(:", "b.py": "\0", "c.ipynb": "[]", "d.py": "import mindspore.x", "e.py": "(" * 500}
    files |= {".hidden/f.py": "import mindspore.y", "env/pyvenv.cfg": "", "env/g.py": "import mindspore.z"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    status, lines, errors = checked(capsys, tmp_path, tmp_path / "gone.py")
    assert (status, len(lines)) == (2, 3)
    assert all(name in errors for name in ("a.py:1", "b.py", "c.ipynb", "e.py", "gone.py"))


def test_the_command_passes_clean_code(tmp_path):
    (tmp_path / "a.py").write_text("from mindspore import ops\nops.relu\n")
    output = subprocess.check_output([sys.executable, "-m", "sporo", "check", tmp_path], text=True)
    assert output == "Files read: 1. Uses of missing names: 0.\n"


def test_a_name_that_mindspore_lacks_too_is_listed_apart_and_is_no_failure(tmp_path, capsys):
    path = tmp_path / "old.py"
    path.write_text("from mindspore import ops\nops.concatcat\n")
    status, lines, _ = checked(capsys, path)
    assert status == 0 and "typos" in lines[0] and "old.py:2: " in lines[1] and "ops.concatcat" in lines[1]
    assert lines[2:] == ["Files read: 1. Uses of missing names: 0. Uses of names that MindSpore 2.10 lacks too: 1."]
    path.write_text("import mindspore as ms\nms.ops.auto_generate, ms.ops._private, ms.hal.unlisted\n")
    status, lines, _ = checked(capsys, path)
    assert status == 1 and len(lines) == 4 and "lacks it too" not in "".join(lines)
