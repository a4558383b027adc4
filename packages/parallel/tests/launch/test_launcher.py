"""`sporo launch`, other launchers, and how jobs end."""

import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest
from parallel_kit import SPORO, launch, script

from sporo.parallel._launch.command import _mpiexec
from sporo.parallel._launch.options import parse
from sporo.parallel._launch.rank import Lines

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it looks at processes through /proc")
MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))

FAULTY = """
    import os, signal, subprocess, sys, time
    from pathlib import Path
    import sporo as ms
    from sporo import communication, ops

    def strike():
        Path("struck").write_text(str(time.time()))
        exec(sys.argv[1])

    rank = int(os.environ["PMI_RANK"])
    Path(f"{rank}.pid").write_text(str(os.getpid()))
    if rank == 1 and sys.argv[2] == "starting":
        strike()
    communication.init()
    if "MS_ROLE" in os.environ:
        Path(f"child{rank}.pid").write_text(str(subprocess.Popen(["sleep", "100"]).pid))
    ops.Barrier()()
    if rank == 1:
        strike()
    time.sleep(100) if sys.argv[2] == "busy" else ops.AllReduce()(ms.Tensor(1.0))
"""
STUCK_THREAD = "import threading; threading.Thread(target=time.sleep, args=[100]).start(); 1 / 0"
slow = pytest.mark.slow


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        return stat.read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def assert_ended_in_time(folder):
    pids = [path.read_text() for path in folder.glob("*.pid")]
    wait_for(lambda: not any(is_running(pid) for pid in pids if pid), 3)
    assert time.time() - float((folder / "struck").read_text()) < 10


@pytest.mark.parametrize(
    ("fault", "others", "status", "words"),
    [
        ("1 / 0", "busy", 1, r"(?s)\[1\] Traceback.*in strike.*ZeroDivisionError"),
        ("raise SystemExit(3)", "busy", 3, r"(?s)in strike.*SystemExit: 3"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "waiting", 137, "rank 1 was killed by SIGKILL"),
        ("sys.exit(0)", "waiting", 1, r"Rank 1 has ended, while rank 0 is in AllReduce.*same number of batches"),
        ("1 / 0", "starting", 1, "ZeroDivisionError"),
        pytest.param("os._exit(0)", "waiting", None, "sporo launch: ", marks=slow),
        pytest.param(STUCK_THREAD, "waiting", 1, "ZeroDivisionError", marks=slow),
        pytest.param("time.sleep(100)", "waiting", 1, "Rank 0 has waited 6 s for the others in AllReduce", marks=slow),
        pytest.param("sys.exit(0)", "starting", None, "sporo launch: ", marks=slow),
    ],
)
def test_a_fault_of_one_rank_ends_the_job(fault, others, status, words, tmp_path):
    done = launch(tmp_path, "--cluster_time_out=6", script(tmp_path, FAULTY), fault, others)
    assert done.returncode == status if status else done.returncode != 0
    assert re.search(words, done.stderr), done.stderr
    assert_ended_in_time(tmp_path)


@pytest.mark.parametrize(
    ("fault", "others", "words"),
    [
        ("sys.exit(3)", "busy", "(?s)in strike.*SystemExit: 3"),
        pytest.param("1 / 0", "busy", "(?s)in strike.*ZeroDivisionError", marks=slow),
        pytest.param("raise SystemExit(3)", "waiting", "Rank 1 has ended", marks=slow),
        pytest.param("try: sys.exit(3)\nexcept SystemExit: pass", "waiting", None, marks=slow),
    ],
)
def test_under_plain_mpiexec(fault, others, words, tmp_path):
    command = [f"{MPIEXEC}.gforker", "-n", "2", sys.executable, script(tmp_path, FAULTY), fault, others]
    options = {"cwd": tmp_path, "env": os.environ | {"MPI_LOCALNRANKS": "2"}, "timeout": 60}
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert bool(done.returncode) == bool(words)
    assert re.search(words or "^$", done.stderr), done.stderr
    assert_ended_in_time(tmp_path)


