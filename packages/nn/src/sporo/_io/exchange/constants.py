"""Steps that compute a constant which differs between the traces: `arange(n)`, `1 / sqrt(n)`, a causal mask."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sporo import Type
from sporo._core.extension import Array, dtypes
from sporo._io.exchange.sizes import Inexpressible, products, size_of

if TYPE_CHECKING:
    from sporo._io.exchange.exploring import Symbol
    from sporo._io.exchange.writer import Writer

_FEW = 32


def computed(w: Writer, symbol: Symbol, dtype: Type) -> str:
    """The name of a tensor with the constant's data, in a dtype."""
    assert symbol.data is not None
    arrays = symbol.data
    wide = dtypes.float64 if dtype is dtypes.float64 else dtypes.float32
    work = wide if symbol.dtype.is_floating_point else dtypes.int64
    for form in (_number, _uniform, _entries, _line, _triangle, _columns) if not symbol.dtype.is_complex else ():
        with contextlib.suppress(Inexpressible):
            if all(each.size for each in arrays) and (name := form(w, symbol, arrays, work)):
                return w.cast(name, work, dtype)
    raise Inexpressible(
        f"Python or NumPy computes a constant of shape {arrays[0].shape} from a dynamic size, by a rule that export "
        "cannot see. Compute it with ops, cut it from a fixed table, or give that axis a size"
    )


def _scalar(w: Writer, samples: Sequence[Array], work: Type) -> str:
    """One number in each trace: a formula of sizes, or a power of a multiple of their product."""
    values = np.array(samples, np.float64)
    if (values == values[0]).all():
        return w.literal(samples[0], work)
    if np.isfinite(values).all() and (values == np.round(values)).all():
        return w.cast(w.scalar(size_of([int(each) for each in samples])), dtypes.int64, work)
    for power in (1, -1, 0.5, -0.5):
        with np.errstate(all="ignore"):
            line = values ** (1 / power)
        for basis, _ in products(w.known_sizes()) if np.isfinite(line).all() else ():
            scale, offset = np.polyfit(basis.values, line, 1)
            offset = 0.0 if abs(offset) < 1e-5 * np.abs(line).min() else offset
            if np.allclose((scale * np.array(basis.values) + offset) ** power, values, rtol=2e-6, atol=0):
                name = w.binary("mul", w.cast(w.scalar(basis), dtypes.int64, work), w.literal(scale, work))
                return w.binary("pow", w.binary("add", name, w.literal(offset, work)), w.literal(power, work))
    raise Inexpressible


def _number(w: Writer, symbol: Symbol, arrays: list[Array], work: Type) -> str | None:
    return None if symbol.ndim else _scalar(w, arrays, work)


def _uniform(w: Writer, symbol: Symbol, arrays: list[Array], work: Type) -> str | None:
    if any((each != each.flat[0]).any() for each in arrays):
        return None
    return w.broadcast(_scalar(w, [each.flat[0] for each in arrays], work), symbol.shape)


def _entries(w: Writer, symbol: Symbol, arrays: list[Array], work: Type) -> str | None:
    if len({each.shape for each in arrays}) > 1 or arrays[0].size > _FEW:
        return None
    columns = zip(*[each.flat for each in arrays], strict=True)
    return w.reshape(w.concat([w.reshape(_scalar(w, each, work), (1,)) for each in columns], 0), symbol.shape)


def _line(w: Writer, symbol: Symbol, arrays: list[Array], work: Type) -> str | None:
    """Numbers that follow a rule along one axis, and are the same along the others."""
    for axis in range(symbol.ndim):
        tables = [np.moveaxis(each, axis, 0).reshape(each.shape[axis], -1).astype(np.float64) for each in arrays]
        if any(len(each) < 2 or (each != each[:, :1]).any() for each in tables):
            continue
        lines = [each[:, 0] for each in tables]
        if name := _evenly_spaced(w, lines, work) or _periodic(w, lines, work):
            shape = tuple([size if other == axis else 1 for other, size in enumerate(symbol.shape)])
            name = name if symbol.ndim == 1 else w.reshape(name, shape)
            return name if shape == symbol.shape else w.broadcast(name, symbol.shape)
    return None


