"""Run libraries that were written for MindSpore on sporo: `python tools/libraries [name ...]`.

Each file of `programs` checks its own results, and its first line holds the pip commands that it needs. Those install
into a folder of its own under build/libraries, so this Python stays as it is. They need the network.
"""

import argparse
import ast
import os
import shlex
import subprocess
import sys
from pathlib import Path

PROGRAMS = {path.stem: path for path in sorted(Path(__file__).with_name("programs").glob("*.py"))}
FOLDERS = Path(__file__).parents[2] / "build" / "libraries"


def install(program: Path, folder: Path) -> bool:
    commands = ast.get_docstring(ast.parse(program.read_text(encoding="utf-8"))).splitlines()[0]
    done = folder / "installed.txt"
    if done.exists() and done.read_text(encoding="utf-8") == commands:
        return True
    for command in commands.split(";"):
        pip = [sys.executable, "-m", *shlex.split(command), "--quiet", "--upgrade", "--no-warn-conflicts"]
        if subprocess.run([*pip, "--target", folder], check=False).returncode:
            return False
    done.write_text(commands, encoding="utf-8")
    return True


def passes(name: str, installs: bool) -> bool:
    print(f"== {name}", flush=True)
    folder, environment = FOLDERS / name, dict(os.environ)
    if installs:
        if not install(PROGRAMS[name], folder):
            return False
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), environment.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "sporo", "run", PROGRAMS[name]]
    return not subprocess.run(command, env=environment, check=False).returncode


def main() -> None:
    parser = argparse.ArgumentParser("python tools/libraries", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(PROGRAMS)}")
    parser.add_argument("--installed", action="store_true", help="this Python has the libraries already")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in PROGRAMS]:
        parser.error(f"there is no program {unknown[0]!r}; there are {', '.join(PROGRAMS)}")
    failed = [name for name in arguments.names or PROGRAMS if not passes(name, not arguments.installed)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


main()
