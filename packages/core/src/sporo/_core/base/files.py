"""Writing a file whole or not at all, and clearing away what killed saves left."""

import fcntl
import os
import re
import time
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

FileName: TypeAlias = str | os.PathLike[str]

_HOST = f"{zlib.crc32(os.fsencode(os.uname().nodename)):08x}"
_DRAFT_NAME = re.compile(r"\..+\.(?P<host>[0-9a-f]{8})[0-9a-f]{8}\.tmp", re.DOTALL)
_FOREIGN_SECONDS = 24 * 3600  # some shared file systems keep locks to one host, so another's drafts must also be idle
_NAMES_PER_SAVE = 500  # a larger folder is swept less often, or filling it would take quadratic time
_saves_until_sweep: dict[Path, int] = {}


class DraftFolder:
    """A hidden folder beside `target`, for the files of one save and whatever a library puts next to them.

    The save holds a lock in it, which ends with the process. A folder whose lock is free was left by a kill.
    """

    def __init__(self, target: Path) -> None:
        _sweep(target.parent)
        lock = None
        while lock is None:  # a sweep can take a new folder in the moment before it is locked
            self.path = target.with_name(f".{target.name[:50]}.{_HOST}{os.urandom(4).hex()}.tmp")
            self.path.mkdir()
            lock = _claim(self.path, if_unsupported=True)
        self.remove = weakref.finalize(self, _remove, self.path, lock, os.getpid())


@contextmanager
def replacing(path: FileName) -> Iterator[Path]:
    """Give an empty file to write. It becomes `path` if the block succeeds, and is removed if not."""
    target = Path(os.path.realpath(path))  # a link goes on pointing at the file
    drafts = None
    try:
        drafts = DraftFolder(target)
        temporary = drafts.path / "draft"
        temporary.touch()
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
        if drafts:
            drafts.remove()
    sync_folder(target.parent)


def sync_folder(folder: Path) -> None:
    """Put the folder's names on the disk, where its file system can."""
    with suppress(OSError):
        _sync(folder)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _claim(drafts: Path, if_unsupported: bool) -> int | None:
    """The descriptor that holds the folder's lock; None if another holds it, or has removed the folder."""
    try:
        lock = os.open(drafts / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_ours = os.path.samestat(os.fstat(lock), os.stat(drafts / "lock"))
    except (BlockingIOError, FileNotFoundError):
        is_ours = False
    except OSError:  # this file system has no locks
        is_ours = if_unsupported
    if is_ours:
        return lock
    os.close(lock)
    return None


def _remove(drafts: Path, lock: int, owner: int) -> None:
    if os.getpid() != owner:  # a forked child leaves its parent's save alone
        return
    # The lock goes last: whoever makes a new one then finds nothing else to lose.
    with suppress(OSError):
        for entry in drafts.iterdir():
            if entry.name != "lock":
                entry.unlink()
        (drafts / "lock").unlink()
    os.close(lock)  # NFS keeps a trace of a removed file for as long as it is open
    with suppress(OSError):
        drafts.rmdir()


def _sweep(folder: Path) -> None:
    """Remove the drafts of saves that no longer run, whatever they were saving."""
    if waiting := _saves_until_sweep.pop(folder, 0):
        _saves_until_sweep[folder] = waiting - 1
        return
    names = []
    with suppress(OSError):
        names = os.listdir(folder)
    if len(names) >= _NAMES_PER_SAVE:
        _saves_until_sweep[folder] = len(names) // _NAMES_PER_SAVE
    for match in filter(None, map(_DRAFT_NAME.fullmatch, names)):
        drafts = folder / match[0]
        with suppress(OSError):
            if drafts.is_symlink() or (match["host"] != _HOST and not _is_idle(drafts)):
                continue
            if drafts.is_file():  # sporo 0.1 wrote a bare file under such a name
                drafts.unlink()
            elif (lock := _claim(drafts, if_unsupported=False)) is not None:
                _remove(drafts, lock, os.getpid())


def _is_idle(drafts: Path) -> bool:
    return all(time.time() - path.stat().st_mtime > _FOREIGN_SECONDS for path in (drafts, *drafts.glob("*")))
