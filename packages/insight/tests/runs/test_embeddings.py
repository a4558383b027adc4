"""The projector's files, and the arithmetic of showing vectors."""

import numpy as np
import pytest
import tensorboardX
from insight_kit import loaded

from sporo_insight._runs.projection import nearest, principal_plane

VECTORS = b"1\t2.5\n-3\t4e-1\n"
CONFIG = 'embeddings { tensor_name: "words" tensor_path: "%s" metadata_path: "labels.tsv" tensor_shape: [2, 2] }'


def read(folder, vectors=VECTORS, labels=b"a\nb\n", name="vectors.tsv"):
    (folder / "projector_config.pbtxt").write_text(CONFIG % name)
    (folder / name).write_bytes(vectors)
    (folder / "labels.tsv").write_bytes(labels)
    return loaded(folder).runs["."].records["embedding"]["words"][0].load()


def test_what_add_embedding_writes_is_read_as_it_appears(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
    with tensorboardX.SummaryWriter(str(tmp_path)) as writer:
        writer.add_embedding(vectors, ['"', "", "#é"], global_step=2, tag="a/b:c")
        store = loaded(tmp_path)
        rows = [["x", 1], ["y", 2], ["z", 1]]
        writer.add_embedding(-vectors, rows, global_step=7, tag="a/b:c", metadata_header=["word", "class"])
    store.refresh()
    first, second = store.runs["."].records["embedding"]["a/b:c"]
    assert (first.step, first.load().labels) == (2, {"label": ['"', "", "#é"]})
    assert (second.step, second.load().labels) == (7, {"word": ["x", "y", "z"], "class": ["1", "2", "1"]})
    np.testing.assert_array_equal(second.load().vectors, -vectors)


@pytest.mark.parametrize(
    "files",
    [
        {"vectors": b"\xef\xbb\xbf1\t2.5\t\r\n-3\t4e-1\t\r\n\r\n", "labels": b"\xef\xbb\xbfa\r\nb\r\n\r\n"},
        {"vectors": VECTORS[:-1], "labels": b"a\t\n \nb\t"},
        {"vectors": np.array([1, 2.5, -3, 0.4], "<f4").tobytes(), "name": "vectors.bytes"},
    ],
    ids=["from Windows", "typed loosely", "bytes"],
)
def test_tables_read_alike_however_they_were_saved(tmp_path, files):
    vectors, labels = read(tmp_path, **files)
    assert (vectors.tolist(), labels) == (np.float32([[1, 2.5], [-3, 0.4]]).tolist(), {"label": ["a", "b"]})


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"labels": b"a\nb\nc\n"}, "labels.tsv cannot be read: it has 3 lines of labels for 2 vectors"),
        ({"labels": b"word\tclass\na\t1\n"}, "labels.tsv cannot be read: it has 1 lines of labels for 2 vectors"),
        ({"labels": b"caf\xe9\nb\n"}, "labels.tsv cannot be read: it is not UTF-8"),
        ({"vectors": b"1,5\t2\n"}, "vectors.tsv cannot be read: could not convert string '1,5'"),
        ({"vectors": b"1\t2\n3\n"}, "number of columns changed"),
        ({"name": "../outside.tsv"}, "outside the base folder"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, files, words):
    (tmp_path / "base").mkdir()
    assert words in read(tmp_path / "base", **files)


def test_a_damaged_list_gives_a_notice(tmp_path):
    (tmp_path / "projector_config.pbtxt").write_text("embeddings { tensor_name: ")
    assert "projector_config.pbtxt cannot be read" in loaded(tmp_path).runs["."].notices[0]


@pytest.mark.parametrize("shape", [(200, 3), (300, 200), (20, 500), (5, 1)])
@pytest.mark.parametrize("scale", [1, 1e30])
def test_the_plane_is_that_of_the_singular_value_decomposition(shape, scale):
    spread = scale / np.arange(1, shape[1] + 1) ** 0.5
    vectors = ((np.random.default_rng(0).normal(size=shape) + 5) * spread).astype(np.float32)
    left, values, _ = np.linalg.svd(vectors - vectors.mean(0, np.float64), full_matrices=False)
    (places, shares), count = principal_plane(vectors), min(shape[1], 2)
    np.testing.assert_allclose(abs(places[:, :count]), abs(left * values)[:, :2], atol=1e-3 * scale)
    np.testing.assert_allclose(shares[:count], values[:2] ** 2 / (values**2).sum(), rtol=1e-4)


def test_the_nearest_vectors_are_those_of_the_largest_cosine():
    vectors = np.array([[0, 0], [-1, 0], [2, 0], [30, 40], [0.1, 0]])
    assert nearest(vectors, 2, 3) == [(4, pytest.approx(1)), (3, pytest.approx(0.6)), (0, 0)]
