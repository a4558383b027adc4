"""Rotations, other affine maps and changes of perspective."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sporo._core.extension import check

from .._engine.block import Array
from .._engine.draws import Draws
from .._engine.libraries import opencv, pillow
from ._base import Colour, ImageTransform, Inter, check_colour, colour_for
from ._geometry import OPENCV_MODES, PILLOW_MODES, opencv_array, restore_type
from ._modes import coded_colour, is_coded, is_indexed

__all__ = ["Affine", "Perspective", "RandomAffine", "RandomPerspective", "RandomRotation", "Rotate"]

Pair = tuple[float, float]


class Warp(ImageTransform):
    """The sampling and the fill colour that all affine transforms take."""

    _only_moves = True

    def __init__(self, resample: Inter, fill_value: Colour) -> None:
        if check.member("the interpolation", resample, Inter) not in OPENCV_MODES:
            raise ValueError(f"{self._name}: cannot use Inter.{resample.name}; use NEAREST, BILINEAR, BICUBIC or AREA.")
        self.resample, self.fill_value = resample, check_colour(self._name, fill_value)

    def _for_coded(self, image: Any) -> ImageTransform:
        step = copy.copy(self)
        step.fill_value = coded_colour(image, self.fill_value)
        step.resample = Inter.NEAREST if is_indexed(image) else self.resample
        return step

    def _warp(self, image: Array, matrix: Array, size: Sequence[int]) -> Array:
        fill, mode = colour_for(self.fill_value, 4), OPENCV_MODES[self.resample]
        return restore_type(opencv().warpAffine(opencv_array(image), matrix, size, flags=mode, borderValue=fill), image)

    def _rotate(self, image: Array, degrees: float, expand: bool = False, center: Pair | None = None) -> Array:
        """Anticlockwise."""
        size = np.array(image.shape[1::-1])
        matrix = opencv().getRotationMatrix2D(center or ((size - 1) / 2).tolist(), degrees, 1)
        if expand:
            grown = np.rint(np.abs(matrix[:, :2]) @ size).astype(int)
            matrix[:, 2] = (grown - 1) / 2 - matrix[:, :2] @ ((size - 1) / 2)
            size = grown
        return self._warp(image, matrix, size.tolist())

    def _affine(
        self, image: Array, degrees: float = 0, shift: Pair = (0, 0), scale: float = 1, shear: Pair = (0, 0)
    ) -> Array:
        """Shear, turn clockwise and scale about the middle, then shift by a share of the width and height."""
        size = np.array(image.shape[1::-1])
        turn, shear_x, shear_y = map(math.radians, (degrees, *shear))
        rotation = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
        linear = scale * rotation @ [[1, 0], [-math.tan(shear_y), 1]] @ [[1, -math.tan(shear_x)], [0, 1]]
        centre = (size - 1) / 2
        return self._warp(image, np.column_stack([linear, centre + size * shift - linear @ centre]), size.tolist())


def symmetric(name: str, value: Any) -> Pair:
    """(min, max), or a number x for (-x, x)."""
    if isinstance(value, list | tuple):
        return check.interval(name, value)
    return -check.real(name, value, 0), float(value)


class RandomRotation(Warp):
    """Turn an image anticlockwise by an angle drawn from `degrees`, a range (min, max) or one number x for (-x, x).

    It turns about `center`, a pixel (x, y) that defaults to the middle. The image keeps its size and loses its corners,
    unless `expand` enlarges it to hold them. What comes into view has the colour `fill_value`, one number or (red,
    green, blue). `resample` is `Inter.NEAREST`, `BILINEAR`, `BICUBIC` or `AREA`.

    >>> vision.RandomRotation((90, 90))(np.array([[1, 2], [3, 4]], np.uint8)).tolist()
    [[2, 4], [1, 3]]
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        resample: Inter = Inter.NEAREST,
        expand: bool = False,
        center: Pair | None = None,
        fill_value: Colour = 0,
    ) -> None:
        super().__init__(resample, fill_value)
        self.degrees, self.expand = symmetric("degrees", degrees), check.flag("expand", expand)
        if center is not None and np.shape(center) != (2,):
            raise ValueError(f"{self._name}: center must be (x, y), not {center!r}.")
        self.center = None if center is None else (float(center[0]), float(center[1]))

    def _image(self, image: Array, draws: Draws) -> Array:
        return self._rotate(image, draws.uniform(*self.degrees), self.expand, self.center)


