"""Random numbers. The state is a tensor, so PyNative, a Program and any thread count draw the same ones."""

from __future__ import annotations

from sporo._core.dispatch.primitive import ArrayModule, Primitive
from sporo._core.primitives.elementwise import cast
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.spec import Shape, Spec
from sporo._core.tensor.value import Array

_LOW = 2**32 - 1


class RandomUniform(Primitive):
    """float32 in [0, 1) from Philox4x32-10, for an int64 state (seed, draw)."""

    shape: Shape

    is_differentiable = False
    stored_as = "RandomUniform", "shape"

    def infer(self, state: Spec) -> Spec:
        return Spec(self.shape, dtypes.float32)

    def reference(self, xp: ArrayModule, state: Array) -> Array:
        count = Spec(self.shape, dtypes.float32).size
        seed, draw = state.astype(xp.uint64)
        block = xp.arange(-(-count // 4), dtype=xp.uint64)
        words, key = [block & _LOW, block >> 32, draw & _LOW, draw >> 32], [seed & _LOW, seed >> 32]
        for _ in range(10):
            first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
            words = [(second >> 32) ^ words[1] ^ key[0], second & _LOW, (first >> 32) ^ words[3] ^ key[1], first & _LOW]
            key = [(key[0] + 0x9E3779B9) & _LOW, (key[1] + 0xBB67AE85) & _LOW]
        return ((xp.stack(words, 1).ravel()[:count] >> 8) / 2**24).reshape(self.shape)

    def suits(self, *specs: Spec) -> bool:
        return specs[0] is Spec((2,), dtypes.int64)


class RandomMask(Primitive):
    """True where RandomUniform is below a chance."""

    shape: Shape
    chance: float

    is_differentiable = False

    def infer(self, state: Spec) -> Spec:
        return Spec(self.shape, dtypes.bool_)

    def decompose(self, state: Tensor) -> Tensor:
        return RandomUniform(self.shape)(state) < self.chance


class RandomIntegers(Primitive):
    """int64 in [low, low + span). Three states give 24, 24 and 15 bits, so the bias of the remainder is tiny."""

    shape: Shape
    low: int
    span: int  # at most 2**63

    is_differentiable = False
    splits_decomposed = True

    def infer(self, *states: Spec) -> Spec:
        return Spec(self.shape, dtypes.int64)

    def decompose(self, *states: Tensor) -> Tensor:
        numbers = zip(map(RandomUniform(self.shape), states), (24, 24, 15), strict=True)
        high, middle, low = (cast(each * 2**count, dtypes.int64) for each, count in numbers)
        bits = high << 39 | middle << 15 | low
        return (bits if self.span == 2**63 else bits % self.span) + self.low
