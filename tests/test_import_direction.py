"""Imports point down, between packages and between the layers of core, and cross packages only by agreed names."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGES = Path(__file__).parents[1] / "packages"

MAY_IMPORT = {
    "core": set(),
    "nn": {"core"},
    "dataset": {"core"},
    "parallel": {"core", "nn"},
    "insight": {"core", "nn"},
}
# Lowest first. The rest of core, `sporo` itself included, is above them all.
CORE_LAYERS = [
    "sporo._native",
    "sporo._version",
    "sporo._mindspore",
    "sporo._core.base",
    "sporo._core.tensor",
    "sporo._core.dispatch",
    "sporo._core.primitives",
    "sporo._core.backend",
    "sporo._core.autodiff",
    "sporo._core.graph",
    "sporo.ops",
    "sporo.common",
]
EXTENSIONS = {"sporo._core.extension", "sporo.ops._extension", "sporo.train._extension"}


def find_modules():
    for path in sorted(PACKAGES.glob("*/src/**/*.py*")):
        if path.suffix in (".py", ".pyi"):
            folder, _, *parts = path.relative_to(PACKAGES).with_suffix("").parts
            yield ".".join(parts).removesuffix(".__init__"), (folder, path)


MODULES = dict(find_modules())


def is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


def imported_names(node, package):
    """The dotted names that a syntax tree imports at run time, at any depth, each with its line."""
    children = ast.iter_child_nodes(node)
    match node:
        case ast.If(test=ast.Name(id="TYPE_CHECKING" | "_TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
            children = node.orelse
        case ast.Import():
            yield from ((alias.name, node.lineno) for alias in node.names)
        case ast.ImportFrom():
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((f"{base}.{alias.name}", node.lineno) for alias in node.names)
    for child in children:
        yield from imported_names(child, package)


def defining_module(name):
    """The longest prefix of a dotted name that is one of our modules."""
    while name and name not in MODULES:
        name = name.rpartition(".")[0]
    return name


def layer(module):
    if is_within(module, "sporo._mindspore.private"):  # faces of the rest, which load on first use
        return len(CORE_LAYERS)
    return next((rank for rank, name in enumerate(CORE_LAYERS) if is_within(module, name)), len(CORE_LAYERS))


def upward_imports(module, source):
    folder, path = MODULES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for name, line in imported_names(ast.parse(source), package):
        if target := defining_module(name):
            if MODULES[target][0] != folder:
                allowed = MODULES[target][0] in MAY_IMPORT[folder]
            else:
                allowed = folder != "core" or layer(target) <= layer(module)
            if not allowed:
                yield f"{path.relative_to(PACKAGES)}:{line} imports {name}"


def private_imports(module, source):
    """The imports of another package's private names, other than through an extension module."""
    folder, path = MODULES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    for name, line in imported_names(ast.parse(source), package):
        target = defining_module(name)
        if target and MODULES[target][0] != folder and target not in EXTENSIONS and "._" in name:
            yield f"{path.relative_to(PACKAGES)}:{line} imports {name}"


def test_no_import_points_up():
    sources = {module: path.read_text(encoding="utf-8") for module, (_, path) in MODULES.items()}
    assert [fault for module, source in sources.items() for fault in upward_imports(module, source)] == []


def test_packages_share_only_public_names_and_extension_modules():
    sources = {module: path.read_text(encoding="utf-8") for module, (_, path) in MODULES.items()}
    assert [fault for module, source in sources.items() for fault in private_imports(module, source)] == []


@pytest.mark.parametrize("extension", sorted(EXTENSIONS))
def test_an_extension_module_offers_only_what_another_package_takes(extension):
    def names_in(module):
        return {name for name, _ in imported_names(ast.parse(MODULES[module][1].read_text(encoding="utf-8")), module)}

    others = [module for module, (folder, _) in MODULES.items() if folder != MODULES[extension][0]]
    offered = {f"{extension}.{name.rpartition('.')[2]}" for name in names_in(extension)}
    assert offered - set().union(*map(names_in, others)) == set()


def test_no_modules_import_each_other():
    """Not even inside a function. Imports for type checkers do not count."""
    needs = {}
    for module, (_, path) in MODULES.items():
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        names = imported_names(ast.parse(path.read_text(encoding="utf-8")), package)
        needs[module] = {defining_module(name) for name, _ in names} - {module}
    graphlib.TopologicalSorter(needs).prepare()


def test_only_the_collector_of_insight_imports_sporo():
    for module, (folder, path) in MODULES.items():
        if folder == "insight" and not is_within(module, "sporo_insight.collect"):
            names = [name for name, _ in imported_names(ast.parse(path.read_text(encoding="utf-8")), module)]
            assert [
                name for name in names if is_within(name, "sporo") or is_within(name, "sporo_insight.collect")
            ] == []


def test_every_package_and_every_part_of_the_engine_has_a_rank():
    assert {folder for folder, _ in MODULES.values()} <= MAY_IMPORT.keys()
    engine = [name for name in MODULES.keys() - EXTENSIONS if name.startswith("sporo._core.")]
    assert [name for name in engine if layer(name) == len(CORE_LAYERS)] == []


@pytest.mark.parametrize(
    ("module", "source", "faults"),
    [
        ("sporo._mindspore.lazy", "import numpy\nfrom sporo import _native\nfrom . import tables", 0),
        ("sporo._mindspore.lazy", "if TYPE_CHECKING:\n    import sporo.ops", 0),
        ("sporo._mindspore.lazy", "if TYPE_CHECKING:\n    pass\nelse:\n    import sporo.ops", 1),
        ("sporo._mindspore.lazy", "def late():\n    from sporo import Tensor", 1),
        ("sporo._mindspore.lazy", "from .. import ops", 1),
        ("sporo._context.diagnostics", "from sporo import dataset, ops", 1),
        ("sporo.dataset", "from sporo.train import Model", 1),
        ("sporo.train", "from sporo.communication import init\nfrom sporo.parallel import plan", 2),
        ("sporo.parallel", "from sporo import dataset, nn", 1),
        ("sporo.train", "import sporo.dataset\nimport sporo.ops", 1),
    ],
)
def test_the_check_sees_each_way_of_importing(module, source, faults):
    assert len(list(upward_imports(module, source))) == faults


@pytest.mark.parametrize(
    ("source", "faults"),
    [
        ("from sporo import Tensor, ops\nfrom sporo._core.extension import check\nfrom sporo.nn._cell import Cell", 0),
        ("from sporo._core.base import check", 1),
        ("from sporo import _native", 1),
        ("import sporo.ops._math.arithmetic", 1),
        ("def late():\n    from ..common._seed import Generator", 1),
    ],
)
def test_the_check_sees_each_private_import(source, faults):
    assert len(list(private_imports("sporo.train", source))) == faults
