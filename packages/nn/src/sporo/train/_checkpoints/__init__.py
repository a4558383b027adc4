"""Saving a network's state, and loading it back."""

from sporo.train._checkpoints.converting import ckpt_to_safetensors, safetensors_to_ckpt
from sporo.train._checkpoints.loading import load_checkpoint, load_checkpoint_async, load_param_into_net
from sporo.train._checkpoints.saving import save_checkpoint

__all__ = [
    "ckpt_to_safetensors",
    "load_checkpoint",
    "load_checkpoint_async",
    "load_param_into_net",
    "safetensors_to_ckpt",
    "save_checkpoint",
]
