"""Jobs of two ranks that need the other packages too: the examples, summaries and the benchmark."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from insight_kit import loaded
from parallel_kit import launch, require_gpus, run_job, script

import sporo as ms

ROOT = Path(__file__).parents[1]


def accuracy_of(done):
    assert done.returncode == 0, done.stderr
    first, second = re.findall(r"Test accuracy: ([\d.]+)%", done.stdout)
    assert first == second
    return float(first)


def test_the_data_parallel_example(tmp_path):
    assert accuracy_of(launch(tmp_path, ROOT / "examples/data_parallel.py", "--epochs=2", "--split-optimizer")) >= 92
    assert sorted(os.listdir(tmp_path / "checkpoints")) == ["digits-1_63.ckpt", "digits-2_63.ckpt"]


@pytest.mark.slow
def test_the_auto_parallel_example(tmp_path):
    done = launch(tmp_path, ROOT / "examples/auto_parallel.py", "--steps=15")
    assert accuracy_of(done) >= 95
    assert "Plan for 2 devices: tensor parallel" in done.stdout
    assert ms.load_checkpoint(tmp_path / "wide.ckpt")["1.weight"].shape == (2048, 2048)


@pytest.mark.gpu
def test_training_on_two_gpus(tmp_path):
    """The parallel package's own tests of training over NCCL are slow ones."""
    require_gpus(2)
    run_job(tmp_path, "data_parallel", "check_a_loop_by_hand", ON_GPU="1")


ON_DATASETS = """
    import numpy as np
    import sporo as ms
    import sporo.dataset as ds
    from sporo import communication, nn, ops, train

    communication.init()
    rank, shards = communication.get_rank(), {"num_shards": 2, "shard_id": communication.get_rank()}

    def everyones(numbers):
        return ops.AllGather()(ms.Tensor(np.float32(numbers))[None]).asnumpy().tolist()

    def rows(data):
        return [row[0].item() for row in data]

    def seen_in_training(data):
        seen, net = [], nn.Dense(1, 1)
        note = lambda context: seen.extend(context.original_args().train_dataset_element[0])
        model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 1e-5))
        model.train(1, data.batch(4), train.LambdaCallback(on_train_step_end=note))
        return [each.item() for each in seen]

    def counts(data):
        model = ms.Model(nn.Identity(), nn.CrossEntropyLoss(), metrics={"counts": train.ConfusionMatrix(3)})
        return model.eval(data)["counts"].sum(1).tolist()

    x = np.arange(40, dtype=np.float32)[:, None]
    for seed in (None, 7 + rank):
        if seed is not None:
            ms.set_seed(seed)
        ms.set_auto_parallel_context(parallel_mode="data_parallel", full_batch=False)
        data = ds.NumpySlicesDataset((x, x), **shards)
        if rank == 0:
            next(iter(data))
        for found in (rows(data), seen_in_training(data)):
            assert sorted(sum(everyones(found), [])) == list(range(40))
        first, second = everyones(sorted(rows(ds.NumpySlicesDataset(x).split([0.8, 0.2])[1])))
        assert first == second
        ms.set_auto_parallel_context(parallel_mode="auto_parallel", full_batch=True)
        first, second = everyones(seen_in_training(ds.NumpySlicesDataset((x, x))))
        assert first == second != sorted(first)

    ms.set_seed(1)
    ms.set_auto_parallel_context(parallel_mode="data_parallel", full_batch=False)
    first, second = everyones(rows(ds.NumpySlicesDataset(x).map(lambda _: np.random.rand())))
    assert set(first).isdisjoint(second)
    scores, labels = np.tile(np.float32([1, 0]), (5, 1)), np.int32([1, 0, 0, 0, 0])
    for mode in ("data_parallel", "auto_parallel"):
        ms.set_auto_parallel_context(parallel_mode=mode)
        for count, shuffle in [(5, False), (5, True), (1, False)]:
            data = ds.NumpySlicesDataset((scores[:count], labels[:count]), shuffle=shuffle, **shards).batch(2)
            assert ms.Model(nn.Identity(), nn.CrossEntropyLoss(), metrics={"acc"}).eval(data)["acc"] == 1 - 1 / count

    # Rows that all ranks evaluate count once, in whatever order they come. Equal rows of two shards count twice.
    ms.set_auto_parallel_context(parallel_mode="data_parallel", full_batch=False)
    scores = np.ones((12, 3), np.float32)
    assert counts(ds.NumpySlicesDataset((scores, np.arange(12) % 3)).batch(5)) == [4, 4, 4]
    assert counts(ds.NumpySlicesDataset((scores[:4], np.zeros(4, np.int32)), **shards).batch(1)) == [4, 0, 0]
    print("all agree")
"""