def listening_addresses(pids):
    sockets = {os.readlink(link) for pid in pids for link in Path(f"/proc/{pid}/fd").iterdir() if link.is_symlink()}
    rows = [
        line.split() for table in Path("/proc/net").glob("[tu][cd]p*") for line in table.read_text().splitlines()[1:]
    ]
    return [row[1] for row in rows if row[3] in ("0A", "07") and f"socket:[{row[9]}]" in sockets]


def with_descendants(pid):
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    return [pid, *[each for child in children for each in with_descendants(child)]]


def interruptible(command, folder):
    """A shell's background job ignores Ctrl-C, and so would every process that it starts."""
    as_in_a_terminal = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True, preexec_fn=as_in_a_terminal)  # noqa: PLW1509


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=slow)])
def test_nothing_listens_and_the_ranks_end_with_the_launcher(number, tmp_path):
    command = [*SPORO, "launch", "--worker_num=2", script(tmp_path, FAULTY), "time.sleep(100)", "busy"]
    with interruptible(command, tmp_path) as launcher:
        try:
            wait_for((tmp_path / "struck").exists)
            family = with_descendants(launcher.pid)
            assert len(family) == 8
            assert listening_addresses(family) == []
        finally:
            launcher.send_signal(number)
        assert ("KeyboardInterrupt" in launcher.communicate(timeout=10)[1]) == (number == signal.SIGINT)
    assert launcher.returncode in (-number, 128 + number)
    wait_for(lambda: not any(map(is_running, family)), 5)


SAVING = """
    import time
    from pathlib import Path
    from sporo import communication

    communication.init()
    rank = communication.get_rank()
    try:
        Path(f"ready{rank}").touch()
        time.sleep(100)
    finally:
        time.sleep(6.5 * rank)
        Path(f"saved{rank}").touch()
"""


@slow
def test_after_ctrl_c_a_rank_keeps_its_grace_when_another_has_ended(tmp_path):
    with interruptible([*SPORO, "launch", "--worker_num=2", script(tmp_path, SAVING)], tmp_path) as launcher:
        try:
            wait_for(lambda: len(list(tmp_path.glob("ready*"))) == 2)
        finally:
            launcher.send_signal(signal.SIGINT)
        errors = launcher.communicate(timeout=30)[1]
    assert (launcher.returncode, len(list(tmp_path.glob("saved*")))) == (130, 2), errors


def test_an_mpiexec_that_listens_is_used_only_if_named(tmp_path, monkeypatch):
    script(tmp_path, "#!/bin/sh", "mpiexec").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"no mpiexec\.gforker.*every network interface.*--mpiexec"):
        _mpiexec(parse([__file__]))
    assert _mpiexec(parse(["--mpiexec=mpiexec", __file__])) == [str(tmp_path / "mpiexec")]
    assert _mpiexec(parse(["--hosts=a", __file__])) == [str(tmp_path / "mpiexec"), "-host", "a:8"]


REPORTING = """
    import multiprocessing, os, sys
    import mindspore as ms
    from mindspore.communication import get_group_size, get_rank, init

    init()
    if __name__ == "__main__":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply(get_rank) == get_rank()
        assert os.environ["RANK_ID"] == os.environ["DEVICE_ID"] == str(get_rank())
        print(get_rank(), get_group_size(), sys.argv[1:], ms.get_context("thread_num"), sorted(os.sched_getaffinity(0)))
        print("no newline", end="", file=sys.stderr)
"""


def test_output_logs_cores_and_arguments(tmp_path):
    program, cores = script(tmp_path, REPORTING, "my program.py"), sorted(os.sched_getaffinity(0))
    options = ["--bind_core=True", "--log_dir", "the logs", "--tail_worker_log", "1", "--master_port=9"]
    done = launch(tmp_path, *options, "python", program.name, "--worker_num", "a b", ":", "")
    assert done.returncode == 0, done.stderr
    share = len(cores) // 2
    for rank in (0, 1):
        log = (tmp_path / f"the logs/worker_{rank}.log").read_text()
        found = re.fullmatch(rf"{rank} 2 \['--worker_num', 'a b', ':', ''\] (\d+) (.*)\nno newline", log)
        assert found, log
        assert int(found[1]) <= max(share, 1)
        assert found[2] == str(cores[rank * share : (rank + 1) * share] or cores)
    assert (done.stdout, done.stderr) == (f"[1] {log.splitlines()[0]}\n", "[1] no newline\n")


