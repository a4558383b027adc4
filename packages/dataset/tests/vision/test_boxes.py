"""Boxes must go on enclosing the pixels that were painted inside them."""

import numpy as np
import pytest
from dataset_helpers import picture, rows
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import sporo.dataset as ds
from sporo.dataset import vision as v

NEAREST = v.Inter.NEAREST
# Each transform, and how many pixels an edge may be off. All resizing enlarges, so no painted pixel is lost.
CASES = [
    (v.RandomHorizontalFlipWithBBox(), 0),
    (v.RandomVerticalFlipWithBBox(), 0),
    (v.RandomCropWithBBox((7, 5), (1, 2, 3, 0)), 0),
    (v.RandomCropWithBBox((15, 9), pad_if_needed=True), 0),
    (v.ResizeWithBBox((24, 48), NEAREST), 0),
    (v.RandomResizeWithBBox(48), 1),
    (v.RandomResizedCropWithBBox((30, 40), interpolation=NEAREST), 1),
]


@pytest.mark.parametrize(("transform", "tolerance"), CASES, ids=lambda case: type(case).__name__)
@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 10), st.integers(0, 7), st.integers(2, 6), st.integers(2, 5))
def test_a_box_follows_its_pixels(transform, tolerance, x, y, width, height):
    image = np.zeros((12, 16), np.uint8)
    image[y : y + height, x : x + width] = 255
    boxes = np.float32([[x, y, width, height, 42]])
    data = ds.NumpySlicesDataset({"image": np.array([image] * 8), "bbox": np.array([boxes] * 8)})
    for painted, found in rows(data.map(transform, ["image", "bbox"])):
        ys, xs = np.nonzero(painted > 127)
        expected = [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1, 42]] if xs.size else np.empty((0, 5))
        assert found.dtype == np.float32
        found[:, 2:4] += found[:, :2]
        np.testing.assert_allclose(found, expected, atol=tolerance + 1e-4)


@pytest.mark.parametrize("form", [np.asarray, Image.fromarray])
def test_augmenting_changes_only_the_inside_of_boxes(form):
    image, boxes = picture(), np.float32([[2, 3, 4, 5], [20, 0, 10, 2]])
    expected = image.copy()
    expected[3:8, 2:6], expected[:2, 20:] = image[3, 2], image[0, 20]
    found, same = v.BoundingBoxAugment(v.Crop((0, 0), 1), 1)(form(image), boxes)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(same, boxes)
    np.testing.assert_array_equal(v.BoundingBoxAugment(v.Invert(), 0)(form(image), boxes)[0], picture())


def test_no_boxes_whole_numbers_and_a_slight_overhang_are_taken():
    flip, boxes = v.RandomHorizontalFlipWithBBox(1), np.array([[20, 0, 11, 4]])
    assert flip(picture(), [])[1].shape == (0, 4)
    assert flip(picture(), boxes)[1].tolist() == [[0, 0, 10, 4]]
    assert boxes.tolist() == [[20, 0, 11, 4]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [([], "two columns"), ([[1, 2, 3, 4]], "shape"), ([[[20, 5, 28, 9]]], "x, y, width"), ([[[np.nan] * 4]], "nan")],
)
def test_mistakes_are_named(columns, message):
    with pytest.raises(ValueError, match=message):
        v.ResizeWithBBox(4)(picture(), *columns)


def labelled():
    boxes, labels = np.float32([[0, 0, 2, 2], [28, 19, 2, 2]]), np.uint32([[5], [6]])
    return ds.GeneratorDataset([(picture(), boxes, labels)] * 40, ["image", "bbox", "label"])


def test_labels_go_with_their_boxes():
    steps = [v.RandomCropWithBBox((21, 28)), v.RandomVerticalFlipWithBBox(0)]
    found = {
        (*boxes[:, 1], *labels[:, 0]) for _, boxes, labels in rows(labelled().map(steps, ["image", "bbox", "label"]))
    }
    assert found == {(0, 5), (0, 19, 5, 6), (19, 6)}


@pytest.mark.parametrize("wrap", [lambda step: step, lambda step: ds.transforms.RandomApply([step])])
def test_labels_that_a_crop_would_leave_out_of_step_are_named(wrap):
    with pytest.raises(RuntimeError, match=r"\['label'\].*input_columns"):
        rows(labelled().map(wrap(v.RandomCropWithBBox(9)), ["image", "bbox"]))
