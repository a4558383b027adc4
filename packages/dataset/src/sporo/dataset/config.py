"""Settings for all data pipelines in this process."""

# ruff: noqa: F403  # each topic file lists its own public names

from sporo._core.extension import publish as _publish

from ._hints import *
from ._settings import *

_publish(__name__)
