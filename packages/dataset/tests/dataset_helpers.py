"""Small tools for the dataset tests."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

import sporo.dataset as ds


def rows(data):
    return list(data.create_tuple_iterator(num_epochs=1, output_numpy=True))


def values(data):
    return [[cell.tolist() for cell in row] for row in rows(data)]


def column(data):
    return [row[0] for row in values(data)]


def numbers(count=7, **options):
    if "sampler" not in options:
        options.setdefault("shuffle", False)
    return ds.NumpySlicesDataset(np.arange(count), ["x"], **options)


class Source:
    def __init__(self, function, size=32):
        self.function, self.size = function, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


def pipeline(stage, function, size=32, **options):
    options.setdefault("num_parallel_workers", 2)
    if stage == "source":
        return ds.GeneratorDataset(Source(function, size), "x", shuffle=False, **options)
    return numbers(size).map(function, **options)


def epochs(data, count):
    iterator = data.create_tuple_iterator(num_epochs=count, output_numpy=True)
    return np.array([[x for (x,) in iterator] for _ in range(count)])


def picture(height=21, width=30, seed=0):
    noise = np.random.RandomState(seed).rand(height, width, 3) * 150
    return (noise + np.linspace(0, 100, width)[:, None]).astype(np.uint8)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data.encode() if isinstance(data, str) else data)
    return path