class Rotate(RandomRotation):
    """Turn anticlockwise by `degrees`."""

    def __init__(
        self,
        degrees: float,
        resample: Inter = Inter.NEAREST,
        expand: bool = False,
        center: Pair | None = None,
        fill_value: Colour = 0,
    ) -> None:
        super().__init__((degrees, degrees), resample, expand, center, fill_value)


class RandomAffine(Warp):
    """Shear, turn and scale an image about its middle, then shift it, all by random amounts. It keeps its size.

    - `degrees` is the range (min, max) of the clockwise turn, or one number x for (-x, x).
    - `translate` is (x min, x max) or (x min, x max, y min, y max), as shares of the width and the height. So a pair
      shifts only sideways.
    - `scale` is the range (min, max) of the factor.
    - `shear` is a range of angles in degrees, in the forms of `translate`, or one number x for (-x, x).

    What comes into view has the colour `fill_value`, one number or (red, green, blue). `resample` is `Inter.NEAREST`,
    `BILINEAR`, `BICUBIC` or `AREA`.

    >>> vision.RandomAffine(0, translate=(0.25, 0.25))(np.array([[1, 2, 3, 4]], np.uint8)).tolist()
    [[0, 1, 2, 3]]
    """

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        resample: Inter = Inter.NEAREST,
        fill_value: Colour = 0,
    ) -> None:
        super().__init__(resample, fill_value)
        self.degrees = symmetric("degrees", degrees)
        self.translate = self._two_ranges("translate", translate or (0, 0), 1)
        self.scale = check.interval("scale", scale or (1, 1), 0)
        check.positive("scale", self.scale[1])
        shears = shear if isinstance(shear, list | tuple) else symmetric("shear", shear or 0)
        self.shear = self._two_ranges("shear", shears, 180)

    def _two_ranges(self, name: str, values: Any, bound: float) -> list[Pair]:
        if not isinstance(values, list | tuple) or len(values) not in (2, 4):
            raise ValueError(f"{self._name}: {name} must be two or four numbers, not {values!r}.")
        return [check.interval(name, ends or (0, 0), -bound, bound) for ends in (values[:2], values[2:])]

    def _image(self, image: Array, draws: Draws) -> Array:
        ranges = self.degrees, *self.translate, self.scale, *self.shear
        degrees, x, y, scale, shear_x, shear_y = (draws.uniform(*ends) for ends in ranges)
        return self._affine(image, degrees, (x, y), scale, (shear_x, shear_y))


class Affine(RandomAffine):
    """Shear, turn clockwise and scale about the middle, then shift by `translate`, (x, y), as shares of the image.

    `shear` is an angle along x, or (x, y).
    """

    def __init__(
        self,
        degrees: float,
        translate: Sequence[float],
        scale: float,
        shear: float | Sequence[float],
        resample: Inter = Inter.NEAREST,
        fill_value: Colour = 0,
    ) -> None:
        degrees = check.real("degrees", degrees, -180, 180)
        x, y = self._two("translate", translate)
        shear_x, shear_y = self._two("shear", shear if isinstance(shear, list | tuple) else (shear, 0))
        ranges = (degrees, degrees), (x, x, y, y), (scale, scale), (shear_x, shear_x, shear_y, shear_y)
        super().__init__(*ranges, resample, fill_value)

    def _two(self, name: str, value: Any) -> Sequence[float]:
        if not isinstance(value, list | tuple) or len(value) != 2:
            raise TypeError(f"Affine: {name} must be two numbers, (x, y), not {value!r}.")
        return value


