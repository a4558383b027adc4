"""The private names that libraries import from MindSpore: where they show, and what they do."""

import logging
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
from scipy import special

import sporo as ms
from sporo import Parameter, Tensor, nn, ops
from sporo._mindspore.private import checks, engine, functions, operators, retired, training, transformer
from sporo._mindspore.tables import PRIVATE_NAMES


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120, check=False)


def test_every_name_imports_under_the_alias_and_passes_the_check(tmp_path):
    lines = [f"from mindspore{path[5:]} import {name}" for path, names in PRIVATE_NAMES.items() for name in names]
    lines += ["import importlib.metadata, mindspore as ms", "ms._checkparam.check_bool, ms.log._get_logger"]
    lines += ["print(importlib.metadata.version('mindspore') == ms.version.__version__ == ms.__version__)"]
    (tmp_path / "main.py").write_text("\n".join(lines))
    assert python("-m", "sporo", "run", tmp_path / "main.py").stdout == "True\n"
    assert python("-m", "sporo", "check", tmp_path).returncode == 0
    (tmp_path / "other.py").write_text("import sporo.parallel._utils\nfrom sporo.log import _get_logger")
    assert "Uses of missing names: 2." in python("-m", "sporo", "check", tmp_path).stdout


@pytest.mark.parametrize(
    "line",
    [
        "import sporo._checkparam",
        "from sporo.common.api import _pynative_executor",
        "import importlib.metadata, sporo; importlib.metadata.version('mindspore')",
    ],
)
def test_without_the_alias_there_are_none(line):
    assert any(kind in python("-c", line).stderr for kind in ("ImportError", "NotFoundError"))


def test_no_face_hides_behind_a_name_of_sporos_own():
    for path, names in PRIVATE_NAMES.items():
        if "._" not in path:
            assert not names.keys() & vars(import_module(path)).keys()


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def test_the_removed_transformer_layers():
    random = np.random.default_rng(0)
    attention, forward = transformer.MultiHeadAttention(2, 3, 5, 8, 2), transformer.FeedForward(8, 6, 0.1, "relu")
    w = {}
    for prefix, layer in (("", attention), ("forward.", forward)):
        for name, weight in layer.parameters_and_names():
            w[prefix + name] = weight.set_data(ms.Tensor(random.normal(0, 0.4, weight.shape), ms.float32)).asnumpy()
    x, memory, mask = random.normal(size=(2, 3, 8)), random.normal(size=(2, 5, 8)), random.random((2, 3, 5)) < 0.7
    q, k, v = (
        (each @ w[f"dense{at}.weight"].T + w[f"dense{at}.bias"]).reshape(2, -1, 2, 4)
        for at, each in enumerate((x, memory, memory), 1)
    )
    weights = softmax(np.where(mask[:, None], np.einsum("bqhd,bkhd->bhqk", q, k) / 2, -np.inf))
    expected = np.einsum("bhqk,bkhd->bqhd", weights, v).reshape(6, 8) @ w["projection.weight"] + w["projection.bias"]
    rows, keys = (ms.Tensor(each.reshape(-1, 8), ms.float32) for each in (x, memory))
    np.testing.assert_allclose(attention(rows, keys, keys, ms.Tensor(mask, ms.float32))[0], expected, atol=2e-2)
    inner = np.maximum(x @ w["forward.mapping.weight"] + w["forward.mapping.bias"], 0)
    expected = inner @ w["forward.projection.weight"] + w["forward.projection.bias"]
    np.testing.assert_allclose(forward(ms.Tensor(x, ms.float32)), expected, atol=1e-2)
    with pytest.raises(ValueError, match="use_past"):
        transformer.MultiHeadAttention(2, 3, 5, 8, 2, use_past=True)


def test_the_checks_of_the_removed_layers():
    checked = transformer._args_type_validator_check(size=transformer._valid_type_checks([int], "Layer"))(
        lambda size: size
    )
    assert checked(3) == 3
    with pytest.raises(TypeError, match="size of Layer must be int"):
        checked(size="3")
    transformer._LayerInputCheck.check_shape_equal((6, 4), "x", "Layer", [[2, 3, 4], [6, 4]])
    with pytest.raises(ValueError, match=r"x has shape \(6, 4\), not \[2, 3, 4\]"):
        transformer._LayerInputCheck.check_shape_equal((6, 4), "x", "Layer", [2, 3, 4])


