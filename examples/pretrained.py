"""What the examples of pretrained models share: fetching a model, and comparing it with the original."""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np

ORIGINALS = Path(__file__).with_name("original_outputs.json")  # written by tools/exchange/originals.py
TOLERANCE = 1e-3


def model_folder(model, files, patterns=()):
    """`model` is a folder, or a name on the Hugging Face hub. Whatever fits `patterns` is fetched besides `files`."""
    folder = Path(model)
    if not folder.is_dir():
        try:
            from huggingface_hub import snapshot_download

            folder = Path(snapshot_download(model, allow_patterns=[*files, *patterns]))
        except ModuleNotFoundError:
            sys.exit(f"{model} is not a folder. To fetch it from the hub: pip install huggingface_hub")
        except (OSError, ValueError) as error:
            sys.exit(f"{model} is not a folder, and cannot be fetched from the hub: {error}")
    if missing := [name for name in files if not (folder / name).is_file()]:
        sys.exit(f"{model} has no {' and no '.join(missing)}")
    return folder


def fingerprint(folder):
    with (folder / "model.safetensors").open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def probe_image():
    return np.sin(np.arange(3 * 224 * 224).reshape(1, 3, 224, 224) ** 2 % 1009 / 9).astype(np.float32)


PROBE_TEXTS = ["A short one.", "The second sentence is longer, so that the first one is padded."]


def some_logits(logits):
    """Few enough of a language model's to store."""
    return logits[0, -3:, ::1024]


def compare_with_original(folder, outputs, tolerance=TOLERANCE):
    """Stop unless the outputs for the probe are those that PyTorch gave with the same weights."""
    is_whole = (folder / "model.safetensors").is_file()  # nothing is stored for a model in shards
    original = is_whole and json.loads(ORIGINALS.read_text()).get(fingerprint(folder))
    if not original:
        print("No outputs of the original are stored for these weights, so none are compared.")
        return
    difference = np.abs(outputs.ravel() - original["outputs"]).max()
    print(f"Largest difference from {original['model']} under {original['library']}: {difference:.1e}")
    if not difference < tolerance:
        sys.exit(f"That is more than {tolerance}.")