def _columns(w: Writer, symbol: Symbol, arrays: list[Array], work: Type) -> str | None:
    """A narrow table whose columns each follow a rule of their own, as the places and weights of resizing do."""
    widths = {each.shape[1] for each in arrays if each.ndim == 2}
    if len(widths) != 1 or max(widths) > _FEW or min(map(len, arrays)) < 2:
        return None
    names = []
    for column in range(max(widths)):
        lines = [each[:, column].astype(np.float64) for each in arrays]
        if not (name := _evenly_spaced(w, lines, work) or _periodic(w, lines, work)):
            return None
        names.append(w.reshape(name, (-1, 1)))
    return w.concat(names, 1)


def _evenly_spaced(w: Writer, lines: list[Array], work: Type) -> str | None:
    if not all(np.allclose(each, np.linspace(each[0], each[-1], len(each)), rtol=1e-6, atol=1e-7) for each in lines):
        return None
    starts, steps = [each[0] for each in lines], [(each[-1] - each[0]) / (len(each) - 1) for each in lines]
    steps = steps[-1:] if np.allclose(steps, steps[-1], rtol=1e-6, atol=0) else steps
    name = w.cast(w.arange(size_of(list(map(len, lines)))), dtypes.int64, work)
    name = name if steps == [1] else w.binary("mul", name, _scalar(w, steps, work))
    return w.binary("add", name, _scalar(w, starts, work)) if any(starts) else name


def _periodic(w: Writer, lines: list[Array], work: Type) -> str | None:
    """A pattern that repeats and rises, with a few other numbers at each end, as padding and resizing use."""
    longest = max(lines, key=len)
    middle = len(longest) // 2
    for period in range(1, min(_FEW, len(longest) // 4) + 1):
        rise = longest[middle + period] - longest[middle]
        rise = 0.0 if abs(rise) < 1e-6 else rise
        pattern = np.roll(longest[middle : middle + period] - rise * ((middle + np.arange(period)) // period), middle)
        head = tail = 0
        for line in lines:
            places = np.arange(len(line))
            odd = places[~np.isclose(line, pattern[places % period] + rise * (places // period), 1e-6, 1e-6)]
            head = max(head, odd[odd < len(line) / 2].max(initial=-1) + 1)
            tail = max(tail, len(line) - odd[odd >= len(line) / 2].min(initial=len(line)))
        count = size_of([len(line) - head - tail for line in lines])
        if max(head, tail) > _FEW or 2 * (head + tail) > len(longest) or min(map(len, lines)) < head + tail:
            continue
        steps, length = w.binary("add", w.arange(count), w.scalar(int(head))), w.scalar(period)
        turns = w.binary(
            "mul", w.cast(w.binary("floor_divide", steps, length), dtypes.int64, work), w.literal(rise, work)
        )
        inner = w.binary("add", w.take(w.literal(pattern, work), w.binary("remainder", steps, length)), turns)
        ends = [w.reshape(_scalar(w, [line[at] for line in lines], work), (1,)) for at in range(-tail, head)]
        return w.concat([*ends[tail:], inner, *ends[:tail]], 0)
    return None


def _triangle(w: Writer, symbol: Symbol, arrays: list[Array], work: Type) -> str | None:
    """Matrices with one number above a diagonal and another on and below it."""
    if symbol.ndim < 2:
        return None
    matrices = [each.reshape(-1, *each.shape[-2:]) for each in arrays]
    above, below = [each[0, 0, -1] for each in matrices], [each[0, -1, 0] for each in matrices]
    diagonals = []
    for matrix, high, low in zip(matrices, above, below, strict=True):
        offsets = np.arange(matrix.shape[2]) - np.arange(matrix.shape[1])[:, None]
        diagonals.append(int(offsets[matrix[0] == low].max(initial=-matrix.shape[1])))
        if (matrix != np.where(offsets > diagonals[-1], high, low)).any():
            return None
    rows, columns = symbol.shape[-2:]
    limits = w.binary("add", w.reshape(w.arange(rows), (-1, 1)), w.scalar(size_of(diagonals)))
    name = w.select(w.binary("lt", limits, w.arange(columns)), _scalar(w, above, work), _scalar(w, below, work))
    return name if symbol.ndim == 2 else w.broadcast(name, symbol.shape)
