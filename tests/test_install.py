"""Each documented way to install works from outside the checkout. Every case compiles core."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
USE_EVERYTHING = """
import sporo as ms, sporo.dataset
assert "site-packages" in ms.__file__ and ms.Model and sporo.dataset.MnistDataset
ms.communication.init()
assert ms.ops.AllReduce and ms.nn.SyncBatchNorm
print(ms.nn.Dense(2, 3)(ms.Tensor([[1.0, 2.0]])).shape)
"""
JOIN = "import sporo.communication as c; c.init(); print(c.get_group_size())"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """A git repository that holds the working tree, uncommitted changes included."""
    copy = tmp_path / "repository"
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Snapshot", cwd=copy)
    return copy


@pytest.fixture
def fresh(tmp_path):
    """Runs a program of a new, empty environment."""
    run(sys.executable, "-m", "venv", "environment", cwd=tmp_path)
    return lambda program, *arguments: run(tmp_path / "environment/bin" / program, *arguments, cwd=tmp_path)


def assert_complete(fresh, repository):
    shutil.rmtree(repository)
    fresh("pip", "check")
    assert fresh("python", "-c", USE_EVERYTHING) == "(1, 3)\n"
    assert fresh("sporo", "run", "-c", "import mindspore.nn as nn; print(nn.__name__)") == "sporo.nn\n"
    assert "[1] 2" in fresh("sporo", "launch", "--worker_num=2", "-m", "timeit", "-n1", "-r1", "-s", JOIN, "")
    assert len(re.findall(r"^sporo-\w+ +\d", fresh("sporo", "info"), re.MULTILINE)) == 5


@pytest.mark.parametrize("source", ["{}", "git+file://{}"], ids=["folder", "git"])
def test_the_root_installs_every_package(fresh, repository, source):
    fresh("pip", "install", source.format(repository))
    assert_complete(fresh, repository)


def test_core_installs_alone_and_names_what_is_missing(fresh, repository):
    fresh("pip", "install", f"git+file://{repository}#subdirectory=packages/core")
    assert "passed" in fresh("sporo", "info")
    with pytest.raises(AssertionError, match=r"pip install \./packages/core \./packages/nn"):
        fresh("python", "-c", "import sporo; sporo.Model")


def test_wheels_are_small_disjoint_and_complete(fresh, repository, tmp_path):
    packages = [path.parent for path in repository.glob("packages/*/pyproject.toml")]
    fresh("pip", "wheel", "--no-deps", "--wheel-dir", "wheels", *packages)
    wheels = list(tmp_path.glob("wheels/*.whl"))
    assert len(wheels) == len(packages)
    assert max(wheel.stat().st_size for wheel in wheels) < 10_000_000
    files = [name for wheel in wheels for name in zipfile.ZipFile(wheel).namelist() if not name.endswith("/")]
    assert len(files) == len(set(files))
    fresh("pip", "install", *wheels)
    assert_complete(fresh, repository)
