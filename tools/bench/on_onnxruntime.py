"""onnxruntime, which only runs the imported model of `sizes/tasks.py`."""

import onnxruntime

VERSION = onnxruntime.__version__


def use_threads(count):
    """A session takes its count from the environment."""
