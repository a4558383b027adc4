"""Images as cameras and editors save them: turned by EXIF, with palettes, in CMYK, deep grey, and behind links."""

import io
import json
import os
import struct

import numpy as np
import pytest
from dataset_helpers import encoded, picture, rows, values, write
from PIL import Image, ImageOps

import sporo.dataset as ds
from sporo.dataset import vision as v

PHOTO = picture(6, 8)
RED, BLUE = (255, 0, 0), (0, 0, 255)


def tagged(image, orientation, file_format="PNG", endian="<", **options):
    exif = Image.Exif()
    exif[271], exif[274], exif.endian = "A camera", orientation, endian
    return encoded(image, file_format, exif=exif, **options)


def applied(transform, image):
    ds.config.set_seed(0)
    return transform(image)


def shown(pixels, orientation):
    """What Pillow makes of these stored pixels."""
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(tagged(pixels, orientation)))))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("file_format", "mode", "options"),
    [
        ("JPEG", "RGB", {"endian": ">"}),
        ("JPEG", "L", {"progressive": True}),
        ("JPEG", "CMYK", {}),
        ("PNG", "P", {}),
        ("WEBP", "RGB", {"lossless": True}),
        ("TIFF", "L", {}),
        ("TIFF", "RGB", {"big_tiff": True}),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}),
    ],
)
def test_every_way_to_decode_turns_a_photo_upright(file_format, mode, options, orientation):
    image = Image.fromarray(PHOTO).convert(mode)
    expected = shown(v.Decode()(tagged(image, 1, file_format, **options)), orientation)
    path = write("set/a/photo", data := tagged(image, orientation, file_format, **options))
    height, width = expected.shape[:2]
    whole = {"size": (height, width), "scale": (1, 1), "ratio": (width / height,) * 2}
    for found in (
        v.Decode()(data),
        v.Decode(to_pil=True)(data),
        v.RandomCropDecodeResize(**whole)(data),
        rows(ds.ImageFolderDataset("set", decode=True))[0][0],
        rows(ds.ImageFolderDataset("set").map([v.Decode(), v.RandomResizedCrop(**whole)]))[0][0],
        v.read_image(path, v.ImageReadMode.COLOR),
        np.broadcast_to(v.read_image(path), expected.shape),
    ):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_photo_that_is_decoded_small_is_cropped_upright(orientation):
    data = tagged(Image.fromarray(picture(4, 5)).resize((403, 301)), orientation, "JPEG", quality=95)
    whole, fused = v.Decode()(data), applied(v.RandomCropDecodeResize((40, 60)), data)
    assert np.abs(fused.astype(int) - applied(v.RandomResizedCrop((40, 60)), whole)).mean() < 4


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_damaged_metadata_gives_pixels_or_a_plain_error(file_format):
    whole, generator, read = np.frombuffer(tagged(PHOTO, 6, file_format), np.uint8), np.random.default_rng(0), 0
    for _ in range(100):
        damaged = whole.copy()
        damaged[generator.integers(len(whole))] ^= 1 << generator.integers(8)
        try:
            read += v.Decode()(damaged).dtype == np.uint8
        except RuntimeError as error:
            assert "image" in str(error)
    assert read