def test_without_join_it_returns_at_once(tmp_path):
    program = script(tmp_path, "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)\nprint('went')")
    try:
        assert launch(tmp_path, "--join=False", program, timeout=30).returncode == 0
    finally:
        (tmp_path / "go").touch()
    wait_for(lambda: (tmp_path / "scheduler.log").read_text().count("went") == 2)


RESUMING = """
    import hashlib, os, signal, sys
    import numpy as np
    import sporo as ms
    from sporo import communication, nn

    communication.init()
    rank, restarts = communication.get_rank(), int(os.environ["SPORO_RESTART_COUNT"])
    open(f"{restarts}.{rank}.pid", "w").write(str(os.getpid()))
    ms.set_auto_parallel_context(parallel_mode=sys.argv[1], enable_parallel_optimizer=True)
    batches = [tuple(each) for each in np.random.default_rng(rank).normal(size=(4, 2, 4, 8)).astype(np.float32)]

    class Steps(ms.Callback):
        def on_train_step_begin(self, context):
            self.taken += 1
            if (rank, restarts, self.taken) == (1, 0, 6) and self.dies:
                os.kill(os.getpid(), signal.SIGKILL)

    def train(name, *callbacks):
        ms.set_seed(0)
        net, steps = nn.SequentialCell(nn.Dense(8, 16), nn.Dropout(p=0.3), nn.Dense(16, 8)), Steps()
        steps.taken, steps.dies = 0, bool(callbacks)
        ms.Model(net, nn.MSELoss(), nn.Adam(net.trainable_params(), 0.01)).train(2, batches, [steps, *callbacks])
        weights = b"".join(each.asnumpy().tobytes() for each in net.get_parameters())
        print(name, steps.taken, hashlib.sha256(weights).hexdigest())

    print("attempt", restarts)
    train("resumed", ms.BackupAndRestore("backup", save_freq=1))
    train("uninterrupted")
"""


@pytest.mark.parametrize("mode", ["semi_auto_parallel", pytest.param("data_parallel", marks=slow)])
def test_a_restarted_job_ends_with_the_weights_of_an_uninterrupted_one(mode, tmp_path):
    done = launch(tmp_path, "--max_restarts=3", script(tmp_path, RESUMING), mode)
    assert done.returncode == 0, done.stderr
    assert re.findall("sporo launch: the job (.*)", done.stderr) == ["failed with status 137. Restart 1 of 3."]
    for rank in (0, 1):
        log = (tmp_path / f"worker_{rank}.log").read_text()
        assert re.fullmatch(
            r"(?s)attempt 0\n.*--- restart 1 ---\nattempt 1\nresumed 3 (\w+)\nuninterrupted 8 \1\n", log
        )
    assert [is_running(path.read_text()) for path in tmp_path.glob("*.pid")] == [False] * 4


FAILING = "import os, sys\nsys.exit(int(sys.argv[1 + int(os.environ['SPORO_RESTART_COUNT'])]))"


@pytest.mark.parametrize(("statuses", "last", "restarts"), [("3 4 0", 4, 1), ("2 0", 2, 0)], ids=["limit", "usage"])
def test_when_restarts_end(statuses, last, restarts, tmp_path):
    done = launch(tmp_path, "--max_restarts=1", script(tmp_path, FAILING), *statuses.split())
    assert (done.returncode, done.stderr.count("Restart ")) == (last, restarts), done.stderr


@slow
def test_a_job_in_the_background_is_restarted(tmp_path):
    program = script(tmp_path, "import os\nprint(1 / int(os.environ['SPORO_RESTART_COUNT']))")
    assert launch(tmp_path, "--join=False", "--max_restarts=1", program).returncode == 0
    wait_for(lambda: (tmp_path / "scheduler.log").read_text().count("] 1.0\n") == 2)


