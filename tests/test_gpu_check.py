"""The check of a GPU machine reports every test, whatever the others do. `nox -s gpu_check` runs it with a build."""

import subprocess
import sys
from pathlib import Path

import pytest

TOOL = Path(__file__).parents[1] / "tools/gpu_check.py"
TESTS = """
import os, pytest
pytestmark = pytest.mark.gpu

def test_before(): pass
def test_that_crashes(): os.abort()
def test_that_is_slow(): raise RuntimeError("SlowPathWarning: cuDNN refuses")
def test_that_spoils_the_process():
    os.environ["SPOILED"] = "1"
    raise RuntimeError("cudaErrorIllegalAddress")
def test_that_is_skipped(): pytest.skip()
def test_after(): assert "SPOILED" not in os.environ
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="GPUs need Linux")


def checked(folder, source, *options):
    (folder / "test_made.py").write_text(source)
    command = [sys.executable, TOOL, "tests", "--rig", "--folder", folder, "--tests", folder / "test_made.py", *options]
    return subprocess.run(command, capture_output=True, check=False).returncode, (folder / "report.md").read_text()


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_crash_loses_no_other_test(tmp_path, jobs):
    status, report = checked(tmp_path, TESTS, "--jobs", jobs)
    assert status == 1
    assert "1 crashed, 2 failed, 2 passed, 1 skipped. Tests that fell back to a slow path: 1." in report
    assert "test_that_crashes`" in report and "Fatal Python error: Aborted" in report


def test_the_status_says_whether_all_is_well(tmp_path):
    assert checked(tmp_path, TESTS, "--jobs", "2", "-k", "before")[0] == 0
    assert checked(tmp_path, TESTS, "--jobs", "1", "-k", "nothing")[0] == 1
    status, report = checked(tmp_path, "import a_missing_package", "--jobs", "1")
    assert status == 1 and "No test ran" in report and "a_missing_package" in report


def test_ctrl_c_keeps_the_results_so_far(tmp_path):
    source = """
import os, signal, time, pytest
pytestmark = pytest.mark.gpu

def test_before(): pass
def test_that_is_interrupted():
    os.kill(os.getppid(), signal.SIGINT)
    time.sleep(60)
def test_after(): pass
"""
    status, report = checked(tmp_path, source, "--jobs", "1")
    assert status == 1 and "1 crashed, 1 not run, 1 passed" in report
