"""Write packages/core/csrc/simd/coefficients.h, the polynomials of the vector functions. It needs mpmath.

    python tools/fit_polynomials.py | clang-format > packages/core/csrc/simd/coefficients.h

Each is a Taylor series, or interpolates at Chebyshev's nodes, which comes within a bit or two of the best fit.
"""

from collections.abc import Callable
from typing import Any

import mpmath as mp
import numpy as np

mp.mp.dps = 50
Terms = Callable[[int], list[Any]]


def series(term: Callable[[int], Any]) -> Terms:
    return lambda count: [term(k) for k in range(count)]


def fit(function: Callable[[Any], Any], low: Any, high: Any) -> Terms:
    return lambda count: list(mp.chebyfit(function, [low, high], count))[::-1]


def odd_tail(function: Callable[[Any], Any], high: Any) -> Terms:
    """P, such that function(x) = x + x^3 P(x^2) up to `high`."""
    return fit(lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, 0, high**2)


def scaled_erfc(t: Any) -> Any:
    x = 3 * (1 + t) / (1 - t)
    return mp.erfc(x) * mp.exp(x * x) * (x + 3)


def log_tail(z: Any) -> Any:
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2


def log2_ratio(z: Any) -> Any:
    return 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) / mp.log(2)


# The name, what it stands for, the terms, and how many of them float32 and float64 take.
POLYNOMIALS = [
    ("kExp", "exp(x) = 1 + x + x^2 P(x)", series(lambda k: 1 / mp.factorial(k + 2)), 6, 12),
    ("kLog", "2 atanh(x) = 2x + x^3 P(x^2)", series(lambda k: mp.mpf(2) / (2 * k + 3)), 4, 10),
    ("kLogTail", "2 atanh(x) = 2x + 2/3 x^3 + x^5 P(x^2), up to 0.172", fit(log_tail, 0, 0.172**2), 0, 9),
    ("kSin", "sin(x) = x + x^3 P(x^2)", series(lambda k: (-1) ** (k + 1) / mp.factorial(2 * k + 3)), 5, 8),
    ("kCos", "cos(x) = P(x^2)", series(lambda k: (-1) ** k / mp.factorial(2 * k)), 6, 9),
    ("kTan", "tan(x) = x + x^3 P(x^2), up to a little over pi / 4", odd_tail(mp.tan, 0.87), 8, 17),
    ("kAsin", "asin(x) = x + x^3 P(x^2), up to 1 / 2", odd_tail(mp.asin, 0.5), 6, 13),
    ("kAtan", "atan(x) = x + x^3 P(x^2), up to 1", odd_tail(mp.atan, 1), 9, 21),
    ("kErf", "erf(x) = x + x P(x^2), up to 1", fit(lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, 0, 1), 0, 13),
    ("kErfc", "erfc(x) = exp(-x^2) P((x - 3) / (x + 3)) / (x + 3), up to 28", fit(scaled_erfc, -1, 0.81), 0, 23),
]
# Steps of float32 functions that are taken in float64, to about 30 bits.
WIDE_POLYNOMIALS = [
    ("kExp2", "2^x = 1 + x P(x), within 1 / 2 of zero", fit(lambda x: (2**x - 1) / x, -0.5, 0.501), 7),
    ("kLog2", "2 atanh(x) / log(2) = x P(x^2), up to 0.172", fit(log2_ratio, 0, 0.172**2), 5),
    ("kErfc", "as above, up to 11", fit(scaled_erfc, -1, 0.58), 11),
]


def print_array(kind: str, name: str, meaning: str, terms: list[Any]) -> None:
    texts = [f"{np.float32(float(each))!s}f" if kind == "float" else repr(float(each)) for each in terms]
    print(f"// {meaning}\nstatic constexpr {kind} {name}[] = {{{', '.join(texts)}}};")


if __name__ == "__main__":
    print("// Written by tools/fit_polynomials.py. Coefficients come lowest power first.\n#pragma once\n")
    print("namespace sporo::simd::SPORO_ISA {\n\ntemplate <class T>\nstruct Fits;\n")
    for column, kind in enumerate(["float", "double"]):
        print(f"template <>\nstruct Fits<{kind}> {{")
        for name, meaning, terms, *counts in POLYNOMIALS:
            if counts[column]:
                print_array(kind, name, meaning, terms(counts[column]))
        print("};\n")
    print("// For float32 results that are computed in float64.\nstruct WideFits {")
    for name, meaning, terms, count in WIDE_POLYNOMIALS:
        print_array("double", name, meaning, terms(count))
    print("};\n\n}  // namespace sporo::simd::SPORO_ISA")