def homography(start: Array, end: Array) -> Array:
    """The 3 by 3 map that takes four points to four others."""
    x, y, ones, zeros = *start.T, np.ones(4), np.zeros(4)
    across = np.column_stack([x, y, ones, zeros, zeros, zeros, -x * end[:, 0], -y * end[:, 0]])
    down = np.column_stack([zeros, zeros, zeros, x, y, ones, -x * end[:, 1], -y * end[:, 1]])
    solved = np.linalg.lstsq(np.vstack([across, down]), end.T.ravel(), rcond=None)[0]
    return np.append(solved.round(12), 1).reshape(3, 3)  # Pillow rounds down, so noise would darken a plain shift


class Projection(Warp):
    """A change of viewpoint. What comes into view is black."""

    def _backwards(self, height: int, width: int, draws: Draws) -> Array | None:
        """The map from the result to the image, or None for no change."""
        raise NotImplementedError

    def _image(self, image: Array, draws: Draws) -> Array:
        if (matrix := self._backwards(image.shape[0], image.shape[1], draws)) is None:
            return image
        flags = OPENCV_MODES[self.resample] | opencv().WARP_INVERSE_MAP
        warped = opencv().warpPerspective(opencv_array(image), matrix, image.shape[1::-1], flags=flags)
        return restore_type(warped, image)

    def _pil(self, image: Any, draws: Draws) -> Any:
        if (matrix := self._backwards(image.height, image.width, draws)) is None:
            return image
        mode = Inter.BILINEAR if self.resample == Inter.AREA else self.resample  # as OpenCV does
        resample = pillow().Resampling[PILLOW_MODES[Inter.NEAREST if is_indexed(image) else mode]]
        black = coded_colour(image, (0,)) if is_coded(image) and not is_indexed(image) else None
        return image.transform(
            image.size, pillow().Transform.PERSPECTIVE, matrix.ravel()[:8].tolist(), resample, fillcolor=black
        )


class Perspective(Projection):
    """Change the viewpoint so that four `start_points`, each (x, y), land on `end_points`. New pixels are black."""

    def __init__(
        self,
        start_points: Sequence[Sequence[int]],
        end_points: Sequence[Sequence[int]],
        interpolation: Inter = Inter.BILINEAR,
    ) -> None:
        super().__init__(interpolation, 0)
        self._matrix = homography(self._corners("end_points", end_points), self._corners("start_points", start_points))

    def _corners(self, name: str, points: Any) -> Array:
        if np.array(points, object).shape != (4, 2):
            raise TypeError(f"Perspective: {name} must be four points (x, y), not {points!r}.")
        corners = np.array([[check.real(name, x, -(2**31), 2**31) for x in point] for point in points])
        edges = np.roll(corners, 1, 0) - corners
        if (edges[:, 0] * np.roll(edges[:, 1], 1) == edges[:, 1] * np.roll(edges[:, 0], 1)).any():
            raise ValueError(f"Perspective: three of the {name} {points} lie on one line.")
        return corners

    def _backwards(self, height: int, width: int, draws: Draws) -> Array:
        return self._matrix


class RandomPerspective(Projection):
    """With probability `prob`, move each corner inwards by up to `distortion_scale` of half the width and height."""

    def __init__(self, distortion_scale: float = 0.5, prob: float = 0.5, interpolation: Inter = Inter.BICUBIC) -> None:
        super().__init__(interpolation, 0)
        self.distortion_scale = check.real("distortion_scale", distortion_scale, 0, 1)
        self.prob = check.real("prob", prob, 0, 1)

    def _backwards(self, height: int, width: int, draws: Draws) -> Array | None:
        if draws.uniform() >= self.prob or min(height, width) == 1:
            return None
        unit, last = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]), np.array([width - 1, height - 1])
        inwards = draws.generator().uniform(0, self.distortion_scale / 2, (4, 2))
        return homography(np.abs(unit - inwards) * last, unit * last)
