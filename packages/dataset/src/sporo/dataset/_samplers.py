"""Samplers: which rows of an indexable source are read, and in what order."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from sporo._core.extension import check

from ._arguments import DataError
from ._engine.block import Array
from ._engine.draws import mix

__all__ = [
    "DistributedSampler", "IterSampler", "PKSampler", "RandomSampler", "Sampler", "SequentialSampler", "Shuffle",
    "SubsetRandomSampler", "SubsetSampler", "WeightedRandomSampler",
]  # fmt: skip

USER_CHUNK = 256


class Shuffle(enum.StrEnum):
    """How much to shuffle a dataset made of files: all rows, only the files, or only the rows within each file."""

    FALSE = "false"
    ADAPTIVE = "adaptive"
    GLOBAL = "global"
    PARTIAL = "partial"
    FILES = "files"
    INFILE = "infile"


@dataclass(frozen=True)
class Population:
    """The rows to sample from, and the keys of this pass."""

    size: int
    order: int = 0
    shared: int = 0  # the same in every process of a job
    labels: Array | None = None
    file_sizes: Sequence[int] | None = None
    fills: bool = True  # whether a short shard repeats rows

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.order)

    def shuffled(self, mode: Shuffle, key: int, rows: Array | None = None) -> Array:
        """Some of the rows, by default all, in a new order."""
        rows, generator = np.arange(self.size) if rows is None else rows, np.random.default_rng(key)
        if mode == Shuffle.FALSE:
            return rows
        if mode not in (Shuffle.FILES, Shuffle.INFILE):
            return generator.permutation(rows)
        rows = np.sort(rows)
        files = np.split(rows, np.searchsorted(rows, np.cumsum(self.file_sizes or [self.size])[:-1]))
        if mode == Shuffle.INFILE:
            return np.concatenate([generator.permutation(file) for file in files])
        return np.concatenate([files[i] for i in generator.permutation(len(files))])


def shuffle_mode(shuffle: Any) -> Shuffle:
    if isinstance(shuffle, Shuffle):
        return shuffle
    return Shuffle.GLOBAL if check.flag("shuffle", shuffle) else Shuffle.FALSE


class Sampler:
    """The base of samplers. Subclass it with an `__iter__` that yields indices; `self.dataset_size` is set for it."""

    num_samples: int | None = None
    dataset_size = 0
    child_sampler: Sampler | None = None

    def __init__(self, num_samples: int | None = None) -> None:
        self.num_samples = check.optional_integer("num_samples", num_samples, 0) or None

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__}: pass it to a dataset, or define __iter__ in a subclass.")

    def add_child(self, sampler: Sampler) -> None:
        """Sample from the rows that `sampler` picks, not from the whole dataset."""
        self.child_sampler = as_sampler(sampler)

    def get_child(self) -> Sampler | None:
        """The sampler given to `add_child`."""
        return self.child_sampler

    def get_num_samples(self) -> int | None:
        """The limit on the number of rows, if there is one."""
        return self.num_samples

    def _shuffles(self) -> bool:
        """Whether it asks for a new order each epoch."""
        if isinstance(self, SubsetRandomSampler | WeightedRandomSampler):
            return True
        return getattr(self, "shuffle", False) not in (False, Shuffle.FALSE)

    def _is_users(self) -> bool:
        """Whether it, or its child, runs the user's code."""
        return type(self)._pick is Sampler._pick or (self.child_sampler is not None and self.child_sampler._is_users())

    def _pick(self, rows: Population) -> Iterable[Array]:
        """The indices, in chunks, so that a user's sampler may be endless."""
        self.dataset_size = rows.size
        indices = iter(self)
        while chunk := list(itertools.islice(indices, USER_CHUNK)):
            yield index_array(type(self).__name__, chunk)

    def _chunks(self, rows: Population) -> Iterator[Array]:
        inner = None
        if self.child_sampler is not None:
            inner = np.concatenate([np.arange(0), *self.child_sampler._chunks(rows)])
            labels = None if rows.labels is None else rows.labels[inner]
            rows = Population(len(inner), mix(rows.order, 0), mix(rows.shared, 0), labels, None, rows.fills)
        left = self.num_samples or None
        for chunk in self._pick(rows):
            chunk = chunk[:left]
            if (outside := chunk[(chunk < 0) | (chunk >= rows.size)]).size:
                raise DataError(f"{type(self).__name__}: index {outside[0]} is outside the {rows.size} rows.")
            yield chunk if inner is None else inner[chunk]
            if left is not None and not (left := left - len(chunk)):
                return

    def _count(self, rows: Population) -> int:
        if isinstance(self, Sized) and self.child_sampler is None:
            self.dataset_size = rows.size
            return min(len(self), self.num_samples or len(self))
        return sum(map(len, self._chunks(rows)))


def index_array(call: str, indices: Any) -> Array:
    array = np.array(indices)
    if array.size and (array.ndim != 1 or array.dtype.kind not in "iu"):
        raise TypeError(f"{call}: indices must be a flat list of ints, not {indices!r:.80}.")
    return array.astype(np.intp)


