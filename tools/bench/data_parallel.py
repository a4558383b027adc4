"""Time data-parallel training on ranks of one thread: sporo beside PyTorch's DistributedDataParallel or its FSDP."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from frameworks import Unavailable, failure, interpreter
from workloads import WORKLOADS

CHECKED_STEPS = 3
TOLERANCE = 1e-3  # relative, between the frameworks' losses
VARIANTS = {"sporo": ("graph", "PyNative"), "torch": ("DDP",)}
SHARDED_VARIANTS = {"sporo": ("sharded",), "torch": ("FSDP",)}
TITLES = {"sporo": "sporo", "torch": "PyTorch"}


def sporo_rank(workload, variant):
    """This rank's number, its step, and what lets the ranks start together."""
    import on_mindspore

    import mindspore as ms
    from mindspore import communication

    communication.init()
    ms.set_context(thread_num=1)
    ms.set_auto_parallel_context(parallel_mode="data_parallel", gradients_mean=True)
    if variant == "sharded":
        ms.set_auto_parallel_context(
            parallel_mode="semi_auto_parallel",
            enable_parallel_optimizer=True,
            parallel_optimizer_config={"optimizer_level": "level3"},
        )
    ms.set_context(mode=ms.PYNATIVE_MODE if variant == "PyNative" else ms.GRAPH_MODE)
    network = on_mindspore.sequence(workload.network())
    optimizer = on_mindspore.OPTIMIZERS[workload.optimizer](network.trainable_params(), workload.learning_rate)
    step = ms.nn.TrainOneStepCell(ms.nn.WithLossCell(network, on_mindspore.Loss()), optimizer).set_train()
    return communication.get_rank(), lambda x, labels: step(ms.Tensor(x), ms.Tensor(labels)).item(), ms.ops.Barrier()


def torch_rank(workload, variant):
    import on_torch
    import torch

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    on_torch.use_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{Path('store').absolute()}", rank=rank, world_size=size)
    layout = torch.channels_last if len(workload.input_shape) == 4 else torch.preserve_format
    network = on_torch.sequence(workload.network())
    if variant == "FSDP" and size > 1:
        shard_by_layer(network, size)
    else:
        network = network.to(memory_format=layout)
    optimizer = on_torch.OPTIMIZERS[workload.optimizer](network.parameters(), workload.learning_rate)
    if variant == "DDP" and size > 1:  # with the options that PyTorch advises for speed
        network = torch.nn.parallel.DistributedDataParallel(
            network, broadcast_buffers=False, gradient_as_bucket_view=True
        )

    def step(x, labels):
        optimizer.zero_grad()
        logits = network(torch.tensor(x).to(memory_format=layout))
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2), torch.tensor(labels).long().flatten())
        loss.backward()
        optimizer.step()
        if variant == "FSDP":  # as in sporo's sharded step, every rank gets the loss of the whole batch
            torch.distributed.all_reduce(loss := loss.detach() / size)
        return loss.item()

    return rank, step, torch.distributed.barrier


def shard_by_layer(network, size):
    import torch
    from torch.distributed.fsdp import fully_shard

    mesh = torch.distributed.init_device_mesh("cpu", (size,))
    stacks = [each for each in network.modules() if isinstance(each, torch.nn.Sequential | torch.nn.ModuleList)]
    for module in [layer for stack in reversed(stacks) for layer in stack if any(True for _ in layer.parameters())]:
        fully_shard(module, mesh=mesh)
    fully_shard(network, mesh=mesh)


def work(framework, task, variant, seconds):
    """One rank. All take the same number of steps, which rank 0 leaves in a file."""
    workload = WORKLOADS[task]
    rank, step, barrier = {"sporo": sporo_rank, "torch": torch_rank}[framework](workload, variant)
    batches, losses, times = workload.batches(), [], []
    batch = batches[rank % len(batches)]
    for _ in range(CHECKED_STEPS):
        start = time.perf_counter()
        losses.append(step(*batch))
    if not rank:
        Path("steps").write_text(str(max(round(float(seconds) / (time.perf_counter() - start)), 3)))
    barrier()
    for _ in range(int(Path("steps").read_text())):
        start = time.perf_counter()
        step(*batch)
        times.append(time.perf_counter() - start)
    barrier()
    if not rank:
        Path("result").write_text(json.dumps({"losses": losses, "seconds": statistics.median(times)}))


