"""Drawing vectors in a plane, and finding those that are alike."""

import numpy as np

from sporo_insight._events.items import Array

_DIRECTIONS, _PASSES = 48, 6


def principal_plane(vectors: Array) -> tuple[Array, Array]:
    """Each vector's place along the two directions of most variance, and the share of the variance along each.

    Repeated products with the covariance turn a few directions towards the leading ones, among which the best two
    are then found exactly. So the time grows only with the number of values.
    """
    scale = float(max(vectors.max(), -vectors.min())) or 1  # or the squares could overflow
    centred = (vectors / scale).astype(np.float32, copy=False)
    centred -= centred.mean(0, np.float64)
    width = centred.shape[1]
    basis = np.random.default_rng(0).standard_normal((width, min(width, _DIRECTIONS)), np.float32)
    for _ in range(_PASSES):
        basis = np.linalg.qr(centred.T @ (centred @ basis)).Q
    reduced = (centred @ basis).astype(np.float64)
    axes = np.linalg.eigh(reduced.T @ reduced).eigenvectors[:, :-3:-1]
    directions = basis @ axes
    signs = np.sign(directions[abs(directions).argmax(0), range(axes.shape[1])])  # so that steps do not flip over
    places = np.pad(reduced @ axes * signs, ((0, 0), (0, 2 - axes.shape[1])))
    return places * scale, (places**2).sum(0) / (np.einsum("ij,ij", centred, centred, dtype=np.float64) or 1)


def nearest(vectors: Array, index: int, count: int) -> list[tuple[int, float]]:
    """The other vectors that have the largest cosine with one, each with that cosine."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    products = np.einsum("ij,j->i", vectors, vectors[index], dtype=np.float64)
    cosines = np.divide(products, lengths * lengths[index], out=np.zeros(len(vectors)), where=products != 0)
    order = np.argsort(-cosines, kind="stable")
    return [(at, cosines[at]) for at in order[order != index][:count].tolist()]
