"""Text transforms and vocabularies."""

# ruff: noqa: F403  # each topic file lists its own public names

from sporo._core.extension import publish as _publish

from ._bert import *
from ._pieces import *
from ._sequences import *
from ._tokens import *
from ._unicode import *
from ._vectors import *
from ._vocab import *

_publish(__name__)
