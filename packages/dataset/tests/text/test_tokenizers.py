"""Tokenizers and other text transforms, against results worked out from their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sporo.dataset import text

VOCAB = text.Vocab.from_list(["un", "u", "##aff", "##a", "##able", "[CLS]", "中", ",", "hello", "é", "##é"])
CASES = [
    (text.Ngram([2, 6, 1], ("_", 3), ("$", 1), "-"), ["a"], ["_-a", "a-$", "", "a"]),
    (text.SlidingWindow(2), [1, 2, 3], [[1, 2], [2, 3]]),
    (text.SlidingWindow(4, -1), ["a"], []),
    (text.WordpieceTokenizer(VOCAB), ["unaffable", "unx", "u"], ["un", "##aff", "##able", "[UNK]", "u"]),
    (text.WordpieceTokenizer(VOCAB, "##", 3, ""), ["éé", "ua"], ["éé", "u", "##a"]),
    (text.WordpieceTokenizer(VOCAB, with_offsets=True), "ééa", (["é", "##é", "##a"], [0, 2, 4], [2, 4, 5])),
    (text.BasicTokenizer(), "Hé, [CLS]中文 a$b€c\x01d—", ["Hé", ",", "[CLS]", "中", "文", "a", "$", "b€c", "d", "—"]),
    (text.BasicTokenizer(True, True), "Éß  [unused12][Cls]", ["ess", "  ", "[unused12]", "[", "cls", "]"]),
    (text.BasicTokenizer(False, False, text.NormalizeForm.NFKC, False), "ﬁ[CLS]", ["fi", "[", "CLS", "]"]),
    (text.BasicTokenizer(), "", [""]),
    (
        text.BertTokenizer(VOCAB, lower_case=True),
        "[CLS] Héllo, UNA x中",
        ["[CLS]", "hello", ",", "un", "##a", "[UNK]", "中"],
    ),
    (text.BertTokenizer(VOCAB, with_offsets=True), "中 una", (["中", "un", "##a"], [0, 4, 6], [3, 6, 7])),
    (text.RegexTokenizer("[ ,]", ",", True), "a  é,c", (["a", "é", ",", "c"], [0, 3, 5, 6], [1, 5, 6, 7])),
    (text.RegexReplace("(a)(?P<x>b)", r"${x}$1\$\\", False), ["abab"], ["ba$\\ab"]),
    (text.RegexReplace(r"\s+", "_"), "a b  c", "a_b_c"),
    (text.CaseFold(), [["Aß①ﬁ\xadx"]], [["ass1fix"]]),
    (text.NormalizeUTF8(text.NormalizeForm.NFD), ["é"], ["e\u0301"]),
    (text.NormalizeUTF8(), ["e\u0301²"], ["é2"]),
    (text.to_bytes, np.array(["é"]), [b"\xc3\xa9"]),
    (lambda array: text.to_str(array, "latin1"), np.array([b"\xe9"]), ["é"]),
]


@pytest.mark.parametrize(("transform", "value", "expected"), CASES)
def test_text_transform(transform, value, expected):
    found = transform(value)
    assert (tuple(part.tolist() for part in found) if isinstance(found, tuple) else found.tolist()) == expected


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 8), st.integers(0, 8), st.integers(0, 12))
def test_a_pair_is_cut_one_item_at_a_time(a, b, limit):
    first, second = list(range(a)), list(range(b))
    found = text.TruncateSequencePair(limit)(first, second)
    while len(first) + len(second) > limit:
        (first if len(first) > len(second) else second).pop()
    assert [part.tolist() for part in found] == [first, second]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: text.RegexTokenizer(r"\p{Han}"), "Python's re"),
        (lambda: text.RegexTokenizer("[[:alpha:]]"), "ICU"),
        (lambda: text.RegexReplace("a", "$1"), "no group"),
        (lambda: text.Ngram(2)("one string"), "sequence"),
        (lambda: text.BasicTokenizer()(["a", "b"]), "one string"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
