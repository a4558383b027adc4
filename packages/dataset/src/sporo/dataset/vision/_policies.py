"""Augmentation policies. The tables are the figures of the AutoAugment paper (Cubuk et al., 2019)."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from sporo._core.extension import check

from .._engine.block import Array, Row
from .._engine.draws import Draws
from .._engine.transform import Operation, run_chain
from ..transforms._compose import Container, RandomApply
from . import _colour as colour
from ._base import Colour, Inter
from ._warp import Warp

__all__ = [
    "AutoAugment", "AutoAugmentPolicy", "RandAugment", "RandomSelectSubpolicy", "TrivialAugmentWide", "UniformAugment",
]  # fmt: skip


class AutoAugmentPolicy(enum.StrEnum):
    """The data set that a policy was learned on."""

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


# Each sub-policy is two steps of: change, probability, level out of 9.
POLICIES = {
    AutoAugmentPolicy.IMAGENET: """
        posterize .4 8 rotate .6 9, solarize .6 5 autocontrast .6 0, equalize .8 0 equalize .6 0,
        posterize .6 7 posterize .6 6, equalize .4 0 solarize .2 4, equalize .4 0 rotate .8 8,
        solarize .6 3 equalize .6 0, posterize .8 5 equalize 1 0, rotate .2 3 solarize .6 8,
        equalize .6 0 posterize .4 6, rotate .8 8 color .4 0, rotate .4 9 equalize .6 0,
        equalize 0 0 equalize .8 0, invert .6 0 equalize 1 0, color .6 4 contrast 1 8,
        rotate .8 8 color 1 2, color .8 8 solarize .8 7, sharpness .4 7 invert .6 0,
        shear_x .6 5 equalize 1 0, color .4 0 equalize .6 0, equalize .4 0 solarize .2 4,
        solarize .6 5 autocontrast .6 0, invert .6 0 equalize 1 0, color .6 4 contrast 1 8,
        equalize .8 0 equalize .6 0""",
    AutoAugmentPolicy.CIFAR10: """
        invert .1 0 contrast .2 6, rotate .7 2 shift_x .3 9, sharpness .8 1 sharpness .9 3,
        shear_y .5 8 shift_y .7 9, autocontrast .5 0 equalize .9 0, shear_y .2 7 posterize .3 7,
        color .4 3 brightness .6 7, sharpness .3 9 brightness .7 9, equalize .6 0 equalize .5 0,
        contrast .6 7 sharpness .6 5, color .7 7 shift_x .5 8, equalize .3 0 autocontrast .4 0,
        shift_y .4 3 sharpness .2 6, brightness .9 6 color .2 8, solarize .5 2 invert 0 0,
        equalize .2 0 autocontrast .6 0, equalize .2 0 equalize .6 0, color .9 9 equalize .6 0,
        autocontrast .8 0 solarize .2 8, brightness .1 3 color .7 0, solarize .4 5 autocontrast .9 0,
        shift_y .9 9 shift_y .7 9, autocontrast .9 0 solarize .8 3, equalize .8 0 invert .1 0,
        shift_y .7 9 autocontrast .9 0""",
    AutoAugmentPolicy.SVHN: """
        shear_x .9 4 invert .2 0, shear_y .9 8 invert .7 0, equalize .6 0 solarize .6 6,
        invert .9 0 equalize .6 0, equalize .6 0 rotate .9 3, shear_x .9 4 autocontrast .8 0,
        shear_y .9 8 invert .4 0, shear_y .9 5 solarize .2 6, invert .9 0 autocontrast .8 0,
        equalize .6 0 rotate .9 3, shear_x .9 4 solarize .3 3, shear_y .8 8 invert .7 0,
        equalize .9 0 shift_y .6 6, invert .9 0 equalize .6 0, contrast .3 3 rotate .8 4,
        invert .8 0 shift_y 0 2, shear_y .7 6 solarize .4 8, invert .6 0 rotate .8 4,
        shear_y .3 7 shift_x .9 3, shear_x .1 6 invert .6 0, solarize .7 2 shift_y .6 7,
        shear_y .8 4 invert .8 0, shear_x .7 9 shift_y .8 3, shear_y .8 5 autocontrast .7 0,
        shear_x .7 2 invert .1 0""",
}
TONES = {
    "brightness": colour.adjust_brightness,
    "color": colour.adjust_saturation,
    "contrast": colour.adjust_contrast,
    "sharpness": colour.adjust_sharpness,
}
FIXED = {"autocontrast": colour.AutoContrast(), "equalize": colour.Equalize(), "invert": colour.Invert()}
RAND_AUGMENT = (
    *("identity", "shear_x", "shear_y", "shift_x", "shift_y", "rotate", "posterize", "solarize"),
    *("autocontrast", "equalize", *TONES),
)


class Policy(Warp):
    _only_moves = False
    _most_shear, _most_turn, _most_tone, _most_bits = 17.2, 30, 0.9, 4  # the angles are degrees

    def _most_shift(self, image: Array) -> tuple[float, float]:
        """As shares of the width and the height."""
        return 150 / 331, 150 / 331

    def _change(self, image: Array, name: str, strength: float, draws: Draws) -> Array:
        """`strength` runs from 0 to 1. A change that has a direction takes a random one."""
        image, signed = colour.eight_bit(image), strength if draws.uniform() < 0.5 else -strength
        along = (signed, 0.0) if name.endswith("_x") else (0.0, signed)
        result = image
        if name in TONES:
            result = TONES[name](image, 1 + self._most_tone * signed)
        elif name in FIXED:
            result = FIXED[name]._image(image, draws)
        elif name.startswith("shear"):
            result = self._affine(image, shear=(self._most_shear * along[0], self._most_shear * along[1]))
        elif name.startswith("shift"):
            x, y = self._most_shift(image)
            result = self._affine(image, shift=(x * along[0], y * along[1]))
        elif name == "rotate":
            result = self._rotate(image, self._most_turn * signed)
        elif name == "posterize":
            result = colour.posterize(image, 8 - round(self._most_bits * strength))
        elif name == "solarize":
            result = colour.solarize(image, 255 * (1 - strength))
        return result.reshape(image.shape)


class AutoAugment(Policy):
    """Apply one of the 25 pairs of changes in `policy`, to a uint8 image."""

    def __init__(
        self,
        policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET,
        interpolation: Inter = Inter.NEAREST,
        fill_value: Colour = 0,
    ) -> None:
        super().__init__(interpolation, fill_value)
        self.policy = check.member("policy", policy, AutoAugmentPolicy)
        self._pairs = [pair.split() for pair in POLICIES[policy].split(",")]

    def _image(self, image: Array, draws: Draws) -> Array:
        pair = self._pairs[draws.below(len(self._pairs))]
        for name, chance, level in (pair[:3], pair[3:]):
            if draws.uniform() < float(chance):
                image = self._change(image, name, int(level) / 9, draws)
        return image


class RandAugment(Policy):
    """Apply `num_ops` random changes to a uint8 image, each at level `magnitude` of `num_magnitude_bins`."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Inter = Inter.NEAREST,
        fill_value: Colour = 0,
    ) -> None:
        super().__init__(interpolation, fill_value)
        self.num_ops = check.integer("num_ops", num_ops, 0)
        top = check.integer("num_magnitude_bins", num_magnitude_bins, 2) - 1
        self._strength = check.integer("magnitude", magnitude, 0, top) / top

    def _image(self, image: Array, draws: Draws) -> Array:
        for _ in range(self.num_ops):
            image = self._change(image, RAND_AUGMENT[draws.below(len(RAND_AUGMENT))], self._strength, draws)
        return image


