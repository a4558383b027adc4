"""The cells of parallel training. `sporo.nn` shows them too, apart from the two short names."""

from sporo.nn import GradAccumulationCell as GradAccumulation
from sporo.parallel._cells import PipelineCell, SyncBatchNorm
from sporo.parallel._cells import PipelineCell as Pipeline
from sporo.parallel._reducer import DistributedGradReducer

__all__ = ["DistributedGradReducer", "GradAccumulation", "Pipeline", "PipelineCell", "SyncBatchNorm"]
