"""Arm's bfloat16 instruction, under the QEMU emulator."""

import subprocess
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "csrc"


@pytest.mark.slow
@pytest.mark.needs("g++-aarch64-linux-gnu")
@pytest.mark.needs("qemu-user")
def test_bfdot_is_right_and_is_used_only_where_the_processor_has_it(tmp_path):
    flags = ["-std=c++17", "-O1", "-static", "-DSPORO_ISA=neon", "-DSPORO_VECTOR_BYTES=16", "-DSPORO_TILE_VECTORS=4"]
    files = [
        Path(__file__).with_name("words_on_arm.cpp"),
        *[SOURCES / f"simd/{name}.cpp" for name in ("products", "words", "epilogue")],
    ]
    subprocess.run(["aarch64-linux-gnu-g++", *flags, "-I", SOURCES, *files, "-o", tmp_path / "words"], check=True)
    statuses = [
        subprocess.run(["qemu-aarch64", "-cpu", cpu, tmp_path / "words"], check=False).returncode
        for cpu in ("max", "cortex-a72")
    ]
    assert statuses == [0, 77]
