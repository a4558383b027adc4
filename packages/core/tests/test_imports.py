"""Lazy names, legacy paths and the errors for what is missing."""

import pickle
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec

import pytest

import sporo
from sporo import ops
from sporo._mindspore import alias_spec, missing_name, tables


def test_a_legacy_path_is_a_view_of_the_public_module():
    from sporo.common.parameter import Parameter
    from sporo.ops.function.math_func import matmul

    assert Parameter is sporo.Parameter
    assert matmul is ops.matmul is ops.functional.matmul is ops.operations.math_ops.matmul
    assert "matmul" in ops.functional.__all__
    with pytest.raises(AttributeError, match=r"sporo\.ops\.matmul"):
        _ = ops.functional.matmull


@pytest.mark.parametrize("root", ["sporo", "mindspore"])
def test_a_legacy_path_leaves_an_attribute_of_its_parent_alone(root, monkeypatch):
    class Alias:
        @staticmethod
        def find_spec(name, path, target):
            return alias_spec(name) if name.startswith("mindspore") else None

    monkeypatch.setattr(sys, "meta_path", [Alias, *sys.meta_path])
    monkeypatch.setitem(tables.LEGACY_PATHS, "sporo.ops.matmul", "sporo.ops")
    function, before = ops.matmul, set(sys.modules)
    try:
        assert import_module(f"{root}.ops.matmul").matmul is function
        assert ops.matmul is function
        assert type(ops) is type(sys)
    finally:
        for name in set(sys.modules) - before:
            del sys.modules[name]


def test_an_unknown_path_stays_unknown():
    assert find_spec("sporo.ops.nowhere") is None
    assert not hasattr(sporo, "nowhere")
    assert not hasattr(sporo, "__wrapped__")


@pytest.mark.parametrize(
    ("module", "name", "advice"),
    [
        (sporo, "Tenosr", "sporo.Tensor"),
        (sporo, "valueAndGrad", "sporo.value_and_grad"),
        (sporo, "matmul", "sporo.ops.matmul"),
        (ops, "no_grad", "sporo.ops.stop_gradient"),
    ],
)
def test_a_missing_name_points_at_the_nearest(module, name, advice):
    with pytest.raises(AttributeError) as caught:
        getattr(module, name)
    expected = f"sporo does not provide {module.__name__}.{name}. The nearest equivalent is {advice}"
    assert str(caught.value).startswith(expected)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_name_with_nothing_near_gets_no_advice():
    assert str(missing_name("Tensor", "zzz", ["sum", "_zzz"])) == "sporo does not provide Tensor.zzz."


def test_from_import_keeps_the_advice():
    with pytest.raises(ImportError, match=r"nearest equivalent is sporo\.ops\.matmul"):
        from sporo.ops import matmull  # noqa: F401


WITH_CORE_ALONE = """
import sys, sporo
sporo.__path__.clear()  # core is loaded, and nothing more can be found
sys.meta_path[:] = [finder for finder in sys.meta_path if "ScikitBuild" not in repr(finder)]  # an editable install's
for statement in sys.argv[1:]:
    try:
        exec(statement)
    except ModuleNotFoundError as error:
        print(str(error).splitlines()[1].strip())
"""


def test_a_missing_package_gives_the_install_command():
    folders = {
        "sporo.Model": "nn",
        "sporo.nn": "nn",
        "from sporo import amp": "nn",
        "import sporo.train.callback": "nn",
        "import sporo.dataset as ds": "dataset",
    }
    output = subprocess.check_output([sys.executable, "-c", WITH_CORE_ALONE, *folders], text=True)
    assert output.splitlines() == [f"pip install ./packages/core ./packages/{folder}" for folder in folders.values()]


def test_import_loads_no_higher_package():
    code = "import sys, sporo; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "sporo.ops" in loaded
    assert loaded.isdisjoint(module for modules in tables.PACKAGES.values() for module in modules)