def test_retired_layers_and_small_names():
    x = ms.Tensor([[3.0, 4.0]])
    assert retired.ResizeBilinear()(x[None, None], scale_factor=2).tolist() == [[[[3, 3.5, 4, 4]] * 2]]
    assert operators.ResizeBilinear((1, 3), align_corners=True)(x[None, None]).tolist() == [[[[3, 3.5, 4]]]]
    assert [isinstance(each, engine.Float) for each in (ms.float16, ms.int32, "float16")] == [True, False, False]
    kind = type("Mask", (ms.Tensor,), {})
    made = ms.Tensor._make_subclass(kind, x)
    assert type(made) is kind and (made + 1).tolist() == [[4, 5]]


def test_checks():
    assert checks.check_positive_int(3) == checks.check_int_range(3, 0, 3, checks.INC_BOTH) == 3
    with pytest.raises(ValueError, match="beta1 of Adam"):
        checks.check_float_range(1.0, 0.0, 1.0, checks.INC_LEFT, "beta1", "Adam")
    with pytest.raises(TypeError, match="size must be int, not bool"):
        checks.check_value_type("size", True, [int])


def test_the_executor_switches_gradients_off_and_on():
    executor = engine._pynative_executor

    def product(x):
        executor.set_enable_grad(False)
        assert not executor.enable_grad()
        constant = x * x
        executor.set_enable_grad(True)
        return constant * x

    assert ms.grad(product)(Tensor(3.0)) == ms.jit(ms.grad(product))(Tensor(3.0)) == 9
    with ms._no_grad(), pytest.raises(RuntimeError, match="only in the block"):
        executor.set_enable_grad(True)


def test_a_function_has_its_own_gradient():
    class Odd(engine._Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.save_for_backward(x)
            return x * factor

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0] ** 2, None

    both = ms.value_and_grad(lambda x: 10 * Odd.apply(x, 2))
    for run in (both, ms.jit(both)):
        assert [[each.item() for each in run(Tensor(x))] for x in (3.0, 4.0)] == [[60, 90], [80, 160]]


def test_a_warning_is_logged_once(caplog):
    warn = engine._LogActionOnce(ms.log, object())(ms.log.warning)
    with caplog.at_level(logging.WARNING):
        warn("first"), warn("second"), ms.log.warning("third")
    assert caplog.messages == ["first", "third"]


def test_initializer_helpers():
    assert [engine._calculate_correct_fan((2, 3, 5), mode) for mode in ("fan_in", "FAN_OUT")] == [15, 10]
    assert engine._calculate_gain("leaky_relu", 1) == 1
    assert engine._calculate_gain("leaky_relu") == pytest.approx(1.4141429)


def test_attention_with_given_weights():
    rng = np.random.default_rng(0)
    q, k, w, b, out = (rng.normal(size=shape) for shape in [(3, 1, 4), (5, 1, 4), (12, 4), (12,), (4, 4)])
    wanted = [x[:, 0] @ w[4 * i : 4 * i + 4].T + b[4 * i : 4 * i + 4] for i, x in enumerate((q, k, k))]
    queries, keys, values = (x.reshape(-1, 2, 2).swapaxes(0, 1) for x in wanted)
    weights = special.softmax(queries @ keys.swapaxes(1, 2) / 2**0.5 + [0, 0, 0, 0, -np.inf], -1)
    result = (weights @ values).swapaxes(0, 1).reshape(3, 1, 4) @ out.T
    q, k, w, b, out = map(Tensor, (q, k, w, b, out))
    padding = Tensor([[False] * 4 + [True]])
    found = functions.multi_head_attention_forward(q, k, k, 4, 2, w, b, None, None, False, 0, out, None, True, padding)
    np.testing.assert_allclose(found[0], result)
    np.testing.assert_allclose(found[1][0], weights.mean(0))
    for projected, each in zip(functions._in_projection_packed(q, k, k, w, b, True, False), wanted, strict=True):
        np.testing.assert_allclose(projected[:, 0], each)


def test_loading_behind_a_prefix():
    net, missing = nn.SequentialCell(nn.Dense(1, 1)), ["0.weight", "0.bias"]
    saved = {"moments.net.0.weight": Parameter(Tensor([[9.0]])), "net.0.weight": Parameter(Tensor([[2.0]]))}
    training._load_dismatch_prefix_params(net, saved, missing, False)
    assert (net[0].weight.tolist(), net[0].weight.name, missing) == ([[2.0]], "0.weight", ["0.bias"])
    with pytest.raises(RuntimeError, match=r"0\.bias has shape \(2,\)"):
        training._update_param(net[0].bias, Parameter(ops.ones(2)), False)


def test_a_black_list_gives_the_rest_half_precision():
    net = training._auto_black_list(nn.SequentialCell(nn.Dense(1, 1, "ones", "zeros")), [nn.LayerNorm], ms.float16)
    assert net(Tensor([[2049.0]])).item() == 2048
