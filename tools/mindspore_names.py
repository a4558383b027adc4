"""List the public names of MindSpore's main modules, for `sporo check`. Run it in a Python that has MindSpore 2.10."""

import pkgutil
import textwrap
from importlib import import_module
from pathlib import Path

LISTING = Path(__file__).parents[1] / "packages/core/src/sporo/_mindspore/names.toml"
MODULES = """
    amp common common.dtype common.initializer communication context dataset dataset.audio dataset.text
    dataset.transforms dataset.vision mint mint.distributed mint.linalg mint.nn mint.nn.functional mint.optim
    mint.special nn nn.layer nn.utils numpy ops parallel train train.amp
"""


def names_in(path: str) -> list[str]:
    module = import_module(path)
    inner = [each.name for each in pkgutil.iter_modules(getattr(module, "__path__", []))]
    return sorted(name for name in {*dir(module), *inner} if not name.startswith("_"))


def main() -> None:
    paths = ["mindspore", *[f"mindspore.{name}" for name in MODULES.split()]]
    tables = [f'"{path}" = """\n{textwrap.fill(" ".join(names_in(path)), 120)}\n"""\n' for path in paths]
    version = import_module("mindspore").__version__
    heading = f"# The names that MindSpore {version} has. tools/mindspore_names.py writes this.\n"
    LISTING.write_text("\n".join([heading, *tables]), encoding="utf-8")


main()
