"""Image transforms. Images are NumPy arrays with their channels last, or PIL images."""

# ruff: noqa: F403  # each topic file lists its own public names

from sporo._core.extension import publish as _publish

from ._adjust import *
from ._base import *
from ._boxes import *
from ._colour import *
from ._decode import *
from ._files import *
from ._geometry import *
from ._mixing import *
from ._policies import *
from ._regions import *
from ._values import *
from ._video import *
from ._warp import *

_publish(__name__)
