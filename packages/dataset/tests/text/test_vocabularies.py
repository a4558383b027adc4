"""Vocabularies, and the offsets of tokens. The expected values are what MindSpore 2.10 gives."""

import sporo.dataset as ds
from sporo.dataset import text


def test_offsets_count_bytes():
    assert [part.tolist() for part in text.WhitespaceTokenizer(True)("é b")] == [["é", "b"], [0, 3], [2, 4]]


def test_vocabularies():
    data = ds.NumpySlicesDataset(["b", "c", "c", "a"], ["t"])
    built = text.Vocab.from_dataset(data, ["t"], special_tokens=["p"], special_first=False)
    assert built.vocab() == {"c": 0, "a": 1, "b": 2, "p": 3}
    assert text.Vocab.from_dataset(data, freq_range=(None, 1), top_k=1).vocab() == {"a": 0}
    assert (built.tokens_to_ids(["z", "a"]), built.ids_to_tokens([9, 0])) == ([-1, 1], ["", "c"])
