"""Makes a recorded call larger. Every axis grows by one factor, so sizes that were equal, or added up, still are."""

import functools
import math
import re
from typing import Any

import numpy as np

from every_op.calls import Call, mapped

ELEMENTS = {"small": 100, "large": 1_000_000}
# They do much work for each element, so fewer elements make a large input.
HEAVY = r"mm$|matmul|dot$|einsum|inner|dense|Dense|Linear|dist$|RNN|LSTM|GRU|Attention|Transformer|gamma|zeta"
# The arguments that hold sizes, which grow with the axes.
SIZES = """
    shape size sizes output_size normalized_shape split_size_or_sections split_size length depth num_classes
    num_segments maxlen minlength in_channels out_channels in_features out_features in1_channels in2_channels
    num_features num_channels channel num_parameters input_size hidden_size vocab_size embedding_size num_embeddings
    embedding_dim embed_dim kdim vdim d_model dim_feedforward
""".split()  # noqa: SIM905
# For a pattern of names: the axes of its parameters that keep their size.
FIXED_AXES = {
    r"conv(_transpose)?\dd": {"weight": (2, 3, 4)},
    r"_nd$|tensor_scatter_(?!elements)": {"indices": (-1,)},
    r"grid_sample": {"grid": (-1,)},
    r"affine_grid": {"theta": (1, 2)},
    r"\.cross$": {"input": (-1,), "other": (-1,)},
    r"\.(LSTM|GRU|RNN)$": {"hx": (0,)},
}
INDEXED = (
    r"one_hot|OneHot|Embedding(?!Loss)|scatter_nd|bincount|unique|sequence_mask"  # others index only beside floats
)
NEAR_ONE = r"prod$"  # a long product of other numbers overflows, or is subnormal
NO_TIES = r"sort$|quantile|median|top_?k"  # PyTorch orders equal elements in no fixed way
NOT_INDEXED = r"ldexp|\.cov|CosineEmbedding"


def large_elements(call: Call) -> int:
    return ELEMENTS["large"] // (10 if call.family == "linalg" or re.search(HEAVY, call.name) else 1)


def grown(call: Call, factor: int, batch_only: bool = False) -> Call:
    """The call on new random inputs. With `batch_only`, only the leading axes that match the first input's grow."""
    random = np.random.default_rng(0)
    fixed = next((axes for pattern, axes in FIXED_AXES.items() if re.search(pattern, call.name)), {})
    has_floats = any(x.dtype.kind == "f" for x in call.arrays)
    has_indices = re.search(INDEXED, call.name) or (has_floats and not re.search(NOT_INDEXED, call.name))

    reach = 1 if batch_only else factor  # of indices

    def grown_array(parameter: str, x: np.ndarray) -> np.ndarray:
        kept = fixed.get(parameter, ())
        shape = [n if n == 1 or {axis, axis - x.ndim} & set(kept) else n * factor for axis, n in enumerate(x.shape)]
        if batch_only:
            is_batch = x.ndim and x.shape[:1] == call.arrays[0].shape[:1] and parameter not in ("weight", "bias")
            shape = [len(x) * factor, *x.shape[1:]] if is_batch else x.shape
        if x.dtype.kind in "iu" and has_indices:
            if re.search("unpool", call.name, re.IGNORECASE):  # no two of a plane may be the same
                return np.broadcast_to(2 * np.arange(math.prod(shape[2:])).reshape(shape[2:]), shape).copy()
            if -1 in kept:  # each is a point, with one index for each axis
                return random.integers((x.reshape(-1, x.shape[-1]).max(0) + 1) * reach, size=shape)
            return indices_like(x, shape, reach, random)
        return structured(call, parameter, values_like(x, shape, random))

    def change(parameter: str, value: Any) -> Any:
        if (parameter in SIZES or ("fft" in call.name and parameter in ("n", "s"))) and not batch_only:
            value = mapped(lambda n: n * factor if n > 1 else n, int, value)
        return mapped(lambda x: grown_array(parameter, x), np.ndarray, value)

    return call.changed(change)


def indices_like(x: np.ndarray, shape: list[int], factor: int, random: np.random.Generator) -> np.ndarray:
    """Indices into an axis that is `factor` times as long. Those along the last axis stay distinct."""
    count = (int(x.max(initial=0)) + 1) * factor
    if x.ndim and 1 < shape[-1] <= count and np.diff(np.sort(x)).all():
        return random.random((*shape[:-1], count), np.float32).argsort()[..., : shape[-1]].copy()
    return np.asarray(random.integers(count, size=shape))


def values_like(x: np.ndarray, shape: list[int], random: np.random.Generator) -> np.ndarray:
    """Numbers over the range of `x`, which is then in the op's domain. Signs, masks and integers repeat its own."""
    if x.dtype.kind == "c":
        return (values_like(x.real, shape, random) + 1j * values_like(x.imag, shape, random)).astype(x.dtype)
    if x.dtype.kind != "f" or np.isin(x, (-1, 0, 1)).all():
        return np.asarray(random.choice(x.ravel(), shape))
    finite, odd = x[np.isfinite(x)], x[~np.isfinite(x)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    values = np.asarray(low + (high - low) * random.random(shape, np.float32), np.float32)
    if odd.size:
        values.flat[::53] = odd
    return values


def structured(call: Call, parameter: str, x: np.ndarray) -> np.ndarray:
    """Give random numbers the structure that the op needs."""
    if call.layer and parameter.endswith("mask") and x.dtype == bool:
        x[..., 0] = False  # PyTorch gives NaN to a query that can see no key
    if x.dtype.kind != "f" or not x.size:
        return x
    if re.search(NEAR_ONE, call.name):
        return 1 + (x - x.mean()) / np.float32(10 * math.sqrt(x.size))
    if re.search(NO_TIES, call.name) and x.size > 1 and parameter != "q":
        return np.where(np.isnan(x), x, distinct(x.size).reshape(x.shape))
    if "orgqr" in call.name:  # a product of reflections along long random vectors overflows
        return x / np.float32(math.sqrt(len(x)))
    if parameter == "sorted_sequence":
        return np.sort(x)
    if (
        call.family == "linalg" and x.ndim > 1 and x.shape[-1] == x.shape[-2] > 1
    ):  # positive definite, of determinant ~1
        noise = (x - x.mean()) / (x.std() + 1) / np.float32(10 * math.sqrt(x.shape[-1]))
        return noise + noise.swapaxes(-1, -2) + np.eye(x.shape[-1], dtype=x.dtype)
    return x


@functools.lru_cache(2)
def distinct(count: int) -> np.ndarray:
    return (4 * np.random.default_rng(0).permutation(count) / count - 2).astype(np.float32)


def factor_for(elements: int, at_two: int, at_four: int) -> int:
    """The factor that gives about `elements`, from the counts that two factors gave. It is no power of two above 2."""
    power = math.log2(at_four / at_two)
    exact = 2 * (elements / at_two) ** (1 / power)
    factor = max(1, round(exact))
    return factor + (1 if exact > factor else -1) if factor > 2 and factor.bit_count() == 1 else factor
