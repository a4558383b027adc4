"""Element-wise functions of a sparse tensor's stored values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sporo._core.base.callsite import known_as
from sporo._core.tensor.box import Tensor
from sporo.ops._math import arithmetic, logic, powers, rounding, trigonometry
from sporo.ops._networks import activations
from sporo.ops._sparse.entries import Sparse, of_kind
from sporo.ops._sparse.tensors import COOTensor, CSRTensor

__all__ = [
    "coo_abs", "coo_acos", "coo_acosh", "coo_asin", "coo_asinh", "coo_atan", "coo_atanh", "coo_ceil", "coo_cos",
    "coo_cosh", "coo_exp", "coo_expm1", "coo_floor", "coo_inv", "coo_isfinite", "coo_isinf", "coo_isnan", "coo_log",
    "coo_log1p", "coo_neg", "coo_relu", "coo_relu6", "coo_round", "coo_sigmoid", "coo_sin", "coo_sinh", "coo_softsign",
    "coo_sqrt", "coo_square", "coo_tan", "coo_tanh", "csr_abs", "csr_acos", "csr_acosh", "csr_asin", "csr_asinh",
    "csr_atan", "csr_atanh", "csr_ceil", "csr_cos", "csr_cosh", "csr_exp", "csr_expm1", "csr_floor", "csr_inv",
    "csr_isfinite", "csr_isinf", "csr_isnan", "csr_log", "csr_log1p", "csr_neg", "csr_relu", "csr_relu6", "csr_round",
    "csr_sigmoid", "csr_sin", "csr_sinh", "csr_softsign", "csr_sqrt", "csr_square", "csr_tan", "csr_tanh",
]  # fmt: skip


def _on_values(kind: type[Sparse], name: str, function: Callable[[Tensor], Tensor]) -> Callable[[Sparse], Sparse]:
    def apply(x: Sparse) -> Sparse:
        return of_kind(kind, x)._with_values(function(x.values))

    text = f"`{name}` of each value that a {kind.__name__} stores. The places with no value stay empty."
    named: Callable[[Sparse], Sparse] = known_as(f"{kind.__name__[:3].lower()}_{name}", text, apply)
    return named


def _for_both(name: str, module: Any) -> tuple[Callable[[COOTensor], COOTensor], Callable[[CSRTensor], CSRTensor]]:
    return _on_values(COOTensor, name, getattr(module, name)), _on_values(CSRTensor, name, getattr(module, name))


coo_abs, csr_abs = _for_both("abs", rounding)
coo_acos, csr_acos = _for_both("acos", trigonometry)
coo_acosh, csr_acosh = _for_both("acosh", trigonometry)
coo_asin, csr_asin = _for_both("asin", trigonometry)
coo_asinh, csr_asinh = _for_both("asinh", trigonometry)
coo_atan, csr_atan = _for_both("atan", trigonometry)
coo_atanh, csr_atanh = _for_both("atanh", trigonometry)
coo_ceil, csr_ceil = _for_both("ceil", rounding)
coo_cos, csr_cos = _for_both("cos", trigonometry)
coo_cosh, csr_cosh = _for_both("cosh", trigonometry)
coo_exp, csr_exp = _for_both("exp", powers)
coo_expm1, csr_expm1 = _for_both("expm1", powers)
coo_floor, csr_floor = _for_both("floor", rounding)
coo_inv, csr_inv = _for_both("inv", powers)
coo_isfinite, csr_isfinite = _for_both("isfinite", logic)
coo_isinf, csr_isinf = _for_both("isinf", logic)
coo_isnan, csr_isnan = _for_both("isnan", logic)
coo_log, csr_log = _for_both("log", powers)
coo_log1p, csr_log1p = _for_both("log1p", powers)
coo_neg, csr_neg = _for_both("neg", arithmetic)
coo_relu, csr_relu = _for_both("relu", activations)
coo_relu6, csr_relu6 = _for_both("relu6", activations)
coo_round, csr_round = _for_both("round", rounding)
coo_sigmoid, csr_sigmoid = _for_both("sigmoid", activations)
coo_sin, csr_sin = _for_both("sin", trigonometry)
coo_sinh, csr_sinh = _for_both("sinh", trigonometry)
coo_softsign, csr_softsign = _for_both("softsign", activations)
coo_sqrt, csr_sqrt = _for_both("sqrt", powers)
coo_square, csr_square = _for_both("square", powers)
coo_tan, csr_tan = _for_both("tan", trigonometry)
coo_tanh, csr_tanh = _for_both("tanh", trigonometry)
