"""Makes `mindspore` another name for sporo. `sporo run` puts this folder on PYTHONPATH, which children inherit.

Every Python below the program runs this file, whatever its version and packages, so it imports sporo only on demand.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec


class MindSporeFinder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "mindspore":
            return None
        try:
            from sporo._mindspore import alias_spec
        except ModuleNotFoundError as error:
            if error.name not in ("sporo", "sporo._mindspore"):
                raise
            return None  # a Python without sporo keeps its own mindspore
        return alias_spec(name)

    @staticmethod
    def find_distributions(context: object = None) -> list[object]:
        """Answer `importlib.metadata` when it asks for mindspore by name. A list of what is installed leaves it out."""
        if str(getattr(context, "name", "")).lower() != "mindspore" or not MindSporeFinder.find_spec("mindspore"):
            return []
        return [import_module("sporo._mindspore.distribution").AliasDistribution()]


def hand_over() -> None:
    """Leave sys.path, and run the sitecustomize that this one stood in front of."""
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    del sys.modules[__name__]
    import_module(__name__)  # if there is none, `site` expects this very error


sys.meta_path.insert(0, MindSporeFinder)
hand_over()
