"""Made-up Hugging Face folders of the Llama family. Run under PyTorch, this stores what transformers gives for them."""

import json
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

LOGITS = Path(__file__).with_name("fixtures") / "tiny_llamas.json"
IDS = (np.arange(24).reshape(2, 12) * 37 % 259).astype(np.int64)
WIDTH, INNER, WORDS = 32, 64, 259  # the words are the bytes and three special tokens
BASE = {
    "model_type": "llama", "vocab_size": WORDS, "hidden_size": WIDTH, "intermediate_size": INNER,
    "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128,
    "tie_word_embeddings": True, "bos_token_id": 256, "eos_token_id": 257,
}  # fmt: skip
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
CONFIGS = {
    "plain": {},
    "biases, untied": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False, "rms_norm_eps": 0.1},
    "wide heads": {"head_dim": 16, "num_key_value_heads": None, "rope_theta": 50.0},
    "linear rope": {"rope_scaling": {"type": "linear", "factor": 4.0}},
    "llama3 rope": {"rope_parameters": {"rope_type": "llama3", "rope_theta": 100.0, **LLAMA3}},
    "mistral": {"model_type": "mistral", "sliding_window": None},
    "qwen2": {"model_type": "qwen2", "sliding_window": 4, "use_sliding_window": False},
}
SPECIALS = ["<|start|>", "<|end|>", "<|pad|>"]
TEMPLATE = """{{ bos_token }}{% for message in messages %}
{{ message.content }}{{ eos_token if message.role == 'assistant' }}{% endfor %}"""


def weights_of(config):
    head = config.get("head_dim", WIDTH // 4)
    queries, keys = 4 * head, (config["num_key_value_heads"] or 4) * head
    layer = {"self_attn.q": (queries, WIDTH), "self_attn.k": (keys, WIDTH), "self_attn.v": (keys, WIDTH)}
    biased = set(layer) if config["model_type"] == "qwen2" else set()
    layer |= {"self_attn.o": (WIDTH, queries), "mlp.gate": (INNER, WIDTH), "mlp.up": (INNER, WIDTH)}
    layer |= {"mlp.down": (WIDTH, INNER)}
    shapes = {"model.embed_tokens.weight": (WORDS, WIDTH), "model.norm.weight": (WIDTH,)}
    shapes |= {} if config["tie_word_embeddings"] else {"lm_head.weight": (WORDS, WIDTH)}
    for prefix in ("model.layers.0", "model.layers.1"):
        shapes |= {f"{prefix}.{name}_layernorm.weight": (WIDTH,) for name in ("input", "post_attention")}
        for name, shape in layer.items():
            shapes[f"{prefix}.{name}_proj.weight"] = shape
            shapes |= {f"{prefix}.{name}_proj.bias": shape[:1]} if name in biased or config.get("mlp_bias") else {}
    random = np.random.RandomState(0)
    return {name: np.float32(random.randn(*shape) / 5 + ("norm" in name)) for name, shape in shapes.items()}


def write_model(folder, **changes):
    """In two shards."""
    config = BASE | changes
    (folder / "config.json").write_text(json.dumps(config))
    weights = weights_of(config)
    places = {name: f"model-0000{1 + number % 2}-of-00002.safetensors" for number, name in enumerate(weights)}
    for shard in set(places.values()):
        save_file({name: weights[name] for name in weights if places[name] == shard}, folder / shard, {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder


def add_tokenizer(folder):
    """It has a token for each byte."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    by_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    alphabet = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])  # ByteLevel's letters for the bytes
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": 256 + at, "content": token, **flags} for at, token in enumerate(SPECIALS)],
        "pre_tokenizer": by_bytes,
        "decoder": by_bytes,
        "model": {"type": "BPE", "vocab": {token: at for at, token in enumerate(alphabet)}, "merges": []},
    }
    settings = {"chat_template": TEMPLATE, "bos_token": {"content": SPECIALS[0]}, "eos_token": SPECIALS[1]}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def some(logits):
    return logits[:, [0, 7, 11], ::100]


if __name__ == "__main__":
    import torch
    import transformers

    found = {}
    for name, changes in CONFIGS.items():
        with tempfile.TemporaryDirectory() as folder:
            model = transformers.AutoModelForCausalLM.from_pretrained(write_model(Path(folder), **changes))
            found[name] = some(model(torch.tensor(IDS)).logits).double().round(decimals=5).tolist()
    LOGITS.write_text(json.dumps(found, separators=(",", ":")) + "\n")
