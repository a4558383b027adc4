import pytest

import sporo as ms


@pytest.fixture(autouse=True)
def default_context():
    yield
    ms.set_context(mode=ms.PYNATIVE_MODE, memory_optimize_level="O0", check_graphs=False, check_numerics=False)


@pytest.fixture(params=["PyNative", "graph"])
def wrap(request):
    """Runs a test twice: with plain functions, and with compiled ones."""
    return ms.jit if request.param == "graph" else lambda function: function
