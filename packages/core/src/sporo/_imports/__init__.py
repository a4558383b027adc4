"""How names and module paths resolve: lazy names, MindSpore's deep paths, and errors for what sporo lacks."""

__role__ = "support"

from sporo._imports.finders import alias_spec, install_legacy_paths
from sporo._imports.lazy import lazy_dir, lazy_names
from sporo._imports.missing import missing_name

__all__ = ["alias_spec", "install_legacy_paths", "lazy_dir", "lazy_names", "missing_name"]
