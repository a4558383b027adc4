"""Small copies of the layouts of public data sets, and calls that read them. MindSpore can run these too."""

import io
import json
import struct
import wave
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import savemat


def noise(name, *shape):
    return np.random.RandomState(zlib.crc32(name.encode())).randint(0, 256, shape).astype(np.uint8)


def idx(array, code=8):
    return struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape) + array.tobytes()


def matlab(**arrays):
    savemat(file := io.BytesIO(), arrays)
    return file.getvalue()


def media(names, rate=16000):
    """An image (always stored without loss) or a recording for each name."""
    files = {}
    for name in names.split():
        file = io.BytesIO()
        if name.endswith(".wav"):
            with wave.open(file, "wb") as sound:
                sound.setparams((1, 2, rate, 0, "NONE", ""))
                sound.writeframes(noise(name, 12).tobytes())
        else:
            Image.fromarray(noise(name, 3, 4, 3)).save(file, "PNG")
        files[name] = file.getvalue()
    return files


def each(parts, make):
    return {name: data for part in parts.split() for name, data in make(part).items()}


def csv_files(width):
    more = ',"x"' * (width - 2)
    return each("train test", lambda p: {f"{p}.csv": f'"3","{p}, ""é""\\n"{more}\n"1",""{more}\n'})


def squad(part):
    answers = [{"text": "b", "answer_start": 2}, {"text": "b c", "answer_start": 3}]
    questions = [{"question": f"{part}?", "answers": answers, "id": "1"}, {"question": "no?", "answers": [], "id": "2"}]
    return {f"{part}-v2.0.json": json.dumps({"data": [{"paragraphs": [{"context": "a b c", "qas": questions}]}]})}


def usps(name):
    pixels = noise(name, 2, 256) / 128 - 0.9991
    return {
        name: "".join(
            f"{10 - 7 * i} " + "".join(f"{j}:{x:.6f} " for j, x in enumerate(row, 1)) + "\n"
            for i, row in enumerate(pixels)
        )
    }


CLUE_ROW = {"id": 7, "idx": 8, "sentence": "句", "sentence1": "a", "sentence2": "b", "label": "1", "label_des": "d"}
CLUE_ROW |= {"label_desc": "e", "keywords": "k", "text": "t", "abst": "s", "keyword": ["x", "y"]}
CLUE_ROW |= {"target": {"span2_index": 4, "span1_index": 3, "span1_text": "p", "span2_text": "q"}}
TASKS = ("AFQMC", "TNEWS", "IFLYTEK", "CMNLI", "WSC", "CSL")
TRAIN = [{}, {"usage": "train"}]