class SequentialSampler(Sampler):
    """Read the rows of a source in their stored order. Pass it to the source as `sampler`.

    It starts at row `start_index`, by default 0, and gives at most `num_samples` rows.

    >>> sampler = ds.SequentialSampler(start_index=1, num_samples=2)
    >>> [x.item() for (x,) in ds.NumpySlicesDataset([10, 11, 12, 13], ["x"], sampler=sampler)]
    [11, 12]
    """

    def __init__(self, start_index: int | None = None, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.start_index = check.optional_integer("start_index", start_index, 0) or 0

    def _pick(self, rows: Population) -> Iterable[Array]:
        if self.start_index >= max(rows.size, 1):
            raise DataError(f"SequentialSampler: start_index {self.start_index} is outside the {rows.size} rows.")
        return [np.arange(self.start_index, rows.size)]


class RandomSampler(Sampler):
    """Read the rows of a source in a new random order in each epoch. Pass it to the source as `sampler`.

    With `replacement`, each row is drawn independently, so some come twice and others not at all. `num_samples` limits
    the rows of an epoch, which never has more than the source. For a source of several files, `shuffle` can be
    `Shuffle.FILES` to mix only the order of the files, or `Shuffle.INFILE` to mix only within each.

    >>> data = ds.NumpySlicesDataset([10, 11, 12], ["x"], sampler=ds.RandomSampler())
    >>> sorted(x.item() for (x,) in data)
    [10, 11, 12]
    """

    def __init__(
        self, replacement: bool = False, num_samples: int | None = None, shuffle: Shuffle = Shuffle.GLOBAL
    ) -> None:
        super().__init__(num_samples)
        self.replacement = check.flag("replacement", replacement)
        self.shuffle = shuffle_mode(shuffle)

    def _pick(self, rows: Population) -> Iterable[Array]:
        if self.replacement and rows.size:
            return [rows.generator().integers(rows.size, size=rows.size)]
        return [rows.shuffled(self.shuffle, rows.order)]


class DistributedSampler(Sampler):
    """Read one of `num_shards` shares of a source, so that each process of a job trains on its own rows.

    The rows are dealt out like cards, and this process keeps share `shard_id`, counted from 0. With `shuffle`, the deal
    is new in each epoch, and every process agrees on it. A share that comes out short takes a row again from the start,
    so that all processes make the same number of steps. `num_samples` limits the rows of a share.

    With an `offset` of 0 or more, the deal starts at that share, and short shares stay short.

    >>> for shard_id in range(2):
    ...     sampler = ds.DistributedSampler(2, shard_id, shuffle=False)
    ...     print([x.item() for (x,) in ds.NumpySlicesDataset(np.arange(5), ["x"], sampler=sampler)])
    [0, 2, 4]
    [1, 3, 0]
    """

    def __init__(
        self, num_shards: int, shard_id: int, shuffle: bool = True, num_samples: int | None = None, offset: int = -1
    ) -> None:
        super().__init__(num_samples)
        self.num_shards = check.integer("num_shards", num_shards, 1)
        self.shard_id = check.integer("shard_id", shard_id, 0, num_shards - 1)
        self.shuffle = shuffle_mode(shuffle)
        self.offset = check.integer("offset", offset, -1, num_shards)

    def _pick(self, rows: Population) -> Iterable[Array]:
        order = rows.shuffled(self.shuffle, rows.shared)
        if self.offset == -1:
            places = self._deal(np.arange(-(-rows.size // self.num_shards) * self.num_shards))
            mine = order.take(places if rows.fills else places[places < rows.size], mode="wrap")
        else:
            mine = order[(self.shard_id - self.offset) % self.num_shards :: self.num_shards]
        return [rows.shuffled(self.shuffle, rows.order, mine)]  # the seed and the pass decide only this order

    def _deal(self, order: Array) -> Array:
        return order[self.shard_id :: self.num_shards]


class RangeShardSampler(DistributedSampler):
    """A shard is one run of rows, which is how MindSpore shards text files."""

    def _deal(self, order: Array) -> Array:
        return np.split(order, self.num_shards)[self.shard_id]


class SubsetSampler(Sampler):
    """The rows at `indices`, in that order."""

    def __init__(self, indices: Iterable[int], num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.indices = index_array(type(self).__name__, indices if isinstance(indices, np.ndarray) else list(indices))

    def _pick(self, rows: Population) -> Iterable[Array]:
        return [self.indices]


class SubsetRandomSampler(SubsetSampler):
    """Read only the rows at `indices`, in a new random order in each epoch. Pass it to a source as `sampler`.

    `num_samples` limits the rows of an epoch. An index outside the source is an error.

    >>> data = ds.NumpySlicesDataset([10, 11, 12, 13], ["x"], sampler=ds.SubsetRandomSampler([0, 3]))
    >>> sorted(x.item() for (x,) in data)
    [10, 13]
    """

    def _pick(self, rows: Population) -> Iterable[Array]:
        return [rows.generator().permutation(self.indices)]


class WeightedRandomSampler(Sampler):
    """Draw row i of a source with a chance in proportion to `weights[i]`, for example to balance rare classes.

    There is a weight for each row, not for each class, and they need not add up to 1. An epoch has `num_samples` draws:
    by default, and at most, as many as the source has rows. With `replacement=False` no row comes twice in an epoch.

    >>> sampler = ds.WeightedRandomSampler([0.0, 5.0, 0.0], num_samples=2)
    >>> [x.item() for (x,) in ds.NumpySlicesDataset([10, 11, 12], ["x"], sampler=sampler)]
    [11, 11]
    """

    def __init__(self, weights: Sequence[float], num_samples: int | None = None, replacement: bool = True) -> None:
        super().__init__(num_samples)
        self.weights = np.atleast_1d(np.array(weights, np.float64))
        self.replacement = check.flag("replacement", replacement)
        if self.weights.ndim != 1 or not ((self.weights >= 0).all() and 0 < self.weights.sum() < np.inf):
            raise ValueError("WeightedRandomSampler: weights must be a list of finite numbers >= 0, not all zero.")

    def _pick(self, rows: Population) -> Iterable[Array]:
        count, possible = min(self.num_samples or rows.size, rows.size), np.count_nonzero(self.weights)
        if len(self.weights) > rows.size:
            raise DataError(f"WeightedRandomSampler: there are {len(self.weights)} weights for {rows.size} rows.")
        if not self.replacement and count > possible:
            raise DataError(f"WeightedRandomSampler: cannot draw {count} different rows from {possible} with a weight.")
        chances = self.weights / self.weights.sum()
        return [rows.generator().choice(len(chances), count, self.replacement, chances)]


class PKSampler(Sampler):
    """`num_val` rows of every class, for a source with labels. A small class repeats its rows."""

    def __init__(
        self,
        num_val: int,
        num_class: int | None = None,
        shuffle: bool = False,
        class_column: str = "label",
        num_samples: int | None = None,
    ) -> None:
        super().__init__(num_samples)
        if num_class is not None or class_column != "label":
            raise NotImplementedError("PKSampler: it takes every class of the source's own labels.")
        self.num_val = check.integer("num_val", num_val, 1)
        self.shuffle = check.flag("shuffle", shuffle)

    def _pick(self, rows: Population) -> Iterable[Array]:
        if rows.labels is None:
            raise DataError("PKSampler: this source has no labels; it works with MNIST, CIFAR and image folders.")
        arrange: Any = rows.generator().permutation if self.shuffle else np.asarray
        classes = [np.flatnonzero(rows.labels == label) for label in np.unique(rows.labels)]
        return [arrange(np.concatenate([np.resize(arrange(members), self.num_val) for members in classes]))]


class IterSampler(Sampler):
    """Takes its indices from any iterable, which is iterated again each epoch."""

    def __init__(self, sampler: Iterable[int], num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        if not isinstance(sampler, Iterable) and not (isinstance(sampler, Sized) and hasattr(sampler, "__getitem__")):
            raise TypeError(f"sampler must be a Sampler or an iterable of indices, not {sampler!r}.")
        # A generator can be read only once.
        self.sampler = list(itertools.islice(sampler, self.num_samples)) if is_one_shot(sampler) else sampler

    def __iter__(self) -> Iterator[Any]:
        sampler: Any = self.sampler
        return iter(sampler) if isinstance(sampler, Iterable) else map(sampler.__getitem__, range(len(sampler)))

    def _count(self, rows: Population) -> int:
        if isinstance(self.sampler, Sized) and self.child_sampler is None:
            return min(len(self.sampler), self.num_samples or len(self.sampler))
        return super()._count(rows)


def is_one_shot(source: Any) -> bool:
    """True for a generator, a file or another built-in iterator; a user's iterator class may start again."""
    return isinstance(source, Iterator) and type(source).__module__ in ("builtins", "itertools", "_io")


def as_sampler(sampler: Any, num_samples: int | None = None) -> Sampler:
    if isinstance(sampler, Sampler):
        return sampler
    return IterSampler([sampler] if isinstance(sampler, int) else sampler, num_samples)


def choose_sampler(
    call: str,
    sampler: Any,
    num_samples: int | None,
    shuffle: bool | Shuffle | None,
    num_shards: int | None,
    shard_id: int | None,
    sharder: type[DistributedSampler] = DistributedSampler,
) -> Sampler:
    """The sampler that a source's arguments describe."""
    num_samples = check.optional_integer("num_samples", num_samples, 0)
    if sampler is not None:
        if shuffle is not None or num_shards is not None or shard_id is not None:
            raise DataError(f"{call}: a sampler decides the order, so leave out shuffle, num_shards and shard_id.")
        if num_samples and isinstance(sampler, Sampler):
            raise DataError(f"{call}: give num_samples to the sampler, not to the dataset.")
        return as_sampler(sampler, num_samples)
    mode: Any = shuffle_mode(True if shuffle is None else shuffle)
    if num_shards is None and shard_id is None:
        return RandomSampler(False, num_samples, mode)
    if num_shards is None or shard_id is None:
        raise DataError(f"{call}: num_shards and shard_id go together.")
    return sharder(num_shards, shard_id, mode, num_samples)
