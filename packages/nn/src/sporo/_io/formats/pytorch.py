"""PyTorch's state dicts. Their pickles are read as data by the few rules here, and never given to `pickle`."""

from __future__ import annotations

import math
import mmap
import os
import pickletools
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sporo._core.extension import FileName, as_dtype, numpy_type
from sporo._io.files import FormatError, reading
from sporo._io.formats.checkpoint import Allocator, Checkpoint, Filter

_ZIP, _BEFORE_ZIP = b"PK\3\4", b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19."
_TYPES = {
    "Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64",
    "Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64", "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}  # fmt: skip
_GROWTH, _DEPTH = 64, 32  # how much larger than the file its values may be, and how deeply nested
_LITERALS = {"BINFLOAT", "BININT", "BININT1", "BININT2", "BINUNICODE", "LONG1", "SHORT_BINSTRING", "SHORT_BINUNICODE"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
# What a pickle or an archive that makes no sense leads to.
_NONSENSE = (
    ValueError, TypeError, LookupError, AttributeError, OverflowError, EOFError, OSError, RuntimeError,
    zipfile.BadZipFile,
)  # fmt: skip


@dataclass(frozen=True)
class _Storage:
    dtype: np.dtype
    key: str
    size: int


@dataclass(frozen=True)
class _Tensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _tensor(storage: Any, offset: Any, shape: Any, strides: Any, _grad: Any, _hooks: Any, flags: Any = None) -> _Tensor:
    if type(storage) is not _Storage or not len(shape) == len(strides) <= 32:
        raise FormatError("a tensor's description is corrupt")
    if not all(type(each) is int and 0 <= each < 2**62 for each in (offset, *shape, *strides)):
        raise FormatError("a tensor's shape is corrupt")
    if flags:
        raise FormatError("a tensor is a conjugated or negated view; save its clone()")
    if all(shape) and offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)) >= storage.size:
        raise FormatError("a tensor reaches outside its storage")
    return _Tensor(storage, offset, tuple(shape), tuple(strides))


def _dict(pairs: Any) -> dict[Any, Any]:
    return {_key(key): value for key, value in pairs}


def _ordered_dict(pairs: Any = None) -> dict[Any, Any]:
    """Python 2 gave it a list of pairs. That is used up, so that a few bytes cannot have it copied again and again."""
    made = _dict(pairs or ())
    if pairs is not None:
        list.clear(pairs)
    return made


def _key(key: Any) -> Any:
    if type(key) not in (str, int):
        raise FormatError(f"a dict has a key of type {type(key).__name__}")
    return key


_ADMITTED: dict[str, Any] = {
    "collections.OrderedDict": _ordered_dict,
    "torch.Size": lambda sizes: sizes,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor": lambda *layout: _tensor(*layout, None, None),  # type: ignore[call-arg]
    "torch._utils._rebuild_parameter": lambda tensor, _grad, _hooks: tensor,
} | {f"torch{place}.{name}Storage": kind for name, kind in _TYPES.items() for place in ("", ".cuda")}


def _admitted(name: str) -> Any:
    if name not in _ADMITTED:
        advice = "In PyTorch, save only the model's state_dict()"
        raise FormatError(f"it holds a {name[:100]!r}, and only tensors and plain containers are read. {advice}")
    found = _ADMITTED[name]
    return numpy_type(as_dtype(found)) if isinstance(found, str) else found  # only now, since bfloat16 needs an import


def _unpickled(stream: Any, storages: dict[str, _Storage]) -> Any:
    """The next pickle of the stream. Each storage that it names is noted."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def popped(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    for opcode, argument, _ in pickletools.genops(stream):
        match name := opcode.name:
            case _ if name in _LITERALS or name in _CONSTANTS:
                stack.append(_CONSTANTS.get(name, argument))
            case "EMPTY_DICT" | "EMPTY_LIST":
                stack.append({} if name == "EMPTY_DICT" else [])
            case "MARK":
                marks.append(len(stack))
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(popped(int(name[5:] or len(stack) - marks.pop()))))
            case "APPEND" | "APPENDS":
                items = popped(1 if name == "APPEND" else len(stack) - marks.pop())
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = popped(2 if name == "SETITEM" else len(stack) - marks.pop())
                stack[-1].update(_dict(zip(items[::2], items[1::2], strict=True)))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(_admitted(".".join(argument.split(" ") if argument else popped(2))))
            case "REDUCE":  # only the functions of _ADMITTED can be on the stack
                function, arguments = popped(2)
                stack.append(function(*arguments))
            case "BUILD":  # a state dict's attributes, which hold the versions of its layers
                stack.pop()
            case "BINPERSID":
                _, dtype, key, _, size, *view = stack.pop()
                if not isinstance(dtype, np.dtype) or type(key) is not str or type(size) is not int or any(view):
                    raise FormatError("a storage's description is corrupt")
                stack.append(storages.setdefault(key, _Storage(dtype, key, size)))
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise FormatError(f"its pickle uses {name}, which tensors and plain containers do not need")
    return stack.pop()


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Every value with its dotted name. A container is given too, as None, so that walking it can be counted."""
    is_container = isinstance(value, dict | list | tuple)
    yield ".".join(path), None if is_container else value
    if len(path) > _DEPTH:
        raise FormatError(f"its containers are nested more than {_DEPTH} deep")
    for key, item in (value.items() if isinstance(value, dict) else enumerate(value)) if is_container else ():
        yield from _leaves(item, (*path, str(key)))


