"""Audio transforms. Time is the last axis of a waveform, and a spectrogram is (..., frequencies, frames)."""

# ruff: noqa: F403  # each topic file lists its own public names

from sporo._core.extension import publish as _publish

from ._features import *
from ._filters import *
from ._levels import *
from ._options import *
from ._spectra import *
from ._synthesis import *
from ._waveforms import *

_publish(__name__)
