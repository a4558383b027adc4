"""From CUDA C to a cubin, through NVRTC and a cache on disk."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
from pathlib import Path

from sporo._core.backend.cuda.libraries import Library, LibraryError
from sporo._core.base.files import replacing

SIGNATURES = {
    "nvrtcVersion": "pp",
    "nvrtcCreateProgram": "pppipp",
    "nvrtcDestroyProgram": "p",
    "nvrtcCompileProgram": "pip",
    "nvrtcGetProgramLogSize": "pp",
    "nvrtcGetProgramLog": "pp",
    "nvrtcGetCUBINSize": "pp",
    "nvrtcGetCUBIN": "pp",
}
# Without contraction a product is rounded before it is added, so fusing two ops changes no bit.
OPTIONS = ("--std=c++17", "--fmad=false", "--device-as-default-execution-space")
_DIGEST_SIZE = hashlib.sha256().digest_size


@functools.cache
def source_file(name: str) -> str:
    return (Path(__file__).parent / "source" / name).read_text()


@functools.cache
def _nvrtc() -> tuple[Library, tuple[int, int]]:
    nvrtc, major, minor = Library("nvrtc", SIGNATURES, "nvrtcGetErrorString"), ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return nvrtc, (major.value, minor.value)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "sporo", "cuda")


def cubin_for(source: str, architecture: str, users_file: str = "", options: tuple[str, ...] = ()) -> bytes:
    """A cached file starts with its checksum, because the driver would run a damaged one. A cache is optional."""
    options = (*OPTIONS, f"--gpu-architecture={architecture}", *options)
    if users_file:  # it may include headers that have changed
        return _compiled(source, users_file, options)
    path = cache_folder() / hashlib.sha256(repr((_nvrtc()[1], options, source)).encode()).hexdigest()
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_SIZE:]).digest() == stored[:_DIGEST_SIZE]:
            return stored[_DIGEST_SIZE:]
    cubin = _compiled(source, "kernel.cu", options)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_bytes(hashlib.sha256(cubin).digest() + cubin)
    return cubin


def _compiled(source: str, name: str, options: tuple[str, ...]) -> bytes:
    nvrtc = _nvrtc()[0]
    program = ctypes.c_void_p(nvrtc.created("nvrtcCreateProgram", source.encode(), name.encode(), 0, None, None))

    def fetched(part: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{part}Size")(program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{part}")(program, data)
        return data.raw

    try:
        nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*map(str.encode, options)))
        return fetched("CUBIN")
    except LibraryError as error:
        log = fetched("ProgramLog").rstrip(b"\0\n").decode(errors="replace")
        raise RuntimeError(f"GPU: {name} does not compile with {' '.join(options)}:\n{log or error}") from None
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
