"""A token of MindONE's `generate` with SmolLM2-135M, beside a plain loop over examples/llama.py."""

import contextlib
import io
import sys
from importlib import import_module
from pathlib import Path

from _rounds import race
from huggingface_hub import snapshot_download
from mindone.transformers import LlamaForCausalLM

import mindspore as ms

PROMPT, WRITTEN = ms.tensor([[504, 3575, 282, 4649, 314]]), 32  # "The capital of France is"
FOLDER = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*config.json", "model.safetensors"])
sys.path.append(str(Path(__file__).parents[3] / "examples"))


def compare(dtype):
    model = LlamaForCausalLM.from_pretrained(FOLDER, mindspore_dtype=dtype).set_train(False)
    plain = import_module("llama").load(Path(FOLDER), dtype)

    def library():
        with contextlib.redirect_stdout(io.StringIO()):  # it prints a line for each token
            tokens = model.generate(PROMPT, max_new_tokens=WRITTEN, do_sample=False, eos_token_id=None, pad_token_id=0)
        return tokens[0, PROMPT.shape[1] :].tolist()

    def direct():
        ids, cache, tokens = PROMPT, None, []
        for _ in range(WRITTEN):
            logits, cache = plain(ids, cache, True)
            ids = logits.argmax(-1)
            tokens.append(ids.item())
        return tokens

    for _ in range(2):
        ours, theirs = library(), direct()
    same = WRITTEN if dtype is ms.float32 else 4  # in halves, a close call between two tokens can go either way
    assert len(ours) == WRITTEN and ours[:same] == theirs[:same], (ours, theirs)
    race(f"a token in {dtype}", library, direct, WRITTEN)


compare(ms.float32)
compare(ms.bfloat16)
