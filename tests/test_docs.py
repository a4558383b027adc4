"""The Python blocks of a page run, in order, as one program."""

import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    str(page.relative_to(ROOT))
    for pattern in ("*.md", "docs/*.md", "packages/*/README.md", "tools/*/README.md")
    for page in ROOT.glob(pattern)
)


def blocks_of(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)))
def test_code_runs(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for label in ("cat", "dog"):
        (tmp_path / "photos" / label).mkdir(parents=True)
        Image.new("RGB", (40, 30)).save(tmp_path / "photos" / label / "1.jpg")
    (tmp_path / "page.py").write_text("\n".join(blocks_of(page)), encoding="utf-8")
    subprocess.run([sys.executable, "-W", "error::UserWarning", "page.py"], cwd=tmp_path, check=True)


def test_every_public_name_has_a_description_in_the_reference(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools/docs")
    pages, bare = import_module("pages"), []
    for module in pages.MODULES:
        for name, member in pages.public_members(import_module(module)).items():
            members = [(name, member), *(pages.methods(member) if inspect.isclass(member) else ())]
            bare += [
                f"{module}: {name} {part}" for part, each in members if callable(each) and not inspect.getdoc(each)
            ]
    assert bare == []
    missing = {path: names for path, _, names in pages.missing_names()}
    assert "Dense" not in missing["mindspore.nn"] and "untyped_storage" in missing["mindspore.Tensor"]


def test_links_lead_somewhere():
    for page in map(ROOT.joinpath, PAGES):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page}: {target}"
