"""Optimizers with PyTorch's arguments and formulas. They are those of `sporo.experimental.optim`."""

from sporo.experimental.optim import SGD, Adam, AdamW

__all__ = ["SGD", "Adam", "AdamW", "FusedAdamW"]

FusedAdamW = AdamW  # whose steps are already fused
