"""Saving a network with its computation, and loading one. `exchange` does the work, and is imported at first use."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sporo import float32, float64
from sporo._core.extension import FileName, as_dtype, check, tree
from sporo.common import Tensor
from sporo.nn import Cell

if TYPE_CHECKING:
    from sporo._io.exchange.interpreter import LoadedGraph

_OPTIONS = {"MINDIR": ("input_names",), "ONNX": ("input_names", "output_names", "opset_version")}
_CIPHER_MODES = ("enc_mode", "dec_mode")  # which mean nothing without a key


def _checked_path(call: str, file_name: Any, options: dict[str, Any], allowed: tuple[str, ...]) -> str:
    for name, value in options.items():
        if name not in allowed + _CIPHER_MODES and value is not None:
            choices = f"it takes {', '.join(allowed)}" if allowed else "it takes only the file's name"
            raise ValueError(f"{call}: {name} is not supported; {choices}. Files cannot be encrypted or obfuscated.")
    return check.path("file_name", file_name)


def export(net: Callable[..., Any], *inputs: Any, file_name: FileName, file_format: str, **kwargs: Any) -> None:
    """Write a Cell or a function, with its weights, to a file that runs without its Python code.

    `file_format` is "MINDIR" or "ONNX", and its suffix is added to `file_name` if that is missing. ONNX gets the
    network in eval mode, and MindIR gets it in the mode that it is in.

    `inputs` are examples, of which only the shapes and dtypes count. `Tensor(shape=[None, 3], dtype=ms.float32)` leaves
    a size open, and so does `net.set_inputs`. The further options are `input_names`, and for ONNX `output_names` and
    `opset_version` (18 to 23).

    >>> net = nn.Dense(3, 1, "ones", "zeros")
    >>> ms.export(net, Tensor(shape=[None, 3], dtype=ms.float32), file_name="sum", file_format="MINDIR")
    >>> nn.GraphCell(ms.load("sum.mindir"))(ops.ones((2, 3))).tolist()
    [[3.0], [3.0]]
    """
    from sporo._io.exchange.exporting import export_model

    if file_format not in _OPTIONS:
        raise ValueError(f"export: file_format must be 'MINDIR' or 'ONNX', but is {file_format!r}.")
    name, suffix = _checked_path("export", file_name, kwargs, _OPTIONS[file_format]), f".{file_format.lower()}"
    if not os.path.basename(name):
        raise ValueError(f"export: file_name must name a file, but is {name!r}.")
    options = {key: kwargs[key] for key in _OPTIONS[file_format] if key in kwargs}
    export_model(net, inputs, Path(name if name.lower().endswith(suffix) else name + suffix), **options)


def export_for_inference(net: Cell, examples: Any, file_name: FileName, file_format: str, options: Any) -> None:
    from sporo._io.exchange.exporting import in_eval_mode

    dtype = next((each.dtype for each in net.get_parameters() if each.dtype.is_floating_point), float32)

    def described(example: Any) -> Any:
        is_wide = isinstance(example, Tensor | np.ndarray) and as_dtype(example.dtype) is float64
        return Tensor(shape=example.shape, dtype=dtype) if is_wide else example

    inputs = tree.map_leaves(described, examples if isinstance(examples, tuple | list) else [examples])
    with in_eval_mode(net):
        export(net, *inputs, file_name=file_name, file_format=file_format, **options)


def load(file_name: FileName, **kwargs: Any) -> LoadedGraph:
    """Read a network from a .mindir or .onnx file. Pass the result to `nn.GraphCell` to run it or to train it further.

    No code in the file is run. A file that is cut, is of another format, or has operators that sporo lacks is a
    ValueError that names it. Options such as `dec_key` are refused. To read only the weights, use `load_checkpoint`.

    >>> ms.export(nn.ReLU(), ops.ones(2), file_name="relu", file_format="MINDIR")
    >>> nn.GraphCell(ms.load("relu.mindir"))(Tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    from sporo._io.exchange.loading import load_graph

    return load_graph(Path(_checked_path("load", file_name, kwargs, ())))