@pytest.mark.parametrize("number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=slow)])
def test_a_job_that_the_user_ends_is_not_restarted(number, tmp_path):
    program = script(tmp_path, "import os, time\nopen(f'{os.getpid()}.pid', 'w')\ntime.sleep(100)")
    with interruptible([*SPORO, "launch", "--worker_num=2", "--max_restarts=2", program], tmp_path) as launcher:
        try:
            wait_for(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
        finally:
            launcher.send_signal(number)
        assert "Restart" not in launcher.communicate(timeout=20)[1]
    assert launcher.returncode == 128 + number
    assert [is_running(path.stem) for path in tmp_path.glob("*.pid")] == [False] * 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--worker_num 0 SCRIPT", "positive whole number"),
        ("--worker_num 2", "name a script"),
        ("absent.py", "no script 'absent.py'"),
        ("--join maybe SCRIPT", "True or False"),
        ("--sim_level 0 SCRIPT", "parallel.plan"),
        ("--worker_num 4 --local_worker_num 2 SCRIPT", "--node_rank must say"),
        ("--worker_num 4 --hosts a:1,b:2 SCRIPT", "room for 3 ranks"),
        ("--max_restarts -1 SCRIPT", "0 or a positive whole number"),
        (
            "--worker_num 4 --local_worker_num 2 --node_rank 0 --max_restarts 1 SCRIPT",
            "--hosts in place of --node_rank",
        ),
        ("--hosts a;b SCRIPT", "first,second"),
        ("--worker_num 2 --tail_worker_log 2 SCRIPT", "beyond the 2"),
    ],
)
def test_bad_options(arguments, words, capsys):
    with pytest.raises(SystemExit):
        parse([__file__ if word == "SCRIPT" else word for word in arguments.split()])
    assert words in capsys.readouterr().err


def test_lines_are_cut_whole():
    lines = Lines()
    found = [lines.completed_by(data) for data in (b"a", b"b\nc\rd", b"\xff", b"")]
    assert found == [[], [b"ab\n", b"c\r"], [], [b"d\xff\n"]]


TWO_HOSTS = """
    import os
    import numpy as np
    import sporo as ms
    from sporo import communication, nn

    communication.init()
    ms.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)
    net, rank = nn.Dense(100_000, 2, "zeros", has_bias=False), communication.get_rank()
    step = nn.TrainOneStepCell(net, nn.SGD(net.trainable_params(), 1.0))
    step(ms.Tensor(np.full((1, 100_000), rank, np.float32)))
    print(os.uname().nodename, communication.get_local_rank(), np.unique(net.weight.asnumpy()))
"""
ENTER = """#!/bin/sh
# Takes the place of ssh: a host is a network namespace, with its own name and its own shared memory.
while [ "${1#-}" != "$1" ]; do shift; done
host=$1; shift
exec ip netns exec "$host" unshare --uts --ipc --mount sh -c "hostname $host; mount -t tmpfs none /dev/shm; $*"
"""


@slow
def test_two_hosts(tmp_path):
    hosts = [f"sporo{os.getpid()}{letter}" for letter in "ab"]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", hosts[0]], check=False).returncode:
        pytest.skip("it needs the right to make network namespaces")
    commands = [f"netns add {hosts[1]}", f"-n {hosts[0]} link add wire type veth peer name wire netns {hosts[1]}"]
    for number, host in enumerate(hosts, 1):
        commands += [f"-n {host} {each}" for each in (f"addr add 10.9.0.{number}/24 dev wire", "link set wire up")]
        commands.append(f"-n {host} link set lo up")
    try:
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        script(tmp_path, ENTER, "enter").chmod(0o755)
        mpiexec = f"mpiexec -launcher ssh -launcher-exec {tmp_path}/enter -iface wire"
        options = ["--worker_num", "4", "--hosts", ",".join(hosts), "--mpiexec", mpiexec, script(tmp_path, TWO_HOSTS)]
        command = ["ip", "netns", "exec", hosts[0], *SPORO, "launch", *options]
        lines = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120).splitlines()
        sent = subprocess.check_output(
            ["ip", "netns", "exec", hosts[1], "cat", "/sys/class/net/wire/statistics/tx_bytes"]
        )
    finally:
        for host in hosts:
            subprocess.run(["ip", "netns", "delete", host], check=False)
    assert sorted(lines) == [f"[{rank}] {hosts[rank // 2]} {rank % 2} [-1.5]" for rank in range(4)]
    assert int(sent) > 400_000  # the gradients crossed the wire
