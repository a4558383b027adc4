"""`parallel._transformer`, which MindSpore 2.10 no longer has. MindOCR imports it for all models, and uses it for one.

So these names let its classes be defined, and refuse any use.
"""

from typing import Any, NoReturn


class _Removed:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _refuse()


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError("mindspore.parallel._transformer is not provided; nn.Transformer has such layers.")


def _args_type_validator_check(*args: Any, **kwargs: Any) -> Any:
    return lambda function: _refuse


def _valid_type_checks(*args: Any) -> Any:
    return _refuse


_valid_value_checks = _valid_type_checks
FeedForward = MoE = MoEParallelConfig = MultiHeadAttention = OpParallelConfig = TransformerOpParallelConfig = _Removed
_LayerInputCheck = _LayerNorm = _Removed
_check_config = _check_input_dtype = _check_moe_config = _check_past_none_input_none = _get_lambda_func = _refuse
default_dpmp_config = default_moe_config = default_transformer_config = None
