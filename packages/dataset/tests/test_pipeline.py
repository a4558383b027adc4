"""Sources, samplers and Dataset methods. Unless a test derives its values, they are what MindSpore 2.10 gives."""

import itertools

import numpy as np
import pytest
from dataset_helpers import column, numbers, rows, values
from hypothesis import given, settings
from hypothesis import strategies as st

import sporo as ms
import sporo.dataset as ds
from sporo.dataset import transforms


def ragged(*lengths):
    return ds.GeneratorDataset([(np.arange(n),) for n in lengths], ["x"], shuffle=False)


def endless():
    yield from itertools.count()


class Backwards(ds.Sampler):
    def __iter__(self):
        return reversed(range(self.dataset_size))


class Counter:
    def __init__(self):
        self.count = 0

    def __iter__(self):
        return self

    def __next__(self):
        self.count += 1
        if self.count > 3:
            raise StopIteration
        return self.count


CASES = {
    "batch": (lambda: numbers(5).batch(2), [[0, 1], [2, 3], [4]]),
    "drop_remainder": (lambda: numbers(5).batch(2, True), [[0, 1], [2, 3]]),
    "repeat_then_batch": (lambda: numbers(3).repeat(2).batch(4), [[0, 1, 2, 0], [1, 2]]),
    "growing_batches": (lambda: numbers().batch(lambda i: i.get_batch_num() + 1), [[0], [1, 2], [3, 4, 5], [6]]),
    "endless_repeat": (lambda: numbers(2).repeat().take(5), [0, 1, 0, 1, 0]),
    "endless_source": (lambda: ds.GeneratorDataset(endless, "x").skip(2).take(2), [2, 3]),
    "zip_with_endless": (lambda: numbers(2).repeat().zip(numbers(3).rename("x", "y")), [0, 1, 0]),
    "filter": (lambda: numbers().filter(lambda x: x % 3 == 0).map(lambda x: -x), [0, -3, -6]),
    "filter_all_out": (lambda: numbers().filter(lambda x: False).shuffle(4).batch(2), []),
    "concat": (lambda: numbers(2) + numbers(1).map(lambda x: x + 5), [0, 1, 5]),
    "flat_map": (lambda: numbers(3).skip(1).flat_map(lambda x: numbers(int(x))), [0, 0, 1]),
    "flat_map_columns": (
        lambda: ds.NumpySlicesDataset(([[1, 2], [3, 4]], [10, 20]), shuffle=False).flat_map(
            lambda x, y: ds.NumpySlicesDataset(x + y, shuffle=False)
        ),
        [11, 12, 23, 24],
    ),
    "apply": (lambda: numbers(2).apply(lambda data: data.batch(2)), [[0, 1]]),
    "list_result": (lambda: numbers(2).map(lambda x: [x, x]), [[0, 0], [1, 1]]),
    "shard": (lambda: numbers(5, num_shards=2, shard_id=1), [1, 3, 0]),
    "shard_offset": (lambda: numbers(sampler=ds.DistributedSampler(3, 0, False, offset=1)), [2, 5]),
    "sequential": (lambda: numbers(sampler=ds.SequentialSampler(2, 10)), [2, 3, 4, 5, 6]),
    "list_sampler": (lambda: numbers(sampler=[3, 1]), [3, 1]),
    "user_sampler": (lambda: numbers(sampler=Backwards(2)), [6, 5]),
    "one_weight": (lambda: numbers(sampler=ds.WeightedRandomSampler([0, 2, 0], 3)), [1, 1, 1]),
    "iterator_object": (lambda: ds.GeneratorDataset(Counter(), "x").repeat(2), [1, 2, 3] * 2),
    "counted_generator": (lambda: ds.GeneratorDataset((i for i in range(3)), "x"), [0, 1, 2]),
    "batch_sampler": (lambda: ds.GeneratorDataset([5, 6, 7], "x", batch_sampler=[[2, 0], [1]]), [[7, 5], [6]]),
    "padded": (lambda: ragged(1, 3).padded_batch(2), [[[0, 0, 0], [0, 1, 2]]]),
    "padded_and_cut": (lambda: ragged(1, 3).padded_batch(2, pad_info={"x": ([2], 9)}), [[[0, 9], [0, 1]]]),
    "buckets": (
        lambda: ragged(1, 3, 2, 1).bucket_batch_by_length("x", [3, 5], [2, 2, 2], None, {"x": ([None], 9)}, True),
        [[[0, 9], [0, 1]], [[0, 9]], [[0, 1, 2, 9]]],
    ),
    "per_batch_map": (
        lambda: ragged(1, 2, 3).batch(2, per_batch_map=lambda xs, i: ([len(x) + i.get_batch_num() for x in xs],)),
        [[1, 2], [4]],
    ),
    "strings": (lambda: ds.NumpySlicesDataset(["a", "猫猫"], shuffle=False).batch(2), [["a", "猫猫"]]),
}


