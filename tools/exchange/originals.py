"""Run under PyTorch: store what timm and transformers give for the probes of the examples."""

import json
import sys
from pathlib import Path

import timm
import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
import pretrained

RESNETS = ["timm/resnet18.a1_in1k"]
BERTS = ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"]
LLAMAS = ["HuggingFaceTB/SmolLM2-135M-Instruct"]


def of_resnet(name):
    return timm, timm.create_model(f"hf_hub:{name}", pretrained=True).eval()(torch.tensor(pretrained.probe_image()))


def of_bert(name):
    tokens = transformers.AutoTokenizer.from_pretrained(name)(pretrained.PROBE_TEXTS, padding=True, return_tensors="pt")
    states, mask = transformers.AutoModel.from_pretrained(name).eval()(**tokens)[0], tokens["attention_mask"][..., None]
    return transformers, (states * mask).sum(1) / mask.sum(1)


def of_llama(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(pretrained.PROBE_TEXTS[1], add_special_tokens=False, return_tensors="pt").input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return transformers, pretrained.some_logits(model(ids).logits)


if __name__ == "__main__":
    torch.set_num_threads(1)
    found = {}
    for name in RESNETS + BERTS + LLAMAS:
        library, outputs = (of_resnet if name in RESNETS else of_bert if name in BERTS else of_llama)(name)
        found[pretrained.fingerprint(pretrained.model_folder(name, ["model.safetensors"]))] = {
            "model": name,
            "library": f"{library.__name__} {library.__version__}",
            "outputs": [round(value, 6) for value in outputs.flatten().tolist()],
        }
    pretrained.ORIGINALS.write_text(json.dumps(found, separators=(",", ":")) + "\n")