def test_ranks_agree_on_shuffles_and_splits_whatever_their_seeds_and_count_each_row_once(tmp_path):
    done = launch(tmp_path, script(tmp_path, ON_DATASETS))
    assert done.stdout.count("all agree") == 2, done.stderr


RECORDING = """
    import contextlib
    import numpy as np
    import sporo as ms
    from sporo import communication, nn, ops

    communication.init()
    rank, x = communication.get_rank(), np.ones((4, 8), np.float32)
    for mode, graph in [("data_parallel", 0), ("data_parallel", 1), ("semi_auto_parallel", 0)]:
        ms.set_context(mode=graph)
        ms.set_auto_parallel_context(parallel_mode=mode, enable_parallel_optimizer=True)
        net = nn.Dense(8, 8).shard(None, parameter_plan={"weight": (2, 1)})
        model = ms.Model(net, nn.MSELoss(), nn.Adam(net.trainable_params()), metrics={"mse"})
        collector = ms.SummaryCollector(f"{mode}{graph}", collect_freq=1)
        with contextlib.suppress(ValueError):
            model.fit(1, [(x, x), (x, x), (x * np.nan, x), (x, x)], [(x, x)], callbacks=[collector])
            raise SystemExit("NaN went unnoticed")
    for folder in ("shared", f"rank{rank}"):
        with ms.SummaryRecord(folder) as record:
            ops.Barrier()()
            record.add_value("scalar", f"from rank {rank}", 1.0)
            record.record(1)
"""


FAILING = """
    import contextlib
    import numpy as np
    import sporo as ms
    from sporo import communication, nn, ops, train
    from sporo_insight.collect import _collector

    class Root(nn.Cell):
        def construct(self, x):
            return ops.sqrt(x * x)

    communication.init()
    ms.set_auto_parallel_context(parallel_mode="data_parallel")
    rank, x = communication.get_rank(), np.ones((4, 8), np.float32)
    now, reads, loss_of = [], set(), _collector.loss_of
    _collector.loss_of = lambda outputs: reads.add(now[-1]) or loss_of(outputs)
    counter = train.LambdaCallback(on_train_step_begin=lambda run: now.append(run.original_args().cur_step_num))
    for graph, culprit in [(0, 0), (1, 0), (1, 1)]:
        ms.set_context(mode=graph)
        net = nn.SequentialCell(nn.Dense(8, 8, has_bias=False), Root())
        batches = [(x * (step != 14 or rank != culprit), x) for step in range(1, 21)]
        model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.001))
        with contextlib.suppress(ValueError):
            model.train(1, batches, [counter, ms.SummaryCollector(f"{graph}{culprit}")])
    assert rank or reads == {1, 10, 20}, reads
"""


def test_a_rank_finds_its_own_nan_without_reading_each_loss_and_takes_no_blame_for_anothers(tmp_path):
    done = launch(tmp_path, script(tmp_path, FAILING))
    assert done.returncode == 0, done.stderr
    noted = {name: run.facts["first_nan"] for name, run in loaded(tmp_path).runs.items()}
    found = {name: (each["step"], each.get("layer")) for name, each in noted.items()}
    assert found == {"00": (14, "SequentialCell/1"), "10": (14, "SequentialCell/1"), "11": (15, None)}


def test_only_the_lowest_rank_records_in_a_shared_folder(tmp_path):
    done = launch(tmp_path, script(tmp_path, RECORDING))
    assert done.returncode == 0, done.stderr
    files = {path.parent.name: path.read_bytes() for path in tmp_path.glob("*/*tfevents*")}
    assert len(files) == len(list(tmp_path.glob("*/*tfevents*"))) == 6
    assert all(b"first_nan" in content for name, content in files.items() if "parallel" in name)
    assert all(b"column 0 of the batch holds NaN" in files[f"data_parallel{mode}"] for mode in (0, 1))
    assert [b"from rank 0" in files["shared"], b"from rank 1" in files["rank1"]] == [True, True]
    runs = loaded(tmp_path).runs
    loss, notices = runs["data_parallel0"].curves["loss/auto"], runs["data_parallel0"].notices
    assert (loss.steps[:3].tolist(), str(loss.values[2]), notices) == ([1, 2, 3], "nan", [])
    assert [list(runs[name].curves) for name in ("shared", "rank1")] == [["from rank 0"], ["from rank 1"]]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="it needs two cores of Linux")
def test_the_benchmark_runs():
    options = ["--workload=lenet", "--rounds=1", "--seconds=0.01", "--peers"]
    output = subprocess.check_output([sys.executable, ROOT / "tools/bench/data_parallel.py", *options], text=True)
    assert len(re.findall(r"\| sporo, \w+ \|.* [\d.]+x \|", output)) == 2
