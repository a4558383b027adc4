"""General and text transforms. The expected values are what MindSpore 2.10 gives."""

import re

import numpy as np
import pytest
from dataset_helpers import column

import sporo as ms
import sporo.dataset as ds
from sporo.dataset import text, transforms

VOCAB = text.Vocab.from_list(["a", "猫"], ["<unk>"])
CASES = [
    (transforms.TypeCast(ms.int32), [1.7, -1.7], np.int32([1, -1])),
    (transforms.OneHot(3), np.uint32([1]), np.uint32([0, 1, 0])),
    (transforms.OneHot(3), [[1], [2]], [[0, 1, 0], [0, 0, 1]]),
    (transforms.OneHot(2, 0.5), 1, [0.25, 0.75]),
    (transforms.PadEnd([3]), ["a"], ["a", "", ""]),
    (transforms.PadEnd([2], "<pad>"), ["a"], ["a", "<pad>"]),
    (transforms.PadEnd([None, 1], 9), [[1, 2], [3, 4]], [[1], [3]]),
    (transforms.Fill(3), [1, 2], [3, 3]),
    (transforms.Mask(transforms.Relational.GE, 2), [1, 2], [False, True]),
    (transforms.Concatenate(0, np.array([0]), np.array([9])), [1], [0, 1, 9]),
    (transforms.Slice(0, [1]), [[1, 2], [3, 4]], [[2]]),
    (transforms.Compose([lambda x: x + 1, transforms.OneHot(2)]), 0, [0, 1]),
    (transforms.RandomApply([np.negative], 1), 2, -2),
    (transforms.RandomApply([np.negative], 0), 2, 2),
    (text.WhitespaceTokenizer(), " a\u3000猫\t", ["a", "猫"]),
    (text.WhitespaceTokenizer(), "", [""]),
    (text.UnicodeCharTokenizer(), "a猫", ["a", "猫"]),
    (text.PythonTokenizer(str.split), "a b", ["a", "b"]),
    (text.AddToken("<s>"), [["b"], ["c"]], [["<s>", "b"], ["<s>", "c"]]),
    (text.AddToken("e", begin=False), ["b"], ["b", "e"]),
    (text.Truncate(1), [[1, 2], [3, 4]], [[1], [3]]),
    (text.ToNumber(ms.float32), ["1.5"], np.float32([1.5])),
    (text.Lookup(VOCAB, "<unk>"), ["猫", "z"], np.int32([2, 0])),
]


@pytest.mark.parametrize(("transform", "value", "expected"), CASES, ids=lambda item: type(item).__name__)
def test_alone_and_in_a_map(transform, value, expected):
    np.testing.assert_array_equal(transform(value), expected, strict=True)
    data = ds.NumpySlicesDataset([value] * 20).map(transform)
    assert column(data) == [np.asarray(expected).tolist()] * 20


def test_random_containers_use_every_choice():
    steps = [lambda x: x + 1, lambda x: x * 10]
    zeros = ds.NumpySlicesDataset([1] * 40)
    assert set(column(zeros.map(transforms.RandomChoice(steps)))) == {2, 10}
    assert set(column(zeros.map(transforms.RandomOrder(steps)))) == {20, 11}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: transforms.OneHot(3)(3), "label 3"),
        (lambda: column(ds.NumpySlicesDataset([0] * 50 + [-1]).map(transforms.OneHot(3))), "label -1"),
        (lambda: transforms.TypeCast(ms.int32)("1"), "ToNumber"),
        (lambda: transforms.PadEnd([2])(np.ones((1, 1))), r"\(1, 1\)"),
        (lambda: text.Lookup(VOCAB)("z"), "'z'.*unknown_token"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("kind", "fitting", "beyond"),
    [
        (np.int32, [-(2**31), 2**31 - 1], [2**31, -(2**31) - 1]),
        (np.uint8, [-0.9, 255.9], [256.0, -1.0, np.nan, np.inf]),
        (np.int64, [-(2.0**63), 2.0**62], [2.0**63]),
        (np.float16, [65504.0, -np.inf, np.nan], [70000.0, -70000]),
    ],
)
def test_type_cast_refuses_what_the_type_cannot_hold(kind, fitting, beyond):
    np.testing.assert_array_equal(transforms.TypeCast(kind)(np.array(fitting)), np.array(fitting).astype(kind))
    for value in beyond:
        with pytest.raises(ValueError, match=re.escape(f"{np.dtype(kind)} cannot hold the value {value}")):
            transforms.TypeCast(kind)(np.array([1, value]))


def test_a_cast_of_images_is_judged_by_the_values_that_they_have():
    def doubled(value):
        data = ds.NumpySlicesDataset(np.full((2, 1, 1, 1), value, np.uint8), "x")
        return [x.item() for (x,) in data.map([ds.vision.Rescale(2, 0), transforms.TypeCast(np.uint8)])]

    assert doubled(127) == [254, 254]
    with pytest.raises(RuntimeError, match="cannot hold the value 256"):
        doubled(128)
