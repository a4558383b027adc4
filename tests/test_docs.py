"""The Python blocks of a page run, in order, as one program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "docs/custom-operators.md", "docs/from-pytorch.md", "docs/graph-mode.md", "docs/performance.md"]
PAGES += ["docs/dashboard.md", "docs/gpu.md", "docs/training.md"]
PAGES += [f"packages/{folder}/README.md" for folder in ("core", "nn")]


@pytest.mark.parametrize("page", PAGES)
def test_code_runs(page, tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    assert blocks
    (tmp_path / "page.py").write_text("\n".join(blocks), encoding="utf-8")
    subprocess.run([sys.executable, "-W", "error::UserWarning", "page.py"], cwd=tmp_path, check=True)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("*/*/README.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page}: {target}"