def annotated(kind, photo, height, width, **options):
    """A dataset of one photo, whose annotation was made on an image of that size."""
    mask = encoded(np.zeros((height, width), np.uint8))
    if kind.startswith("voc"):
        box = "<bndbox><xmin>0</xmin><ymin>0</ymin><xmax>1</xmax><ymax>1</ymax></bndbox>"
        size = f"<size><width>{width}</width><height>{height}</height></size>"
        write("voc/Annotations/a.xml", f"<annotation>{size}<object><name>x</name>{box}</object></annotation>")
        write("voc/JPEGImages/a.jpg", photo), write("voc/SegmentationClass/a.png", mask)
        write("voc/ImageSets/Main/train.txt", "a"), write("voc/ImageSets/Segmentation/train.txt", "a")
        return ds.VOCDataset("voc", kind.split()[1], **options)
    if kind.startswith("coco"):
        note = {"image_id": 1, "bbox": [0, 0, 1, 1], "category_id": 1, "caption": "x"}
        image = {"id": 1, "file_name": write("a.jpg", photo), "height": height, "width": width}
        notes = {"images": [image], "annotations": [note], "categories": [{"id": 1, "name": "x"}]}
        return ds.CocoDataset(".", write("notes", json.dumps(notes)), kind.split()[1], **options)
    write("city/leftImg8bit/train/x/a_leftImg8bit.png", photo), write("city/gtFine/train/x/a_gtFine_labelIds.png", mask)
    write("city/gtFine/train/x/a_gtFine_polygons.json", json.dumps({"imgHeight": height, "imgWidth": width}))
    return ds.CityscapesDataset("city", task=kind.split()[1], **options)


@pytest.mark.parametrize(
    "kind", ["voc Detection", "voc Segmentation", "coco Detection", "city semantic", "city polygon"]
)
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(("orientation", "is_upright"), [(3, False), (6, False), (6, True)])
def test_a_photo_lies_as_its_annotation_does(kind, file_format, orientation, is_upright):
    photo, stored = tagged(PHOTO, orientation, file_format), v.Decode()(tagged(PHOTO, 1, file_format))
    expected = shown(stored, orientation) if is_upright else stored
    plain = annotated(kind, photo, *expected.shape[:2])
    for data in (plain.map(v.Decode(), "image"), annotated(kind, photo, *expected.shape[:2], decode=True)):
        np.testing.assert_array_equal(rows(data)[0][0], expected)
    Image.open(io.BytesIO(rows(plain)[0][0])).verify()


def test_a_photo_with_only_a_caption_or_a_class_is_upright():
    captioned = annotated("coco Captioning", tagged(PHOTO, 3), 6, 8, decode=True)
    line = {"source": "a.jpg", "usage": "train", "annotation": [{"name": "x"}]}
    for data in (captioned, ds.ManifestDataset(write("list", json.dumps(line)), decode=True)):
        np.testing.assert_array_equal(rows(data)[0][0], PHOTO[::-1, ::-1])


def test_a_deep_voc_mask_keeps_its_classes():
    data = annotated("voc Segmentation", encoded(PHOTO), 1, 2, decode=True)
    write("voc/SegmentationClass/a.png", encoded(np.uint16([[1, 300]])))
    assert values(data)[0][1] == [[[1] * 3, [300] * 3]]


def halves(mode):
    """Red on the left and blue on the right. In a palette they are the classes 3 and 15, and 0 is black."""
    image = Image.fromarray(np.repeat(np.uint8([3, 15]), 4)[None].repeat(8, 0))
    image.putpalette([x for i in range(16) for x in {0: (0, 0, 0), 3: RED, 15: BLUE}.get(i, (0, 255, i))])
    return image if mode == "P" else image.convert("RGB").convert(mode)