def _named(root: Any, wanted: Filter, file_size: int) -> dict[str, Any]:
    if not isinstance(root, dict):
        raise FormatError("it does not hold a dict. In PyTorch, save the model's state_dict()")
    named, room = {}, _GROWTH * file_size + 2**20
    for name, value in _leaves(root):
        room -= (
            64 + len(name) + (math.prod(value.shape) * value.storage.dtype.itemsize if type(value) is _Tensor else 0)
        )
        if room < 0:
            raise FormatError(f"its values would take over {_GROWTH} times the size of the file")
        if name in named and value is not None:
            raise FormatError(f"two values have the name '{name}'")
        if not isinstance(value, _Tensor | str | int | float | None):
            raise FormatError(f"'{name}' is not a tensor, a number or a text")
        if value is not None and wanted(name):
            if type(value) is int and not -(2**63) <= value < 2**63:
                raise FormatError(f"'{name}' is an integer of more than 64 bits; leave it out with choice_func")
            named[name] = value
    return named


def _opened(file: Any) -> tuple[Any, Callable[[_Storage], bytes]]:
    """What the file holds, and a function that reads a storage's bytes."""
    storages: dict[str, _Storage] = {}
    if file.read(4) == _ZIP:
        archive = zipfile.ZipFile(file)
        folder = archive.namelist()[0].partition("/")[0]
        if any(
            each.compress_type or each.compress_size > os.fstat(file.fileno()).st_size for each in archive.infolist()
        ):
            raise FormatError("it is a compressed or corrupt archive, and not what torch.save writes")
        if f"{folder}/byteorder" in archive.namelist() and archive.read(f"{folder}/byteorder") != b"little":
            raise FormatError("it is big-endian")
        root = _unpickled(archive.read(f"{folder}/data.pkl"), storages)
        return root, lambda storage: archive.read(f"{folder}/data/{storage.key}")
    data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)  # whose reads stop at its end, whatever they ask for
    _, _, system, root, keys = (_unpickled(data, storages) for _ in range(5))
    if not system["little_endian"]:
        raise FormatError("it is big-endian")
    spans, end = {}, data.tell()
    for key in keys:
        start, end = end + 8, end + 8 + storages[_key(key)].size * storages[key].dtype.itemsize
        spans[key] = slice(start, end)
    return root, lambda storage: data[spans[storage.key]]


def is_pytorch(path: FileName) -> bool:
    """Its first bytes tell, since such files end in .pt, .pth, .bin and even .ckpt."""
    with open(path, "rb") as file:
        return file.read(len(_BEFORE_ZIP)).startswith((_ZIP, _BEFORE_ZIP))


def read_pytorch(
    path: FileName, wanted: Filter = lambda name: True, empty: Allocator = np.empty, salvages: bool = False
) -> Checkpoint:
    """Read the `wanted` values of what `torch.save` wrote. Nested containers give dotted names. Nothing is salvaged."""
    with open(path, "rb") as file, reading(path, "PyTorch"):
        if not is_pytorch(path):
            raise FormatError("it does not start as a file of torch.save does")
        try:
            root, read = _opened(file)
            values, users = _named(root, wanted, os.path.getsize(path)), defaultdict(list)
            for name, value in values.items():
                if type(value) is _Tensor:
                    users[value.storage].append(name)
                elif not isinstance(value, str):
                    values[name] = np.array(value, type(value))
            for storage, names in users.items():
                data = read(storage)
                if len(data) != storage.size * storage.dtype.itemsize:
                    raise FormatError(f"the data of '{names[0]}' is cut or corrupt")
                values.update({name: _copied(values[name], data, empty) for name in names})
        except _NONSENSE as error:
            raise FormatError(f"it is cut or corrupt ({type(error).__name__}: {str(error)[:100]})") from None
    return Checkpoint(values, crc=False)


def _copied(tensor: _Tensor, data: bytes, empty: Allocator) -> np.ndarray:
    dtype = tensor.storage.dtype
    array = empty(tensor.shape, dtype)
    if array.size:
        strides = [step * dtype.itemsize * (size > 1) for size, step in zip(tensor.shape, tensor.strides, strict=True)]
        array[...] = np.ndarray(tensor.shape, dtype, data, tensor.offset * dtype.itemsize, strides)
    return array