# For each source: its files, and the arguments of each call.
LAYOUTS = {
    "AGNews": (csv_files(3), TRAIN),
    "AmazonReview": (csv_files(3), [{}]),
    "DBpedia": (csv_files(3), [{}]),
    "SogouNews": (csv_files(3), [{}]),
    "YahooAnswers": (csv_files(4), [{}]),
    "YelpReview": (csv_files(2), [{}, {"num_shards": 2, "shard_id": 1}]),
    "PennTreebank": (each("train valid test", lambda p: {f"ptb.{p}.txt": f" {p} a \n b <unk> \n"}), TRAIN),
    "WikiText": (each("train valid test", lambda p: {f"wiki.{p}.tokens": f" \n = {p} = \n\n b \n"}), TRAIN),
    "EnWik9": ({"enwik9": "<page>\n\n  a\n"}, [{}]),
    "SST2": (
        each("train dev", lambda p: {f"{p}.tsv": f"sentence\tlabel\n{p} , a \t1\nb \t0\n"})
        | {"test.tsv": "index\tsentence\n0\ta b\n"},
        [{}, {"usage": "dev"}, {"usage": "test"}],
    ),
    "CoNLL2000": (each("train test", lambda p: {f"{p}.txt": f"{p} NN B-NP\n. . O\n\nb DT I-NP\nc NN O\n\n"}), TRAIN),
    "UDPOS": (
        each("train dev test", lambda p: {f"en-ud-tag.v2.{p}.txt": f"{p}\tNOUN\tNN\n.\tPUNCT\t.\n\nb\tX\tY\n\n"}),
        [{}, {"usage": "valid"}],
    ),
    "Multi30k": (
        each(
            "training/train validation/val mmt16_task1_test/test",
            lambda p: {f"{p}.en": f"{p}\nb\n", f"{p}.de": "ä\nö\n"},
        ),
        [{}, {"usage": "valid", "language_pair": ["de", "en"]}],
    ),
    "SQuAD": (each("train dev", squad), TRAIN),
    "IMDB": (
        each(
            "train/pos train/neg test/pos test/neg train/unsup",
            lambda p: {f"{p}/2_9.txt": p, f"{p}/10_1.txt": "é<br />"},
        ),
        TRAIN,
    ),
    "CLUE": (
        {"a.json": json.dumps(CLUE_ROW) + "\n"},
        [{"task": task, "usage": usage} for task in TASKS for usage in ("eval", "test")],
    ),
    "EMnist": (
        each(
            "train test",
            lambda p: {
                f"emnist-letters-{p}-images-idx3-ubyte": idx(noise(p, 2, 28, 28)),
                f"emnist-letters-{p}-labels-idx1-ubyte": idx(noise(p, 2) % 26),
            },
        ),
        [{"name": "letters"}, {"name": "letters", "usage": "test"}],
    ),
    "QMnist": (
        each(
            "qmnist-train qmnist-test xnist",
            lambda p: {
                f"{p}-images-idx3-ubyte": idx(noise(p, 2, 28, 28)),
                f"{p}-labels-idx2-int": idx(noise(p, 2, 8).astype(">i4"), 12),
            },
        ),
        [{}, {"usage": "nist", "compat": False}],
    ),
    "STL10": (
        each(
            "train test unlabeled", lambda p: {f"{p}_X.bin": noise(p, 2, 3, 96, 96).tobytes(), f"{p}_y.bin": b"\1\12"}
        ),
        [{}, {"usage": "train+unlabeled"}],
    ),
    "SVHN": (
        each(
            "train test extra",
            lambda p: {f"{p}_32x32.mat": matlab(X=noise(p, 32, 32, 3, 2), y=np.array([[10], [3]], "u1"))},
        ),
        TRAIN,
    ),
    "USPS": (each("usps usps.t", usps), [*TRAIN, {"num_shards": 2, "shard_id": 1}]),
    "Semeion": (
        {
            "semeion.data": "".join(
                " ".join([*(f"{x % 2}.0000" for x in noise(str(i), 256)), *("01"[j == i] for j in range(10))]) + " \n"
                for i in (3, 9)
            )
        },
        [{}],
    ),
    "Caltech256": (media("001.ak47/001_0001.jpg 001.ak47/001_0002.jpg 002.flag/002_0001.jpg"), [{"decode": True}]),
    "Caltech101": (
        media(" ".join(f"101_ObjectCategories/{p}/image_0001.jpg" for p in ("Faces", "ant", "BACKGROUND_Google")))
        | each(
            "Faces_2 ant", lambda p: {f"Annotations/{p}/annotation_0001.mat": matlab(obj_contour=noise(p, 2, 3) / 2)}
        ),
        [{"decode": True, "target_type": target} for target in ("category", "annotation", "all")],
    ),
    "Omniglot": (
        media(
            "images_background/Greek/character01/1.png images_background/Greek/character02/1.png "
            "images_background/Latin/character01/1.png images_evaluation/Ge/character01/1.png"
        ),
        [{"decode": True}, {"decode": True, "background": False}],
    ),
    "RenderedSST2": (
        each("train valid test", lambda p: media(f"{p}/negative/1.png {p}/positive/1.png")),
        [{"decode": True}, {"decode": True, "usage": "val"}],
    ),
    "SUN397": (
        media("a/abbey/sun_a.jpg a/abbey/sun_b.jpg b/bar/inside/sun_a.jpg")
        | {"ClassName.txt": "/a/abbey\n/b/bar/inside\n"},
        [{"decode": True}],
    ),
    "Food101": (
        media("images/pie/1.jpg images/pie/2.jpg images/ribs/3.jpg")
        | {"meta/train.txt": "ribs/3\npie/2\n", "meta/test.txt": "pie/1\n", "meta/classes.txt": "pie\nribs\n"},
        [{"decode": True}, {"decode": True, "usage": "train"}],
    ),
    "Places365": (
        media("data_256_standard/a/air/1.jpg data_256_standard/b/bar/1.jpg val_large/v1.jpg")
        | {
            "places365_train_standard.txt": "/a/air/1.jpg 0\n/b/bar/1.jpg 1\n",
            "places365_val.txt": "v1.jpg 1\n",
            "categories_places365.txt": "/a/air 0\n/b/bar 1\n",
        },
        [{"decode": True}, {"decode": True, "usage": "val", "small": False}],
    ),
    "CelebA": (
        media("1.jpg 2.jpg 3.png")
        | {
            "list_attr_celeba.txt": "3\nBald Young \n1.jpg -1  1\n2.jpg  1  1\n3.png  1 -1\n",
            "list_eval_partition.txt": "1.jpg 0\n2.jpg 1\n3.png 0\n",
        },
        [{"decode": True}, {"decode": True, "usage": "train"}, {"decode": True, "extensions": [".jpg"]}],
    ),
    "Flowers102": (
        each("1 2 3 4", lambda i: media(f"jpg/image_0000{i}.jpg segmim/segmim_0000{i}.jpg"))
        | {
            "imagelabels.mat": matlab(labels=np.array([[1, 102, 7, 8]], "u1")),
            "setid.mat": matlab(trnid=[[4, 2]], valid=[[1]], tstid=[[3]]),
        },
        [{"decode": True}, {"decode": True, "usage": "train", "task": "Segmentation"}],
    ),
    "DIV2K": (
        media(
            "DIV2K_train_HR/0001.png DIV2K_valid_HR/0801.png DIV2K_train_LR_bicubic/X2/0001x2.png "
            "DIV2K_valid_LR_bicubic/X2/0801x2.png DIV2K_train_LR_mild/0001x4m.png DIV2K_train_LR_x8/0001x8.png"
        ),
        [
            {"decode": True, "usage": "all"},
            {"decode": True, "downgrade": "mild", "scale": 4},
            {"decode": True, "scale": 8},
        ],
    ),
    "Flickr": (
        media("b.jpg a.jpg") | {"a.token": "b.jpg#0\tA dog .\nb.jpg#1\tA pet\na.jpg#0\tA cat\na.jpg#1\tFur\n"},
        [{"decode": True, "annotation_file": "Flickr/a.token"}],
    ),
    "SBU": (
        media("sbu_images/m_33_1_a.jpg sbu_images/m_25_3_c.jpg")
        | {
            "SBU_captioned_photo_dataset_urls.txt": "".join(
                f"http://static.flickr.com/{p}.jpg\n" for p in ("33/1_a", "9/2_b", "25/3_c")
            ),
            "SBU_captioned_photo_dataset_captions.txt": "one\ntwo\nthree\n",
        },
        [{"decode": True}],
    ),
    "YesNo": (media("1_0_0_1_1_0_1_0.wav 0_0_0_1_1_0_1_1.wav"), [{}]),
    "LJSpeech": (media("wavs/LJ1.wav wavs/LJ2.wav") | {"metadata.csv": 'LJ2|"In 1, a|"In one, a\nLJ1|b|c\n'}, [{}]),
    "SpeechCommands": (
        media(
            "cat/aa_nohash_0.wav cat/bb_nohash_1.wav dog/cc_nohash_2.wav dog/dd_nohash_0.wav _background_noise_/tap.wav"
        )
        | {"testing_list.txt": "cat/bb_nohash_1.wav\n", "validation_list.txt": "dog/dd_nohash_0.wav\n"},
        [*TRAIN, {"usage": "valid"}, {"usage": "test"}],
    ),
    "GTZAN": (media("blues/blues.00000.wav blues/blues.00029.wav disco/disco.00001.wav", 22050), [{}]),
    "CMUArctic": (
        media("cmu_us_aew_arctic/wav/arctic_a0001.wav cmu_us_aew_arctic/wav/arctic_b0002.wav")
        | {"cmu_us_aew_arctic/etc/txt.done.data": '( arctic_a0001 "A trail, etc." )\n( arctic_b0002 "Not now." )\n'},
        [{}],
    ),
    "LibriTTS": (
        each(
            "dev-clean test-other",
            lambda p: (
                media(f"{p}/11/28/11_28_000003_000000.wav", 24000)
                | {f"{p}/11/28/11_28.trans.tsv": f"11_28_000003_000000\t{p} 1\tone\n"}
            ),
        ),
        [{}, {"usage": "dev-clean"}],
    ),
}
CALLS = {f"{name} {options}": (name, options) for name, (_, calls) in LAYOUTS.items() for options in calls}


def lay_out(name):
    for path, data in LAYOUTS[name][0].items():
        Path(name, path).parent.mkdir(parents=True, exist_ok=True)
        Path(name, path).write_bytes(data.encode() if isinstance(data, str) else data)


def source(ds, name, options):
    return getattr(ds, f"{name}Dataset")("CLUE/a.json" if name == "CLUE" else name, shuffle=False, **options)


def summary(data):
    """The columns, and each row's cells: type, shape and values, or a checksum of many values."""

    def of(cell):
        values = cell.astype(float).round(6) if cell.dtype.kind == "f" else cell
        kind = "str" if cell.dtype.kind == "U" else cell.dtype.name
        return f"{kind}{list(cell.shape)} {values.tolist() if cell.size < 20 else zlib.crc32(cell.tobytes())}"

    rows = data.create_tuple_iterator(num_epochs=1, output_numpy=True)
    return [" ".join(data.get_col_names()), *("; ".join(map(of, row)) for row in rows)]