BILINEAR, CORNERS = v.Inter.BILINEAR, [[0, 0], [7, 0], [7, 7], [0, 7]]
MOVES = [
    *(v.HorizontalFlip(), v.VerticalFlip(), v.RandomHorizontalFlip(1), v.RandomVerticalFlip(1), v.Crop((1, 2), 5)),
    *(v.Pad(2), v.Pad(1, RED), v.Pad(3, padding_mode=v.Border.EDGE), v.PadToSize(11), v.RandomCrop(10, 1)),
    *(v.CenterCrop(4), v.CenterCrop(11), v.Resize(21), v.RandomResize(21), v.ResizedCrop(0, 1, 6, 6, 21)),
    *(v.RandomResizedCrop(21, (1, 1), (1, 1)), v.Rotate(30, BILINEAR), v.RandomRotation((9, 9), fill_value=BLUE)),
    *(v.Affine(10, (0.2, 0), 1, 0, BILINEAR), v.Perspective(CORNERS, [[2, 1], [7, 0], [6, 7], [0, 6]])),
    *(v.Erase(0, 0, 2, 2), lambda x: v.TenCrop(6)(x)[7], lambda x: v.SlicePatches(1, 3)(x)[2]),
    lambda x: v.RandomCropWithBBox(10, 1)(x, [[0, 0, 1, 1]])[0],
]
TONES = [
    *(v.Invert(), v.Equalize(), v.AutoContrast(), v.Grayscale(3), v.RandomGrayscale(1), v.GaussianBlur(3)),
    *(v.AdjustBrightness(0.5), v.AdjustContrast(0.5), v.AdjustSaturation(0.5), v.AdjustHue(0.2), v.AdjustGamma(2)),
    *(v.Posterize(2), v.Solarize(99), v.RandomColorAdjust(0.4, 0.4), v.RandomLighting(), v.RandomInvert(0)),
    *(v.RandAugment(), v.Erase(0, 0, 2, 2, RED), v.ConvertColor(v.ConvertMode.COLOR_RGB2BGR), v.encode_jpeg),
    lambda x: v.BoundingBoxAugment(v.Invert(), 1)(x, [[0, 0, 5, 5]])[0],
    lambda x: v.Decode()(v.encode_png(x)),
]


@pytest.mark.parametrize("transform", MOVES, ids=lambda each: type(each).__name__)
@pytest.mark.parametrize("mode", ["CMYK", "YCbCr"])
def test_moving_pixels_keeps_their_colours(transform, mode):
    found, expected = (applied(transform, halves(each)).convert("RGB") for each in (mode, "RGB"))
    np.testing.assert_allclose(np.asarray(found, int), expected, atol=3 if mode == "CMYK" else 30)


@pytest.mark.parametrize("transform", MOVES, ids=lambda each: type(each).__name__)
def test_moving_pixels_keeps_their_classes(transform):
    found, expected = (applied(transform, halves(each)) for each in ("P", "RGB"))
    assert (found.mode, found.getpalette()) == ("P", halves("P").getpalette())
    assert set(np.unique(found)) <= {0, 3, 15}
    assert np.abs(np.asarray(found.convert("RGB"), int) - expected).mean() < 20


@pytest.mark.parametrize("transform", TONES, ids=lambda each: type(each).__name__)
@pytest.mark.parametrize("mode", ["P", "CMYK"])
def test_changes_of_colour_see_the_colours(transform, mode):
    np.testing.assert_array_equal(applied(transform, halves(mode)), applied(transform, halves("RGB")), strict=True)


def test_one_number_fills_a_palette_image_with_that_class():
    assert (
        v.Pad(1, 255)(halves("P")).getpixel((0, 0)) == v.Rotate(45, fill_value=255)(halves("P")).getpixel((0, 0)) == 255
    )


def test_a_fill_colour_joins_the_palette_of_the_result_only():
    image = halves("P")
    padded = v.Pad(1, (1, 2, 3))(image).convert("RGB")
    assert (padded.getpixel((0, 0)), padded.getpixel((1, 1))) == ((1, 2, 3), RED)
    assert image.getpalette() == halves("P").getpalette()


DEEP = np.uint16([[0, 0x0100, 0x8000, 0xFFFF]])


@pytest.mark.parametrize(
    "data",
    [
        *(encoded(DEEP, kind) for kind in ("PNG", "TIFF")),
        encoded(Image.frombytes("I;16B", (4, 1), DEEP.byteswap().tobytes()), "TIFF"),
        b"P5 4 1 1023\n" + struct.pack(">4H", 0, 4, 512, 1023),
        encoded(np.float32(DEEP >> 8) / 255, "TIFF"),
    ],
    ids=["png", "tiff", "big-endian", "10 bits", "float"],
)
def test_deep_grey_is_scaled(data):
    assert v.Decode()(data).tolist() == [[[x] * 3 for x in (0, 1, 128, 255)]]


