"""What the chat and LoRA examples share besides the model: their options, loading, and turning text into tokens."""

import json
import re
import sys
from typing import Any

import llama
import numpy as np
from pretrained import PROBE_TEXTS, compare_with_original, model_folder, some_logits

import sporo as ms
from sporo import nn

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OTHER_FILES = ["model*.safetensors*", "tokenizer_config.json", "generation_config.json", "chat_template.jinja"]
TOLERANCES = {"bfloat16": 1.0, "float32": 1e-3}  # for a logit
BREAK = "\ufdd0"  # a code point that Unicode keeps for a program's own use


def add_model_options(parser):
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a hub name, or a folder")
    parser.add_argument("--dtype", choices=list(TOLERANCES), default="bfloat16", help="in which the model computes")
    parser.add_argument("--quantize", choices=["int8", "int4"], help="store the weights in integers")
    parser.add_argument("--seed", type=int, default=0)


class Tokenizer:
    def __init__(self, folder):
        try:
            import tokenizers
        except ModuleNotFoundError:
            sys.exit("This example needs the tokenizers package: pip install tokenizers")
        settings = json.loads((folder / "tokenizer.json").read_bytes()) | {"padding": None, "truncation": None}
        inner = tokenizers.Tokenizer.from_str(json.dumps(settings))
        self.inner: Any = inner.compile() if hasattr(inner, "compile") else inner  # from tokenizers 1.0 on
        specials = [re.escape(token["content"]) for token in settings["added_tokens"] if token["special"]]
        self.special = re.compile("|".join(specials) or "(?!)")

    def as_text(self, text):
        """Mark the user's text, so that `encode` reads nothing in it as a special token, such as the end of a turn."""
        return self.special.sub(lambda found: found[0][0] + BREAK + found[0][1:], text)

    def encode(self, text):
        pieces = [self.inner.encode(piece, add_special_tokens=False).ids for piece in text.split(BREAK)]
        return [token for piece in pieces for token in np.ravel(piece).tolist()]

    def decode(self, ids):
        return self.inner.decode(ids, skip_special_tokens=True)


def load(args):
    """The folder, the tokenizer and the model, which is compared with the original before it is quantized."""
    folder = model_folder(args.model, ["config.json", "tokenizer.json"], OTHER_FILES)
    try:
        tokenizer, model = Tokenizer(folder), llama.load(folder, getattr(ms, args.dtype))
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        sys.exit(f"Cannot use {args.model}: {'a file lacks ' * isinstance(error, KeyError)}{error}")
    logits, _ = model(ms.Tensor([tokenizer.encode(PROBE_TEXTS[1])]))
    compare_with_original(folder, some_logits(logits.asnumpy()), TOLERANCES[args.dtype])
    return folder, tokenizer, nn.quantize(model, args.quantize) if args.quantize else model


def load_adapters(model, path):
    """Give the model the adapters in a file of finetune_lora.py, whose names and shapes say where they go."""
    saved = ms.load_checkpoint(path)
    if "settings" in saved:
        raise ValueError(f"{path} is an optimizer's state, for resuming. Give the adapters.safetensors beside it")
    ranks = {name.removesuffix(".lora_a"): len(each) for name, each in saved.items() if name.endswith(".lora_a")}
    if not ranks:
        raise ValueError(f"{path} holds no adapters")
    ms.load_param_into_net(nn.add_lora(model, max(ranks.values()), list(ranks)), saved)
