import numpy as np
import pytest
from kernel_tools import run

from sporo import _native


@pytest.mark.parametrize("count", [0, 1, 67])
def test_it_passes_on_what_holds(count):
    assert run(_native.require(count, "unused"), [np.ones(count, bool)], (count, bool)).all()


@pytest.mark.parametrize("position", [0, 66])
def test_one_exception_is_an_error(position):
    with pytest.raises(ValueError, match=r"^größe must be positive$"):
        run(_native.require(67, "größe must be positive"), [np.arange(67) != position], (67, bool))
