"""The data pipelines that are timed, each with 2 workers, and the files that they read."""

import contextlib
import os
import struct
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

WORKERS = 2
MEAN, STD = [123.7, 116.3, 103.5], [58.4, 57.1, 57.4]
TITLES = {
    "mnist": "MNIST: rescale, normalize, HWC2CHW, batch 64",
    "jpeg": "500x375 JPEGs: decode, RandomResizedCrop 224, flip, normalize, HWC2CHW, batch 32",
    "python": "GeneratorDataset with a Python map, batch 64",
}
ROWS = {"mnist": 20_000, "jpeg": 640, "python": 10_000}


@contextlib.contextmanager
def files() -> Iterator[None]:
    """Make the files, and tell the workers that start meanwhile where they are."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["BENCH_FILES"] = folder
        write_files(Path(folder))
        yield


def write_files(folder: Path) -> None:
    from PIL import Image

    random, count = np.random.RandomState(0), ROWS["mnist"]
    (folder / "mnist").mkdir()
    pixels, labels = random.bytes(count * 784), random.randint(10, size=count).astype(np.uint8).tobytes()
    (folder / "mnist/train-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, count, 28, 28) + pixels)
    (folder / "mnist/train-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, count) + labels)
    for number in range(ROWS["jpeg"]):
        # Smooth shapes with some grain compress to about the size of a photograph.
        shapes = Image.fromarray(random.randint(256, size=(24, 32, 3)).astype(np.uint8)).resize((500, 375))
        grainy = np.clip(np.asarray(shapes) + random.normal(0, 8, (375, 500, 1)), 0, 255).astype(np.uint8)
        (folder / f"jpeg/{number % 4}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(grainy).save(folder / f"jpeg/{number % 4}/{number}.jpg", quality=90)


class Signals:
    def __init__(self):
        self.rows = np.random.RandomState(0).standard_normal((ROWS["python"], 256)).astype(np.float32)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index], np.int32(index % 10)


def spectrum(signal):
    magnitudes = np.log1p(np.abs(np.fft.rfft(signal - signal.mean())))
    return ((magnitudes - magnitudes.mean()) / magnitudes.std()).astype(np.float32)


def in_mindspore(name, folder):
    """Something that gives one epoch of tensors each time that it is iterated."""
    from mindspore import dataset as ds
    from mindspore.dataset import vision

    options = {"shuffle": True, "num_parallel_workers": WORKERS}
    if name == "mnist":
        data = ds.MnistDataset(str(folder / name), "train", **options)
        steps = [vision.Rescale(1 / 255, 0), vision.Normalize([0.13], [0.31]), vision.HWC2CHW()]
    elif name == "jpeg":
        data = ds.ImageFolderDataset(str(folder / name), **options)
        steps = [vision.Decode(), vision.RandomResizedCrop(224), vision.RandomHorizontalFlip()]
        steps += [vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    else:
        data, steps = ds.GeneratorDataset(Signals(), ["image", "label"], shuffle=True), spectrum
    data = data.map(steps, "image", num_parallel_workers=WORKERS, python_multiprocessing=name == "python")
    return data.batch(32 if name == "jpeg" else 64).create_tuple_iterator()


def in_torch(name, folder):
    """The steps of torchvision, with Pillow and NumPy."""
    from PIL import Image
    from torch.utils.data import DataLoader

    def digit(row):
        return ((row[0].astype(np.float32) / 255 - 0.13) / 0.31).transpose(2, 0, 1), row[1]

    def photograph(path):
        image, area, ratio = Image.open(path).convert("RGB"), np.random.uniform(0.08, 1), np.random.uniform(0.75, 1.33)
        width, height = min(500, (500 * 375 * area * ratio) ** 0.5), min(375, (500 * 375 * area / ratio) ** 0.5)
        left, top = np.random.uniform(0, 500 - width), np.random.uniform(0, 375 - height)
        image = image.crop((left, top, left + width, top + height)).resize((224, 224), Image.BILINEAR)
        image = image.transpose(Image.FLIP_LEFT_RIGHT) if np.random.rand() < 0.5 else image
        planes = np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")
        return (planes - np.float32(MEAN)[:, None, None]) / np.float32(STD)[:, None, None], int(path.parent.name)

    if name == "mnist":
        images = np.fromfile(folder / "mnist/train-images-idx3-ubyte", np.uint8, offset=16).reshape(-1, 28, 28, 1)
        labels = np.fromfile(folder / "mnist/train-labels-idx1-ubyte", np.uint8, offset=8).tolist()
        rows, prepare = list(zip(images, labels, strict=True)), digit
    elif name == "jpeg":
        rows, prepare = sorted(folder.glob("jpeg/*/*.jpg")), photograph
    else:
        rows, prepare = Signals(), lambda row: (spectrum(row[0]), row[1])

    class Prepared:
        def __len__(self):
            return len(rows)

        def __getitem__(self, index):
            return prepare(rows[index])

    return DataLoader(Prepared(), 32 if name == "jpeg" else 64, True, num_workers=WORKERS, persistent_workers=True)


def row_timer(module, name):
    """A function that gives the seconds for one row, over an epoch."""
    epochs = (in_torch if module == "on_torch" else in_mindspore)(name, Path(os.environ["BENCH_FILES"]))

    def timer():
        start = time.perf_counter()
        count = sum(batch[0].shape[0] for batch in epochs)
        assert count == ROWS[name]
        return (time.perf_counter() - start) / count

    return timer
