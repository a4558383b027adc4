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

from sporo._core.backend.cuda import compiler, cublas, libraries

LIBRARIES = {"nvrtc": compiler, "cublasLt": cublas}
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


def test_a_suggested_algorithm_is_laid_out_as_in_the_header(headers):
    text = headers.text_of("cublasLt")
    body = re.search(r"{([^{]*?);\s*} cublasLtMatmulHeuristicResult_t", text)
    _, *fields = (re.fullmatch(r"\s*(.*?(\w+))(?:\[(\d+)\])?", each).groups() for each in body[1].split(";"))
    declared = [
        (name, headers.ctype_of(text) * int(count) if count else headers.ctype_of(text)) for text, name, count in fields
    ]
    words = int(re.search(r"uint64_t data\[(\d+)\];\s*} cublasLtMatmulAlgo_t", text)[1])
    assert list(cublas.Choice._fields_) == [("algo", ctypes.c_uint64 * words), *declared]


def test_the_stand_in_has_only_the_names_and_parameters_of_cudnns_front_end():
    libraries.open_library("cudnn")
    real, rig = import_module("cudnn"), import_module("cuda_rig.front_end")
    for kind in ("data_type", "heur_mode", "numerical_note", "behavior_note"):
        assert vars(getattr(rig, kind)).keys() <= getattr(real, kind).__members__.keys()
    paths = ["create_handle", "set_stream", "cudnnGraphNotSupportedError", "pygraph.__init__"]
    paths += [f"{kind}.{name}" for kind in ("pygraph", "tensor") for name in vars(getattr(rig, kind)) if name[0] != "_"]
    assert len(paths) > 20
    for path in paths:
        ours, theirs = attrgetter(path)(rig), attrgetter(path)(real)
        if re.search(r"__init__|conv_|sdpa|\.tensor|execute", path):  # those that are given keywords
            text = str(inspect.signature(theirs)) if inspect.isfunction(theirs) else theirs.__doc__
            assert set(inspect.signature(ours).parameters) <= set(re.findall(r"[( ](\w+)[:=,)]", text)), path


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
