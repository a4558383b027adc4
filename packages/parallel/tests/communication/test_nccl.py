"""The jobs again, on GPUs: on the CUDA rig with a stand-in for NCCL, or with SPORO_REAL_GPU=1 on real ones."""

import os
import re
import socket
import subprocess
import sys
import textwrap
import threading

import cuda_rig
import pytest
from parallel_kit import JOBS, SPORO, launch, require_gpus, run_job, script

from sporo.communication import CommunicationError, _rendezvous

slow = pytest.mark.slow
TRANSFERS = [
    "check_a_swap",
    "check_tags",
    "check_a_receive_of_another_size",
    "check_two_receives_that_wait_for_each_other",
]
SHARING = (
    r"(?s)communication\.init\(\).*CommunicationError: init: NCCL 2\.\d+\.\d+ refuses rank \d on GPU:0.*share a GPU"
)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_together(commands, folder, timeout=300):
    """Each command's status and output."""
    options = {"cwd": folder, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [
        subprocess.Popen(command, env=os.environ | more | {"ON_GPU": "1"}, **options) for command, more in commands
    ]
    try:
        outputs = [process.communicate(timeout=timeout)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [(process.returncode, output) for process, output in zip(processes, outputs, strict=True)]


def assert_all_pass(commands, folder):
    for status, output in run_together(commands, folder):
        assert status == 0 and "all checks passed" in output, output


def as_torchrun(command, port, local_ranks="01"):
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port - 1)}
    return [(command, shared | {"RANK": rank, "LOCAL_RANK": local_ranks[int(rank)]}) for rank in "10"]


def job_of(folder, body):
    """A job whose one check is these lines."""
    start = f"import sys, time\nsys.path.append({str(JOBS)!r})\nfrom job_kit import *\ndef check_it():\n"
    return script(folder, f"{start}{textwrap.indent(textwrap.dedent(body), '    ')}\nrun_checks(globals())")


@pytest.mark.gpu
def test_every_call_of_the_engine_with_one_rank(tmp_path):
    require_gpus(1)
    assert_all_pass([([sys.executable, JOBS / "one_gpu.py"], {})], tmp_path)


@slow
@pytest.mark.gpu
@pytest.mark.parametrize(
    ("job", "ranks"),
    [("collectives", 2), ("collectives", 4), ("data_parallel", 2), ("planned", 2), ("checkpoints", 2), ("replicas", 2)],
)
def test_job(job, ranks, tmp_path):
    require_gpus(ranks)
    run_job(tmp_path, job, ranks=ranks, ON_GPU="1")


@pytest.mark.gpu
def test_swaps_and_tags(tmp_path):
    require_gpus(2)
    run_job(tmp_path, "collectives", *TRANSFERS, ON_GPU="1")


@slow
@pytest.mark.gpu
def test_processes_of_torchrun_meet_at_the_master_address(port, tmp_path):
    require_gpus(2)
    command = [*SPORO, "run", JOBS / "collectives.py", "check_functions", "check_groups", *TRANSFERS]
    assert_all_pass(as_torchrun(command, port), tmp_path)


@slow
@pytest.mark.gpu
@cuda_rig.only_on_the_rig
def test_a_launcher_on_each_node(port, tmp_path):
    require_gpus(2)
    command = [*SPORO, "launch", "--worker_num=4", "--local_worker_num=2", f"--master_port={port}", "--bind_core=False"]
    checks = [JOBS / "collectives.py", "check_functions", "check_groups"]
    assert_all_pass([([*command, f"--node_rank={node}", *checks], {"NODE": node}) for node in "01"], tmp_path)


@pytest.mark.gpu
def test_init_explains_that_ranks_cannot_share_a_gpu(port, tmp_path, monkeypatch):
    require_gpus(1)
    monkeypatch.delenv("NCCL_MULTI_RANK_GPU_ENABLE", raising=False)
    for status, output in run_together(
        as_torchrun([sys.executable, job_of(tmp_path, "pass")], port, "00"), tmp_path, 90
    ):
        assert status == 1 and re.search(SHARING, output), output


@slow
@cuda_rig.only_on_the_rig
def test_more_ranks_than_gpus_fail_in_init(tmp_path):
    require_gpus(4)
    done = launch(tmp_path, job_of(tmp_path, "pass"), ranks=5, ON_GPU="1")
    assert done.returncode == 1 and re.search(SHARING, done.stderr), done.stderr


