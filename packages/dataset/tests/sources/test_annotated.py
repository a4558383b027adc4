"""VOC, COCO, Cityscapes and manifest readers, on files whose right values are written out here."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from dataset_helpers import column, encoded, picture, rows, values, write
from hypothesis import given, settings
from hypothesis import strategies as st

import sporo.dataset as ds
from sporo.dataset._sources.coco import run_lengths

PHOTOS = [picture(4, 5, seed) for seed in range(3)]


def thing(name, box, extra=""):
    sides = "".join(f"<{side}>{x}</{side}>" for side, x in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    return f"<object>\n<part><name>hand</name></part><name>{name}</name>{extra}<bndbox>{sides}</bndbox></object>\n"


PETS = thing("dog", (1, 2, 4, 4), "<truncated>1</truncated>") + thing("猫", (0, 1, 2.5, 3), "<difficult>1</difficult>")
XML = f"<annotation>{PETS}</annotation>"
PET_ROW = [[[1, 2, 3, 2], [0, 1, 2.5, 2]], [[1], [2]], [[0], [1]], [[1], [0]]]


def voc(xml=XML, listing="b\nc\na\n", task="Detection", **options):
    notes = {"b": xml, "c": "<annotation/>", "a": f"<annotation>{thing('ant', (1, 1, 2, 2))}</annotation>"}
    for (name, note), photo in zip(notes.items(), PHOTOS, strict=True):
        write(f"voc/Annotations/{name}.xml", note)
        write(f"voc/JPEGImages/{name}.jpg", encoded(photo))
        write(f"voc/SegmentationClass/{name}.png", encoded(~photo))
    write(f"voc/ImageSets/{'Main' if task == 'Detection' else task}/train.txt", listing)
    return ds.VOCDataset("voc", task, shuffle=False, **options)


def test_voc_detection():
    data = voc(decode=True)
    assert data.get_col_names() == ["image", "bbox", "label", "difficult", "truncate"]
    assert data.output_types() == ["u1", "f4", "u4", "u4", "u4"]
    assert data.get_class_indexing() == {"ant": 0, "dog": 1, "猫": 2}
    assert values(data) == [[PHOTOS[0].tolist(), *PET_ROW], [PHOTOS[2].tolist(), [[1, 1, 1, 1]], [[0]], [[0]], [[0]]]]
    assert values(voc(class_indexing={"dog": 7}).project(["bbox", "label"])) == [[[[1, 2, 3, 2]], [[7]]]]


def test_voc_segmentation_and_file_names():
    data = voc(task="Segmentation", decode=True, extra_metadata=True)
    assert values(data) == [[photo.tolist(), (~photo).tolist()] for photo in PHOTOS]
    assert [row[2] for row in values(data.rename("_meta-filename", "name"))] == ["b", "c", "a"]
    backwards = voc(task="Segmentation", decrypt=lambda path: Path(path).read_bytes()[::-1])
    assert [cell.tobytes()[::-1] for cell in rows(backwards)[0]] == [encoded(PHOTOS[0]), encoded(~PHOTOS[0])]


@pytest.mark.parametrize(
    "xml",
    [
        XML.encode("utf-8-sig"),
        ('<?xml version="1.0" encoding="UTF-16"?>' + XML).encode("utf-16"),
        '<?xml version="1.0" encoding="utf-16"?>' + XML,
        ("<?xml version='1.0' encoding='GBK'?>" + XML).encode("gbk"),
        '\r\n<?xml version="1.0"?><!DOCTYPE annotation><!-- note -->' + XML.replace("\n", "\r\n"),
        XML.replace("dog", "\n  <![CDATA[dog]]> ").replace("猫", "&#29483;").replace(">1<", "> 1.0 <"),
    ],
)
def test_voc_as_people_save_it(xml):
    assert values(voc(xml, "\ufeff b \r\n\r\na"))[0][1:] == PET_ROW


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"xml": '<!DOCTYPE a [<!ENTITY x "dog">]>' + XML.replace("dog", "&x;")}, "b.xml.*entity"),
        ({"xml": '<!DOCTYPE a [<!ENTITY x SYSTEM "a.xml">]>' + XML.replace("dog", "&x;")}, "b.xml.*entity"),
        ({"xml": '<!DOCTYPE a SYSTEM "a.dtd">' + XML.replace("dog", "d&x;")}, "b.xml.*entity"),
        ({"xml": XML[:-20]}, "b.xml.*line"),
        ({"xml": "<html/>"}, "b.xml is not a VOC"),
        ({"xml": XML.replace("猫", "é").encode("cp1252")}, "b.xml, line 4.*not UTF-8"),
        ({"xml": XML.replace("2.5", "2,5")}, "b.xml, object 2.*2,5"),
        ({"xml": XML.replace("2.5", "nan")}, "b.xml, object 2"),
        ({"xml": XML.replace("2.5", "-1")}, "ends before"),
        ({"xml": XML.replace("dog", "")}, "object 1: <name>"),
        ({"listing": "b\n../../b"}, "train.txt, line 2.*inside"),
        ({"listing": "b -1"}, "train.txt, line 1.*does not exist"),
        ({"listing": "\n"}, "no images"),
        ({"usage": "val"}, "val.txt"),
        ({"class_indexing": {"cow": 0}}, "its classes are"),
        ({"task": "Segmentation", "class_indexing": {"dog": 0}}, "Detection"),
    ],
)
def test_voc_faults_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        voc(**options)


def note(image, number, **changes):
    found = {"image_id": image, "bbox": [number, 1.5, 2, 3], "category_id": 4, "area": 7.6, "caption": f"é{number}"}
    return (
        found | {"keypoints": [number, 2, 1], "num_keypoints": number, "segmentation": [[1, 2, 3, 4], [5, 6]]} | changes
    )


def coco(task="Detection", change=lambda text: text, **options):
    notes = [note(3, 1), note(9, 2), note(3, 3, iscrowd=1, category_id=2, segmentation={"counts": [7, 8, 5]})]
    if task == "Panoptic":
        notes = [{"image_id": 3, "segments_info": notes[::2]}, {"image_id": 9, "segments_info": notes[1:2]}]
    images = [{"id": number, "file_name": f"in/{i}.png"} for i, number in enumerate([9, 5, 3])]
    classes = [{"id": 4, "name": "z", "isthing": 1}, {"id": 2, "name": "a", "isthing": 0}]
    for i, photo in enumerate(PHOTOS):
        write(f"coco/in/{i}.png", encoded(photo))
    text = json.dumps({"images": images, "annotations": notes, "categories": classes}, ensure_ascii=False)
    return ds.CocoDataset("coco", write("notes.json", change(text)), task, shuffle=False, decode=True, **options)


DETECTED = {"bbox": np.float32([[1, 1.5, 2, 3], [3, 1.5, 2, 3]]), "category_id": np.uint32([[4], [2]])}
CROWD = {"iscrowd": np.uint32([[0], [1]])}
COCO_ROWS = {
    "Detection": DETECTED | CROWD,
    "Panoptic": DETECTED | CROWD | {"area": np.uint32([[7], [7]])},
    "Stuff": {"segmentation": np.float32([[1, 2, 3, 4], [5, 6, -1, -1], [7, 8, 5, -1]])} | CROWD,
    "Keypoint": {"keypoints": np.float32([[1, 2, 1], [3, 2, 1]]), "num_keypoints": np.uint32([[1], [3]])},
    "Captioning": {"captions": np.array([["é1"], ["é3"]])},
}


@pytest.mark.parametrize("task", COCO_ROWS)
def test_coco_tasks(task):
    data = coco(task)
    assert data.get_col_names() == ["image", *COCO_ROWS[task]]
    assert column(data) == [PHOTOS[0].tolist(), PHOTOS[2].tolist()]
    for found, expected in zip(rows(data)[1][1:], COCO_ROWS[task].values(), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    classes = {"Detection": {"z": [4], "a": [2]}, "Panoptic": {"z": [4, 1], "a": [2, 0]}}
    assert data.get_class_indexing() == classes.get(task, {})


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace('"image_id": 3', '"image_id": "3"').replace('"id": 9', '"id": 9.0'),
        lambda text: text.replace("in/", "in\\\\"),
        lambda text: text.replace("in/", os.path.abspath("coco/in") + "/"),
    ],
)
def test_coco_as_people_save_it(change):
    assert values(coco(change=change)) == values(coco())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("in/0.png", "../notes.json", r"images\[0\].*inside"),
        ("in/0.png", "/elsewhere/0.png", "inside"),
        ("in/0.png", "../coco2/0.png", "inside"),
        ('"id": 5', '"id": 9', "earlier image"),
        ("[2, 1.5, 2, 3]", "[2, 1.5, 2]", r"annotations\[1\].*bbox"),
        ("1.5", "NaN", "finite"),
        ('"category_id": 2', '"category_id": 8', "category 8"),
        ('"category_id": 2', '"category_id": -2', "whole number"),
        ('"images"', '"pictures"', "'images' is missing"),
        ('"images": [', '"images": [7, ', "expected an object"),
        ("}]}", "", "not valid JSON"),
        pytest.param('"images": ', '"images": ' + "[" * 200_000, "not valid JSON", id="deep"),
    ],
)
def test_coco_faults_are_named(old, new, message):
    with pytest.raises(ValueError, match=f"notes.json.*{message}"):
        coco(change=lambda text: text.replace(old, new))


def test_a_missing_image_is_named_when_it_is_read():
    with pytest.raises(RuntimeError, match=r"absent\.png"):
        rows(coco(change=lambda text: text.replace("0.png", "absent.png")))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 10**7)))
def test_compressed_masks_unpack(runs):
    text = ""
    for i, run in enumerate(runs):
        rest = run - (runs[i - 2] if i > 2 else 0)
        while not -16 <= rest < 16:
            text, rest = text + chr(48 + 32 + rest % 32), rest // 32
        text += chr(48 + rest % 32)
    assert run_lengths(text) == runs


def test_coco_reads_compressed_masks_as_plain_ones():
    assert values(coco("Stuff", lambda text: text.replace("[7, 8, 5]", '"785"'))) == values(coco("Stuff"))


def cityscapes(*arguments, **options):
    for number, stem in enumerate(["train/bonn/b_1", "train/ulm/a_0", "test/x/x_0", "train_extra/y/y_0", "val/z/z_0"]):
        write(f"city/leftImg8bit/{stem}_leftImg8bit.png", encoded(PHOTOS[0]))
        write(f"city/leftImg8bit/{stem.rsplit('/', 1)[0]}/._a_leftImg8bit.png", "litter")
        for truth, base in (("gtFine", 0), ("gtCoarse", 10)):
            start = f"city/{truth}/{stem}_{truth}"
            write(f"{start}_labelIds.png", encoded(np.uint8([[base + number]])))
            write(f"{start}_instanceIds.png", encoded(np.uint16([[26001 + number]])))
            write(f"{start}_color.png", encoded(np.uint8([[[number, 2, 3, 255]]])))
            write(f"{start}_polygons.json", f'\ufeff{{"z": {number},\n "a": ["é"]}}')
    return ds.CityscapesDataset("city", *arguments, shuffle=False, **options)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((), [[[[26001] * 3]], [[[26002] * 3]]]),
        (("all", "fine", "semantic"), [[[[number] * 3]] for number in (0, 1, 2, 4)]),
        (("all", "coarse", "semantic"), [[[[number] * 3]] for number in (10, 11, 13, 14)]),
        (("val", "fine", "color"), [[[[4, 2, 3]]]]),
        (("test", "fine", "polygon"), ['{"a":["é"],"z":2}']),
    ],
)
def test_cityscapes_tasks(arguments, expected):
    assert values(cityscapes(*arguments, decode=True)) == [[PHOTOS[0].tolist(), task] for task in expected]


def test_a_separate_decode_never_merges_instances():
    with pytest.raises(RuntimeError, match=r"'task'.*decode=True"):
        cityscapes("val").take(1).map([ds.vision.Decode(), lambda mask: mask], "task")
    assert column(cityscapes("val").map(ds.vision.Decode(), "image").project("image")) == [PHOTOS[0].tolist()]
    assert values(cityscapes("val", task="semantic").map(ds.vision.Decode(), "task"))[0][1] == [[[4, 4, 4]]]


def test_cityscapes_bytes_and_faults():
    data, mask = cityscapes("val", task="semantic"), Path("city/gtFine/val/z/z_0_gtFine_labelIds.png")
    assert [cell.tobytes() for cell in rows(data)[0]] == [encoded(PHOTOS[0]), mask.read_bytes()]
    with pytest.raises(ValueError, match="usage"):
        cityscapes("test", "coarse")
    mask.write_bytes(b"damaged")
    with pytest.raises(RuntimeError, match=mask.name):
        rows(ds.CityscapesDataset("city", "val", task="semantic", decode=True))
    mask.unlink()
    with pytest.raises(RuntimeError, match=mask.name):
        ds.CityscapesDataset("city", "val", task="semantic")


def test_manifest():
    lines = []
    for i, (usage, names) in enumerate([("TRAIN", ["dog"]), ("eval", ["ant"]), ("train", ["cat", "dog"])]):
        path = write(f"set/{i}.png", encoded(PHOTOS[i]))
        source = [f"{i}.png", path, os.path.abspath(path)][i]
        lines.append(json.dumps({"source": source, "usage": usage, "annotation": [{"name": name} for name in names]}))
    data = ds.ManifestDataset(write("set/list", "\r\n\r\n".join(lines)), shuffle=False, decode=True)
    assert values(data) == [[PHOTOS[0].tolist(), 1], [PHOTOS[2].tolist(), [0, 1]]]
    assert (data.output_types()[1], data.get_class_indexing()) == (np.int32, {"cat": 0, "dog": 1})
    assert column(ds.ManifestDataset("set/list", class_indexing={"cat": 5}).project("label")) == [5]
    with pytest.raises(ValueError, match=r"list, line 2.*dataset_dir"):
        ds.ManifestDataset(write("other/list", "\n".join(lines)), "eval")
    assert column(ds.ManifestDataset("other/list", "eval", decode=True, dataset_dir="set")) == [PHOTOS[1].tolist()]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"usage": "training"}, "'training'"),
        ({"annotation": [{"name": " "}]}, "empty"),
        ({"annotation": [{"name": "a", "type": "modelarts/object_detection"}]}, "object_detection"),
        ({"source": "../a.png"}, "inside"),
    ],
)
def test_manifest_faults_are_named(change, message):
    line = {"source": "a.png", "usage": "train", "annotation": [{"name": "a"}]}
    with pytest.raises(ValueError, match=f"list, line 2.*{message}"):
        ds.ManifestDataset(write("list", f"{json.dumps(line)}\n{json.dumps(line | change)}"))


def test_names_that_look_alike_are_one_class_and_one_file():
    names = ["big c\xe2t", "big ca\u0302t", "big\xa0c\xe2t"]
    xml = f"<annotation>{''.join(thing(name, (1, 1, 2, 2)) for name in names)}</annotation>"
    assert voc(xml).get_class_indexing() == {"ant": 0, names[0]: 1}
    assert column(voc(xml, class_indexing={names[1]: 4}).project("label")) == [[[4]] * 3]
    write("e\u0301.png", encoded(PHOTOS[0]))
    lines = [json.dumps({"source": "\xe9.png", "usage": "train", "annotation": [{"name": name}]}) for name in names]
    assert values(ds.ManifestDataset(write("list", "\n".join(lines)), decode=True)) == [[PHOTOS[0].tolist(), 0]] * 3


def test_a_run_that_float32_would_round_is_refused():
    with pytest.raises(ValueError, match=r"annotations\[2\].*2\^24"):
        coco("Stuff", lambda text: text.replace("[7, 8, 5]", f"[7, {2**24 + 1}, 5]"))


def test_unmarked_utf_16_is_not_guessed():
    with pytest.raises(ValueError, match="notes.json, line 1.*UTF-16.*Save it as UTF-8"):
        coco(change=lambda text: text.encode("utf-16-le"))
