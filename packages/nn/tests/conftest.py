import warnings

import pytest

import sporo as ms
from sporo._core.graph.jit import EagerWarning


@pytest.fixture(autouse=True)
def _clean_start(tmp_path, monkeypatch):
    """Each test has a folder of its own, starts in PyNative, and fails if anything leaves the graph."""
    monkeypatch.chdir(tmp_path)
    ms.set_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", EagerWarning)
        yield
    ms.set_context(mode=ms.PYNATIVE_MODE)


@pytest.fixture(params=[ms.PYNATIVE_MODE, ms.GRAPH_MODE], ids=["pynative", "graph"])
def mode(request):
    ms.set_context(mode=request.param)


@pytest.fixture
def graph_mode():
    ms.set_context(mode=ms.GRAPH_MODE)
