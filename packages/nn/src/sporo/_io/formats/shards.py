"""Hugging Face's folders: one safetensors file, or several and an index that says which holds each tensor."""

import json
import os
import re
from collections import Counter, defaultdict
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from sporo._core.extension import FileName
from sporo._io.files import FormatError, MissingFile, reading
from sporo._io.formats.checkpoint import Allocator, Checkpoint, Filter
from sporo._io.formats.safetensors import read_safetensors

INDEX = ".safetensors.index.json"
_SHARD = re.compile(r".*-\d+-of-\d+\.safetensors")


def weights_in(folder: str) -> str:
    """The path of the file, or of the index, that stands for the folder's weights."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    usual = [name for name in ("model.safetensors", f"model{INDEX}") if name in names]
    indexes = [name for name in names if name.endswith(INDEX)]
    found = usual[:1] or indexes or [name for name in names if name.endswith(".safetensors")]
    if not found:
        raise MissingFile(
            f"load_checkpoint: the folder '{folder}' has no .safetensors file. For a .ckpt, name the file."
        )
    if any(map(_SHARD.fullmatch, found)):
        raise MissingFile(f"load_checkpoint: the folder '{folder}' has shards, but not their index, model{INDEX}.")
    if len(found) > 1:
        raise ValueError(f"load_checkpoint: the folder '{folder}' has {found[0]} and {found[1]}; name one file.")
    return os.path.join(folder, found[0])


def read_shards(
    path: FileName,
    wanted: Filter = lambda name: True,
    empty: Allocator = np.empty,
    salvages: bool = False,
    defers: bool = False,
) -> Checkpoint:
    """Read the shards that the index at `path` lists, as `read_safetensors` reads one file."""

    def read(shard: str, listed: set[str]) -> Checkpoint:
        stored = set()

        def is_wanted(name: str) -> bool:
            if name not in listed:
                other = f"lists it in {places[name]}" if name in places else "does not list it"
                raise FormatError(f"it holds '{name}', but the index {other}")
            stored.add(name)
            return wanted(name)

        part = read_safetensors(folder / shard, is_wanted, empty, salvages, defers)
        if absent := listed - stored:
            raise FormatError(f"it lists '{min(absent)}' in {shard}, which does not hold it")
        return part

    folder, shards = Path(path).parent, defaultdict(set)
    with reading(path, "safetensors index", json.JSONDecodeError, RecursionError):
        places = _places(json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats))
        for name, shard in places.items():
            shards[shard].add(name)
        if missing := [shard for shard in shards if not os.path.isfile(folder / shard)]:
            raise MissingFile(f"Cannot load '{os.fspath(path)}': its folder lacks {', '.join(sorted(missing))}.")
        parts = [read(shard, listed) for shard, listed in shards.items()]
    values = {name: value for part in parts for name, value in part.values.items()}
    crc, version = all(part.crc for part in parts), max(part.version for part in parts)
    return Checkpoint(dict(sorted(values.items())), crc=crc, version=version)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise FormatError(f"it lists '{repeated[0]}' twice")
    return dict(pairs)


def _places(index: Any) -> dict[str, str]:
    """The shard of each tensor. Only names are checked, since the hub's cache links its files to another folder."""
    places = index.get("weight_map") if isinstance(index, dict) else None
    if not places or not isinstance(places, dict) or not all(isinstance(each, str) for each in places.values()):
        raise FormatError("it has no weight_map from the names of tensors to those of files")
    for shard in places.values():
        name = PureWindowsPath(shard)  # which knows both kinds of slash, and drives
        if name.anchor or ".." in name.parts:
            raise FormatError(f"it lists the shard {shard!r}, which is outside its folder")
    return places
