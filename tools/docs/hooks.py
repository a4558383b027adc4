"""MkDocs hooks, which add the pages that do not lie under docs/."""

import re
from pathlib import Path

import pages
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[2]
FROM_THE_TREE = {
    "index.md": "README.md",
    "changelog.md": "CHANGELOG.md",
    "contributing.md": "CONTRIBUTING.md",
    "benchmarks.md": "tools/bench/README.md",
}


def on_config(config):
    config.nav.append({"API reference": [{"Coverage": "coverage.md"}, *[{n: f"api/{n}.md"} for n in pages.MODULES]]})


def on_files(files, config):
    made = {name: (ROOT / path).read_text(encoding="utf-8") for name, path in FROM_THE_TREE.items()}
    made |= {f"api/{name}.md": pages.reference(name) for name in pages.MODULES} | {"coverage.md": pages.coverage()}
    for name, content in made.items():
        files.append(File.generated(config, name, content=content))


def on_page_markdown(markdown, page, config, files):
    """Links are written for the repository. One to a file that is no page of the site becomes plain text."""
    name = page.file.src_uri
    folder, moved = (
        (ROOT / FROM_THE_TREE.get(name, f"docs/{name}")).parent,
        {ROOT / v: k for k, v in FROM_THE_TREE.items()},
    )

    def relinked(link):
        target = (folder / link["path"]).resolve()
        inside = moved.get(target) or (target.parent == ROOT / "docs" and target.name)
        return f"[{link['text']}]({inside}{link['anchor']})" if inside else link["text"]

    pattern = r"\[(?P<text>[^\]]*)\]\((?!https?:)(?P<path>[\w./-]+)(?P<anchor>(?:#[\w-]+)?)\)"
    return markdown if name.startswith("api/") else re.sub(pattern, relinked, markdown)
