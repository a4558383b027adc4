"""Norms and decompositions, with PyTorch's arguments."""

from sporo._core.extension import publish as _publish
from sporo.mint._linalg import inv, matrix_norm, norm, qr, vector_norm

__all__ = ["inv", "matrix_norm", "norm", "qr", "vector_norm"]

_publish(__name__)
