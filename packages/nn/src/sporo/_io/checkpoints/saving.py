"""Writing checkpoints, at once or in the background."""

from __future__ import annotations

import atexit
import functools
import math
import os
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sporo._core.extension import Deferred, FileName, check, current_job, dtypes, in_passing, numpy_type, peek
from sporo._io.checkpoints.naming import file_and_format, named_tensors, refuse_encryption
from sporo._io.checkpoints.packed import in_parts
from sporo._io.checkpoints.streams import saved_streams
from sporo._io.formats import Checkpoint, write_ckpt, write_safetensors
from sporo._io.formats.checkpoint import Content, dense
from sporo._io.formats.deferring import OpenFile
from sporo.common import Tensor
from sporo.nn import Cell

Fetch = Callable[[Tensor], np.ndarray]
WRITERS = {"ckpt": write_ckpt, "safetensors": write_safetensors}
ASYNC_MODES = (False, True, "thread", "process")
LARGEST_COPY = 256 * 2**20  # bytes that a save in the background may hold in memory


class BackgroundWriter:
    """Runs one job at a time. Its error is raised by the next `wait`, which is at the latest when Python exits."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.lock = threading.RLock()
        self.thread: threading.Thread | None = None
        self.error: Exception | None = None

    def start(self, job: Callable[[], object]) -> None:
        def run() -> None:
            try:
                job()
            except Exception as error:
                error.add_note("This happened in an earlier save, which ran in the background.")
                self.error = error

        with self.lock:
            self.wait()
            self.thread = threading.Thread(target=run, name="sporo.checkpoint", daemon=False)
            self.thread.start()

    def wait(self) -> None:
        with self.lock:
            if self.thread is not None:
                self.thread.join()
            error, self.thread, self.error = self.error, None, None
        if error is not None:
            raise error


background = BackgroundWriter()
atexit.register(background.wait)
os.register_at_fork(after_in_child=background.forget)


def save_checkpoint(
    save_obj: Any,
    ckpt_file_name: FileName,
    integrated_save: bool = True,
    async_save: bool | str = False,
    append_dict: Mapping[str, Any] | None = None,
    enc_key: bytes | None = None,
    enc_mode: str = "AES-GCM",
    choice_func: Callable[[str], bool] | None = None,
    crc_check: bool = True,
    format: str = "ckpt",
) -> None:
    """Write tensors to a file under their names, for `load_checkpoint` to read.

    `save_obj` is a Cell, whose Parameters and persistent buffers are saved. It may also be a Model, for its network; a
    dict of tensors; a list of Parameters; or a list of {"name": ..., "data": ...} dicts. `choice_func` is called with
    each name, and only those for which it returns True are saved. `append_dict` adds numbers, strings and tensors of
    your own.

    `format` is "ckpt" or "safetensors", and is added to the file's name as a suffix if that is missing. An old file is
    replaced whole or not at all. The file holds a checksum, unless `crc_check` is False. With `async_save`, the call
    copies the values and returns while a thread writes them; a failure is then raised by the next save or load. A copy
    of over 256 MB is kept in a temporary file beside the target, and not in memory.

    A file always holds whole tensors, so `integrated_save` has no effect. Files cannot be encrypted: `enc_key` is
    refused.

    >>> ms.save_checkpoint(nn.Dense(2, 1), "net.ckpt", append_dict={"epoch": 3})
    >>> list(ms.load_checkpoint("net.ckpt"))
    ['weight', 'bias', 'epoch']
    """
    refuse_encryption("save_checkpoint", enc_key)
    check.choice("async_save", async_save, ASYNC_MODES)
    path, format = file_and_format("save_checkpoint", ckpt_file_name, format)
    if os.path.isdir(path):
        raise IsADirectoryError(f"save_checkpoint: '{path}' is a folder; name a file in it.")
    values = {name: value for name, value in _listed(save_obj).items() if choice_func is None or choice_func(name)}
    check.instance("append_dict", append_dict, Mapping | None)
    if taken := [name for name in append_dict or () if name in values]:
        raise ValueError(f"save_checkpoint: append_dict would replace {taken}; use other names.")
    path = path if path.endswith(f".{format}") else f"{path}.{format}"
    job = prepared_save({**values, **(append_dict or {})}, path, format, crc_check, bool(async_save))
    background.start(job) if async_save else job()


def prepared_save(values: dict[str, Any], path: str, format: str, crc: bool, copies: bool) -> Callable[[], bool]:
    """Take the values as they are now, and give the function that writes them, or tells that another rank does."""
    background.wait()  # so that saves land in order, and only one copy is held
    target, job = Path(path).absolute(), current_job()

    def prepare(fetch: Fetch = _peek_in_passing, spools: bool = False) -> Callable[[], bool]:
        """With `spools`, even a small copy is kept on the disk, since the job has sized each rank for its part."""
        entries, version = in_parts(values)
        contents = {name: _stored(name, value, fetch) for name, value in entries.items()}
        default, others = saved_streams()
        target.parent.mkdir(parents=True, exist_ok=True)
        if copies:
            arrays = [each for each in contents.values() if not isinstance(each, str)]
            size = sum(math.prod(each.shape) * each.dtype.itemsize for each in arrays)
            contents = _copied(contents, target if spools or size > LARGEST_COPY else None)
        checkpoint = Checkpoint(contents, default, crc, others, version)

        def write() -> bool:
            WRITERS[format](target, checkpoint)
            return True

        return write

    return prepare() if job is None else job.shared_save(target, values.values(), prepare, waits=not copies)


def _peek_in_passing(tensor: Tensor) -> np.ndarray:
    return peek(in_passing(tensor))


def _copied(contents: dict[str, Content], beside: Path | None) -> dict[str, Content]:
    """In memory, or else in a file that has no name, and so goes with the process."""
    if beside is None:
        return {name: each if isinstance(each, str) else dense(each).copy() for name, each in contents.items()}
    with tempfile.TemporaryFile(dir=beside.parent) as file:
        spool = OpenFile(file, beside)
        return {
            name: each if isinstance(each, str) else spool.appended(file, dense(each))
            for name, each in contents.items()
        }


def _listed(source: Any) -> dict[str, Any]:
    source = getattr(source, "predict_network", source)
    if isinstance(source, Cell):
        return dict(named_tensors(source))
    if isinstance(source, Mapping):
        return dict(source)
    if not isinstance(source, list | tuple):
        raise TypeError(f"save_checkpoint: cannot save a {type(source).__name__}; give a Cell, a dict or a list.")
    values: dict[str, Any] = {}
    for item in source:
        if isinstance(item, Mapping) and {"name", "data"} <= set(item):
            name, value = item["name"], item["data"]
        elif isinstance(item, Tensor) and item._is_parameter:
            name, value = item.name, item  # type: ignore[attr-defined]
        else:
            raise TypeError('save_checkpoint: a list must hold Parameters, or dicts with "name" and "data".')
        if values.setdefault(name, value) is not value:
            raise ValueError(f"save_checkpoint: two values are named {name}.")
    return values


def _stored(name: Any, value: Any, fetch: Fetch) -> Content:
    """A tensor is fetched only when its turn comes, since that may gather it, or copy it from a GPU."""
    if not isinstance(name, str):
        raise TypeError(f"save_checkpoint: a name must be a str, not {name!r}.")
    if isinstance(value, str):
        return value
    if not isinstance(value, Tensor | np.ndarray | np.generic | int | float):
        raise TypeError(f"save_checkpoint: {name} must be a tensor, a number or a str, not {type(value).__name__}.")
    if isinstance(value, Tensor) and value.dtype is not dtypes.string:
        return Deferred(value.shape, numpy_type(value.dtype), functools.partial(fetch, value))
    if isinstance(value, float) and not isinstance(value, np.generic):
        value = _stored_float(value)
    elif isinstance(value, int):
        value = Tensor(value)
    array = peek(value) if isinstance(value, Tensor) else np.asarray(value)
    if array.dtype.kind == "U" and not array.ndim:
        return str(array)
    return array


def _stored_float(number: float) -> np.floating:
    """MindSpore's float32, unless that would make the number zero or infinite, or change its whole part."""
    fits = not math.isfinite(number) or not number or 2.0**-126 <= abs(number) <= 2.0**24
    return np.float32(number) if fits else np.float64(number)
