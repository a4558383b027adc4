"""Names and paths that cross packages."""

import subprocess
import sys
from importlib import import_module
from operator import attrgetter

import pytest

import sporo as ms
from sporo import dataset, nn, train
from sporo._mindspore.tables import LAZY_NAMES, LEGACY_PATHS


def test_names_of_higher_packages_show_at_lower_paths():
    assert ms.Model is nn.Model is train.Model
    assert ms.Accuracy is nn.Accuracy is train.Accuracy
    assert ms.save_checkpoint is train.save_checkpoint
    assert ms.dataset is dataset


@pytest.mark.parametrize("module", LAZY_NAMES)
def test_every_lazy_name_is_where_its_table_says_and_is_listed(module):
    listed = subprocess.check_output(
        [sys.executable, "-c", f"import {module}; print(*dir({module}))"], text=True
    ).split()
    assert set(LAZY_NAMES[module]) <= set(listed)
    for name, home in LAZY_NAMES[module].items():
        assert getattr(import_module(module), name) is getattr(import_module(home), name)


def test_a_lazy_name_that_its_home_lacks_is_reported_where_it_was_asked_for(monkeypatch):
    monkeypatch.setitem(LAZY_NAMES["sporo"], "Unbuilt", "sporo.train")
    with pytest.raises(AttributeError, match=r"sporo does not provide sporo\.Unbuilt"):
        _ = ms.Unbuilt


@pytest.mark.parametrize("path", LEGACY_PATHS)
def test_legacy_path_shows_its_target(path):
    target, view = import_module(LEGACY_PATHS[path]), import_module(path)
    shown = [name for name in target.__all__ if name in vars(target)]
    assert shown
    assert [name for name in shown if getattr(view, name) is not getattr(target, name)] == []


@pytest.mark.parametrize(
    ("deep", "public"),
    [
        ("nn.layer.Conv2d", "nn.Conv2d"),
        ("nn.optim.adam.Adam", "nn.Adam"),
        ("nn.metrics.Accuracy", "train.Accuracy"),
        ("train.callback.LossMonitor", "train.LossMonitor"),
        ("dataset.engine.MnistDataset", "dataset.MnistDataset"),
        ("dataset.vision.c_transforms.Resize", "dataset.vision.Resize"),
        ("dataset.transforms.c_transforms.TypeCast", "dataset.transforms.TypeCast"),
    ],
)
def test_legacy_path_works_as_attributes(deep, public):
    assert attrgetter(deep)(ms) is attrgetter(public)(ms)
