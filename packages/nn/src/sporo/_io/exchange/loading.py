"""From a file's name to a LoadedGraph."""

from __future__ import annotations

from pathlib import Path

from sporo._io.exchange.interpreter import LoadedGraph
from sporo._io.files import MissingFile, reading
from sporo._io.mindir.importing import import_mindir
from sporo._io.mindir.writing import graph_file_of


def load_graph(path: Path) -> LoadedGraph:
    suffix = path.suffix.lower()
    if suffix not in (".mindir", ".onnx"):
        raise ValueError(f"load: '{path}' must end in .mindir or .onnx. For weights alone, use load_checkpoint.")
    if suffix == ".mindir" and not path.exists() and graph_file_of(path).is_file():
        path = graph_file_of(path)
    if not path.is_file():
        raise MissingFile(f"load: there is no file '{path}'.")
    if suffix == ".mindir":
        with reading(path, "MindIR"):
            return import_mindir(path)
    from sporo._io.onnx.files import read_onnx
    from sporo._io.onnx.importing import import_onnx

    with reading(path, "ONNX"):
        return import_onnx(path, *read_onnx(path))
