"""The public data sets, against what MindSpore reads from the same files, and with those files damaged."""

import gzip
import json
import random
from pathlib import Path

import named_cases as cases
import numpy as np
import pytest
from dataset_helpers import column, rows, values, write
from scipy.io import savemat

import sporo.dataset as ds
from sporo.dataset._sources.named.matlab import read_matlab

EXPECTED = json.loads((Path(__file__).parents[1] / "fixtures/mindspore_named.json").read_text(encoding="utf-8"))
UNORDERED = ("YesNo", "GTZAN")  # MindSpore takes these in the order of the file system


def read(name, **options):
    return cases.source(ds, name, cases.LAYOUTS[name][1][0] | options)


@pytest.mark.parametrize("call", cases.CALLS)
def test_as_mindspore(call):
    name, options = cases.CALLS[call]
    cases.lay_out(name)
    arrange = sorted if name in UNORDERED else list
    assert arrange(cases.summary(cases.source(ds, name, options))) == arrange(EXPECTED[call])


@pytest.mark.parametrize(
    "name", [name for name, (files, _) in cases.LAYOUTS.items() if str in map(type, files.values())]
)
def test_text_as_windows_saves_it(name):
    cases.lay_out(name)
    expected = cases.summary(read(name))
    for path, data in cases.LAYOUTS[name][0].items():
        if isinstance(data, str):
            write(Path(name, path), data.replace("\n", "\r\n").encode("utf-16"))
    assert cases.summary(read(name)) == expected


@pytest.mark.parametrize("name", cases.LAYOUTS)
def test_a_damaged_or_missing_file_never_gives_another_kind_of_error(name):
    generator, files = random.Random(name), cases.LAYOUTS[name][0]
    Path(name).mkdir()
    with pytest.raises(ValueError, match=name):
        read(name)
    cases.lay_out(name)
    for path in generator.choices([Path(name, each) for each in files], k=4):
        whole = path.read_bytes()
        at = generator.randrange(min(len(whole), 200))
        for data in (whole[:at], whole[:at] + generator.randbytes(1) + whole[at + 1 :]):
            path.write_bytes(data)
            try:
                rows(read(name))
            except ValueError as error:
                assert name in str(error) and "failed with" not in str(error)
        path.write_bytes(whole)


@pytest.mark.parametrize(
    ("name", "path", "data", "message"),
    [
        ("AGNews", "test.csv", '1,a,b\n2,"c,d\n3,e,f', "test.csv, line 2: this is no CSV row"),
        ("AGNews", "test.csv", "1,a,b\nx,c,d", "line 2: expected .* a whole number first"),
        ("AGNews", "test.csv", "1;a;b", "line 1: expected .* commas"),
        ("AGNews", "test.csv", "NA,a,b", "line 1: expected"),
        ("AGNews", "test.csv", "", "test.csv is empty"),
        ("SST2", "train.tsv", "a\t1", "line 1: expected the header"),
        ("SST2", "train.tsv", "sentence\tlabel\na\tgood", "line 2: the label must be 0 or 1"),
        ("CoNLL2000", "test.txt", "a B C\n\nd E F\ng H", "line 4: expected 3 fields"),
        ("Multi30k", "training/train.de", "a", "has 2 lines, but .* has 1"),
        ("SQuAD", "dev-v2.0.json", '{"data": [{}]}', "'paragraphs' is missing"),
        ("STL10", "test_y.bin", b"\1\13", "has the label 11"),
        ("STL10", "test_y.bin", b"\1", "1 labels, which do not fit"),
        ("SVHN", "test_32x32.mat", b"MATLAB", "is damaged"),
        ("USPS", "usps", "1 257:0.5", "line 1: expected a place"),
        ("CelebA", "list_attr_celeba.txt", "3\nBald\n1.jpg 1", "lists 1 images, but its first line says '3'"),
        ("CelebA", "list_attr_celeba.txt", "1\nBald\n1.jpg 0", "line 3: an attribute must be 1 or -1"),
        ("Food101", "meta/test.txt", "../a", "not a file inside"),
        ("SBU", "SBU_captioned_photo_dataset_captions.txt", "a", "3 addresses, but 1 captions"),
        ("LJSpeech", "wavs/LJ1.wav", cases.media("a.wav")["a.wav"][:-2], r"LJ1\.wav.*says 6 samples, but it holds 5"),
        ("YesNo", "copy.wav", "", "is not named as"),
    ],
    ids=range(20),
)
def test_errors(name, path, data, message):
    cases.lay_out(name)
    write(Path(name, path), data)
    with pytest.raises(ValueError, match=message):
        rows(read(name))


def test_a_header_is_not_a_row():
    write("test.csv", 'Class Index,Title,Description\n3,a,"b\r\nc"\n,,\n')
    assert values(ds.AGNewsDataset(".", "test")) == [["3", "a", "b\nc"]]


def test_the_two_parts_of_qmnists_test():
    write("qmnist-test-images-idx3-ubyte.gz", gzip.compress(cases.idx(np.zeros((10002, 1, 1), np.uint8))))
    write("qmnist-test-labels-idx2-int", cases.idx(np.arange(10002, dtype=">i4").repeat(8).reshape(-1, 8), 12))
    assert len(ds.QMnistDataset(".", "test10k")) == 10000
    assert column(ds.QMnistDataset(".", "test50k", shuffle=False).project("label")) == [10000, 10001]


def test_samplers_and_usages():
    cases.lay_out("IMDB")
    assert column(ds.IMDBDataset("IMDB", sampler=ds.PKSampler(3)).project("label")) == [0, 0, 0, 1, 1, 1]
    with pytest.raises(ValueError, match=r"IMDBDataset.*usage.*'valid'"):
        ds.IMDBDataset("IMDB", "valid")


@pytest.mark.parametrize("compressed", [False, True])
def test_matlab_files_whole_and_damaged(compressed):
    arrays = {
        "a": np.array([[7]], np.uint8),
        "long_name": np.arange(-6.0, 6).reshape(2, 3, 2),
        "b": np.ones((1, 3), "u2"),
    }
    savemat("a.mat", {"text": "x", "cells": {"k": 1}, "z": 1j, **arrays}, do_compression=compressed)
    for found, expected in zip(read_matlab("a.mat", *arrays), arrays.values(), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    with pytest.raises(ValueError, match="no array of numbers named 'z'"):
        read_matlab("a.mat", "z")
    savemat("a.mat", {"a": arrays["a"]}, do_compression=compressed)
    whole = Path("a.mat").read_bytes()
    for at in range(120, len(whole)):
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :]):
            try:
                assert read_matlab(write("a.mat", data), "a")[0].shape == (1, 1)
            except ValueError as error:
                assert "a.mat" in str(error)
