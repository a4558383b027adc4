"""Colour, region and file functions, against NumPy, Pillow and colorsys."""

import colorsys
import io
import os

import numpy as np
import pytest
from dataset_helpers import encoded, picture, rows, write
from PIL import Image, ImageEnhance, ImageOps

import sporo as ms
import sporo.dataset as ds
from sporo.dataset import transforms
from sporo.dataset import vision as v

RGB = picture()
GREY, UNIT = RGB[..., 0].copy(), (RGB / 255).astype(np.float32)
CORNERS = np.array([[0, 0], [29, 0], [29, 20], [0, 20]])
MATRIX = np.random.RandomState(0).randn(12, 12)
pil = Image.fromarray


def hue_turned(image, turn):
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3).tolist()]
    return np.array([colorsys.hsv_to_rgb((h + turn) % 1, s, value) for h, s, value in hsv], "f4").reshape(image.shape)


def filled(image, where, value):
    image = image.copy()
    image[where] = value
    return image


def five(x):
    return [x[:5, :6], x[:5, -6:], x[-5:, :6], x[-5:, -6:], x[8:13, 12:18]]


def shifted(x):
    return np.pad(x, ((2, 0), (3, 0), (0, 0)))[:21, :30]


# name: the transform, its input, the expected result, the difference allowed
CASES = {
    "brightness": (v.AdjustBrightness(1.4), RGB, ImageEnhance.Brightness(pil(RGB)).enhance(1.4), 1),
    "brightness_float": (v.AdjustBrightness(3), UNIT, UNIT * 3, 1e-6),
    "contrast": (v.AdjustContrast(0.6), RGB, ImageEnhance.Contrast(pil(RGB)).enhance(0.6), 1),
    "contrast_grey": (v.AdjustContrast(1.6), GREY, ImageEnhance.Contrast(pil(GREY)).enhance(1.6), 1),
    "saturation": (v.AdjustSaturation(1.7), RGB, ImageEnhance.Color(pil(RGB)).enhance(1.7), 1),
    "sharpness": (v.AdjustSharpness(2.5), RGB, ImageEnhance.Sharpness(pil(RGB)).enhance(2.5), 1),
    "hue_float": (v.AdjustHue(-0.3), UNIT, hue_turned(UNIT, -0.3), 1e-5),
    "hue": (v.AdjustHue(1 / 3), RGB, np.roll(RGB, 1, 2), 7),  # hue has 256 steps
    "gamma": (v.AdjustGamma(2), RGB, (RGB.astype(int) ** 2 // 255).astype("u1"), 1),
    "gamma_float": (v.AdjustGamma(0.5, 1.2), UNIT, np.minimum(1.2 * np.sqrt(UNIT), 1), 1e-6),
    "posterize": (v.Posterize(3), RGB, ImageOps.posterize(pil(RGB), 3), 0),
    "posterize_all": (v.Posterize(0), GREY, GREY * 0, 0),
    "solarize": (v.Solarize(100), RGB, ImageOps.solarize(pil(RGB), 100), 0),
    "solarize_range": (v.Solarize((50, 90)), GREY, pil(GREY).point(lambda x: 255 - x if 50 <= x <= 90 else x), 0),
    "may_sharpen": (v.RandomAdjustSharpness(2, 1), RGB, ImageEnhance.Sharpness(pil(RGB)).enhance(2), 1),
    "may_stretch": (v.RandomAutoContrast(5, None, 1), RGB, ImageOps.autocontrast(pil(RGB), 5), 1),
    "may_equalize": (v.RandomEqualize(1), np.uint8([[3, 4, 9, 50]]), np.uint8([[0, 85, 170, 255]]), 0),
    "may_invert": (v.RandomInvert(1), RGB, ~RGB, 0),
    "may_not_invert": (v.RandomInvert(0), RGB, RGB, 0),
    "to_bgra": (v.ConvertColor(v.ConvertMode.COLOR_RGB2BGRA), RGB, pil(RGB[..., ::-1]).convert("RGBA"), 0),
    "to_grey": (v.ConvertColor(v.ConvertMode.COLOR_BGR2GRAY), RGB, pil(RGB[..., ::-1]).convert("L"), 1),
    "from_grey": (v.ConvertColor(v.ConvertMode.COLOR_GRAY2RGB), GREY, np.dstack([GREY] * 3), 0),
    "affine_turn": (v.Affine(90, (0, 0), 1, 0), RGB[:, :21], np.rot90(RGB[:, :21], -1), 0),
    "affine_shift": (v.Affine(0, (3 / 30, 2 / 21), 1, (0, 0)), RGB, shifted(RGB), 0),
    "affine_shear": (v.Affine(0, (0, 0), 1, 45), np.eye(3, dtype="u1"), np.uint8([[0, 1, 0]] * 3), 0),
    "perspective": (v.Perspective(CORNERS.tolist(), np.add(CORNERS, (3, 2)).tolist()), RGB, shifted(RGB), 0),
    "no_distortion": (v.RandomPerspective(0, 1, v.Inter.NEAREST), RGB, RGB, 0),
    "erase": (v.Erase(2, 3, 4, 5, (1, 2, 3)), RGB, filled(RGB, np.s_[2:6, 3:8], (1, 2, 3)), 0),
    "erase_over_the_edge": (v.Erase(19, 25, 9, 9, 7), GREY, filled(GREY, np.s_[19:, 25:], 7), 0),
    "pad_to_size": (v.PadToSize((24, 35), None, 9), GREY, np.pad(GREY, ((1, 2), (2, 3)), constant_values=9), 0),
    "pad_at": (v.PadToSize(32, (4, 0), 0, v.Border.EDGE), GREY, np.pad(GREY, ((4, 7), (0, 2)), "edge"), 0),
    "resized_crop": (v.ResizedCrop(1, 2, 4, 8, 8, v.Inter.NEAREST), RGB, RGB[1:5, 2:10].repeat(2, 0), 0),
    "five": (v.FiveCrop((5, 6)), RGB, five(RGB), 0),
    "ten": (v.TenCrop((5, 6)), RGB, five(RGB) + five(RGB[:, ::-1]), 0),
    "ten_vertical": (v.TenCrop((5, 6), True), GREY, five(GREY) + five(GREY[::-1]), 0),
    "patches": (v.SlicePatches(2, 1, fill_value=9), GREY, np.split(np.vstack([GREY, GREY[:1] * 0 + 9]), 2), 0),
    "patches_drop": (
        v.SlicePatches(2, 2, v.SliceMode.DROP),
        RGB,
        [RGB[y : y + 10, x : x + 15] for y in (0, 10) for x in (0, 15)],
        0,
    ),
    "normalize_pad": (
        v.NormalizePad([1, 2, 3], [2, 2, 2]),
        RGB,
        np.dstack([(RGB - [1, 2, 3]) / 2, GREY * 0]).astype("f4"),
        0,
    ),
    "normalize_pad_chw": (v.NormalizePad([1], [2], "float16", False), GREY, np.float16([GREY / 2 - 0.5, GREY * 0]), 0),
    "linear": (
        v.LinearTransformation(MATRIX, np.full(12, 200, "u1")),
        RGB[:2, :2],
        (MATRIX.T @ (RGB[:2, :2].ravel() - 200.0)).reshape(2, 2, 3),
        1e-3,
    ),
}
ARRAYS_ONLY = (v.ConvertColor, v.NormalizePad, v.LinearTransformation)


def outcomes(transform, image, count=200):
    return np.array([x for (x,) in rows(ds.NumpySlicesDataset(np.array([image] * count)).map(transform))])


@pytest.mark.parametrize("name", CASES)
def test_matches_the_reference_alone_in_a_map_and_on_pil(name):
    transform, image, expected, tolerance = CASES[name]
    found, columns = np.array(transform(image)), len(expected) if isinstance(expected, list) else 1
    assert (found.shape, found.dtype) == (np.shape(expected), np.asarray(expected).dtype)
    np.testing.assert_allclose(found.astype(float), np.asarray(expected), atol=tolerance, rtol=0)
    data = ds.NumpySlicesDataset(np.array([image] * 12), ["x"]).map(transform, "x", [*"abcdefghij"[:columns]])
    np.testing.assert_array_equal(np.reshape(rows(data), (12, *found.shape)), [found] * 12)
    if image.dtype == np.uint8 and not isinstance(transform, ARRAYS_ONLY):
        result = transform(pil(image))
        assert isinstance(result[0] if columns > 1 else result, Image.Image)
        np.testing.assert_allclose(np.array(result).astype(float), np.asarray(expected), atol=tolerance, rtol=0)


@pytest.mark.parametrize("form", [np.asarray, pil])
def test_perspective_takes_each_start_point_to_its_end_point(form):
    start, end = [[10, 10], [50, 10], [50, 40], [10, 40]], [[5, 14], [44, 4], [55, 45], [18, 33]]
    image = np.zeros((50, 60), np.uint8)
    for mark, (x, y) in enumerate(start, 1):
        image[y - 2 : y + 3, x - 2 : x + 3] = mark
    found = np.asarray(v.Perspective(start, end, v.Inter.NEAREST)(form(image)))
    assert [found[y, x] for x, y in end] == [1, 2, 3, 4]


def test_random_perspective_moves_corners_inwards_within_its_scale():
    found = outcomes(v.RandomPerspective(0.4, 0.5, v.Inter.NEAREST), np.ones((41, 41), np.uint8))
    assert found[:, 9:32, 9:32].all()
    assert 70 < found.all((1, 2)).sum() < 130
    assert 0.58 < found[~found.all((1, 2))].mean() < 0.72  # each side comes in by a tenth on average


def test_lighting_adds_one_colour_along_imagenets_main_axis():
    found = outcomes(v.RandomLighting(0.2), np.full((2, 1, 3), 128, np.float32), 800)
    np.testing.assert_array_equal(found[:, 0], found[:, 1])
    np.testing.assert_allclose(found[:, 0, 0].std(0), 0.2 * 55.46 / np.sqrt(3), rtol=0.1)
    assert np.corrcoef(found[:, 0, 0].T).min() > 0.95


def test_random_resize_uses_each_interpolation():
    modes = v.Inter.NEAREST, v.Inter.BILINEAR, v.Inter.BICUBIC, v.Inter.AREA
    expected = {v.Resize(9, mode)(RGB).tobytes() for mode in modes}
    assert {x.tobytes() for x in outcomes(v.RandomResize(9), RGB, 60)} == expected


def test_trivial_augment_spans_the_wide_ranges():
    image = picture(40, 50)
    found = {x.tobytes() for x in outcomes(v.TrivialAugmentWide(2), image, 500)}
    right, up = filled(np.roll(image, 32, 1), np.s_[:, :32], 0), filled(np.roll(image, -32, 0), np.s_[8:], 0)
    assert {x.tobytes() for x in (image, ~image, image & 0xC0, right, up, v.Rotate(135)(image))} <= found


@pytest.mark.parametrize(
    ("transform", "chances"),
    [
        (
            v.UniformAugment([v.Rescale(2, 0), v.Rescale(1, 2), v.Rescale(9, 0)], 2),
            {1: 3, 2: 2, 3: 2, 9: 2, 4: 1, 18: 1, 27: 1},
        ),
        (
            v.RandomSelectSubpolicy([[(v.Rescale(2, 0), 1), (lambda x: x + 1, 0.5)], [(v.Rescale(9, 0), 0)]]),
            {1: 2, 2: 1, 3: 1},
        ),
    ],
)
def test_choices_have_their_probabilities(transform, chances):
    found = outcomes(transform, np.ones((1, 1), np.float32), 1200)
    assert set(found.ravel()) == set(chances)
    for value, weight in chances.items():
        assert (found == value).mean() == pytest.approx(weight / sum(chances.values()), abs=0.04)


def test_unique_keeps_the_order_of_first_use():
    values, places, counts = transforms.Unique()(np.array([["c", "a"], ["b", "c"]]))
    assert (values.tolist(), places.tolist(), counts.tolist()) == (["c", "a", "b"], [0, 1, 2, 0], [2, 1, 1])
    assert places.dtype == counts.dtype == np.int32
    assert transforms.not_random(abs) is v.not_random(abs) is abs


@pytest.mark.parametrize(("image", "channels"), [(RGB, 3), (GREY, 1), (pil(RGB), 3), (pil(GREY), 1), (RGB[None], 3)])
def test_size_and_channels(image, channels):
    assert (v.get_image_size(image), v.get_image_num_channels(image)) == ([21, 30], channels)


@pytest.mark.parametrize("image", [RGB, GREY, GREY[..., None]])
def test_written_images_read_back(image):
    v.write_png("a.png", ms.Tensor(image))
    v.write_jpeg("a.jpg", image, 90)
    np.testing.assert_array_equal(Image.open("a.png"), image.squeeze())
    np.testing.assert_array_equal(v.read_image("a.png"), np.atleast_3d(image), strict=True)
    np.testing.assert_array_equal(v.read_image("a.png", v.ImageReadMode.COLOR), Image.open("a.png").convert("RGB"))
    np.testing.assert_allclose(
        v.read_image("a.png", v.ImageReadMode.GRAYSCALE)[..., 0], Image.open("a.png").convert("L"), atol=1
    )
    assert v.read_file("a.jpg").tobytes() == encoded(image.squeeze(), "JPEG", quality=90)
    assert len(v.encode_png(image * 0, 0)) > 5 * len(v.encode_png(image * 0, 9))


@pytest.mark.parametrize("file_format", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_reading_in_colour_turns_a_photo_upright(orientation, file_format):
    exif = Image.Exif()
    exif[274] = orientation
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(RGB, exif=exif))))
    write("photo", encoded(RGB, file_format, exif=exif))
    np.testing.assert_array_equal(v.read_image("photo", v.ImageReadMode.COLOR), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: v.AdjustBrightness(-1), "brightness_factor"),
        (lambda: v.AdjustHue(0.6), "hue_factor"),
        (lambda: v.Affine(0, 0.1, 1, 0), "translate"),
        (lambda: v.Perspective([[0, 0], [1, 1], [2, 2], [0, 5]], CORNERS), "one line"),
        (lambda: v.ConvertColor(v.ConvertMode.COLOR_GRAY2RGB)(RGB), "1 channel"),
        (lambda: v.Erase(21, 0, 1, 1)(RGB), "outside"),
        (lambda: v.PadToSize(30, 1)(RGB), "does not fit"),
        (lambda: v.FiveCrop(22)(RGB), "cannot cut"),
        (lambda: v.SlicePatches(22)(RGB), "cannot cut"),
        (lambda: v.LinearTransformation(MATRIX, np.ones(12))(RGB), "12 values"),
        (lambda: v.UniformAugment([v.Invert()]), "num_ops"),
        (lambda: v.RandomSelectSubpolicy([[v.Invert()]]), "probability"),
        (lambda: v.read_image(write("cut.png", encoded(RGB)[:99])), "cut.png"),
        (lambda: v.read_file("absent"), "absent"),
        (lambda: v.write_png("new.png", UNIT), "uint8"),
        (lambda: v.write_file(".", GREY[0]), "regular file"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
    assert not os.path.exists("new.png")
