"""What parallel and insight may take from nn, beyond its public names."""

# ruff: noqa: F401

from sporo.nn._cell.casting import Casting, paused
from sporo.nn._layers.normalization import BatchNormBase, check_channels
from sporo.nn._optim.base import ListedRate
from sporo.nn._training.accumulation import WideSums
from sporo.train._batches import Batch, Batches, as_tensors
from sporo.train._callbacks.base import first_output, loss_of
from sporo.train._divergence import DivergenceWatch, batch_statistics
from sporo.train._evaluation import rows_in
