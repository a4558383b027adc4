"""What NVIDIA's own headers declare."""

import ctypes
import functools
import re
from pathlib import Path

from cuda import pathfinder

FILES = {
    "nvrtc": ["nvrtc.h"],
    "cublasLt": ["cublasLt.h", "cublas_api.h", "library_types.h"],
    "driver": ["cuda.h"],
}
_OPAQUE = re.compile(r"Handle_t|Desc_t|Layout_t|Preference_t|cudaStream_t|nvrtcProgram|CUfunction|CUstream")


@functools.cache
def text_of(library):
    folders = [Path(pathfinder.find_nvidia_header_directory(each)) for each in ("nvrtc", "cublas", "cudart")]
    text = "".join(
        next(path for folder in folders for path in folder.glob(name)).read_text() for name in FILES[library]
    )
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)


def ctype_of(declaration):
    if "*" in declaration or "[" in declaration or _OPAQUE.search(declaration):
        return ctypes.c_void_p
    words = declaration.split()
    sized = {
        "size_t": ctypes.c_size_t,
        "uint64_t": ctypes.c_size_t,
        "int64_t": ctypes.c_longlong,
        "float": ctypes.c_float,
    }
    for word, kind in sized.items():
        if word in words:
            return kind
    assert "int" in words or re.search(r"(cublas|cuda|nvrtc)[A-Z]", declaration), declaration  # an enumeration
    return ctypes.c_int


@functools.cache
def parameters(library, function):
    """The ctype of each parameter, by its name."""
    listed = re.search(rf"\b{function}\s*\(([^)]*)\)\s*;", text_of(library)).group(1).split(",")
    return {re.findall(r"\w+", each)[-1]: ctype_of(each) for each in listed}


@functools.cache
def constant(library, name):
    return int(re.search(rf"\b{name}\s+(?:\w+\s+)?=\s*(-?\w+)", text_of(library)).group(1), 0)
