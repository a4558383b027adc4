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
