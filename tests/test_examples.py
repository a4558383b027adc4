"""The examples reach the accuracy that the README promises."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

LENET = Path(__file__).parents[1] / "examples/lenet.py"
GPT = LENET.with_name("gpt.py")
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def accuracy(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.check_output([sys.executable, LENET, *arguments], text=True, cwd=folder)
        assert output.splitlines()[-2].endswith("insight start --summary-base-dir summary")
        assert list(Path(folder).glob("summary/lenet-*/*tfevents*"))
    return float(re.fullmatch(r"Test accuracy: ([\d.]+)%", output.splitlines()[-1])[1])


def test_lenet_reads_digits_equally_well_in_both_modes():
    graph, pynative = accuracy(), accuracy("--mode", "pynative")
    assert min(graph, pynative) >= 95
    assert graph == pytest.approx(pynative, abs=1)


@pytest.mark.needs("dataset-fashion-mnist")
def test_lenet_learns_fashion_mnist():
    assert accuracy("--data", FASHION_MNIST, "--epochs", "3") >= 85


def run_gpt(*arguments):
    return subprocess.run(
        [sys.executable, "-W", "error::UserWarning", GPT, *arguments], text=True, capture_output=True, check=False
    )


def held_out_loss(run):
    assert run.returncode == 0, run.stderr
    return float(re.findall(r"held-out loss ([\d.]+)", run.stdout)[-1])


def test_gpt_learns_a_sentence_by_heart(tmp_path):
    sentence = "the quick brown fox jumps over a lazy dog. "
    (tmp_path / "text.txt").write_text(sentence * 50, encoding="utf-8-sig")
    run = run_gpt("--text", tmp_path / "text.txt", "--steps", "80", "--prompt", "the quick")
    assert held_out_loss(run) < 0.2
    assert run.stdout.splitlines()[-1].startswith(sentence)


def test_gpt_names_a_file_that_it_cannot_use(tmp_path):
    (tmp_path / "short.txt").write_text("Too short.")
    for name in ("short.txt", "absent.txt"):
        run = run_gpt("--text", tmp_path / name)
        assert run.returncode == 2
        assert name in run.stderr


@pytest.mark.slow
def test_gpt_learns_pythons_reference():
    assert held_out_loss(run_gpt()) < 1.8  # guessing by the characters' frequencies alone costs over 3
