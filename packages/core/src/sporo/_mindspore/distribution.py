"""What `importlib.metadata` finds for "mindspore" under the alias. Libraries ask it for the version."""

from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from sporo._version import API_VERSION


class AliasDistribution(Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Metadata-Version: 2.1\nName: mindspore\nVersion: {API_VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Path:
        return Path(__file__).parents[2] / path
