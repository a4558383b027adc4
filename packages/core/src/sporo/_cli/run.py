"""`sporo run`: become a fresh Python, or a shell, in which `mindspore` is sporo."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

RUN_USAGE = "sporo run [-u] (script.py | script.sh | -m module | -c code | -) [args ...]"
_STARTUP = Path(__file__).with_name("startup")
_COMMANDS = Path(__file__).with_name("commands")  # under MindSpore's names, so they are never installed


def run_program(arguments: list[str], refuse: Callable[[str], NoReturn]) -> NoReturn:
    """Replace this process with `python *arguments`, so that the program sees no trace of a launcher."""
    program = next((argument for argument in arguments if argument != "-u"), None)
    if program is None:
        refuse("name a script, or a module after -m")
    if program.startswith("-") and program != "-" and not program.startswith(("-m", "-c")):
        # Some of Python's options (-I, -E, -S) would quietly turn the alias off.
        refuse(f"unknown option {program}; set Python's own options through its environment variables")
    if program.endswith((".sh", ".bash")) and not program.startswith("-"):
        _run_shell_script(arguments, refuse)
    os.execve(sys.executable, [sys.executable, *arguments], aliased_environment())


def _run_shell_script(arguments: list[str], refuse: Callable[[str], NoReturn]) -> NoReturn:
    """In the script, `python` is this Python, and MindSpore's commands are sporo's."""
    if arguments[0] == "-u":
        refuse("-u is Python's option; for a shell script, set PYTHONUNBUFFERED=1")
    bash = shutil.which("bash") or refuse(f"{arguments[0]} needs bash, which is not on PATH")
    path = os.pathsep.join([str(_COMMANDS), os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    os.execve(bash, [bash, *arguments], aliased_environment() | {"PATH": path, "SPORO_PYTHON": sys.executable})


def aliased_environment() -> dict[str, str]:
    """This environment, changed so that in any Python which gets it `mindspore` is sporo."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))}
