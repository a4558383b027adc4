"""The pages that are made from the code: the API reference, and how much of MindSpore's API sporo has."""

import functools
import inspect
import re
import tomllib
from importlib import import_module
from pathlib import Path

import sporo

MODULES = """
    sporo sporo.amp sporo.boost sporo.common.initializer sporo.communication sporo.dataset sporo.dataset.config
    sporo.dataset.text sporo.dataset.transforms sporo.dataset.vision sporo.device_context.gpu sporo.experimental.optim
    sporo.experimental.optim.lr_scheduler sporo.mindrecord sporo.mint sporo.mint.distributed sporo.mint.nn
    sporo.mint.nn.functional sporo.mint.optim sporo.nn sporo.numpy sporo.ops sporo.parallel sporo.runtime sporo.train
    sporo_insight.collect
""".split()  # noqa: SIM905


def public_members(module):
    names = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
    members = {name: getattr(module, name) for name in sorted(set(names), key=lambda name: (name.lower(), name))}
    return {name: member for name, member in members.items() if not inspect.ismodule(member)}


def signature(function):
    """Without annotations, whose aliases mean nothing outside the source."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return "(...)"
    plain = [each.replace(annotation=inspect.Parameter.empty) for each in parameters if each.name != "self"]
    return re.sub(
        r"<(?:function|class) '?([\w.]+)[^>]*>|<\w+ object[^>]*>",
        lambda m: m[1] or "...",
        str(inspect.Signature(plain)),
    )


def description(member):
    """A docstring as Markdown, with its examples as code."""
    paragraphs = (inspect.getdoc(member) or "").split("\n\n")
    return "\n\n".join(f"```pycon\n{each}\n```" if each.startswith(">>>") else each for each in paragraphs)


def methods(owner):
    """Its own, and those that it takes from private bases, which have no entry."""
    bases = [base for base in owner.__mro__ if base is owner or base not in documented_classes()]
    names = {name for base in bases if base.__module__.startswith("sporo") for name in vars(base)}
    for name in sorted(names - {"construct"}, key=str.lower):
        member = inspect.getattr_static(owner, name)
        if not name.startswith("_") and (isinstance(member, property) or inspect.isroutine(member)):
            yield name, getattr(owner, name)


@functools.cache
def documented_classes():
    return {each for name in MODULES for each in public_members(import_module(name)).values() if inspect.isclass(each)}


def reference(name):
    module = import_module(name)
    parts = [f"# `{name}`", description(module)]
    for label, member in public_members(module).items():
        parts.append(f"## `{label}`")
        if not (inspect.isclass(member) or inspect.isroutine(member)):
            parts.append(
                description(type(member)) if callable(member) else f"`{re.sub(' at 0x.*>', '>', repr(member))}`"
            )
            continue
        parts += [f"```python\n{label}{signature(member)}\n```", description(member)]
        for method, function in methods(member) if inspect.isclass(member) else ():
            shown = method if isinstance(function, property) else f"{method}{signature(function)}"
            parts += [f"**`{label}.{shown}`**", description(function)]
    return "\n\n".join(filter(None, parts)) + "\n"


def missing_names():
    """For each of MindSpore's namespaces, its number of names and those that sporo lacks."""
    listed = tomllib.loads(Path(__file__).with_name("mindspore_names.toml").read_text())
    instances = {"mindspore.nn.Cell": sporo.nn.Cell, "mindspore.Parameter": lambda: sporo.Parameter(1.0)}
    for path, names in listed.items():
        owner = (
            instances[path]()
            if path in instances
            else functools.reduce(lambda found, name: getattr(found, name, None), path.split(".")[1:], sporo)
        )
        yield path, len(names.split()), [name for name in names.split() if not hasattr(owner, name)]


def coverage():
    rows = list(missing_names())
    total, lacking = sum(count for _, count, _ in rows), sum(len(names) for *_, names in rows)
    lines = [
        "# Coverage of MindSpore's API\n",
        f"sporo has {total - lacking:,} of the {total:,} public names of MindSpore 2.10 that are not deprecated,",
        "internal or for one vendor's hardware. `sporo check PATH` lists those that your code would miss.\n",
        "| namespace | present | missing |\n| --- | --- | --- |",
    ]
    lines += [
        f"| `{path}` | {count - len(names)} of {count} | {' '.join(f'`{n}`' for n in names)} |"
        for path, count, names in rows
    ]
    return "\n".join(lines) + "\n"
