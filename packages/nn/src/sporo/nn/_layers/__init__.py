"""The layers, one file a family."""

# ruff: noqa: F403  # each topic file lists its own public names

__role__ = "layers"

from sporo._core.extension import publish as _publish
from sporo.nn._layers.activations import *
from sporo.nn._layers.attention import *
from sporo.nn._layers.combined import *
from sporo.nn._layers.convolution import *
from sporo.nn._layers.dense import *
from sporo.nn._layers.dropout import *
from sporo.nn._layers.embedding import *
from sporo.nn._layers.images import *
from sporo.nn._layers.matrices import *
from sporo.nn._layers.normalization import *
from sporo.nn._layers.padding import *
from sporo.nn._layers.pooling import *
from sporo.nn._layers.recurrent import *
from sporo.nn._layers.shape import *
from sporo.nn._layers.sparse import *
from sporo.nn._layers.special import *
from sporo.nn._layers.transformer import *

_publish(__name__)
