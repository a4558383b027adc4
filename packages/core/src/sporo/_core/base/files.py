"""Writing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

FileName: TypeAlias = str | os.PathLike[str]


@contextmanager
def replacing(path: FileName) -> Iterator[Path]:
    """Give an empty file beside `path` to write. It becomes `path` if the block succeeds, and is removed if not."""
    target = Path(os.path.realpath(path))  # a link goes on pointing at the file
    temporary = target.with_name(f".{target.name[:50]}.{os.urandom(8).hex()}.tmp")
    try:
        temporary.touch(exist_ok=False)
        mode = (target if target.is_file() else temporary).stat().st_mode
        yield temporary
        _sync(temporary)
        temporary.chmod(mode)
        temporary.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # not the temporary name
    finally:
        with suppress(OSError):
            temporary.unlink()
    with suppress(OSError):  # the file is in place, and some file systems cannot sync a folder
        _sync(target.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