@pytest.mark.parametrize(
    "pixels",
    [np.int32([[-5, 9]]), np.int32([[0, 70000]]), np.float32([[0, 300.5]]), np.float32([[np.nan, 1]])],
    ids=str,
)
def test_grey_with_no_white_is_refused_but_can_be_read_unchanged(pixels):
    path = write("a.tif", tagged(pixels, 6, "TIFF"))
    with pytest.raises(RuntimeError, match=r"a\.tif.*read_image"):
        v.read_image(path, v.ImageReadMode.GRAYSCALE)
    np.testing.assert_array_equal(v.read_image(path), pixels.T[..., None], strict=True)


@pytest.mark.parametrize("form", [np.asarray, Image.fromarray])
def test_transforms_do_not_clip_deep_grey(form):
    np.testing.assert_array_equal(v.Grayscale()(form(DEEP)), DEEP)
    np.testing.assert_allclose(v.AdjustBrightness(0.5)(form(DEEP)), DEEP / 2, atol=1)
    np.testing.assert_allclose(v.AdjustGamma(2)(form(DEEP)), DEEP.astype(float) ** 2 / 0xFFFF, atol=1)
    for transform, image in [
        (v.Solarize(9), DEEP),
        (v.AdjustGamma(2), np.int32(DEEP)),
        (v.AdjustGamma(2), np.float32(DEEP)),
    ]:
        with pytest.raises(ValueError, match="white"):
            transform(form(image))


def test_a_drawing_that_lies_in_its_alpha_is_not_lost():
    assert v.Decode()(encoded(np.uint8([[[0, 0, 0, 0], [0, 0, 0, 255]]]))).tolist() == [[[255] * 3, [0] * 3]]
    assert v.Decode()(encoded(np.uint8([[[255, 0], [255, 255]]]))).tolist() == [[[0] * 3, [255] * 3]]
    assert v.Decode()(encoded(np.uint8([[[1, 2, 3, 0], [4, 5, 6, 255]]]))).tolist() == [[[1, 2, 3], [4, 5, 6]]]


@pytest.mark.parametrize(
    ("links", "labels"),
    [
        ({"data/dog/b.png": "store/b.png"}, [0, 1, 1]),
        ({"data/eel": "store"}, [0, 1, 2]),
        ({"data/dog/more": "store"}, [0, 1, 1]),
        ({"data/dog/more": "store", "data/cat/more": "store"}, [0, 0, 1, 1]),
        ({"data/dog/more": "store", "data/dog/latest": "store"}, [0, 1, 1]),
        ({"data/dog/more": "store", "store/back": "data", "store/again": "store"}, [0, 1, 1]),
        ({"data/dog/here": "data/dog", "data/dog/up": "data", "data/cat/top": ".", "data/all": "data"}, [0, 1]),
        ({"data/dog/notes.txt": "gone"}, [0, 1]),
    ],
    ids=str,
)
def test_linked_images_are_data_and_cycles_add_none(links, labels):
    for path in ("data/cat/a.png", "data/dog/a.png", "store/b.png"):
        write(path, encoded(PHOTO))
    for link, target in links.items():
        os.symlink(os.path.abspath(target), link)
    assert [int(label) for _, label in rows(ds.ImageFolderDataset("data", shuffle=False))] == labels


@pytest.mark.parametrize(("link", "target"), [("data/ant", "gone"), ("data/cat/more", "gone"), ("data/cat/x", "x")])
def test_a_broken_link_is_named(link, target):
    write("data/cat/a.png", encoded(PHOTO))
    os.symlink(target, link)
    with pytest.raises(RuntimeError, match=f"{link} is a link to {target}"):
        ds.ImageFolderDataset("data", extensions=[".png"])


def test_a_linked_city_is_read():
    annotated("city semantic", encoded(PHOTO), 6, 8)
    os.rename("city/leftImg8bit/train/x", "elsewhere")
    os.symlink(os.path.abspath("elsewhere"), "city/leftImg8bit/train/x")
    assert len(ds.CityscapesDataset("city", task="semantic")) == 1
