"""CuPy's Module and Function: the source must compile with NVRTC, and then runs on the host."""

import ctypes
import functools
import hashlib
import itertools
import os
import re
import subprocess
import tempfile
import zlib
from pathlib import Path
from typing import ClassVar
from unittest import mock

import numpy as np

from cuda_rig import machine

HERE = Path(__file__).parent
CACHE = HERE.parents[3] / "build" / "cuda_rig"
ARCHITECTURES = ("sm_75", "sm_80", "sm_90")  # kernels share most of their code, so each is compiled for just one
KINDS = ("an integer", "a double", "a pointer", "a struct")
runs_backwards = False


def checked_source(cubin_for, source, architecture, *how):
    """Takes the place of `cubin_for`. The cubins are real, but the rig's Module is given the source."""
    with mock.patch("sporo._core.backend.cuda.compiler.cache_folder", lambda: CACHE):
        chosen = ARCHITECTURES[zlib.crc32(source.encode()) % len(ARCHITECTURES)]
        assert cubin_for(source, chosen, *how).startswith(b"\x7fELF")
    return source.encode()


def _built(source, *options, mode=ctypes.RTLD_LOCAL):
    command = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-gnu-unique", *options, "-x", "c++", "-"]
    library = CACHE / f"{hashlib.sha256(repr((command, source)).encode()).hexdigest()}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            build = subprocess.run(
                [*command, "-o", f"{folder}/a"], input=source, capture_output=True, text=True, check=False
            )
            assert not build.returncode, build.stderr
            os.replace(f"{folder}/a", library)
    return ctypes.CDLL(library, mode)


@functools.cache
def _scheduler():
    launch = _built((HERE / "scheduler.cpp").read_text(), "-O1", mode=ctypes.RTLD_GLOBAL).launch
    launch.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint, ctypes.c_bool, ctypes.c_bool]
    launch.restype = ctypes.c_bool
    return launch


class Module:
    def load(self, cubin):
        machine.refuse_during_capture("loading a module")
        self.source, self.device = cubin.decode(), machine.current_device()

    def get_function(self, name):
        return _function(self, name)


class Function:
    all: ClassVar = {}  # by their handles

    def __init__(self, module, name):
        self.ptr = id(self)
        Function.all[self.ptr] = self
        self.name, self.device, self._launch = name, module.device, _scheduler()
        self._can_wait = bool(re.search("__syncthreads|__shfl", module.source))
        # A GPU faults on a misaligned access, and so does this.
        options = (
            "-nostdlib",
            "-lgcc",
            "-ffp-contract=off",
            "-fsanitize=alignment",
            "-fsanitize-undefined-trap-on-error",
        )
        library = _built(f"{(HERE / 'on_host.h').read_text()}\n{module.source}\nEXPOSE({name})", *options)
        self._call, describe = library[f"call_{name}"], library[f"describe_{name}"]
        describe.restype = ctypes.POINTER(ctypes.c_int)
        self._parameters = [divmod(each, 4) for each in itertools.takewhile(bool, describe())]

    def check(self, arguments):
        """The driver takes bare bytes, so the kinds are compared before they are packed."""
        assert len(arguments) == len(self._parameters), f"{self.name} takes {len(self._parameters)} arguments"
        for argument, (size, kind) in zip(arguments, self._parameters, strict=True):
            is_struct = isinstance(argument, tuple | list)
            is_double = isinstance(argument, float) or getattr(argument, "is_float", False)
            suits = (is_struct, is_double) == (kind == 3, kind == 1) and size == 8 * (len(argument) if is_struct else 1)
            assert suits, f"{self.name} wants {KINDS[kind]} of {size} bytes, not {argument!r}"

    def launch(self, blocks, threads, parameters, stream):
        assert 0 < blocks < 2**31 and threads in range(32, 1025, 32), (blocks, threads)
        assert self.device == machine.current_device(), "the function belongs to another GPU"
        starts = machine.view(parameters, 8 * len(self._parameters)).view(np.uintp).tolist()
        values = [
            machine.view(start, size).view(np.int64).copy()
            for start, (size, _) in zip(starts, self._parameters, strict=True)
        ]
        assert sum(value.nbytes for value in values) <= 4096, "too many arguments for one launch"
        pointers = np.array([value.ctypes.data for value in values], np.uintp)
        addresses = [
            int(value[0]) for value, (_, kind) in zip(values, self._parameters, strict=True) if kind == 2 and value[0]
        ]

        def run(_alive=values):
            machine.launches[self.name] += 1
            done = self._launch(self._call, pointers.ctypes.data, blocks, threads, self._can_wait, runs_backwards)
            assert done, f"the threads of {self.name} wait for each other for ever"

        stream.put(run, [(address, 0) for address in addresses])


def checked_work(packed, work):
    """Takes the place of what packs a launch."""
    if isinstance(work.function, Function):
        work.function.check(work.arguments)
    return packed(work)


_function = functools.cache(Function)
