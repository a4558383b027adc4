"""Word vectors and SentencePiece. The expected values are MindSpore's, where a comment does not say otherwise."""

import pytest
import sentencepiece
from dataset_helpers import column, write

import sporo.dataset as ds
from sporo.dataset import text

SENTENCES = ["the cat sat on the mat", "the dog ate the hat", "a cat and a dog"]
STRING, INT = text.SPieceTokenizerOutType


@pytest.mark.parametrize("kind", [text.Vectors, text.GloVe, text.FastText])
@pytest.mark.parametrize("header", ["", "5 2\n"])
def test_vectors(kind, header):
    write("v.txt", f"{header}cat 1 2 \r\ndog\t3 4e0\n\ncat 5 6\nEmu 7 8\n.\xa0. -1 -2".encode("utf-16"))
    lookup = text.ToVectors(kind.from_file("v.txt"), [9, 9], True)
    assert lookup("cat").tolist() == [1, 2] and lookup("cat").dtype == "float32"
    assert lookup(["Dog", "emu", ".\xa0."]).tolist() == [[3, 4], [9, 9], [-1, -2]]
    assert lookup([["Emu"]]).tolist() == [[[7, 8]]]  # MindSpore drops the axes, and tries only the lower case
    assert text.ToVectors(kind.from_file("v.txt", 1))(["cat", "dog", "Cat"]).tolist() == [[1, 2], [0, 0], [0, 0]]


def test_runs_of_characters():
    write("c.txt", "2gram-#BEGIN#c 1 2\n3gram-cat 3 4\n4gram-cat#END# 8 0\n2gram-at 0 2\n1gram-c 9 9\n")
    lookup = text.ToVectors(text.CharNGram.from_file("c.txt"), [9, 9], True)
    assert lookup(["cat", "CAT", "z", "at"]).tolist() == [[3, 2], [3, 2], [9, 9], [0, 2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2\nb 1", "line 2: expected a word and 2 numbers"),
        ("a 1,5 2", "line 1: could not convert"),
        ("a 1e99", "too large"),
        ("3 1\na 1\nb 2", "has 2 vectors, but its first line says 3"),
        ("a,1,2", "line 1: expected a word and its numbers"),
        ("", "line 1"),
    ],
)
def test_bad_vectors(content, message):
    with pytest.raises(ValueError, match=message):
        text.GloVe.from_file(write("v.txt", content))


@pytest.mark.parametrize(
    ("kind", "size", "pieces", "ids"),
    [
        ("BPE", 24, ["▁the", "▁cat", "▁", "i", "s"], [6, 11, 12, 0, 23]),
        ("WORD", 10, ["▁the", "▁cat", "▁is"], [3, 5, 0]),
    ],
)
def test_sentencepiece(kind, size, pieces, ids):
    options = size, 0.9995, text.SentencePieceModel[kind], {}
    trained = text.SentencePieceVocab.from_file([write("s.txt", "\n".join(SENTENCES))], *options)
    built = ds.NumpySlicesDataset(SENTENCES, ["text"]).build_sentencepiece_vocab(["text"], *options)
    text.SentencePieceVocab.save_model(trained, ".", "m.model")
    assert sentencepiece.SentencePieceProcessor(model_file="m.model").encode("the cat is") == ids
    for mode in (trained, built, "m.model"):
        assert text.SentencePieceTokenizer(mode, STRING)("the cat is").tolist() == pieces
        data = ds.NumpySlicesDataset(["the cat is", ""], shuffle=False).map(text.SentencePieceTokenizer(mode, INT))
        assert column(data) == [ids, []] and data.output_types() == ["int32"]


def test_sentencepiece_options_and_errors():
    def train(size, **params):
        path = write("s.txt", "\n".join(SENTENCES))
        return text.SentencePieceVocab.from_file(path, size, 1.0, text.SentencePieceModel.WORD, params)

    assert text.SentencePieceTokenizer(train(10, unk_id="5"), INT)("emu").tolist() == [5]
    with pytest.raises(ValueError, match="too high"):
        train(5000)
    with pytest.raises(ValueError, match="colour"):
        train(10, colour="red")
    for data in (b"", b"not a model", train(10)._model[:50]):
        with pytest.raises(ValueError, match=r"m\.model is not a SentencePiece model"):
            text.SentencePieceTokenizer(write("m.model", data), INT)
