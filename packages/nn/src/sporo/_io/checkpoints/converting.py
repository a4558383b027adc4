"""Turning files of one format into the other."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path

from sporo._core.extension import FileName
from sporo._io.checkpoints.packed import whole_name
from sporo._io.checkpoints.saving import WRITERS
from sporo._io.formats import read_ckpt, read_safetensors

Names = Mapping[str, str] | None


def _renamed(key: str, names: Mapping[str, str]) -> str:
    name = key if key in names else whole_name(key)
    return names.get(name, name) + key.removeprefix(name)


def _convert(source: FileName, target: FileName | None, names: Names, pattern: str | None, old: str, new: str) -> None:
    root = Path(source)
    files = sorted(root.rglob(f"*.{old}")) if root.is_dir() else [root]
    files = [file for file in files if pattern is None or re.search(pattern, file.name)]
    if not files:
        raise ValueError(f"{old}_to_{new}: '{root}' has no .{old} file to convert.")
    folder = root if root.is_dir() else root.parent
    for file in files:
        checkpoint = read_ckpt(file) if old == "ckpt" else read_safetensors(file)
        values = {_renamed(key, names or {}): value for key, value in checkpoint.values.items()}
        if len(values) < len(checkpoint.values):
            raise ValueError(f"{old}_to_{new}: name_map gives two values of '{file}' the same name.")
        path = (Path(target or folder) / file.relative_to(folder)).with_suffix(f".{new}")
        path.parent.mkdir(parents=True, exist_ok=True)
        WRITERS[new](path, dataclasses.replace(checkpoint, values=values, crc=True))


def ckpt_to_safetensors(
    file_path: FileName,
    save_path: FileName | None = None,
    name_map: Names = None,
    file_name_regex: str | None = None,
    processes_num: int = 1,
) -> None:
    """Convert a file, or those in a folder whose names match, into the folder `save_path` or else beside themselves.

    `name_map` renames values. `processes_num` is a hint with no effect.
    """
    _convert(file_path, save_path, name_map, file_name_regex, "ckpt", "safetensors")


def safetensors_to_ckpt(
    file_path: FileName,
    save_path: FileName | None = None,
    name_map: Names = None,
    file_name_regex: str | None = None,
    processes_num: int = 1,
) -> None:
    """The reverse of `ckpt_to_safetensors`, with the same arguments."""
    _convert(file_path, save_path, name_map, file_name_regex, "safetensors", "ckpt")
