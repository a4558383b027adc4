"""Every row of core's op tables goes through both formats."""

import importlib
import re
from pathlib import Path

import numpy as np
import op_table
import pytest
from exchange_tools import any_size, assert_same, exported, onnxruntime_of, results, runners

import sporo as ms
import sporo.numpy as mnp
from sporo._io.onnx.importing import OPERATORS

ROOT = Path(__file__).parents[1]
# The rows that ONNX refuses, by their first word. So it does those that pass through complex values.
LINEAR_ALGEBRA = """
    inverse det slogdet logdet solve triangular cholesky cholesky_solve cholesky_inverse lu_solve qr svd singular pinv
    lstsq ridge cond matrix_norm
""".split()  # noqa: SIM905


def tables():
    for path in sorted(ROOT.glob("packages/core/tests/**/test_*.py")):
        if re.search(r"^test_\w+ = \w*table\(", path.read_text(encoding="utf-8"), re.MULTILINE):
            module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
            yield from (test for name, test in vars(module).items() if name[:5] == "test_" and hasattr(test, "cases"))


def numpy_cases():
    module = importlib.import_module("packages.core.tests.numpy.test_functions")

    def case(name, first, rest, kwargs):
        def function(x):
            result = getattr(mnp, name)(x, *module.as_tensors(rest, ms.float32), **kwargs)
            return [each for each in module.flat(result) if ms.is_tensor(each)]

        return op_table.Case(f"numpy.{name}", function, [first], None, compiles=name not in module.READS_VALUES)

    found = [
        case(name, args[0], args[1:], kwargs) for name, args, kwargs in module.ROWS if isinstance(args[0], np.ndarray)
    ]
    return [each for each in found if each.results(*each.tensors())]


QUICK_CASES = [case for test in tables() if not test.is_brief for case in test.cases]
SLOW_CASES = [*(case for test in tables() if test.is_brief for case in test.cases), *numpy_cases()]


def refusal_of(case, file_format):
    if not case.compiles:
        return "no shape that depends on data"
    if file_format == "ONNX" and not case.has_halves and not case.name.endswith("fftshift"):
        return "take no complex numbers"
    if file_format == "ONNX" and (case.name.split()[0] in LINEAR_ALGEBRA or case.name == "matrix_power -2"):
        return "no such operator"
    return None


@pytest.mark.parametrize("file_format", ["ONNX", "MINDIR"])
@pytest.mark.parametrize(
    "case", [*QUICK_CASES, *(pytest.param(case, marks=pytest.mark.slow) for case in SLOW_CASES)], ids=str
)
def test_op(case, file_format, tmp_path):
    arrays = [each.asnumpy() for each in case.tensors()]
    if refusal := refusal_of(case, file_format):
        with pytest.raises(ValueError, match=refusal):
            exported(case.function, arrays, tmp_path, file_format)
        return
    for run in runners(case.function, arrays, tmp_path, file_format):
        assert_same(run(arrays), results(case.function, arrays), 10 * case.tolerance)


@pytest.mark.parametrize(
    "case",
    [*QUICK_CASES[::4], *(pytest.param(case, marks=pytest.mark.slow) for case in QUICK_CASES + SLOW_CASES)],
    ids=str,
)
def test_with_an_open_axis_a_file_is_right_or_there_is_an_error(case, tmp_path):
    """Every axis of one size is open. An op that takes a shortcut where its general way is wrong fails here."""
    arrays = [each.asnumpy() for each in case.tensors()]
    for size in sorted({size for each in arrays[:1] for size in each.shape}):
        examples = [
            any_size(*[None if n == size else n for n in each.shape], dtype=ms.Tensor(each).dtype) for each in arrays
        ]
        try:
            run = onnxruntime_of(exported(case.function, examples, tmp_path, "ONNX"))
        except ValueError as refusal:
            assert str(refusal).startswith("export: ")
            continue
        if size != 1:  # an open axis does not stretch, so the file may refuse the example itself
            assert_same(run(arrays), results(case.function, arrays), 10 * case.tolerance)
        for other in (0, 1, 2, 2 * size + 1):
            resized = [np.resize(each, [other if n == size else n for n in each.shape]) for each in arrays]
            try:
                want, got = results(case.function, resized), run(resized)
            except Exception:  # the op or the file refuses this size
                continue
            assert_same(got, want, max(10 * case.tolerance, 1e-3))


def test_the_docs_list_the_onnx_operators_that_import_has():
    page = (ROOT / "docs/deployment.md").read_text(encoding="utf-8")
    assert set(re.split(r",\s", re.search(r"\n\n(Abs, .*?)\n\n", page, re.DOTALL)[1])) == set(OPERATORS)
