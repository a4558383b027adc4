"""A small language model in Llama's style, with its projections apart or packed."""

import sporo as ms
from sporo import nn, ops


class RMSNorm(nn.Cell):
    def __init__(self, width):
        super().__init__()
        self.weight = ms.Parameter(ops.ones(width))

    def construct(self, x):
        return self.weight * (x * ops.rsqrt(x.pow(2).mean(-1, keep_dims=True) + 1e-6))


class Projections(nn.Cell):
    def __init__(self, width, sizes, is_packed):
        super().__init__()
        self.sizes = sizes
        self.parts = nn.CellList([nn.Dense(width, size) for size in ([sum(sizes)] if is_packed else sizes)])

    def construct(self, x):
        results = [part(x) for part in self.parts]
        return ops.split(results[0], self.sizes, -1) if len(results) == 1 else results


class Block(nn.Cell):
    """Eight heads share four of keys and values."""

    def __init__(self, width, is_packed):
        super().__init__()
        self.first_norm, self.qkv = RMSNorm(width), Projections(width, [width, width // 2, width // 2], is_packed)
        self.out, self.second_norm = nn.Dense(width, width), RMSNorm(width)
        self.gated, self.down = Projections(width, [2 * width] * 2, is_packed), nn.Dense(2 * width, width)

    def construct(self, x):
        batch, length, width = x.shape
        size = width // 8
        query, key, value = (
            each.reshape(batch, length, -1, size).swapaxes(1, 2) for each in self.qkv(self.first_norm(x))
        )
        angles = ops.arange(length)[:, None] * ops.linspace(1.0, 0.1, size // 2).tile((2,))
        query, key = (
            each * angles.cos() + ops.cat((-each[..., size // 2 :], each[..., : size // 2]), -1) * angles.sin()
            for each in (query, key)
        )
        key, value = (
            each[:, :, None].broadcast_to((batch, 4, 2, length, size)).reshape(query.shape) for each in (key, value)
        )
        mask = ops.full((length, length), -float("inf")).triu(1)
        mixed = ops.softmax(query @ key.swapaxes(2, 3) * size**-0.5 + mask, -1) @ value
        x = x + self.out(mixed.swapaxes(1, 2).reshape(x.shape))
        gate, up = self.gated(self.second_norm(x))
        return x + self.down(ops.silu(gate) * up)


class Decoder(nn.Cell):
    """From ids and labels to the loss. A packed one also ties its head to its table."""

    def __init__(self, words, width, depth, is_packed=False):
        super().__init__()
        self.table = nn.Embedding(words, width, embedding_table="he_normal")
        self.blocks = nn.SequentialCell([Block(width, is_packed) for _ in range(depth)])
        self.norm, self.head = RMSNorm(width), nn.Dense(width, words, has_bias=False)
        if is_packed:
            self.head.weight = self.table.embedding_table

    def construct(self, ids, labels):
        logits = self.head(self.norm(self.blocks(self.table(ids))))
        return ops.cross_entropy(logits.flatten(end_dim=1), labels.flatten())