class TrivialAugmentWide(Policy):
    """Apply one random change to a uint8 image, at a random one of `num_magnitude_bins` levels in a wide range."""

    _most_shear, _most_turn, _most_tone, _most_bits = 56.7, 135, 0.99, 6

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Inter = Inter.NEAREST, fill_value: Colour = 0
    ) -> None:
        super().__init__(interpolation, fill_value)
        self.num_magnitude_bins = check.integer("num_magnitude_bins", num_magnitude_bins, 2)

    def _most_shift(self, image: Array) -> tuple[float, float]:
        return 32 / image.shape[1], 32 / image.shape[0]

    def _image(self, image: Array, draws: Draws) -> Array:
        name, level = RAND_AUGMENT[draws.below(len(RAND_AUGMENT))], draws.below(self.num_magnitude_bins)
        return self._change(image, name, level / (self.num_magnitude_bins - 1), draws)


class UniformAugment(Container):
    """Draw `num_ops` different ones of `transforms`, and apply each with probability 0.5, in the list's order."""

    def __init__(self, transforms: Sequence[Operation], num_ops: int = 2) -> None:
        super().__init__(transforms)
        self.num_ops = check.integer("num_ops", num_ops, 1, len(self.transforms))

    def _row(self, row: Row, draws: Draws) -> Row:
        drawn = sorted(range(len(self.transforms)), key=lambda _: draws.uniform())[: self.num_ops]
        return run_chain([self.transforms[i] for i in sorted(drawn) if draws.uniform() < 0.5], row, draws)


class RandomSelectSubpolicy(Container):
    """Draw one list of (transform, probability) from `policy`, and apply each transform with its probability."""

    def __init__(self, policy: Sequence[Sequence[tuple[Operation, float]]]) -> None:
        if not isinstance(policy, list | tuple) or not all(isinstance(steps, list | tuple) for steps in policy):
            raise TypeError(f"{self._name}: policy must be a list of lists, not {policy!r}.")
        pairs = [pair for steps in policy for pair in steps]
        if not all(policy) or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise ValueError(f"{self._name}: each list in policy must hold one or more (transform, probability).")
        super().__init__([transform for transform, _ in pairs])
        self._choices = [
            [RandomApply([transform], check.real("a probability", prob, 0, 1)) for transform, prob in steps]
            for steps in policy
        ]

    def _row(self, row: Row, draws: Draws) -> Row:
        return run_chain(self._choices[draws.below(len(self._choices))], row, draws)
