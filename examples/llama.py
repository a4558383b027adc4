"""A Llama-family language model, with the layout and the weights' names of Hugging Face's."""

import json
import math

import sporo as ms
from sporo import Parameter, mint, nn, ops

# What a config.json may leave out.
DEFAULTS = {"attention_bias": False, "mlp_bias": False, "tie_word_embeddings": False, "rms_norm_eps": 1e-6}
# What this file builds. A config that says anything else is refused.
FIXED = {"hidden_act": "silu", "attention_dropout": 0, "partial_rotary_factor": 1, "rope_interleaved": False}


class RMSNorm(nn.Cell):
    def __init__(self, config, dtype):
        super().__init__()
        self.weight, self.eps = Parameter(ops.ones(config["hidden_size"], dtype)), config["rms_norm_eps"]

    def construct(self, x):
        wide = x.astype(ms.float32)
        variance = wide.pow(2).mean(-1, keep_dims=True)
        return self.weight * (wide * ops.rsqrt(variance + self.eps)).astype(x.dtype)


def rotary_frequencies(config):
    """The angle by which each pair of a head's channels turns from one position to the next."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    kind, size = rope.get("rope_type", rope.get("type", "default")), config["head_dim"]
    frequencies = rope.get("rope_theta", config.get("rope_theta", 10000)) ** (-ops.arange(0.0, size, 2) / size)
    if kind == "default":
        return frequencies
    if kind == "linear":
        return frequencies / rope["factor"]
    if kind == "llama3":  # slow pairs are slowed further, fast ones stay, and those between are blended
        turns = frequencies * rope["original_max_position_embeddings"] / (2 * math.pi)
        share = ((turns - rope["low_freq_factor"]) / (rope["high_freq_factor"] - rope["low_freq_factor"])).clamp(0, 1)
        return share * frequencies + (1 - share) * frequencies / rope["factor"]
    raise ValueError(f"rope scaling of the type {kind!r} is not built here; default, linear and llama3 are")


def rotate_half(x):
    half = x.shape[-1] // 2
    return ops.cat((-x[..., half:], x[..., :half]), -1)


def repeat_kv(x, times):
    batch, heads, length, size = x.shape
    return x[:, :, None].broadcast_to((batch, heads, times, length, size)).reshape(batch, heads * times, length, size)


class Attention(nn.Cell):
    def __init__(self, config, dtype):
        super().__init__()
        width, heads, shared = config["hidden_size"], config["num_attention_heads"], config["num_key_value_heads"]
        self.head_dim, self.groups = config["head_dim"], heads // shared
        has_bias = config["attention_bias"] or config["model_type"] == "qwen2"
        self.q_proj = nn.Dense(width, heads * self.head_dim, has_bias=has_bias, dtype=dtype)
        self.k_proj = nn.Dense(width, shared * self.head_dim, has_bias=has_bias, dtype=dtype)
        self.v_proj = nn.Dense(width, shared * self.head_dim, has_bias=has_bias, dtype=dtype)
        self.o_proj = nn.Dense(heads * self.head_dim, width, has_bias=config["attention_bias"], dtype=dtype)

    def construct(self, x, cos, sin, mask, past):
        batch, length, _ = x.shape
        query = self.q_proj(x).reshape(batch, length, -1, self.head_dim).swapaxes(1, 2)
        key = self.k_proj(x).reshape(batch, length, -1, self.head_dim).swapaxes(1, 2)
        value = self.v_proj(x).reshape(batch, length, -1, self.head_dim).swapaxes(1, 2)
        query, key = query * cos + rotate_half(query) * sin, key * cos + rotate_half(key) * sin
        if past is not None:
            key, value = ops.cat((past[0], key), 2), ops.cat((past[1], value), 2)
        scores = query @ repeat_kv(key, self.groups).swapaxes(2, 3) * self.head_dim**-0.5 + mask
        weights = ops.softmax(scores, -1, dtype=ms.float32).astype(x.dtype)
        mixed = weights @ repeat_kv(value, self.groups)
        return self.o_proj(mixed.swapaxes(1, 2).reshape(batch, length, -1)), (key, value)


class MLP(nn.Cell):
    def __init__(self, config, dtype):
        super().__init__()
        width, inner, has_bias = config["hidden_size"], config["intermediate_size"], config["mlp_bias"]
        self.gate_proj = nn.Dense(width, inner, has_bias=has_bias, dtype=dtype)
        self.up_proj = nn.Dense(width, inner, has_bias=has_bias, dtype=dtype)
        self.down_proj = nn.Dense(inner, width, has_bias=has_bias, dtype=dtype)

    def construct(self, x):
        return self.down_proj(ops.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Cell):
    def __init__(self, config, dtype):
        super().__init__()
        self.input_layernorm, self.self_attn = RMSNorm(config, dtype), Attention(config, dtype)
        self.post_attention_layernorm, self.mlp = RMSNorm(config, dtype), MLP(config, dtype)

    def construct(self, x, cos, sin, mask, past):
        attended, present = self.self_attn(self.input_layernorm(x), cos, sin, mask, past)
        x = x + attended
        return x + self.mlp(self.post_attention_layernorm(x)), present


class Decoder(nn.Cell):
    def __init__(self, config, dtype):
        super().__init__()
        self.embed_tokens = mint.nn.Embedding(config["vocab_size"], config["hidden_size"], dtype=dtype)
        self.layers = nn.CellList([Layer(config, dtype) for _ in range(config["num_hidden_layers"])])
        self.norm, self.frequencies = RMSNorm(config, dtype), rotary_frequencies(config)

    def construct(self, ids, cache):
        x, seen = self.embed_tokens(ids), cache[0][0].shape[2] if cache else 0
        positions = ops.arange(seen, seen + ids.shape[1])
        angles = positions[:, None].astype(ms.float32) * self.frequencies
        angles = ops.cat((angles, angles), -1)
        cos, sin = angles.cos().astype(x.dtype), angles.sin().astype(x.dtype)
        is_later = ops.arange(seen + ids.shape[1]) > positions[:, None]
        mask = ops.zeros(is_later.shape, x.dtype).masked_fill(is_later, -math.inf)
        grown = []
        for number, layer in enumerate(self.layers):
            x, present = layer(x, cos, sin, mask, cache[number] if cache else None)
            grown.append(present)
        return self.norm(x), grown


class Llama(nn.Cell):
    """From (batch, length) token ids, and the cache of the tokens before them, to float32 logits and a longer cache."""

    def __init__(self, config, dtype=ms.float32):
        super().__init__()
        self.config = config = checked(config)
        self.model = Decoder(config, dtype)
        self.lm_head = nn.Dense(config["hidden_size"], config["vocab_size"], has_bias=False, dtype=dtype)
        if config["tie_word_embeddings"]:
            self.lm_head.weight = self.model.embed_tokens.weight

    def construct(self, ids, cache=None, only_last=False):
        x, cache = self.model(ids, cache)
        return self.lm_head(x[:, -1:] if only_last else x).astype(ms.float32), cache


def checked(config):
    """The config with its gaps filled. It is a ValueError if it describes a model that this file does not build."""
    if config.get("use_sliding_window", config.get("model_type") == "mistral") and config.get("sliding_window", True):
        raise ValueError("attention over a sliding_window is not built here")
    config = DEFAULTS | {key: value for key, value in config.items() if value is not None}
    if config.get("model_type") not in ("llama", "mistral", "qwen2"):
        raise ValueError(f"model_type is {config.get('model_type')!r}; llama, mistral and qwen2 are built here")
    for key, value in FIXED.items():
        if (given := config.get("rope_parameters", {}).get(key, config.get(key, value))) != value:
            raise ValueError(f"{key} is {given!r}, and only {value!r} is built here")
    if "quantization_config" in config:
        raise ValueError("the weights are quantized by another library; take the model in floats")
    heads = config["num_attention_heads"]
    return {"num_key_value_heads": heads, "head_dim": config["hidden_size"] // heads} | config


def load(folder, dtype=ms.bfloat16):
    """The model in a Hugging Face folder."""
    model = Llama(json.loads((folder / "config.json").read_bytes()), dtype)
    weights = ms.load_checkpoint(folder, choice_func=lambda name: not name.endswith("rotary_emb.inv_freq"))
    missing, unused = ms.load_param_into_net(model, weights)
    if missing or unused:
        raise ValueError(f"the weights do not fit config.json, as {(missing + unused)[0]} is in only one of them")
    return model
