"""How names and module paths resolve: lazy names, MindSpore's deep paths, and errors for what sporo lacks."""

__role__ = "support"

from sporo._mindspore.finders import alias_spec, install_legacy_paths
from sporo._mindspore.lazy import publish
from sporo._mindspore.missing import in_place_of, missing_name

__all__ = ["alias_spec", "in_place_of", "install_legacy_paths", "missing_name", "publish"]
