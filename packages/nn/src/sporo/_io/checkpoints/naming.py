"""What saving and loading agree on: the names of a network's tensors, and of files."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from sporo._core.extension import check
from sporo.common import Tensor
from sporo.nn import Cell

FORMATS = ("ckpt", "safetensors")


def named_tensors(net: Cell) -> dict[str, Tensor]:
    """Parameters go by their own names and buffers by their paths. Where a name is taken, the whole path stands in."""
    found = [(parameter.name, path, parameter) for path, parameter in net.parameters_and_names()]
    for path, cell in net.cells_and_names():
        buffers = [(name, getattr(cell, name)) for name, is_saved in cell._buffer_names.items() if is_saved]
        found += [(cell._prefix + name, f"{path}.{name}".lstrip("."), tensor) for name, tensor in buffers]
    named, clashes = by_name_or_path(found)
    if clashes:
        raise ValueError(f"Two tensors of {net.cls_name} are named {clashes[0]}; call update_parameters_name().")
    return named


def by_name_or_path(found: Iterable[tuple[str, str, Tensor | None]]) -> tuple[dict[str, Tensor], list[str]]:
    """Each tensor under its name, or else its path. Also the paths of those for which both are taken."""
    named: dict[str, Tensor] = {}
    clashes = []
    for name, path, tensor in found:
        if tensor is not None and not any(named.setdefault(key, tensor) is tensor for key in (name, path)):
            clashes.append(path)
    return named, clashes


def file_and_format(call: str, file_name: Any, format: str) -> tuple[str, str]:
    """A name that ends in .safetensors needs no `format`."""
    if not isinstance(file_name, str | os.PathLike):
        raise TypeError(f"{call}: the file's name must be a str or a Path, not {type(file_name).__name__}.")
    path = os.fspath(file_name)
    check.choice("format", format, FORMATS)
    return path, "safetensors" if path.endswith(".safetensors") else format


def refuse_encryption(call: str, key: bytes | None) -> None:
    if key is not None:
        raise ValueError(f"{call}: encrypted checkpoints are not supported. Leave the key out, and encrypt the file.")
