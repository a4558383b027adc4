"""A Llama-style decoder, written once. `xp` is `torch` or MindSpore's `mint`, which spell these ops alike."""

from dataclasses import dataclass

import numpy as np

LONGEST = 512


@dataclass(frozen=True)
class Llama:
    words: int
    width: int
    depth: int
    heads: int
    shared_heads: int  # of keys and values
    hidden: int

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    def weights(self) -> list[np.ndarray]:
        """The embedding, the last norm and the output layer, and then nine for each block."""
        width, hidden, shared = self.width, self.hidden, self.shared_heads * self.head_width
        attention = [(width,), (width, width), (shared, width), (shared, width), (width, width)]
        block = [*attention, (width,), (hidden, width), (hidden, width), (width, hidden)]
        shapes, random = (
            [(self.words, width), (width,), (self.words, width), *block * self.depth],
            np.random.RandomState(0),
        )
        drawn = [np.ones(shape) if len(shape) == 1 else random.normal(0, 0.02, shape) for shape in shapes]
        return [each.astype(np.float32) for each in drawn]

    def rotations(self) -> list[np.ndarray]:
        angles = np.outer(np.arange(LONGEST), 1e4 ** (-np.arange(0, self.head_width, 2) / self.head_width))
        return [np.tile(function(angles), 2).astype(np.float32) for function in (np.cos, np.sin)]

    def __call__(self, xp, weights, rotations, tokens, caches=None, attention=None):
        """The logits, and the keys and values of each block. `caches` are those of the earlier tokens.

        `attention` is a library's own causal attention, in place of the products and the softmax.
        """
        linear, (embedding, last_norm, output, *blocks) = xp.nn.functional.linear, weights
        (batch, length), start = tokens.shape, caches[0][0].shape[2] if caches else 0
        cos, sin = (table[start : start + length] for table in rotations)
        is_later = xp.arange(start + length) > xp.arange(start, start + length)[:, None]

        def attended(queries, keys, values):
            scores = queries @ keys.swapaxes(2, 3) * self.head_width**-0.5
            return xp.softmax(scores.masked_fill(is_later, -np.inf), -1) @ values

        def normed(x, gain):
            return x * xp.rsqrt((x * x).mean(-1, True) + 1e-6) * gain

        def heads(x, weight):
            return linear(x, weight).reshape(batch, length, -1, self.head_width).permute(0, 2, 1, 3)

        def rotated(x):
            half = self.head_width // 2
            return x * cos + xp.cat([-x[..., half:], x[..., :half]], -1) * sin

        x, kept = xp.nn.functional.embedding(tokens, embedding), []
        for layer in range(self.depth):
            first_norm, query, key, value, mix, second_norm, gate, up, down = blocks[9 * layer : 9 * layer + 9]
            h = normed(x, first_norm)
            pair = [rotated(heads(h, key)), heads(h, value)]
            kept.append([xp.cat(both, 2) for both in zip(caches[layer], pair, strict=True)] if caches else pair)
            keys, values = (xp.repeat_interleave(each, self.heads // self.shared_heads, 1) for each in kept[-1])
            seen = (attention or attended)(rotated(heads(h, query)), keys, values)
            x = x + linear(seen.permute(0, 2, 1, 3).reshape(batch, length, self.width), mix)
            h = normed(x, second_norm)
            x = x + linear(xp.nn.functional.silu(linear(h, gate)) * linear(h, up), down)
        return linear(normed(x, last_norm), output), kept
