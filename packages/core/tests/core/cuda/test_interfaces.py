"""The back end's calls, and the rig's stand-ins, against the real libraries. None of this needs a GPU."""

import ctypes
import inspect
import re
import subprocess
import sys
from importlib import import_module
from operator import attrgetter

import pytest
from cuda_rig import require_tools

from sporo._core.backend.cuda import compiler, cublas, cudnn, libraries

LIBRARIES = {"nvrtc": compiler, "cublas": cublas, "cudnn": cudnn}
SOURCE = 'extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }'


@pytest.fixture(autouse=True)
def headers():
    require_tools()
    return import_module("cuda_rig.headers")


@pytest.mark.parametrize("library", LIBRARIES)
def test_signatures_and_constants_are_the_headers(library, headers):
    module, real = LIBRARIES[library], libraries.open_library(library)
    for name, letters in module.SIGNATURES.items():
        assert hasattr(real, name)
        assert [libraries.CTYPES[letter] for letter in letters] == list(headers.parameters(library, name).values()), (
            name
        )
    for name, value in getattr(module, "CONSTANTS", {}).items():
        assert headers.constant(library, name) == value, name


@pytest.mark.parametrize("kind", ["Fwd", "BwdData", "BwdFilter"])
def test_the_search_result_is_laid_out_as_in_the_header(kind, headers):
    body = re.search(rf"struct cudnnConvolution{kind}AlgoPerfStruct {{(.*?);\s*}}", headers.text_of("cudnn"), re.DOTALL)
    fields = [re.fullmatch(r"\s*(.*?(\w+))(?:\[(\d+)\])?", each).groups() for each in body[1].split(";")]
    declared = [
        (name, headers.ctype_of(text) * int(count) if count else headers.ctype_of(text)) for text, name, count in fields
    ]
    assert list(cudnn.Timing._fields_) == declared
    assert ctypes.sizeof(cudnn.Timing) == import_module("cuda_rig.nvidia").TIMING.itemsize


def parameter_names(function):
    """CuPy's compiled functions show their parameters only in their docstrings."""
    documented = re.match(r"\s*[\w.]+\((.*?)\)", function.__doc__ or "")
    if documented and not inspect.isfunction(function):
        names = [each.partition("=")[0].split()[-1] for each in documented[1].split(",") if each.strip()]
    else:
        names = list(inspect.signature(function).parameters)
    return [name for name in names if name not in ("self", "*")]


def test_the_stand_in_has_only_cupys_names_and_parameters():
    real, rig = import_module("cuda_rig.arrays").real_cupy, import_module("cuda_rig.stand_in").cupy
    paths = ["from_dlpack", "ndarray.__dlpack__"]
    paths += [f"cuda.runtime.{name}" for name in vars(rig.cuda.runtime)]
    for name, member in vars(rig.cuda).items():
        paths += [f"cuda.{name}"] * callable(member)
        methods = [key for key, value in vars(member).items() if inspect.isfunction(value) and key[0] != "_"]
        paths += [f"cuda.{name}.{method}" for method in methods if inspect.isclass(member) and method != "put"]
    assert len(paths) > 30
    for path in paths:
        ours, theirs = attrgetter(path)(rig), attrgetter(path)(real)
        if not callable(ours):
            assert ours == theirs, path
        elif path != "cuda.Graph":  # only end_capture makes one
            assert [name for name in inspect.signature(ours).parameters if name != "self"] == parameter_names(theirs), (
                path
            )


def test_a_cubin_is_kept_on_disk_and_made_again_if_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cubin = compiler.cubin_for(SOURCE, "sm_80")
    (stored,) = (tmp_path / "sporo/cuda").iterdir()
    with monkeypatch.context() as without_nvrtc:
        without_nvrtc.setattr(compiler, "_compiled", None)
        assert compiler.cubin_for(SOURCE, "sm_80") == cubin
    stored.write_bytes(stored.read_bytes()[:-100])
    assert compiler.cubin_for(SOURCE, "sm_80") == cubin != compiler.cubin_for(SOURCE, "sm_90")
    monkeypatch.setenv("XDG_CACHE_HOME", str(stored))  # a file, so nothing can be stored
    assert compiler.cubin_for(SOURCE, "sm_80") == cubin


def test_cupy_is_imported_only_for_a_gpu():
    program = "import sys, sporo as ms; ms.jit(lambda x: x @ x)(ms.ops.ones((2, 2))); ms.runtime.memory_stats()\n"
    subprocess.run(
        [sys.executable, "-c", program + "assert not {'cupy', 'cuda.pathfinder'} & sys.modules.keys()"], check=True
    )
