"""Saving a network's state, and loading it back."""

from sporo._io.checkpoints.converting import ckpt_to_safetensors, safetensors_to_ckpt
from sporo._io.checkpoints.loading import load_checkpoint, load_checkpoint_async, load_param_into_net
from sporo._io.checkpoints.saving import save_checkpoint

__all__ = [
    "ckpt_to_safetensors",
    "load_checkpoint",
    "load_checkpoint_async",
    "load_param_into_net",
    "safetensors_to_ckpt",
    "save_checkpoint",
]
