"""GPT-2, called as the examples' Llama is. Its cache is written in place, so only its length is handed on."""

import json
import math

import sporo as ms
from sporo import mint, nn, ops

LONGEST = 256


class Block(nn.Cell):
    def __init__(self, config, dtype):
        super().__init__()
        width, self.heads, eps = config["n_embd"], config["n_head"], config["layer_norm_epsilon"]
        self.ln_1, self.ln_2 = (mint.nn.LayerNorm(width, eps, dtype=dtype) for _ in range(2))
        self.attn = nn.CellDict(
            {"c_attn": nn.Dense(width, 3 * width, dtype=dtype), "c_proj": nn.Dense(width, width, dtype=dtype)}
        )
        self.mlp = nn.CellDict(
            {"c_fc": nn.Dense(width, 4 * width, dtype=dtype), "c_proj": nn.Dense(4 * width, width, dtype=dtype)}
        )
        for name in ("keys", "values"):
            self.register_buffer(name, ops.zeros((1, self.heads, LONGEST, width // self.heads), dtype), False)

    def construct(self, x, seen, is_later):
        batch, length, width = x.shape
        parts = self.attn["c_attn"](self.ln_1(x)).split(width, -1)
        query, key, value = (part.reshape(batch, length, self.heads, -1).swapaxes(1, 2) for part in parts)
        self.keys[:, :, seen : seen + length] = key
        self.values[:, :, seen : seen + length] = value
        scores = query @ self.keys[:, :, : seen + length].swapaxes(2, 3) / math.sqrt(query.shape[-1])
        mixed = ops.softmax(scores.masked_fill(is_later, -math.inf), -1) @ self.values[:, :, : seen + length]
        x = x + self.attn["c_proj"](mixed.swapaxes(1, 2).reshape(batch, length, width))
        return x + self.mlp["c_proj"](ops.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Cell):
    def __init__(self, config, dtype):
        super().__init__()
        self.wte = mint.nn.Embedding(config["vocab_size"], config["n_embd"], dtype=dtype)
        self.wpe = mint.nn.Embedding(config["n_positions"], config["n_embd"], dtype=dtype)
        self.h = nn.CellList([Block(config, dtype) for _ in range(config["n_layer"])])
        self.ln_f = mint.nn.LayerNorm(config["n_embd"], config["layer_norm_epsilon"], dtype=dtype)
        self.lm_head = nn.Dense(config["n_embd"], config["vocab_size"], has_bias=False, dtype=dtype)
        self.lm_head.weight = self.wte.weight

    def construct(self, ids, seen=None, only_last=False):
        seen = 0 if seen is None else seen
        positions = ops.arange(seen, seen + ids.shape[1])
        is_later = ops.arange(seen + ids.shape[1]) > positions[:, None]
        x = self.wte(ids) + self.wpe(positions)
        for block in self.h:
            x = block(x, seen, is_later)
        return self.lm_head(self.ln_f(x[:, -1:] if only_last else x)).astype(ms.float32), seen + ids.shape[1]


def load(folder, dtype):
    model = GPT2(json.loads((folder / "config.json").read_bytes()), dtype)
    for name, weight in ms.load_checkpoint(folder, choice_func=lambda name: not name.endswith(".attn.bias")).items():
        model.state_dict()[name].set_data(weight.T if ".c_" in name else weight)  # its Dense weights are transposed
    del weight
    ms.runtime.empty_cache()  # the file's weights are float32, and the allocator keeps their memory for a while
    return model