def timed(python, framework, variant, cores, options):
    """Run one job, with each rank held to its own core."""
    program = [__file__, "--work", framework, options.workload, variant, str(options.seconds)]
    if framework == "sporo":
        jobs = [(cores, [python, "-m", "sporo", "launch", f"--worker_num={len(cores)}", *program], {})]
    else:
        shared = {"WORLD_SIZE": str(len(cores)), "GLOO_SOCKET_IFNAME": "lo"}
        jobs = [([core], [python, *program], shared | {"RANK": str(rank)}) for rank, core in enumerate(cores)]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "output").open("w+") as output:
        processes = []
        for own, command, variables in jobs:
            os.sched_setaffinity(0, own)
            environment = os.environ | variables
            processes.append(subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output))
        while not (status := next(filter(None, [each.poll() for each in processes]), 0)):
            if all(each.returncode == 0 for each in processes):
                return json.loads(Path(folder, "result").read_text())
            time.sleep(0.2)
        for process in processes:
            process.kill()
        raise Unavailable(f"{TITLES[framework]}: {failure(Path(folder, 'output').read_text(), status)}")


def report(results, ranks, batch_size):
    """Print the table, and tell whether the losses agree."""
    print(f"| | 1 rank, rows/s | {ranks} ranks, rows/s | speed-up | step of {ranks} ranks, ms |\n|" + " --- |" * 5)
    for name, variant in dict.fromkeys(key[:2] for key in results):
        one, many = (statistics.median(run["seconds"] for run in results[name, variant, n]) for n in (1, ranks))
        rates = f"{batch_size / one:.1f} | {ranks * batch_size / many:.1f}"
        print(f"| {TITLES[name]}, {variant} | {rates} | {ranks * one / many:.2f}x | {1e3 * many:.0f} |")
    losses = np.array([runs[0]["losses"] for (_, _, count), runs in results.items() if count == ranks])
    spread = np.abs(losses / losses[0] - 1).max()
    print(f"\nWith {ranks} ranks, the first {CHECKED_STEPS} losses agree to {spread:.1e}.")
    return spread <= TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2, help="to compare with one (default: 2)")
    parser.add_argument("--workload", choices=["resnet18", "lenet", "llama", "transformer", "mlp"], default="resnet18")
    parser.add_argument("--sharded", action="store_true", help="store the weights, gradients and state in parts")
    parser.add_argument("--peers", nargs="*", choices=["torch"], default=["torch"])
    parser.add_argument("--rounds", type=int, default=3, help="turns for each (default: 3)")
    parser.add_argument("--seconds", type=float, default=3.0, help="the timed part of a turn (default: 3)")
    parser.add_argument("--envs", type=Path, default=Path("build/peers"), help="where the peers' environments are kept")
    options, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    if not 2 <= options.ranks <= len(cores) or options.rounds < 1:
        parser.error(f"--ranks must be from 2 to the {len(cores)} cores available, and --rounds positive")
    os.environ.update(OMP_NUM_THREADS="1", MALLOC_MMAP_THRESHOLD_=str(2**25), MALLOC_TRIM_THRESHOLD_=str(2**32))
    pythons = {name: interpreter(name, options.envs.absolute()) for name in ("sporo", *options.peers)}
    variants = SHARDED_VARIANTS if options.sharded else VARIANTS
    results = {(name, each, n): [] for name in pythons for each in variants[name] for n in (1, options.ranks)}
    for _ in range(options.rounds):
        for (name, variant, count), runs in results.items():
            runs.append(timed(pythons[name], name, variant, cores[:count], options))
    workload = WORKLOADS[options.workload]
    print(f"{workload.title}, on each rank. One thread a rank, medians of {options.rounds} rounds.\n")
    return int(not report(results, options.ranks, workload.input_shape[0]))


if __name__ == "__main__":
    try:
        sys.exit(work(*sys.argv[2:]) if sys.argv[1:2] == ["--work"] else main())
    except Unavailable as error:
        sys.exit(str(error))
