"""Every row of core's op tables goes through both formats."""

import importlib
import re
from pathlib import Path

import op_table
import pytest
from exchange_tools import assert_same, exported, results, runners

from sporo._exchange.onnx.importing import OPERATORS

TABLES = ["arrangement", "elementwise", "networks", "reductions", "sequences"]
CASES = {
    id(case): case
    for table in TABLES
    for rows in vars(importlib.import_module(f"packages.core.tests.ops.test_{table}")).values()
    if isinstance(rows, list)
    for case in rows
    if isinstance(case, op_table.Case)
}


@pytest.mark.parametrize("file_format", ["ONNX", "MINDIR"])
@pytest.mark.parametrize("case", CASES.values(), ids=str)
def test_op(case, file_format, tmp_path):
    arrays = [each.asnumpy() for each in case.tensors()]
    if not case.compiles:
        with pytest.raises(ValueError, match="no shape that depends on data"):
            exported(case.function, arrays, tmp_path, file_format)
        return
    for run in runners(case.function, arrays, tmp_path, file_format):
        assert_same(run(arrays), results(case.function, arrays), 10 * case.tolerance)


def test_the_docs_list_the_onnx_operators_that_import_has():
    page = (Path(__file__).parents[1] / "docs/deployment.md").read_text(encoding="utf-8")
    assert set(re.split(r",\s", re.search(r"\n\n(Abs, .*?)\n\n", page, re.DOTALL)[1])) == set(OPERATORS)
