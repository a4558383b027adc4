"""Image transforms, against MindSpore's recorded results, NumPy and Pillow."""

import colorsys
import io
from pathlib import Path

import numpy as np
import pytest
from dataset_helpers import encoded, picture, rows
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from vision_cases import cases

import sporo.dataset as ds
from sporo.dataset import transforms, vision
from sporo.dataset.vision import py_transforms

CASES = cases(vision, picture())


def mapped(images, steps):
    return np.array([x for (x,) in rows(ds.NumpySlicesDataset(np.array(images), shuffle=False).map(steps))])


@pytest.mark.parametrize("name", CASES)
def test_matches_mindspore_alone_and_in_a_map(name):
    transform, image, tolerance = CASES[name]
    with np.load(Path(__file__).parents[1] / "fixtures/mindspore_vision.npz") as recorded:
        expected = recorded[name]
    found = np.asarray(transform(image))
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found.astype(float), expected, atol=tolerance, rtol=0)
    steps = [transform] if isinstance(image, np.ndarray) else [vision.ToPIL(), transform]
    np.testing.assert_array_equal(mapped([image] * 12, steps), [found] * 12)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.tuples(st.integers(1, 150), st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3, 4, 5])),
    st.sampled_from([np.uint8, np.float32]),
    st.sampled_from([np.float32, np.float16, np.int32]),
    st.booleans(),
)
def test_merged_steps_equal_the_steps_one_by_one(shape, dtype, cast, channels_first):
    images, means = np.random.RandomState(0).randint(0, 256, shape).astype(dtype), np.arange(shape[3])
    steps = [vision.Resize((11, 10)), vision.Rescale(0.3, 1), vision.Normalize(means, means + 1)]
    steps += [vision.HWC2CHW()] * channels_first + [transforms.TypeCast(cast)]
    expected = list(images)
    for step in steps:
        expected = [step(image) for image in expected]
    np.testing.assert_array_equal(mapped(images, steps), expected, strict=True)


def test_random_crops_and_flips_reach_every_outcome():
    image = np.arange(9, dtype=np.uint8).reshape(3, 3)
    found = mapped([image] * 200, [vision.RandomCrop(2), vision.RandomHorizontalFlip()])
    windows = [image[y : y + 2, x : x + 2][:, ::step] for y in (0, 1) for x in (0, 1) for step in (1, -1)]
    assert {crop.tobytes() for crop in found} == {window.tobytes() for window in windows}


def test_an_image_and_its_mask_get_the_same_draws():
    images = np.stack([picture()] * 20)
    data = ds.NumpySlicesDataset({"image": images, "mask": images[..., 0].astype(np.int64)})
    steps = [vision.RandomResizedCrop(9, interpolation=vision.Inter.NEAREST), vision.RandomHorizontalFlip()]
    found = rows(data.map(steps, ["image", "mask"]))
    assert all(np.array_equal(image[..., 0], mask) for image, mask in found)
    assert len({mask.tobytes() for _, mask in found}) > 15


@pytest.mark.parametrize("size", [150, 40, 12])
def test_decoding_small_for_a_crop_gives_the_same_picture(size):
    smooth = np.asarray(Image.fromarray(picture(4, 5)).resize((403, 301), Image.Resampling.BICUBIC))
    data = encoded(smooth, "JPEG", quality=95)
    whole = vision.Decode()(data)
    np.testing.assert_allclose(whole.astype(int), np.asarray(Image.open(io.BytesIO(data))), atol=1)
    for seed in range(5):
        ds.config.set_seed(seed)
        fused = vision.RandomCropDecodeResize(size)(data)
        ds.config.set_seed(seed)
        plain = vision.RandomResizedCrop(size)(whole)
        assert np.abs(fused.astype(int) - plain).mean() < 4


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("policy", [*map(vision.AutoAugment, vision.AutoAugmentPolicy), vision.RandAugment(3, 30)])
def test_policies_vary_the_image_and_keep_its_form(policy, channels):
    images = np.stack([picture()[..., :channels]] * 150)
    found = mapped(images, policy)
    assert (found.shape, found.dtype) == (images.shape, np.uint8)
    assert len({image.tobytes() for image in found}) > 20


def test_rand_augment_at_magnitude_zero_only_adjusts_the_histogram():
    image = picture()
    allowed = [image, vision.Equalize()(image), vision.AutoContrast()(image)]
    assert {x.tobytes() for x in mapped([image] * 150, vision.RandAugment(1, 0))} == {x.tobytes() for x in allowed}


@pytest.mark.parametrize(
    "mixer", [vision.MixUpBatch(), vision.MixUp(6, 1.0), *map(vision.CutMixBatch, vision.ImageBatchFormat)]
)
def test_mixed_labels_tell_the_share_of_each_image(mixer):
    images = np.arange(6, dtype=np.float32).reshape(6, 1, 1, 1) * np.ones((8, 8, 8), np.float32)
    mixed, labels = mixer(images, np.eye(6))
    np.testing.assert_allclose(mixed.mean((1, 2, 3)), labels @ np.arange(6), atol=1e-5)
    np.testing.assert_allclose(labels.sum(1), 1, atol=1e-6)
    assert not np.array_equal(mixed, images)


def test_erasing_hides_a_box_of_the_asked_area_in_a_copy():
    image = np.ones((3, 20, 20), np.float32)
    assert (vision.RandomErasing(1, (0.25, 0.25), (1, 1))(image) == 0).sum() == 3 * 100
    assert 3 * 4 <= (vision.CutOut(4, is_hwc=False)(image) == 0).sum() <= 3 * 16
    assert image.all()


def test_hsv_matches_colorsys_both_ways():
    rgb = picture(6, 6) // 64 / 3  # few levels, so that there are ties, greys and black
    hsv = np.array([[colorsys.rgb_to_hsv(*pixel) for pixel in row] for row in rgb])
    np.testing.assert_allclose(vision.RgbToHsv(is_hwc=True)(rgb), hsv, atol=1e-12)
    np.testing.assert_allclose(vision.HsvToRgb()(hsv.transpose(2, 0, 1)), rgb.transpose(2, 0, 1), atol=1e-12)


def test_the_old_python_transforms_use_pil_and_chw():
    steps = [py_transforms.Decode(), py_transforms.ToTensor(), py_transforms.Normalize([0, 0.5, 1], [0.5] * 3)]
    expected = ((picture() / 255 - [0, 0.5, 1]) / 0.5).transpose(2, 0, 1)
    np.testing.assert_allclose(transforms.Compose(steps)(encoded(picture())), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vision.Resize(4)(np.zeros(9, np.uint8)), "Decode it first"),
        (lambda: vision.Resize(0), "size"),
        (lambda: vision.RandomCrop(99)(picture()), "pad_if_needed"),
        (lambda: vision.Normalize([0], [0]), "std"),
        (lambda: mapped([picture()], [vision.ToTensor(), vision.Normalize([0] * 3, [1] * 3)]), "is_hwc=False"),
        (lambda: vision.Equalize()(np.ones((2, 2))), "uint8"),
        (lambda: vision.MixUpBatch()(np.ones((2, 2, 2, 3)), np.arange(2)), "OneHot"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
