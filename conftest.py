"""The marker `needs`, for tests that use something from outside Python's packages."""

import os
import shutil

import pytest

IS_INSTALLED = {  # by the name of Debian's package
    "chromium": lambda: shutil.which("chromium"),
    "dataset-fashion-mnist": lambda: os.path.isdir("/usr/share/datasets/fashion-mnist"),
    "g++-aarch64-linux-gnu": lambda: shutil.which("aarch64-linux-gnu-g++"),
    "qemu-user": lambda: shutil.which("qemu-aarch64"),
}


def pytest_runtest_setup(item):
    for (package,) in (marker.args for marker in item.iter_markers("needs")):
        if not IS_INSTALLED[package]():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs Debian's package {package}")
