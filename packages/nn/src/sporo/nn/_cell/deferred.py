"""Building a network without making its first weights."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def no_init_parameters() -> Iterator[None]:
    """Build a network whose initializers wait until first use, so that they never run if a checkpoint is loaded first.

    Every Parameter with an initializer waits like that anyway, so this block only says so.

    >>> with nn.no_init_parameters():
    ...     net = nn.Dense(1000, 1000)
    >>> net.weight.has_init
    True
    """
    yield


no_init = no_init_parameters
