"""Complex arithmetic as instructions on real and imaginary parts. Other complex functions run their reference."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class Part(NamedTuple):
    """A register, whose operators write instructions."""

    emit: Callable[..., int]
    kind: str
    register: int

    def apply(self, operation: str, *others: Part) -> Part:
        return self._replace(register=self.emit(operation, self.kind, self.register, *[x.register for x in others]))

    def converted(self, kind: str) -> Part:
        return self if kind == self.kind else Part(self.emit, kind, self.emit("convert", kind, self.register))

    def choose(self, chosen: Part, other: Part) -> Part:
        return self.apply("where", chosen, other)

    def zero(self) -> Part:
        return self.apply("lt", self)  # instructions hold no constants

    def __add__(self, other: Part) -> Part:  # type: ignore[override]
        return self.apply("add", other)

    def __sub__(self, other: Part) -> Part:
        return self.apply("sub", other)

    def __mul__(self, other: Part) -> Part:  # type: ignore[override]
        return self.apply("mul", other)

    def __truediv__(self, other: Part) -> Part:
        return self.apply("div", other)


def _divide(a: Part, b: Part, c: Part, d: Part) -> tuple[Part, Part]:
    """By Smith's method, which divides through by the divisor's larger part, so that no square overflows."""
    if d == c.zero():  # the divisor is real
        return a / c, b / c
    is_flat = d.apply("abs").apply("le", c.apply("abs"))
    large, small, first, second = is_flat.choose(c, d), is_flat.choose(d, c), is_flat.choose(a, b), is_flat.choose(b, a)
    ratio = large.choose(small / large, small)
    scale = large + small * ratio
    first_share, second_share = (large.choose(each * ratio, ratio) for each in (first, second))  # none over zero
    return (first + second_share) / scale, is_flat.choose(second - first_share, first_share - second) / scale


def _magnitude(real: Part, imag: Part) -> tuple[Part]:
    a, b = real.apply("abs").converted("float64"), imag.apply("abs").converted("float64")
    zero = a.zero()
    one = zero.apply("eq", zero)
    if real.kind == "float32":  # its squares cannot overflow in float64
        size = (a * a + b * b).apply("sqrt")
    else:
        large = a.apply("maximum", b)
        ratio = large.choose(a.apply("minimum", b) / large, large)
        size = large * (ratio * ratio + one).apply("sqrt")
    infinity = one / zero  # it wins over a NaN
    return (a.apply("eq", infinity).choose(a, b.apply("eq", infinity).choose(b, size)).converted(real.kind),)


def _exponential(real: Part, imag: Part) -> tuple[Part, Part]:
    zero = real.zero()
    one = zero.apply("eq", zero)
    two, infinity = one + one, one / zero
    size, root = real.apply("exp"), (real / (two + two)).apply("exp")

    def scaled(factor: Part) -> Part:  # the product may be finite where the size is not
        return size.apply("eq", infinity).choose(factor * root * root * root * root, factor * size)

    # At a size of zero or infinity, an angle that is not finite counts as 0, but for the imaginary part at infinity.
    is_lost = (imag - imag).apply("ne", zero) * real.apply("abs").apply("eq", infinity)
    cosine = is_lost.choose(one, imag.apply("cos"))
    sine = (is_lost * real.apply("lt", zero)).choose(zero, imag.apply("sin"))
    return scaled(cosine), imag.choose(scaled(sine), imag)


# From the parts of all operands to those of the result. A real result has only one.
FORMULAS: dict[str, Callable[..., tuple[Part, ...]]] = {
    "add": lambda a, b, c, d: (a + c, b + d),
    "sub": lambda a, b, c, d: (a - c, b - d),
    "mul": lambda a, b, c, d: (a * c - b * d, a * d + b * c),
    "div": _divide,
    "neg": lambda a, b: (a.apply("neg"), b.apply("neg")),
    "abs": _magnitude,
    "exp": _exponential,
    "real": lambda a, b: (a,),
    "imag": lambda a, b: (b,),
    "eq": lambda a, b, c, d: (a.apply("eq", c) * b.apply("eq", d),),
    "ne": lambda a, b, c, d: (a.apply("ne", c).apply("maximum", b.apply("ne", d)),),
    "where": lambda condition, _, a, b, c, d: (condition.choose(a, c), condition.choose(b, d)),
}
