"""The jobs again, on GPUs: on the CUDA rig with a stand-in for NCCL, or with SPORO_REAL_GPU=1 on real ones."""

import os
import socket
import subprocess
import threading

import cuda_rig
import pytest
from parallel_kit import JOBS, SPORO, launch, run_job, script

from sporo.communication import CommunicationError, _rendezvous

slow = pytest.mark.slow


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@slow
@pytest.mark.gpu
@pytest.mark.parametrize(
    ("job", "ranks"),
    [("collectives", 2), ("collectives", 4), ("data_parallel", 2), ("planned", 2), ("checkpoints", 2), ("replicas", 2)],
)
def test_job(job, ranks, tmp_path):
    cuda_rig.require_tools()
    run_job(tmp_path, job, ranks=ranks, ON_GPU="1")


def assert_all_pass(commands, folder):
    options = {"cwd": folder, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [
        subprocess.Popen(command, env=os.environ | more | {"ON_GPU": "1"}, **options) for command, more in commands
    ]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    assert all("all checks passed" in output for output in outputs)


@slow
@pytest.mark.gpu
def test_processes_of_torchrun_meet_at_the_master_address(port, tmp_path):
    cuda_rig.require_tools()
    command = [*SPORO, "run", JOBS / "collectives.py", "check_functions", "check_groups"]
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port - 1)}
    assert_all_pass([(command, shared | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "10"], tmp_path)


@slow
@pytest.mark.gpu
@cuda_rig.only_on_the_rig
def test_a_launcher_on_each_node(port, tmp_path):
    cuda_rig.require_tools()
    command = [*SPORO, "launch", "--worker_num=4", "--local_worker_num=2", f"--master_port={port}", "--bind_core=False"]
    checks = [JOBS / "collectives.py", "check_functions", "check_groups"]
    assert_all_pass([([*command, f"--node_rank={node}", *checks], {"NODE": node}) for node in "01"], tmp_path)


@slow
@pytest.mark.gpu
def test_work_that_never_finishes_ends_at_its_deadline(tmp_path):
    cuda_rig.require_tools()
    source = f"""
        import sys, time
        sys.path.append({str(JOBS)!r})
        from job_kit import communication, ms, ops, run_checks

        def check_a_receive_with_no_send():
            ops.AllReduce()(ops.ones(1)).item()
            time.sleep(100) if communication.get_rank() else ops.Receive(0, 1, (2,), ms.float32)().asnumpy()

        run_checks(globals())
    """
    done = launch(tmp_path, "--cluster_time_out=15", script(tmp_path, source), timeout=80, ON_GPU="1")
    assert done.returncode == 1
    assert "Rank 0 has waited 15 s for the others in a transfer to or from ranks [1]" in done.stderr
    assert cuda_rig.IS_REAL or "NCCL was aborted" in done.stderr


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
