"""Plain text and vocabularies, their encodings, and the patterns that name files."""

import gzip
import os

import pytest
from dataset_helpers import column, write

import sporo.dataset as ds
from sporo.dataset.text import Vocab


def lines_of(files, **options):
    return column(ds.TextFileDataset(files, shuffle=False, **options))


def test_text_files():
    write("a.txt", "one \r\n\r\n two".encode("utf-16"))
    write("b[1].txt", "\ufeff三\n\ufefffour\nfive\x1a")
    assert lines_of("*.txt") == ["one ", " two", "三", "four", "five"]
    assert lines_of("*.txt", num_shards=2, shard_id=1) == ["four", "five", "one "]
    assert column(ds.TextFileDataset("b[1].txt", shuffle=ds.Shuffle.FILES)) == ["三", "four", "five"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "utf-16-be", "gb18030"])
def test_a_named_encoding_is_used(encoding):
    assert lines_of(write("a", "é\n猫\n".encode(encoding)), encoding=encoding) == ["é", "猫"]


@pytest.mark.parametrize("read", [lines_of, Vocab.from_file, ds.CSVDataset])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"".join(b"w%d\r\n" % i for i in range(5000)) + b"\xe9t\xe9\n", "line 5001.*not UTF-8.*encoding="),
        ("one\ntwo\n".encode("utf-16")[:-1], "line 2.*not UTF-16"),
        ("one\n".encode("utf-16-le"), "line 1.*encoding='utf-16-le'"),
        ("oné\n".encode("utf-16-be"), "line 1.*encoding='utf-16-be'"),
        (b"one\ntwo\0\n", "line 2.*NUL[^=]*$"),
        (gzip.compress(b"one\n", mtime=0), "gzipped"),
    ],
    ids=["cp1252", "cut", "utf-16-le", "utf-16-be", "nul", "gzip"],
)
def test_no_encoding_is_guessed(read, content, message):
    with pytest.raises(RuntimeError, match=f"words.*{message}"):
        read(write("words", content))


def test_a_file_that_changes_under_a_dataset_is_named():
    data = ds.TextFileDataset(write("a.txt", "one\ntwo\n"))
    write("a.txt", "zero\none\ntwo\n")
    with pytest.raises(RuntimeError, match="a.txt has changed"):
        column(data)


def test_two_stars_match_at_any_depth_through_links():
    for name in ("set/a", "set/x/b", "set/x/y/c", "store/d"):
        write(f"{name}.txt", name[-1])
    os.symlink("../store", "set/z")
    os.symlink("..", "set/x/up")
    assert lines_of("set/**/*.txt") == ["a", "b", "c", "d"]
    os.symlink("gone.txt", "set/e.txt")
    with pytest.raises(RuntimeError, match="e.txt is a link"):
        lines_of("set/*.txt")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"], ids=ascii)
@pytest.mark.parametrize("odd", ["\u2028", "\x85", "\x0c", "\x1c", "\u3000", " ", "", "\ufeff", "a b"], ids=ascii)
def test_an_odd_line_shifts_no_id(odd, ending):
    vocab = Vocab.from_file(
        write("v", ending.join(["[PAD]", odd, "cat", "dog", "", "  ", ""])), "", None, ["<s>"], False
    )
    assert (vocab.tokens_to_ids(["cat", "dog", "<s>"]), len(vocab.vocab())) == ([2, 3, 4], 5)


def test_a_space_can_be_the_last_word_but_a_file_needs_one():
    assert Vocab.from_file(write("v", "a\n \n")).vocab() == {"a": 0, " ": 1}
    with pytest.raises(RuntimeError, match="no words"):
        Vocab.from_file(write("v", "\n"))


def test_words_with_counts():
    assert Vocab.from_file(write("v", "\ufeffa,1\r\n,,7\r\nb ,2\nc,3"), ",", 3).vocab() == {"a": 0, ",": 1, "b": 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [("a\nb\rc\nd\n", "line 2.*carriage return"), ("a\nb\na", "line 3.*line 1"), ("a\n\nb\n\nc", "line 4.*line 2")],
)
def test_a_vocabulary_whose_ids_are_in_doubt_is_refused(content, message):
    with pytest.raises(RuntimeError, match=rf"v\.txt, {message}"):
        Vocab.from_file(write("v.txt", content))
