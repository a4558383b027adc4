"""NVIDIA's C libraries, through ctypes. CuPy refuses its own cuBLAS calls during a capture."""

from __future__ import annotations

import ctypes
from typing import Any

from sporo._core.backend.cuda.availability import INSTALL

# One letter for each parameter. Enumerations are ints, and handles and descriptors are pointers.
CTYPES = {"p": ctypes.c_void_p, "i": ctypes.c_int, "l": ctypes.c_longlong, "z": ctypes.c_size_t}


class MissingLibraryError(RuntimeError):
    pass


class LibraryError(RuntimeError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def open_library(name: str) -> Any:
    from cuda import pathfinder

    try:
        return ctypes.CDLL("libcuda.so.1" if name == "driver" else pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except (pathfinder.DynamicLibNotFoundError, OSError):
        raise MissingLibraryError(f"GPU: NVIDIA's {name} library was not found; {INSTALL}.") from None


class Library:
    """Has each function of `signatures` as an attribute. A status other than 0 raises a LibraryError."""

    def __init__(self, name: str, signatures: dict[str, str], status_text: str) -> None:
        library = open_library(name)
        self._text = getattr(library, status_text)
        self._text.argtypes, self._text.restype = [ctypes.c_int], ctypes.c_char_p
        self._functions = {each: getattr(library, each) for each in signatures}
        for each, function in self._functions.items():
            function.argtypes = [CTYPES[letter] for letter in signatures[each]]

    def __getattr__(self, name: str) -> Any:
        function = self._functions[name]

        def call(*arguments: Any) -> None:
            if status := function(*arguments):
                raise LibraryError(f"GPU: {name} failed with {self._text(status).decode()}.", status)

        setattr(self, name, call)
        return call

    def created(self, function: str, *arguments: Any) -> int:
        """The handle that a function returns through its first parameter."""
        handle = ctypes.c_void_p()
        getattr(self, function)(ctypes.byref(handle), *arguments)
        return handle.value or 0
