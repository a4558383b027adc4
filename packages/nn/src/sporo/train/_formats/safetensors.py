"""The safetensors format, through its library. Strings and the random state travel in the metadata."""

import os
import re
import zlib
from collections.abc import Callable

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from sporo._core.base.files import FileName, replacing
from sporo.train._formats.checkpoint import Checkpoint, Filter, bytes_of, dense
from sporo.train._formats.files import FormatError, reading

_CRC, _RANDOM_STATE, _TEXT = "crc_num", "sporo.random_state", "sporo.text."
_LARGEST_COUNT = 2**26  # bounds the work that a few bytes of a file can ask for
_TYPES = {"BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "F16", "BF16", "F32", "F64", "C64"}


def write_safetensors(path: FileName, checkpoint: Checkpoint) -> None:
    """Write a file that MindSpore and PyTorch load too. If that fails, `path` is as it was."""
    arrays, metadata = {}, {"format": "ms"}
    for name, value in checkpoint.values.items():
        if isinstance(value, str):
            metadata[_TEXT + name] = value
        elif name == "__metadata__":
            raise ValueError(f"Cannot save '{os.fspath(path)}': safetensors reserves the name '{name}'.")
        elif (value.dtype.kind in "biufc" and value.dtype.itemsize <= 8) or value.dtype.name == "bfloat16":
            arrays[name] = dense(value)
        else:
            raise TypeError(f"Cannot save '{name}': safetensors cannot hold {value.dtype}.")
    if checkpoint.crc:
        checksum = 0
        for name in sorted(arrays):
            checksum = _extend_crc(checksum, name, arrays[name])
        metadata[_CRC] = str(checksum)
    if checkpoint.random_state is not None:
        metadata[_RANDOM_STATE] = "{} {}".format(*checkpoint.random_state)
    with replacing(path) as temporary:
        try:
            save_file(arrays, temporary, metadata)
        except SafetensorError as error:
            raise OSError(f"Cannot save '{os.fspath(path)}': {error}") from None


def read_safetensors(
    path: FileName, wanted: Filter = lambda name: True, kept: Callable[[np.ndarray], np.ndarray] = lambda array: array
) -> Checkpoint:
    """Read the `wanted` values, each through `kept`. A cut or corrupt file is a ValueError that names it."""
    open(path, "rb").close()  # Python's errors name the file; the library's do not
    # A mapped file would count twice towards the process's memory, and crash it if it shrank.
    with reading(path, "safetensors", SafetensorError), safe_open(path, "numpy", backend="pread") as file:
        metadata, checksum = file.metadata() or {}, 0
        values: dict[str, np.ndarray | str] = {}
        for name in sorted(file.keys()):
            is_wanted = wanted(name)
            if is_wanted or _CRC in metadata:
                array = _read_array(file, name)
                checksum = _extend_crc(checksum, name, array) if _CRC in metadata else 0
                if is_wanted:
                    values[name] = kept(array)
        if _CRC in metadata and metadata[_CRC] != str(checksum):
            raise FormatError("its CRC does not match, so it is corrupt")
        texts = {key.removeprefix(_TEXT): text for key, text in sorted(metadata.items()) if key.startswith(_TEXT)}
        values.update((name, text) for name, text in texts.items() if wanted(name))
        random_state = _random_state(metadata[_RANDOM_STATE]) if _RANDOM_STATE in metadata else None
        return Checkpoint(values, random_state, _CRC in metadata)


def _read_array(file: safe_open, name: str) -> np.ndarray:
    if (type_name := file.get_slice(name).get_dtype()) not in _TYPES:
        raise FormatError(f"'{name}' has the type {type_name}, which sporo does not provide")
    if type_name == "BF16":
        import ml_dtypes  # noqa: F401 - teaches NumPy, and so the library, the name bfloat16
    try:
        return file.get_tensor(name)
    except (ValueError, OverflowError) as error:  # a shape that NumPy cannot have
        raise FormatError(f"'{name}': {error}") from None


def _extend_crc(checksum: int, name: str, array: np.ndarray) -> int:
    """Add a tensor to MindSpore's checksum, in which an integer scalar n counts as n zero bytes."""
    is_count = array.ndim == 0 and array.dtype.kind in "iu" and 0 <= int(array) < _LARGEST_COUNT
    return zlib.crc32(bytes(int(array)) if is_count else bytes_of(array), zlib.crc32(name.encode(), checksum))


def _random_state(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(-?\d{1,19}) (-?\d{1,19})", text)
    if not match or not all(-(2**63) <= int(number) < 2**63 for number in match.groups()):
        raise FormatError("its random state is corrupt")
    return int(match[1]), int(match[2])
