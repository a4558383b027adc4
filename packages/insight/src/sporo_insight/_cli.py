"""The `insight` command."""

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NoReturn

from sporo_insight import __version__, _registry
from sporo_insight._server import Options, Server


def fail(message: str) -> NoReturn:
    sys.exit(f"insight: {message}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def _ranged(kind: type, low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low} and {high}")
        return kind(text)

    return number


def _prefix(text: str) -> str:
    parts = [part for part in text.split("/") if part]
    if not all(re.fullmatch(r"[\w-][\w.-]*", part, re.ASCII) for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a path such as /team/runs")
    return "".join(f"/{part}" for part in parts)


def _token(text: str) -> str:
    if not re.fullmatch(r"[\w.~-]*", text, re.ASCII):
        raise argparse.ArgumentTypeError("a token may hold only ASCII letters, digits and . _ ~ -")
    return text


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="insight", description="A live dashboard for training runs.")
    parser.add_argument("--version", action="version", version=f"sporo-insight {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Callable[[argparse.Namespace], None], reads_runs: bool = False) -> argparse.ArgumentParser:
        added = commands.add_parser(action.__name__, help=action.__doc__, description=action.__doc__)
        added.set_defaults(action=action)
        if reads_runs:
            added.add_argument("--summary-base-dir", default=".", metavar="DIR", help="where the runs are (default: .)")
        return added

    port = _ranged(int, 0, 65535)
    add = command(start, reads_runs=True).add_argument
    add("--port", type=port, default=8080, help="0 takes any free one (default: 8080)")
    add("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    add("--reload-interval", type=_ranged(float, 0.1, 86400), default=3, metavar="SECONDS", help="(default: 3)")
    add("--url-path-prefix", type=_prefix, default="", metavar="PATH", help="serve below this path, as for a proxy")
    add("--token", type=_token, help="what visitors must know; '' for none (default: random, but none on loopback)")
    add("--foreground", action="store_true", help="stay in this terminal until Ctrl-C")
    command(stop).add_argument("--port", type=port, help="needed when several are running and none is on 8080")
    command(status)
    add = command(export, reads_runs=True).add_argument
    add("--output", type=Path, metavar="FILE", help="(default: standard output)")
    add("--run", type=_pattern, default="", metavar="REGEX", help="only runs whose name has a match")
    add("--tag", type=_pattern, default="", metavar="REGEX", help="only tags that have a match")
    return parser


def _base(arguments: argparse.Namespace) -> Path:
    base = Path(arguments.summary_base_dir).expanduser()
    if not base.is_dir():
        fail(f"{base} is not a folder." if base.exists() else f"the folder {base} does not exist.")
    return base.resolve()


def start(arguments: argparse.Namespace) -> None:
    """Start the dashboard, and print its address."""
    host, port, prefix = arguments.host, arguments.port, arguments.url_path_prefix
    try:
        server = Server(Options(_base(arguments), host, port, arguments.reload_interval, prefix, arguments.token))
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else error
        fail(f"cannot listen on port {port} of {host}: {reason}. Choose another with --port or --host.")
    if not server.is_loopback and not server.token:
        print(f"insight: there is no token, so anyone who can reach {host} can see these runs.", file=sys.stderr)
    if arguments.foreground:
        server.run(is_announced=True)
    if problem := server.run_in_background():
        fail(f"the server did not start: {problem}")
    server.announce()
    print(f"Stop it with: insight stop --port {server.port}")


def stop(arguments: argparse.Namespace) -> None:
    """Stop a dashboard."""
    entries = _registry.live_entries()
    port = arguments.port if arguments.port is not None else entries[0].port if len(entries) == 1 else 8080
    chosen = [entry for entry in entries if entry.port == port]
    if not chosen:
        others = f" Yours are on {', '.join(str(entry.port) for entry in entries)}; choose with --port."
        fail(f"no dashboard of yours is running on port {port}.{others if entries else ''}")
    for entry in chosen:
        if not _registry.stop(entry):
            fail(f"the server on port {port}, process {entry.process}, was asked to stop but still runs.")
        print(f"Stopped the dashboard at {entry.address}")


def status(arguments: argparse.Namespace) -> None:
    """List the running dashboards. The exit status is 1 if there is none."""
    entries = _registry.live_entries()
    for entry in entries:
        print(f"{entry.address} is showing {entry.base} (process {entry.process})")
    if not entries:
        print("No dashboard is running.")
        sys.exit(1)


def export(arguments: argparse.Namespace) -> None:
    """Write every point of the curves as CSV."""
    from sporo_insight._runs.store import Store
    from sporo_insight._runs.table import csv_pieces

    store = Store(_base(arguments))
    store.refresh()
    store.refresh()  # a second look tells a cut record from one that is being written
    runs = [run for name, run in sorted(store.runs.items()) if arguments.run.search(name)]
    for notice in [*store.notices, *(f"{run.name}: {text}" for run in runs for text in run.notices)]:
        print(f"insight: {notice}", file=sys.stderr)
    if not any(arguments.tag.search(tag) for run in runs for tag in run.curves):
        fail(f"found no curves to export in {store.base}.")
    pieces = (piece.encode() for piece in csv_pieces(runs, arguments.tag.search))
    if arguments.output is None:
        sys.stdout.buffer.writelines(pieces)
        sys.stdout.flush()
    else:
        _write_whole(arguments.output, pieces)


def _remove_killed_exports(folder: Path) -> None:
    for temporary in folder.glob(".*.insight*.tmp"):
        if writer := re.search(r"\.insight(\d{1,9})\.tmp$", temporary.name):
            with contextlib.suppress(OSError):  # the process, or the file, is another user's
                try:
                    os.kill(int(writer[1]), 0)  # only asks whether it runs
                except ProcessLookupError:
                    temporary.unlink()


def _write_whole(path: Path, pieces: Iterable[bytes]) -> None:
    target = Path(os.path.realpath(path))
    is_special = path.exists() and not path.is_file()  # such as a pipe, which must not be replaced
    temporary = path if is_special else target.with_name(f".{target.name[:50]}.insight{os.getpid()}.tmp")
    if not is_special:
        _remove_killed_exports(target.parent)
    try:
        with temporary.open("wb") as file:
            file.writelines(pieces)
        if not is_special:
            temporary.replace(target)
    except OSError as error:
        fail(f"cannot write {path}: {error.strerror}.")
    finally:
        if not is_special and temporary.exists():
            temporary.unlink()


def main() -> None:
    arguments = _parser().parse_args()
    try:
        arguments.action(arguments)
    except BrokenPipeError:  # as after `| head`
        os._exit(0)
    except OSError as error:
        fail(str(error))