@pytest.mark.parametrize("name", CASES)
def test_rows_and_size(name):
    build, expected = CASES[name]
    data = build()
    assert data.get_dataset_size() == len(expected)
    assert column(data) == expected


def step_model(name, n, items):
    if name == "batch":
        return [sum(items[i : i + n]) for i in range(0, len(items), n)]
    return {"skip": items[n:], "take": items[:n], "repeat": items * n}[name]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.integers(1, 700),
    st.lists(st.tuples(st.sampled_from(["skip", "take", "repeat", "batch"]), st.sampled_from([1, 2, 3])), max_size=4),
    st.integers(1, 90),
)
def test_steps_match_a_list_model(count, steps, scale):
    data, expected = numbers(count), list(range(count))
    for name, n in steps:
        n *= 1 if name == "repeat" else scale
        data, expected = getattr(data, name)(n), step_model(name, n, expected)
        if name == "batch":
            data = data.map(np.sum, python_multiprocessing=False)
    assert (column(data), len(data)) == (expected, len(expected))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 1500), st.integers(1, 2000))
def test_shuffle_keeps_every_row_and_looks_no_further_than_its_buffer(count, buffer):
    order = column(numbers(count).shuffle(buffer))
    assert sorted(order) == list(range(count))
    assert all(value < position + buffer for position, value in enumerate(order))


def test_shuffle_is_uniform_and_takes_rows_of_mixed_shapes():
    iterator = numbers(4).shuffle(4).create_tuple_iterator(output_numpy=True)
    counts = np.bincount([[int(x) for (x,) in iterator].index(0) for _ in range(400)])
    assert counts.min() > 70
    lengths = [2] * 9 + [1, 3, 2]
    assert sorted(map(len, column(ragged(*lengths).shuffle(4)))) == sorted(lengths)


@pytest.mark.parametrize("randomize", [True, False])
@pytest.mark.parametrize("step", [lambda d: d, lambda d: d.map(transforms.TypeCast(ms.int32)), lambda d: d.shuffle(9)])
def test_the_parts_of_a_split_never_share_a_row(step, randomize):
    parts = step(numbers(50, shuffle=True)).split([0.8, 0.2], randomize)
    first, second = (part.create_tuple_iterator(output_numpy=True) for part in parts)
    epochs = [[{int(x) for (x,) in iterator} for iterator in (first, second)] for _ in range(3)]
    assert epochs[0] == epochs[1] == epochs[2]
    assert (len(epochs[0][0]), len(epochs[0][1]), len(epochs[0][0] | epochs[0][1])) == (40, 10, 50)


def test_split_rounds_as_mindspore_does():
    assert [len(part) for part in numbers(10).split([0.25] * 4)] == [4, 2, 2, 2]


def test_shuffled_shards_cover_the_data_with_no_seed(monkeypatch):
    monkeypatch.setattr("sporo.dataset._settings.settings.seed", None)
    shards = [column(numbers(30, shuffle=True, num_shards=3, shard_id=i)) for i in range(3)]
    assert sorted(itertools.chain(*shards)) == list(range(30))


def test_a_shuffle_leaves_the_samplers_indices_alone():
    data = numbers(40, sampler=ds.SubsetSampler(range(40))).shuffle(8).repeat(2)
    assert sorted(column(data)) == sorted([*range(40)] * 2)


def test_weights_set_the_frequencies():
    drawn = column(numbers(4000, sampler=ds.WeightedRandomSampler([1, 3])))
    assert np.mean(drawn) == pytest.approx(0.75, abs=0.03)


