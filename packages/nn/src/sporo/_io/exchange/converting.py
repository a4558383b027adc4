"""`sporo convert`: from one model format to the other, or from one checkpoint format to the other."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from sporo._io.checkpoints.saving import WRITERS
from sporo._io.exchange.exporting import export_model
from sporo._io.exchange.loading import load_graph
from sporo._io.formats import Checkpoint, is_pytorch, read_ckpt, read_pytorch, read_safetensors
from sporo.nn import GraphCell

_MODELS = ("onnx", "mindir")
_READERS = {"ckpt": read_ckpt, "safetensors": read_safetensors}
_PYTORCH = ("pt", "pth", "bin")  # only read


def convert(source: Path, target: Path) -> None:
    """The suffixes give the formats. A model's weights can also become a checkpoint."""
    old, new = (path.suffix.lower().removeprefix(".") for path in (source, target))
    is_from_pytorch = old in _PYTORCH or (old == "ckpt" and source.is_file() and is_pytorch(source))
    for path, kind in ((source, old), (target, new))[is_from_pytorch:]:
        if kind not in (*_MODELS, *_READERS):
            raise ValueError(f"'{path}' must end in .onnx, .mindir, .ckpt or .safetensors.")
    if target.exists() and source.exists() and target.samefile(source):
        raise ValueError(f"'{source}' and '{target}' are the same file.")
    if new in _MODELS and old not in _MODELS:
        raise ValueError(
            f"'{source}' holds weights but no graph. Load it into its network, and call "
            f"sporo.export(net, example, file_name='{target}', file_format='{new.upper()}')."
        )
    if new in _MODELS:
        return export_model(GraphCell(load_graph(source)), (), target)
    read = read_pytorch if is_from_pytorch else _READERS.get(old)
    checkpoint = read(source) if read else Checkpoint(dict(load_graph(source).weights))
    target.parent.mkdir(parents=True, exist_ok=True)
    return WRITERS[new](target, dataclasses.replace(checkpoint, crc=True))
