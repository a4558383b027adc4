"""The command line, which is msrun's."""

from __future__ import annotations

import argparse
import os
import re
import shutil
from collections.abc import Sequence

_USAGE = "sporo launch [options] (script.py | -m module) [args ...]"
_FOR_ASCEND = {"sim_level": -1, "sim_rank_id": -1, "rank_table_file": "", "bind_numa": False}


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"must be True or False, not {text!r}")
    return text.lower() in ("true", "1")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a positive whole number, not {text!r}")
    return int(text)


def _count_or_zero(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be 0 or a positive whole number, not {text!r}")
    return int(text)


def _ranks(text: str) -> list[int] | None:
    if not re.fullmatch(r"-1|\d+(,\d+)*", text):
        raise argparse.ArgumentTypeError(f"must be -1 or ranks such as 0,3, not {text!r}")
    return None if text == "-1" else list(map(int, text.split(",")))


def _hosts(text: str) -> list[tuple[str, int]]:
    found = [re.fullmatch(r"(\w[\w.-]*)(?::([1-9]\d*))?", each.strip()) for each in text.split(",")]
    if not all(found):
        raise argparse.ArgumentTypeError(f"must be like first,second or first:4,second:2, not {text!r}")
    return [(match[1], int(match[2] or 0)) for match in found if match]


def _parser() -> argparse.ArgumentParser:
    summary = "Run a program in several processes, with `import mindspore` loading sporo."
    parser = argparse.ArgumentParser("sporo launch", _USAGE, summary, allow_abbrev=False)
    add = parser.add_argument
    add("--worker_num", type=_count, default=8, metavar="N", help="ranks in the whole job (default: 8)")
    add("--local_worker_num", type=_count, metavar="N", help="ranks on each machine (default: an equal share)")
    add("--hosts", type=_hosts, metavar="A[:N],B[:N]", help="machines to start the ranks on, through mpiexec")
    add("--mpiexec", metavar="COMMAND", help="another mpiexec, or one with options of its own")
    add("--log_dir", default="", metavar="FOLDER", help="where the logs go (default: here)")
    add("--worker_log_name", default="", metavar="NAME", help="logs are NAME_<rank>.log; {hostname} is filled in")
    add("--tail_worker_log", type=_ranks, metavar="RANKS", help="whose output is shown (default: -1, everyone's)")
    add("--join", type=_truth, default=True, metavar="BOOL", help="wait for the job and give its status (default)")
    add("--bind_core", type=_truth, default=True, metavar="BOOL", help="hold each rank to its own cores (default)")
    add("--cluster_time_out", type=_count, default=600, metavar="S", help="how long a rank waits (default: 600)")
    add("--max_restarts", type=_count_or_zero, default=0, metavar="N", help="how often to start a failed job again")
    add("--node_rank", type=int, default=-1, metavar="N", help="this machine's number, if each runs the command")
    add("--master_addr", default="127.0.0.1", metavar="HOST", help="machine 0, if each runs the command")
    add("--master_port", type=_count, default=8118, metavar="PORT", help="the port at which the machines meet")
    for name, default in _FOR_ASCEND.items():
        add(f"--{name}", type=_truth if default is False else type(default), default=default, help=argparse.SUPPRESS)
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    add("program", nargs=argparse.REMAINDER, help="the script and its arguments")
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        _check_program(options)
        _check_machines(options)
    except ValueError as problem:
        parser.error(str(problem))
    return options


def _check_program(options: argparse.Namespace) -> None:
    for name, default in _FOR_ASCEND.items():
        if getattr(options, name) != default:
            advice = "; parallel.plan shows a plan without the devices" * name.startswith("sim")
            raise ValueError(f"--{name} is not supported{advice}")
    program = options.program if options.module is None else ["-m", *options.module, *options.program]
    if program and re.fullmatch(r"python[\d.]*", program[0]):
        program = program[2:] if program[1:2] == ["-u"] else program[1:]
    if program in ([], ["-m"]):
        raise ValueError("name a script, or a module after -m")
    if program[0] != "-m" and not os.path.isfile(program[0]) and not shutil.which(program[0]):
        raise ValueError(f"there is no script {program[0]!r}")
    if os.sep in options.worker_log_name:
        raise ValueError(f"--worker_log_name {options.worker_log_name!r} must be a file's name; see --log_dir")
    if any(rank >= options.worker_num for rank in options.tail_worker_log or ()):
        raise ValueError(f"--tail_worker_log names a rank beyond the {options.worker_num} of the job")
    options.program = program


def _check_machines(options: argparse.Namespace) -> None:
    total, each = options.worker_num, options.local_worker_num
    if options.hosts:
        share = each or -(-total // len(options.hosts))
        options.hosts = [(host, count or share) for host, count in options.hosts]
        if (places := sum(count for _, count in options.hosts)) < total:
            raise ValueError(f"--hosts has room for {places} ranks, but --worker_num is {total}")
    options.is_one_node_of_several = not options.hosts and (each or total) < total
    if options.is_one_node_of_several:
        if total % each or not 0 <= options.node_rank < total // each:
            raise ValueError(
                f"with {each} of {total} ranks here, they must divide evenly and --node_rank must say which machine "
                "this is. Or run the command once, with --hosts"
            )
        if options.max_restarts:
            raise ValueError("--max_restarts needs one launcher for the whole job: use --hosts in place of --node_rank")
    elif options.node_rank > 0:
        raise ValueError("--node_rank is for a command that each machine runs, with --local_worker_num")
