"""What NVIDIA's own headers declare."""

import ctypes
import functools
import re
from pathlib import Path

from cuda import pathfinder

FILES = {
    "nvrtc": ["nvrtc.h"],
    "cublas": ["cublas_api.h", "library_types.h"],
    "cudnn": ["cudnn_graph.h", "cudnn_ops.h", "cudnn_cnn.h"],
}
_OPAQUE = re.compile(r"Handle_t|Descriptor_t|cudaStream_t|nvrtcProgram")


@functools.cache
def text_of(library):
    folders = [Path(pathfinder.find_nvidia_header_directory(each)) for each in (library, "cudart")]
    text = "".join(
        next(path for folder in folders for path in folder.glob(name)).read_text() for name in FILES[library]
    )
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)


def ctype_of(declaration):
    if "*" in declaration or "[" in declaration or _OPAQUE.search(declaration):
        return ctypes.c_void_p
    words = declaration.split()
    for word, kind in [("size_t", ctypes.c_size_t), ("long", ctypes.c_longlong), ("float", ctypes.c_float)]:
        if word in words:
            return kind
    assert "int" in words or re.search(r"(cublas|cudnn|cuda|nvrtc)[A-Z]", declaration), declaration  # an enumeration
    return ctypes.c_int


def parameters(library, function):
    """The ctype of each parameter, by its name."""
    listed = re.search(rf"\b{function}\s*\(([^)]*)\)\s*;", text_of(library)).group(1).split(",")
    return {re.findall(r"\w+", each)[-1]: ctype_of(each) for each in listed}


@functools.cache
def constant(library, name):
    return int(re.search(rf"\b{name}\s+(?:\w+\s+)?=\s*(-?\w+)", text_of(library)).group(1), 0)
