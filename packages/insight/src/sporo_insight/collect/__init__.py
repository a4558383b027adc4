"""Writing summaries from sporo. These names also show as `ms.SummaryCollector`, `ops.ScalarSummary` and so on."""

from sporo_insight.collect._collector import SummaryCollector
from sporo_insight.collect._landscape import SummaryLandscape
from sporo_insight.collect._operators import HistogramSummary, ImageSummary, ScalarSummary, TensorSummary
from sporo_insight.collect._record import SummaryRecord

__all__ = [
    "HistogramSummary",
    "ImageSummary",
    "ScalarSummary",
    "SummaryCollector",
    "SummaryLandscape",
    "SummaryRecord",
    "TensorSummary",
]
