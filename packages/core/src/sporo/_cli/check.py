"""`sporo check`: the MindSpore names in a user's code that sporo lacks. The code is read, never run."""

from __future__ import annotations

import argparse
import ast
import functools
import json
import os
import re
import sys
import tomllib
import warnings
from collections.abc import Iterator
from importlib import import_module, resources
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import sporo
from sporo._mindspore import missing_name
from sporo._mindspore.finders import Alias
from sporo._mindspore.tables import PRIVATE_NAMES

_SUFFIXES = (".py", ".ipynb")
_CAUGHT = {"ImportError", "ModuleNotFoundError", "AttributeError", "Exception", "BaseException"}
_UNKNOWN = " MindSpore 2.10 lacks it too."


class Finding(NamedTuple):
    line: int
    problem: str
    is_guarded: bool  # in a `try` that catches the error


def add_check(commands: Any) -> argparse.ArgumentParser:
    summary = "list the MindSpore names in some code that sporo lacks, without running it"
    parser: argparse.ArgumentParser = commands.add_parser("check", help=summary, description=summary)
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="+", help="a Python file, a notebook or a folder")
    return parser


def run_check_of_names(arguments: argparse.Namespace) -> int:
    """The exit status: 0 if nothing is missing, 1 if something is, and 2 if a file could not be read.

    A name that MindSpore lacks too is not missing from sporo. It is listed last, where a user sees it.
    """
    file_count = missing_count = unread_count = 0
    unknown = []
    for path in dict.fromkeys(file for given in arguments.paths for file in _files(given)):
        try:
            findings = _findings_in(path)
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
            line = f":{error.lineno}" if getattr(error, "lineno", None) else ""  # type: ignore[union-attr]
            reason = getattr(error, "strerror", None) or getattr(error, "msg", None) or error
            print(f"{_shown(path)}{line}: cannot be read: {reason}", file=sys.stderr)
            unread_count += 1
            continue
        file_count += 1
        for where, finding in findings:
            report = f"{_shown(path)}:{where}: {finding.problem}" + " A try catches this." * finding.is_guarded
            if finding.problem.endswith(_UNKNOWN) and not finding.is_guarded:
                unknown.append(report)
            else:
                print(report)
                missing_count += not finding.is_guarded
    total = f"Files read: {file_count}. Uses of missing names: {missing_count}."
    if unknown:
        print("These are typos, or names from another version. They fail on MindSpore 2.10 too, if their line runs:")
        print(*unknown, sep="\n")
        total += f" Uses of names that MindSpore 2.10 lacks too: {len(unknown)}."
    print(total)
    return 2 if unread_count or not file_count else int(missing_count > 0)


