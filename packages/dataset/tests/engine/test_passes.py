"""Each pass differs, a seed repeats them all, and what must stay aligned does."""

import random

import numpy as np
import pytest
from dataset_helpers import column, epochs, numbers, values, write

import sporo as ms
import sporo.dataset as ds
from sporo.dataset._settings import settings


def unseed():
    settings.seed = None


class Permuting(ds.Sampler):
    def __iter__(self):
        return iter(np.random.permutation(self.dataset_size))


def lines(**options):
    files = [write(f"{n}.txt", "".join(f"{n * 4 + i}\n" for i in range(4))) for n in range(12)]
    return ds.TextFileDataset(files, **options)


def sharded_concat(shard):
    data = numbers(15) + numbers(15).map(lambda x: x + 15)
    data.use_sampler(ds.DistributedSampler(2, shard))
    return data


SHUFFLED = {
    "source": lambda: numbers(30, shuffle=True),
    "buffer": lambda: numbers(30).shuffle(30),
    "shard": lambda: numbers(30, shuffle=True, num_shards=2, shard_id=1),
    "shard of files": lambda: lines(shuffle=ds.Shuffle.FILES, num_shards=2, shard_id=0),
    "shard of a concat": lambda: sharded_concat(0),
    "part": lambda: numbers(60, shuffle=True).split([0.5, 0.5])[0],
    "sampler": lambda: numbers(30, sampler=Permuting()),
    "stream": lambda: ds.GeneratorDataset(lambda: random.sample(range(30), 30), "x"),
}


@pytest.mark.parametrize("kind", SHUFFLED)
def test_each_plain_loop_differs_and_the_seed_repeats_them_all(kind):
    def passes(data):
        ms.set_seed(1)
        return [tuple(column(data.take(99))) for _ in range(3)]

    ms.set_seed(1)
    data = SHUFFLED[kind]()
    first = passes(data)
    assert len(set(first)) == 3
    assert passes(data) == first == passes(SHUFFLED[kind]())


def test_a_pass_that_is_left_early_counts_too():
    data = numbers(1000, shuffle=True).batch(4)
    assert len({tuple(next(iter(data))[0].tolist()) for _ in range(5)}) == 5


def test_asking_about_a_dataset_changes_no_pass():
    asked = numbers(30, shuffle=True).filter(lambda x: x > 2)
    assert (len(asked), asked.output_shapes()) == (27, [[]])
    assert column(asked) == column(numbers(30, shuffle=True).filter(lambda x: x > 2))


def test_a_script_that_looks_at_a_batch_first_still_resumes_exactly():
    def script():
        data = numbers(30, shuffle=True)
        next(iter(data))
        return data

    iterator = script().create_tuple_iterator(output_numpy=True)
    iterator.set_epoch(2)
    assert [x for (x,) in iterator] == epochs(script(), 3)[2].tolist()


@pytest.mark.parametrize("is_seeded", [True, False])
@pytest.mark.parametrize("by_buffer", [True, False])
def test_zipped_sources_shuffle_alike_in_every_pass(is_seeded, by_buffer):
    if not is_seeded:
        unseed()
    left, right = numbers(30, shuffle=not by_buffer), numbers(30, shuffle=not by_buffer).map(abs).rename("x", "y")
    left, right = (left.shuffle(9), right.shuffle(9)) if by_buffer else (left, right)
    column(left)
    passes = [values(ds.zip((left, right))) for _ in range(3)]
    assert all(x == y for rows in passes for x, y in rows)
    assert passes[0] != passes[1] != passes[2]


def test_sources_that_python_zips_under_a_seed_stay_aligned():
    left, right = numbers(30, shuffle=True), numbers(30, shuffle=True)
    assert all(x == y for _ in range(3) for (x,), (y,) in zip(left, right, strict=False))


@pytest.mark.parametrize(
    "make", [lambda shard: numbers(30, shuffle=True, num_shards=2, shard_id=shard), sharded_concat]
)
def test_shards_cover_the_rows_whatever_their_seeds_and_earlier_passes(make):
    found = []
    for shard in range(2):
        ms.set_seed(7 + shard)
        data = make(shard)
        for _ in range(shard):
            column(data)
        found.append(epochs(data, 3))
    assert np.sort(np.concatenate(found, 1)).tolist() == [list(range(30))] * 3
    assert set(found[0][0]) != set(found[0][1])


def test_splits_with_no_seed_differ_from_each_other():
    unseed()
    assert len({frozenset(column(numbers(100).split([0.8, 0.2])[1])) for _ in range(3)}) == 3


def test_a_stream_refuses_to_be_shuffled():
    with pytest.raises(ValueError, match=r"\.shuffle\(buffer_size\)"):
        ds.GeneratorDataset(lambda: range(3), "x", shuffle=True)
