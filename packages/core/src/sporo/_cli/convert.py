"""`sporo convert`. The work is sporo-nn's, which may not be installed."""

import argparse
import sys
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any


def add_convert(commands: Any) -> argparse.ArgumentParser:
    summary = "convert between .onnx and .mindir, or to .ckpt or .safetensors from the other or from PyTorch"
    parser: argparse.ArgumentParser = commands.add_parser("convert", help=summary, description=summary)
    parser.add_argument("source", metavar="IN", type=Path, help="the file to read")
    parser.add_argument("target", metavar="OUT", type=Path, help="the file to write; its suffix gives the format")
    return parser


def run_convert(arguments: argparse.Namespace) -> None:
    warnings.showwarning = lambda message, *_, **__: print(f"sporo convert: warning: {message}", file=sys.stderr)
    try:
        import_module("sporo.train")  # whose absence gives the install command
        import_module("sporo._io.exchange.converting").convert(arguments.source, arguments.target)
    except (ValueError, TypeError, IndexError, OSError, MemoryError, ModuleNotFoundError) as error:
        sys.exit(f"sporo convert: {error}")