def _shown(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def _files(path: Path) -> Iterator[Path]:
    """Hidden folders and virtual environments hold no code of the user's."""
    if not path.is_dir():
        yield path
    for folder, inner, names in os.walk(path, onerror=lambda error: None):
        inner[:] = sorted(n for n in inner if n[0] != "." and not os.path.exists(os.path.join(folder, n, "pyvenv.cfg")))
        files = [Path(folder, name) for name in sorted(names) if name.endswith(_SUFFIXES) and name[0] != "."]
        yield from filter(Path.is_file, files)


def _findings_in(path: Path) -> list[tuple[str, Finding]]:
    content, reader = path.read_bytes(), _Reader()
    if path.suffix != ".ipynb":
        is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        return [(str(each.line), each) for each in reader.read(content.decode("utf-16") if is_utf16 else content)]
    found = []
    for number, source in _cells(content):
        try:
            found += [(f"cell {number}, line {each.line}", each) for each in reader.read(source)]
        except SyntaxError as error:
            raise ValueError(f"cell {number}, line {error.lineno}: {error.msg}") from None
    return found


def _cells(content: bytes) -> Iterator[tuple[int, str]]:
    """A notebook's code, without what only IPython understands."""
    try:
        cells = [(cell["cell_type"], "".join(cell["source"])) for cell in json.loads(content)["cells"]]
    except (KeyError, TypeError):
        raise ValueError("it is not a Jupyter notebook") from None
    for number, (kind, source) in enumerate(cells, 1):
        if kind == "code" and not re.match(r"\s*%%(?!time|capture|prun)", source):
            yield number, re.sub(r"(?m)^([ \t]*)(?:[\w, ]+=\s*)?[%!](?:%|[A-Za-z./]).*$", r"\1pass", source)


class _Reader(ast.NodeVisitor):
    """Follows the names that imports and plain assignments bind, scope by scope."""

    def __init__(self) -> None:
        self._paths: dict[str, str] = {}  # a name in the code -> the dotted path that it stands for
        self._is_guarded = False
        self._findings: dict[Finding, None] = {}

    def read(self, source: str | bytes) -> list[Finding]:
        self._findings = {}
        with warnings.catch_warnings(action="ignore"):
            self.visit(ast.parse(source))
        return sorted(self._findings)

    def _use(self, path: str, line: int, is_import: bool = False) -> bool:
        """Whether the path exists."""
        if problem := _problem(path, is_import):
            self._findings[Finding(line, problem, self._is_guarded)] = None
        return not problem

    def _bind(self, name: str, path: str | None) -> None:
        self._paths.pop(name, None) if path is None else self._paths.update({name: path})

    def _path_of(self, node: ast.AST) -> str | None:
        if isinstance(node, ast.Attribute):
            return (owner := self._path_of(node.value)) and f"{owner}.{node.attr}"
        return self._paths.get(node.id) if isinstance(node, ast.Name) else None

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            root = alias.name.partition(".")[0]
            exists = _is_ours(root) and self._use(alias.name, alias.lineno, is_import=True)
            if alias.asname:
                self._bind(alias.asname, alias.name if exists else None)
            else:
                self._bind(root, root if _is_ours(root) else None)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = "" if node.level else node.module or ""
        exists = _is_ours(module) and self._use(module, node.lineno, is_import=True)
        for alias in node.names:
            path = f"{module}.{alias.name}"
            if alias.name != "*":
                self._bind(alias.asname or alias.name, path if exists and self._use(path, alias.lineno) else None)
            elif exists:
                self._paths |= {name: f"{module}.{name}" for name in getattr(_module(module), "__all__", ())}

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if isinstance(node.ctx, ast.Load) and (path := self._path_of(node)):
            self._use(path, node.lineno)
        else:
            self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._bind(node.id, None)

    def visit_Assign(self, node: ast.Assign) -> None:
        path = self._path_of(node.value)
        for each in (node.value, *node.targets):
            self.visit(each)
        for target in node.targets:
            if isinstance(target, ast.Name) and path and not _problem(path, False):
                self._bind(target.id, path)

    def visit_Try(self, node: ast.Try) -> None:
        caught = [ast.unparse(handler.type) if handler.type else "BaseException" for handler in node.handlers]
        outer, count = self._is_guarded, len(self._findings)
        self._is_guarded = outer or not _CAUGHT.isdisjoint(re.findall(r"\w+", " ".join(caught)))
        for each in node.body:
            self.visit(each)
        # Where the first choice works, the fallback never runs, and binds nothing.
        has_worked, paths = len(self._findings) == count, dict(self._paths)
        imports_only = all(isinstance(each, ast.Import | ast.ImportFrom) for each in node.body)
        self._is_guarded = outer
        is_settled = has_worked and imports_only and "mindspore" in "".join(map(ast.unparse, node.body))
        for handler in [] if is_settled else node.handlers:
            self.visit(handler)
        self._paths = paths if has_worked else self._paths
        for each in (*node.orelse, *node.finalbody):
            self.visit(each)

    def _visit_scope(self, node: Any) -> None:
        """What a function or a class binds ends with it. So does a comprehension's variable."""
        outer, self._paths = self._paths, dict(self._paths)
        for each in getattr(node, "generators", ()):
            self.visit(each)
        self.generic_visit(node)
        self._paths = outer
        self._bind(getattr(node, "name", ""), None)

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda = visit_ClassDef = _visit_scope
    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _visit_scope

    def visit_arguments(self, node: ast.arguments) -> None:
        self.generic_visit(node)
        for argument in ast.iter_child_nodes(node):
            if isinstance(argument, ast.arg):
                self._bind(argument.arg, None)


def _is_ours(path: str) -> bool:
    return path.partition(".")[0] in ("mindspore", "sporo")


def _module(path: str) -> ModuleType:
    return import_module(".".join(["sporo", *path.split(".")[1:]]))


@functools.cache
def _problem(path: str, is_import: bool) -> str | None:
    """Only modules and classes are looked into: an instance may get its attributes later."""
    found: Any = sporo
    root, *names = path.split(".")
    Alias.is_on = root == "mindspore"
    for count, name in enumerate(names):
        if not isinstance(found, ModuleType | type) or name == "__main__":
            return None
        owner = ".".join([root, *names[:count]])
        if name.startswith("_") and f"{owner}.{name}" in PRIVATE_NAMES:  # an earlier look may have imported it
            return f"{owner}.{name} exists only as mindspore's."
        try:
            found = _module(f"{owner}.{name}") if is_import else getattr(found, name)
        except (AttributeError, ImportError) as error:
            if "which is not installed" in str(error):
                return f"{owner}.{name}: {str(error).partition('. ')[0]}."
            return (
                str(missing_name(owner, name, dir(found))).removesuffix(".") + "." + _UNKNOWN * _is_unknown(owner, name)
            )
    return None


@functools.cache
def _mindspores_names() -> dict[str, set[str]]:
    listing = resources.files("sporo._mindspore").joinpath("names.toml").read_text(encoding="utf-8")
    return {module: set(names.split()) for module, names in tomllib.loads(listing).items()}


def _is_unknown(owner: str, name: str) -> bool:
    """Only the public names of the main modules are on record. Of any other, nothing is claimed."""
    return not name.startswith("_") and name not in _mindspores_names().get(owner, {name})