def test_samplers_can_be_chained():
    data = numbers(sampler=ds.SubsetRandomSampler([1, 3, 5]))
    assert sorted(column(data)) == [1, 3, 5]
    data.use_sampler(ds.SequentialSampler(2))
    data.add_sampler(ds.DistributedSampler(2, 0, shuffle=False))
    assert column(data) == [2, 4, 6]


def test_samplers_over_a_concatenation():
    def sampled(sampler):
        data = numbers(30) + numbers(71).map(lambda x: x + 30)
        data.use_sampler(sampler)
        return column(data)

    assert sampled(ds.DistributedSampler(2, 1, False)) == list(range(1, 101, 2))
    mixed = sampled(ds.RandomSampler())
    assert sorted(mixed) == list(range(101)) and 5 < sum(x < 30 for x in mixed[50:]) < 25
    assert sorted(sampled(ds.DistributedSampler(2, 0)) + sampled(ds.DistributedSampler(2, 1))) == list(range(101))


def test_columns():
    data = ds.NumpySlicesDataset({"a": [1], "b": [2.5], "c": ["s"]})
    assert data.map(lambda c, b: (c, b), ["c", "b"], ["p", "q"]).get_col_names() == ["a", "q", "p"]
    doubled = data.map(transforms.Duplicate(), "b", ["p", "q"])
    assert (doubled.get_col_names(), values(doubled)) == (["p", "q", "a", "c"], [[2.5, 2.5, 1, "s"]])
    assert values(data.project(["c", "a"])) == [["s", 1]]
    assert data.batch(3).output_shapes() == [[1]] * 3
    assert data.output_types()[:2] == [np.int64, np.float64]
    assert (data.batch(3).repeat(2).get_batch_size(), data.repeat().get_repeat_count()) == (3, -1)
    assert ragged(1, 2).output_shapes(estimate=True) == [[None]]


def test_dict_rows_are_batched_by_key():
    data = ds.GeneratorDataset([({"a": np.ones(2), "b": i},) for i in range(2)], "d", shuffle=False).batch(2)
    [[batch]] = rows(data)
    assert (batch["a"].shape, batch["b"].tolist()) == ((2, 2), [0, 1])


def test_rows_are_tensors_that_do_not_alias_the_source():
    source = np.ones((4, 2), np.float32)
    [batch] = next(iter(ds.NumpySlicesDataset(source).batch(4)))
    assert isinstance(batch, ms.Tensor)
    batch.asnumpy()[:] = 0
    assert source.all()


def test_a_source_may_refill_one_buffer():
    def generate():
        buffer = np.zeros(3)
        for buffer[:] in range(40):
            yield buffer

    assert [row[0] for row in column(ds.GeneratorDataset(generate, "x"))] == list(range(40))


def test_going_past_the_last_epoch_raises():
    iterator = numbers(2).create_dict_iterator(num_epochs=2, output_numpy=True)
    assert [len(list(iterator)) for _ in range(2)] == [2, 2]
    with pytest.raises(RuntimeError, match="num_epochs=2"):
        next(iterator)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: numbers().map(abs, "y"), r"no column 'y'.*\['x'\]"),
        (lambda: numbers().map(abs, workers=2), "workers"),
        (lambda: numbers().map(transforms.Duplicate), "pass an instance"),
        (lambda: numbers().map(transforms.Duplicate()), r"2 value.*1 column"),
        (lambda: numbers().map(lambda x: None), "not None"),
        (lambda: numbers().map(abs, cache=object()), "cache"),
        (lambda: numbers().batch(0), "batch_size"),
        (lambda: ragged(1, 2).batch(2), r"'x'.*\(1,\) and \(2,\)"),
        (lambda: numbers().zip(numbers()), "rename"),
        (lambda: numbers().split([3, 3]), "7 rows"),
        (lambda: numbers(sampler=[7]), "index 7"),
        (lambda: numbers(sampler=[0], shuffle=True), "leave out shuffle"),
        (lambda: numbers(num_shards=2), "go together"),
        (lambda: ds.NumpySlicesDataset(([1], [1, 2])), r"\[1, 2\]"),
        (lambda: ds.GeneratorDataset([1], "x", [ms.float32]), "column_types"),
        (lambda: ds.GeneratorDataset(endless, "x", num_shards=2, shard_id=0), "__getitem__"),
        (lambda: ds.GeneratorDataset((i for i in range(2)), "x").repeat(2), "only once"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        rows(build())
