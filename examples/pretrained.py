"""What the two fine-tuning examples share: fetching a model, and comparing it with the original."""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np

ORIGINALS = Path(__file__).with_name("original_outputs.json")  # written by tools/exchange/originals.py
TOLERANCE = 1e-3


def model_folder(model, files):
    """`model` is a folder, or a name on the Hugging Face hub."""
    folder = Path(model)
    if not folder.is_dir():
        try:
            from huggingface_hub import snapshot_download

            folder = Path(snapshot_download(model, allow_patterns=files))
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


def compare_with_original(folder, outputs):
    """Stop unless the outputs for the probe are those that PyTorch gave with the same weights."""
    original = json.loads(ORIGINALS.read_text()).get(fingerprint(folder))
    if original is None:
        print("No outputs of the original are stored for these weights, so none are compared.")
        return
    difference = np.abs(outputs.ravel() - original["outputs"]).max()
    print(f"Largest difference from {original['model']} under {original['library']}: {difference:.1e}")
    if not difference < TOLERANCE:
        sys.exit(f"That is more than {TOLERANCE}.")
