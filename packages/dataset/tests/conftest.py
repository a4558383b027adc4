import copy
import dataclasses

import pytest

import sporo.dataset as ds
from sporo.dataset._settings import settings


@pytest.fixture(autouse=True)
def own_folder_and_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for field in dataclasses.fields(settings):
        monkeypatch.setattr(settings, field.name, copy.copy(getattr(settings, field.name)))
    ds.config.set_seed(0)
