"""The fine-tuning examples. The tests with real weights need the Hugging Face hub, and are slow."""

import csv
import gzip
import importlib
import itertools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from exchange_tools import assert_same, compiled_graph_cell, onnxruntime_of
from PIL import Image

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def read(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXAMPLES)

    def pairs_in(data, **options):
        (tmp_path / "texts.csv").write_bytes(data)
        return importlib.import_module("finetune_bert").read_labelled(tmp_path / "texts.csv", **options)

    return pairs_in


@pytest.mark.parametrize(
    "data",
    [
        'text,label\n"Café, ""good""",yes\n=1+1,007\n'.encode(),
        '\ufeff Label ;id;TEXT\r\nyes;1;"Café, ""good"""\r\n\r\n;;\r\n007;2;=1+1'.encode(),
        'Reviews, May\n\ntext\tlabel\t\n"Café,\n""good"""\tyes\t\ntext\tlabel\n=1+1\t007\n'.encode("utf-16"),
        'text, label\r"Café, ""good""", "yes"\r=1+1, 007 \r'.encode(),
    ],
)
def test_a_csv_file_reads_the_same_however_it_was_saved(read, data):
    assert read(data) == [('Café, "good"', "yes"), ("=1+1", "007")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"review,stars\ngood,5\n", "no header with the columns"),
        (b"text,label\ngood,yes\nbad, really,no\n", "line 3: there are more cells"),
        (b"text,label\ngood,\n", "line 2: the label is empty"),
        (b'text,label\n"good,yes\nbad,no\n', "line 3: .*check the quotes"),
        (b"text,label,label\n", "twice"),
        (b"text,label\ncaf\xe9,yes\n", "give --encoding"),
    ],
)
def test_a_bad_csv_file_is_refused_with_its_line(read, data, message):
    with pytest.raises(ValueError, match=f"texts.csv.*{message}"):
        read(data)


def test_spellings_of_one_label_are_one_class(read):
    assert [label for _, label in read(b"text,label\na,Yes.\nb,yes\nc,yes\nd,no\n")] == ["yes", "yes", "yes", "no"]


def test_other_columns_and_encodings_can_be_named(read):
    options = {"text_column": "Review", "label_column": "stars", "encoding": "cp1252"}
    assert read(b"review,stars\ncaf\xe9,5\n", **options) == [("café", "5")]


def fetched(name, *files):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return Path(hub.snapshot_download(name, allow_patterns=list(files)))
    except OSError as error:
        pytest.skip(f"cannot fetch {name}: {error}")


def fine_tuned(example, *arguments):
    """The difference from the original, and the accuracy."""
    output = subprocess.check_output(
        [sys.executable, "-W", "error::UserWarning", EXAMPLES / example, *arguments], text=True
    )
    return [float(re.search(pattern, output)[1]) for pattern in (r"Largest difference .*: (\S+)", r"accuracy: (.*)%")]


@pytest.mark.slow
def test_resnet18_matches_the_original_and_learns_digits(tmp_path):
    fetched("timm/resnet18.a1_in1k", "model.safetensors")
    images, labels = (
        gzip.decompress((EXAMPLES / f"data/t10k-{n}-ubyte.gz").read_bytes()) for n in ("images-idx3", "labels-idx1")
    )
    images, labels = (
        np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28),
        np.frombuffer(labels, np.uint8, offset=8),
    )
    for label in (0, 1, 4):
        (tmp_path / f"images/{label}").mkdir(parents=True)
        for number, image in enumerate(images[labels == label][:70]):
            Image.fromarray(image).save(tmp_path / f"images/{label}/{number}.png")
    options = ["--size", "64", "--batch-size", "16", "--export", tmp_path / "tuned.onnx"]
    difference, accuracy = fine_tuned("finetune_resnet18.py", tmp_path / "images", *options)
    assert difference < 1e-3
    assert accuracy >= 90
    assert onnxruntime_of(tmp_path / "tuned.onnx")([np.zeros((5, 3, 64, 64), np.float32)])[0].shape == (5, 3)


@pytest.mark.slow
def test_minilm_matches_the_original_and_learns_opinions(tmp_path):
    pytest.importorskip("tokenizers")
    folder = fetched("sentence-transformers/all-MiniLM-L6-v2", "config.json", "model.safetensors", "tokenizer.json")
    things = ["The film", "Our hotel room", "This phone", "The soup", "His new book", "The service", "That concert"]
    words = {
        "good": "great superb lovely wonderful excellent delightful",
        "bad": "awful dull terrible poor horrible dreadful",
    }
    with (tmp_path / "texts.csv").open("w", newline="") as file:
        rows = itertools.product(things, ["was", "is, frankly,"], words)
        texts = [(f"{thing} {verb} {word}.", label) for thing, verb, label in rows for word in words[label].split()]
        csv.writer(file).writerows([("text", "label"), *texts])
    options = ["--model", folder, "--export", tmp_path / "tuned.onnx"]
    difference, accuracy = fine_tuned("finetune_bert.py", tmp_path / "texts.csv", *options)
    assert difference < 1e-3
    assert accuracy >= 95
    assert onnxruntime_of(tmp_path / "tuned.onnx")([np.ones((5, 7), np.int64)] * 2)[0].shape == (5, 2)


@pytest.mark.slow
def test_minilm_from_onnx_compiles_and_matches_onnxruntime():
    path = fetched("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx") / "onnx/model.onnx"
    ours, theirs = compiled_graph_cell(path), onnxruntime_of(path.resolve())
    for batch, length in ((1, 5), (3, 40)):
        ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
        arrays = [ids, (np.arange(length) < length - 9 * np.arange(batch)[:, None]).astype(np.int64), ids * 0]
        assert_same(ours(arrays), theirs(arrays), 1e-4)
