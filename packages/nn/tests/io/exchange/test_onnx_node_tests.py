"""ONNX's own tests of each operator, against the importer."""

import warnings
from itertools import product

import numpy as np
import onnx
from exchange_tools import results
from onnx.backend.test.case.node import collect_testcases

import sporo as ms
from sporo import nn
from sporo._io.onnx.importing import OPERATORS
from sporo._io.onnx.types import DTYPES

# The cases that fail, and why.
KNOWN_FAILURES = {
    "they expect NumPy's random numbers": [
        *[f"bernoulli{kind}_expanded" for kind in ("", "_double", "_seed")],
        *[f"training_dropout{kind}" for kind in ("", "_default", "_default_mask", "_mask")],
    ],
    "they allow no absolute error on a logarithm that rounds to 0": [
        *[
            f"logsoftmax_small_log_probability_float{bits}_axis_{axis}{form}"
            for bits, axis, form in product((16, 32, 64), (-1, 0, 1), ("", "_expanded", "_expanded_ver18"))
            if form or bits > 16
        ],
        *[
            f"sce_small_loss_float{bits}_{reduction}{form}"
            for bits, reduction, form in product((32, 64), ("mean", "none", "sum"), ("", "_expanded"))
        ],
    ],
    "a float16 result is one unit off": ["attention_4d_causal_fp16_expanded"],
    "it counts the padding that ceil_mode adds": [
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    ],
    "they are of opset 1": ["not_2d", "not_3d", "not_4d"],
}


def operators_of(graph):
    nested = [operators_of(each.g) for node in graph.node for each in node.attribute]
    return {f"{node.domain}{node.op_type}" for node in graph.node}.union(*nested)


def has_our_types(graph):
    return all(each.type.tensor_type.elem_type in DTYPES for each in [*graph.input, *graph.output])


def as_array(value):
    return np.asarray(onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value)


def check(case, path):
    onnx.save(case.model, path)
    net = nn.GraphCell(ms.load(path))
    for inputs, outputs in case.data_sets:
        for got, want in zip(results(net, map(as_array, inputs)), map(as_array, outputs), strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            tolerance = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol  # as ONNX's runner has it
            np.testing.assert_allclose(got.astype(float), want.astype(float), tolerance, case.atol)


def test_the_cases_of_the_operators_that_we_claim_pass(tmp_path):
    ms.set_seed(0)
    with warnings.catch_warnings(action="ignore"):
        claimed = [case for case in collect_testcases() if operators_of(case.model.graph) <= set(OPERATORS)]
    cases, failures = [case for case in claimed if has_our_types(case.model.graph)], {}
    for case in cases:
        try:
            check(case, tmp_path / "case.onnx")
        except (AssertionError, ValueError, TypeError, IndexError) as error:
            failures[case.name] = str(error)[:200]
    print(f"{len(cases) - len(failures)} of {len(cases)} pass; {len(claimed) - len(cases)} more need other types")
    assert len(cases) > 1000
    known = {f"test_{name}" for names in KNOWN_FAILURES.values() for name in names}
    assert {name: why for name, why in failures.items() if name not in known} == {}
    assert known - set(failures) == set()
