"""The runs' colours. Each is as far as it can be from those before it, and shows on both themes."""

import functools

import numpy as np

from sporo_insight._events.items import Array

_FIRST = ("#3b82f6", "#f97316", "#10b981", "#e8488a", "#9b4dea", "#d9bd0d", "#22c9ee", "#7c8594")
_COUNT = 256
_NEIGHBOURS = 9  # runs that began one after another are the ones most often compared
_CONES = np.array([[0.41222, 0.53633, 0.05145], [0.21190, 0.68070, 0.10740], [0.08830, 0.28172, 0.62998]])
_AXES = np.array([[0.21045, 0.79362, -0.00407], [1.97800, -2.42859, 0.45059], [0.02590, 0.78277, -0.80868]])


def _oklab(colours: Array) -> Array:
    """Lightness and two hue axes, in which distance follows what the eye sees."""
    return np.cbrt((colours / 255) ** 2.2 @ _CONES.T) @ _AXES.T


@functools.cache
def palette() -> list[str]:
    grid = np.indices((16, 16, 16)).reshape(3, -1).T * 17
    lightness, *hue = _oklab(grid).T
    choices = grid[(abs(lightness - 0.68) < 0.13) & (abs(np.hypot(*hue) - 0.14) < 0.06)]
    colours, places = [np.array([*bytes.fromhex(each[1:])]) for each in _FIRST], _oklab(choices)
    distances, nearest = list[Array](), np.full(len(choices), np.inf)
    for number in range(_COUNT):
        if number >= len(_FIRST):
            colours.append(choices[np.min([*distances[-_NEIGHBOURS:], 4 * nearest], axis=0).argmax()])
        distances.append(np.linalg.norm(places - _oklab(colours[number]), axis=1))
        nearest = np.minimum(nearest, distances[-1])
    return ["#" + bytes(each.tolist()).hex() for each in colours]
