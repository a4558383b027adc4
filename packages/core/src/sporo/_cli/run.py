"""`sporo run`: become a fresh Python in which `mindspore` is sporo."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

RUN_USAGE = "sporo run [-u] (script.py | -m module | -c code | -) [args ...]"
_STARTUP = Path(__file__).with_name("startup")


def run_program(arguments: list[str], refuse: Callable[[str], NoReturn]) -> NoReturn:
    """Replace this process with `python *arguments`, so that the program sees no trace of a launcher."""
    program = next((argument for argument in arguments if argument != "-u"), None)
    if program is None:
        refuse("name a script, or a module after -m")
    if program.startswith("-") and program != "-" and not program.startswith(("-m", "-c")):
        # Some of Python's options (-I, -E, -S) would quietly turn the alias off.
        refuse(f"unknown option {program}; set Python's own options through its environment variables")
    os.execve(sys.executable, [sys.executable, *arguments], aliased_environment())


def aliased_environment() -> dict[str, str]:
    """This environment, changed so that in any Python which gets it `mindspore` is sporo."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))}
