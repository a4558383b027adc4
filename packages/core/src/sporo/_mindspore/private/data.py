"""Names of `mindspore.dataset`. They need sporo-dataset."""

import enum

import sporo as ms

BatchDataset = ms.dataset.Dataset  # every step gives this one class
Implementation = enum.IntEnum("Implementation", {"C": 0, "PY": 1})  # a hint: each transform here has one
