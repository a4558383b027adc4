"""Optimizers and learning-rate schedulers with PyTorch's arguments and formulas."""

from sporo.experimental import optim

__all__ = ["optim"]
