"""Finding data files, and noticing that one has changed."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from .. import _arguments as arguments
from .._arguments import DataError


def version_of(file: str | int) -> tuple[int, int]:
    """What changes when a file is written, and with it the meaning of the offsets that were noted in it."""
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


def is_hidden(name: str) -> bool:
    """Names that systems and tools leave beside the data."""
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__")


def refuse_broken_link(path: str) -> None:
    """It stands for data, such as that of a disk that is not mounted, so it cannot just be left out."""
    if os.path.islink(path) and not os.path.exists(path):
        raise DataError(f"{path} is a link to {os.readlink(path)}, which does not exist.")


def leads_back(path: str, *folders: str) -> bool:
    """Whether `path` is really one of the folders, or holds one."""
    target = os.path.realpath(path)
    return any(Path(os.path.realpath(folder)).is_relative_to(target) for folder in folders)


def entries_below(top: str, root: str) -> Iterator[os.DirEntry[str]]:
    """The files and folders under `top` at any depth, by name, without the hidden ones.

    Links are followed, except those that lead back up, or to the dataset's `root`. No folder comes twice.
    """
    seen = {os.path.realpath(top)}

    def walk(folder: str) -> Iterator[os.DirEntry[str]]:
        with os.scandir(folder) as found:
            entries = sorted((entry for entry in found if not is_hidden(entry.name)), key=lambda entry: entry.name)
        for entry in entries:
            if not is_folder(entry):
                yield entry
            elif (real := os.path.realpath(entry)) not in seen and not (
                entry.is_symlink() and leads_back(real, folder, root)
            ):
                seen.add(real)
                yield entry
                yield from walk(entry.path)

    return walk(top)


def is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # is_dir fails on a link to itself


def matches_of(pattern: str) -> list[str]:
    """As `glob`, where `**` is any number of folders. Its own `recursive` would go round a cycle of links."""
    parts = pattern.replace("/", os.sep).split(os.sep)
    if "**" not in parts:
        return glob.glob(pattern)
    at = parts.index("**")
    tops, rest = glob.glob(os.sep.join([*parts[:at], ""]) or os.curdir), os.sep.join(parts[at + 1 :]) or "*"
    folders = [*tops, *(entry.path for top in tops for entry in entries_below(top, top) if is_folder(entry))]
    return [path for folder in folders for path in matches_of(os.path.join(glob.escape(folder), rest))]


def find_files(call: str, patterns: arguments.Paths) -> list[str]:
    """The files that paths or glob patterns name."""
    found = []
    for pattern in arguments.paths(call, patterns):
        matches = [pattern] if os.path.isfile(pattern) else sorted(set(matches_of(pattern)))
        for path in matches:
            refuse_broken_link(path)
        if not (files := list(filter(os.path.isfile, matches))):
            raise ValueError(f"{call}: no file matches {pattern}.")
        found += files
    return found