@slow
@pytest.mark.gpu
def test_the_gpu_cannot_change_after_init(tmp_path):
    require_gpus(2)
    body = """
        ms.set_context(device_id=1 - get_rank())
        ops.AllReduce()(ops.ones(1))
    """
    done = launch(tmp_path, job_of(tmp_path, body), ON_GPU="1")
    assert done.returncode == 1 and "Choose the GPU before init()" in done.stderr, done.stderr


@slow
@pytest.mark.gpu
def test_the_first_transfer_needs_only_its_two_ranks(tmp_path):
    require_gpus(3)
    body = """
        if get_rank() == 0:
            ops.Send(0, 1)(ops.ones(2))
        if get_rank() == 1:
            same(ops.Receive(0, 0, (2,), ms.float32)(), [1, 1])
            Path("arrived").touch()
        while get_rank() == 2 and not Path("arrived").exists():
            time.sleep(0.05)
        ops.AllReduce()(ops.ones(1)).item()
    """
    done = launch(tmp_path, "--cluster_time_out=20", job_of(tmp_path, body), ranks=3, ON_GPU="1")
    assert done.stdout.count("all checks passed") == 3, done.stderr


@slow
@pytest.mark.gpu
def test_a_ring_of_sends_is_explained_at_the_deadline(tmp_path):
    require_gpus(3)
    program = job_of(tmp_path, "ops.Send(0, (get_rank() + 1) % 3)(ops.AllReduce()(ops.ones(2)))")
    done = launch(tmp_path, "--cluster_time_out=15", program, ranks=3, timeout=80, ON_GPU="1")
    assert done.returncode == 1
    assert re.search(r"waited 15 s for the others in a send to rank \d.*in a ring", done.stderr), done.stderr


@slow
@pytest.mark.gpu
def test_work_that_never_finishes_ends_at_its_deadline(port, tmp_path):
    """With no MPI, only the watchdog can end it."""
    require_gpus(2)
    body = """
        ops.AllReduce()(ops.ones(1)).item()
        time.sleep(25) if get_rank() else ops.Receive(0, 1, (2,), ms.float32)().asnumpy()
    """
    commands = as_torchrun([sys.executable, job_of(tmp_path, body)], port)
    _, (status, output) = run_together([(each, more | {"MS_TOPO_TIMEOUT": "15"}) for each, more in commands], tmp_path)
    assert status == 1
    assert "Rank 0 has waited 15 s for the others in a receive from rank 1" in output
    assert cuda_rig.IS_REAL or "NCCL was aborted" in output


@cuda_rig.only_on_the_rig
def test_the_watchdog_tells_a_cuda_error_from_waiting(tmp_path):
    require_gpus(1)
    body = """
        import nccl_stand_in
        from one_gpu import alone, on_gpu

        engine = alone(timeout=5)
        nccl_stand_in.cuda_error = 700
        engine.all_reduce(span := on_gpu(np.ones(2)), span, "sum")
        time.sleep(30)
    """
    ((status, output),) = run_together([([sys.executable, job_of(tmp_path, body)], {})], tmp_path)
    assert status == 1
    assert re.search("The GPU of rank 0 has failed, in .* or before it: cudaError 700", output), output
    assert "waited" not in output


@pytest.fixture
def master(port, monkeypatch):
    monkeypatch.setenv("MS_SCHED_HOST", "127.0.0.1")
    monkeypatch.setenv("MS_SCHED_PORT", str(port))
    return port


def test_the_rendezvous_outlasts_strangers(master):
    server = threading.Thread(target=_rendezvous.serve_id, args=(b"x" * 128, 3, 20, True))
    server.start()
    assert _rendezvous.fetch_id(1, 3, 20) == b"x" * 128
    with socket.create_connection(("127.0.0.1", master)) as stranger:
        stranger.sendall(b"GET / HTTP/1.0\r\n\r\n")
    with pytest.raises(CommunicationError, match="no place for rank 2 of 4"):
        _rendezvous.fetch_id(2, 4, 0.3)
    assert _rendezvous.fetch_id(2, 3, 20) == b"x" * 128
    server.join()


def test_the_rendezvous_names_who_is_missing(master):
    with pytest.raises(CommunicationError, match=rf"ranks \[1, 2\] did not come to 127.0.0.1:{master}"):
        _rendezvous.serve_id(bytes(128), 3, 0.05, True)
    with pytest.raises(CommunicationError, match="rank 1 could not join rank 0"):
        _rendezvous.fetch_id(1, 3, 0.05)
