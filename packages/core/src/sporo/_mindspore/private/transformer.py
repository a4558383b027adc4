"""`parallel._transformer`, which MindSpore 2.10 no longer has, as far as MindOCR's ABINet uses it. It needs sporo-nn.

The layers are for one device, with no cache of keys and no experts. Their Parameters have MindSpore's names and shapes.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NoReturn

import sporo as ms
from sporo._core.base import check
from sporo._mindspore.private.checks import check_value_type
from sporo.common import Tensor
from sporo.common.initializer import initializer

HIDDEN = -10000.0  # added to the score of a key that the mask hides


@dataclass
class OpParallelConfig:
    data_parallel: int = 1
    model_parallel: int = 1


@dataclass
class MoEParallelConfig(OpParallelConfig):
    expert_parallel: int = 1


class TransformerOpParallelConfig(OpParallelConfig):
    @property
    def dp_mp_config(self) -> OpParallelConfig:
        return OpParallelConfig(self.data_parallel, self.model_parallel)


default_dpmp_config, default_transformer_config = OpParallelConfig(), TransformerOpParallelConfig()
default_moe_config = SimpleNamespace(expert_num=1)


def _check_config(config: OpParallelConfig) -> None:
    check.choice("model_parallel", config.model_parallel, (1,))


def _check_moe_config(moe_config: Any, parallel_config: Any = None) -> None:
    check.choice("expert_num", moe_config.expert_num, (1,))


def MoE(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError("parallel._transformer: a mixture of experts is not provided; leave expert_num at 1.")


def _get_lambda_func(total_layer: int | None = None) -> Callable[..., None]:
    """What places each block in a pipeline. These configs have one stage, so there is only the config to check."""
    return lambda block, layer_id, offset, parallel_config, layers: _check_config(parallel_config)


def _args_type_validator_check(**rules: Callable[[Any, str], Any]) -> Callable[..., Any]:
    """A decorator that passes each argument that is given, with its name, to the rule of that name."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            for name, value in inspect.signature(function).bind(*args, **kwargs).arguments.items():
                if name in rules and value is not None:
                    rules[name](value, name)
            return function(*args, **kwargs)

        return checked

    return decorate


def _valid_type_checks(types: Sequence[type], class_name: str) -> Callable[[Any, str], Any]:
    return lambda value, name: check_value_type(name, value, types, class_name)


def _valid_value_checks(values: Sequence[Any], class_name: str) -> Callable[[Any, str], Any]:
    return lambda value, name: check.choice(f"{name} of {class_name}", value, values)


def _check_input_dtype(input_dtype: Any, param_name: str, allow_dtypes: Sequence[Any], cls_name: str) -> None:
    if input_dtype not in allow_dtypes:
        raise TypeError(f"{cls_name}: {param_name} must be {' or '.join(map(str, allow_dtypes))}, not {input_dtype}.")


def _check_past_none_input_none(
    use_past: bool, param_name: str, func_name: str, default_value: Any, is_tensor: bool, is_default: bool
) -> None:
    if not (is_tensor if use_past else is_default):
        wanted = "a Tensor" if use_past else default_value
        raise TypeError(f"{func_name}: with use_past={use_past}, {param_name} must be {wanted}.")


class _LayerInputCheck:
    @staticmethod
    def check_shape_equal(input_shape: Sequence[int], param_name: str, func_name: str, target_shape: Any) -> None:
        """`target_shape` is one shape, or a list of those that will do."""
        shapes = target_shape if isinstance(target_shape[0], list | tuple) else [target_shape]
        if list(input_shape) not in map(list, shapes):
            raise ValueError(f"{func_name}: {param_name} has shape {input_shape}, not {' or '.join(map(str, shapes))}.")


class _LayerNorm(ms.nn.LayerNorm):
    def __init__(self, normalized_shape: Sequence[int], eps: float = 1e-5, param_init_type: Any = ms.float32) -> None:
        super().__init__(normalized_shape, epsilon=eps, dtype=param_init_type)


class _Linear(ms.nn.Cell):
    """A dense layer that computes in a type of its own. Its weight is (outputs, inputs) only if it is `transposed`."""

    def __init__(self, inputs: int, outputs: int, stored: Any, computed: Any, transposed: bool = False) -> None:
        super().__init__()
        shape = (outputs, inputs) if transposed else (inputs, outputs)
        self.weight = ms.Parameter(initializer("normal", shape, stored), "weight")
        self.bias = ms.Parameter(initializer("zeros", (outputs,), stored), "bias")
        self.computed, self.transposed = computed, transposed

    def construct(self, x: Tensor) -> Tensor:
        weight = self.weight.astype(self.computed)
        return x.astype(self.computed) @ (weight.T if self.transposed else weight) + self.bias.astype(self.computed)


