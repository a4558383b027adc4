"""The `sporo` command."""

__role__ = "support"

import argparse
import sys
from importlib import import_module

from sporo._cli.check import add_check, run_check_of_names
from sporo._cli.convert import add_convert, run_convert
from sporo._cli.run import RUN_USAGE, run_program
from sporo._context.diagnostics import run_check
from sporo._version import VERSION


def main() -> None:
    """Run the command that `sys.argv` names."""
    parser = argparse.ArgumentParser(prog="sporo", description="MindSpore's Python API on a small, fast engine.")
    parser.add_argument("--version", action="version", version=f"sporo-core {VERSION}")
    commands = parser.add_subparsers(required=True, dest="command")
    summary = "run a program as `python` would, with `import mindspore` loading sporo"
    run = commands.add_parser("run", usage=RUN_USAGE, help=summary, description=summary)
    commands.add_parser("launch", help="run a program in several processes that train together", add_help=False)
    commands.add_parser("info", help="show versions, instruction set, threads and devices, and check a computation")
    convert, check = add_convert(commands), add_check(commands)

    match sys.argv[1:]:
        case ["run", first, *rest] if first not in ("-h", "--help"):
            run_program(
                [first, *rest], refuse=run.error
            )  # the arguments are the program's, so argparse never sees them
        case ["check", *rest]:
            sys.exit(run_check_of_names(check.parse_args(rest)))
        case ["convert", *rest]:
            run_convert(convert.parse_args(rest))
        case ["launch", *rest]:
            try:
                launcher = import_module("sporo.parallel._launch")
            except ModuleNotFoundError as error:
                parser.exit(2, f"sporo launch: {error}\n")
            sys.exit(launcher.main(rest))
        case _:
            if parser.parse_args().command == "run":
                run.error("name a script, or a module after -m")
            run_check()
