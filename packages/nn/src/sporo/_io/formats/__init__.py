"""Checkpoint files, as NumPy arrays. docs/formats.md describes the bytes."""

from sporo._core.extension import replacing
from sporo._io.formats.checkpoint import Checkpoint
from sporo._io.formats.ckpt import read_ckpt, write_ckpt
from sporo._io.formats.pytorch import is_pytorch, read_pytorch
from sporo._io.formats.safetensors import read_safetensors, write_safetensors

__all__ = [
    "Checkpoint", "is_pytorch", "read_ckpt", "read_pytorch", "read_safetensors", "replacing", "write_ckpt",
    "write_safetensors",
]  # fmt: skip