class FeedForward(ms.nn.Cell):
    """Two dense layers in float16, with an activation between them and dropout after."""

    def __init__(
        self,
        hidden_size: int,
        ffn_hidden_size: int,
        dropout_rate: float,
        hidden_act: str = "gelu",
        expert_num: int = 1,
        expert_group_size: None = None,
        param_init_type: Any = ms.float32,
        parallel_config: OpParallelConfig = default_dpmp_config,
    ) -> None:
        super().__init__()
        check.choice("expert_num", expert_num, (1,))
        check.choice("expert_group_size", expert_group_size, (None,))
        _check_config(parallel_config)
        self.mapping = _Linear(hidden_size, ffn_hidden_size, param_init_type, ms.float16)
        self.projection = _Linear(ffn_hidden_size, hidden_size, param_init_type, ms.float16)
        self.activation: Any = ms.nn.get_activation(hidden_act)
        self.dropout = ms.nn.Dropout(p=dropout_rate)

    def construct(self, x: Tensor) -> Any:
        return self.dropout(self.projection(self.activation(self.mapping(x))))


class MultiHeadAttention(ms.nn.Cell):
    """Attention over (batch, length, width) or (batch * length, width). The mask is 1 where a query may see a key."""

    def __init__(
        self,
        batch_size: int | None,
        src_seq_length: int,
        tgt_seq_length: int,
        hidden_size: int,
        num_heads: int,
        hidden_dropout_rate: float = 0.1,
        attention_dropout_rate: float = 0.1,
        compute_dtype: Any = ms.float16,
        softmax_compute_type: Any = ms.float32,
        param_init_type: Any = ms.float32,
        use_past: bool = False,
        parallel_config: OpParallelConfig = default_dpmp_config,
    ) -> None:
        super().__init__()
        check.choice("use_past", use_past, (False,))
        _check_config(parallel_config)
        if hidden_size % num_heads:
            raise check.error(ValueError, f"hidden_size {hidden_size} must be a multiple of num_heads {num_heads}.")
        self.query_shape = (batch_size or -1, src_seq_length, num_heads, hidden_size // num_heads)
        self.key_shape = (batch_size or -1, tgt_seq_length, num_heads, hidden_size // num_heads)
        self.softmax_dtype, linear = softmax_compute_type, (hidden_size, hidden_size, param_init_type, compute_dtype)
        self.projection = _Linear(*linear)
        self.dense1, self.dense2, self.dense3 = (_Linear(*linear, transposed=True) for _ in range(3))
        self.dropout, self.prob_dropout = ms.nn.Dropout(p=hidden_dropout_rate), ms.nn.Dropout(p=attention_dropout_rate)

    def construct(
        self,
        query_tensor: Tensor,
        key_tensor: Tensor,
        value_tensor: Tensor,
        attention_mask: Tensor | None,
        key_past: None = None,
        value_past: None = None,
        batch_valid_length: None = None,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The output, shaped like the queries, and the keys and values by head."""
        if any(each is not None for each in (key_past, value_past, batch_valid_length)):
            raise check.error(ValueError, "key_past, value_past and batch_valid_length are for use_past, so give none.")
        query = self.dense1(query_tensor).reshape(self.query_shape).transpose(0, 2, 1, 3)
        key = self.dense2(key_tensor).reshape(self.key_shape).transpose(0, 2, 3, 1)
        value = self.dense3(value_tensor).reshape(self.key_shape).transpose(0, 2, 1, 3)
        scale = query.shape[-1] ** -0.25  # on each factor, so that a product of halves stays finite
        scores = ((query * scale) @ (key * scale)).astype(self.softmax_dtype)
        if attention_mask is not None:
            scores = scores + (1 - attention_mask.astype(scores.dtype).unsqueeze(-3)) * HIDDEN
        weights = self.prob_dropout(ms.ops.softmax(scores, -1).astype(value.dtype))
        merged = (weights @ value).transpose(0, 2, 1, 3).reshape(query_tensor.shape)
        return self.dropout(self.projection(merged)).astype(query_tensor.dtype), (key, value)
