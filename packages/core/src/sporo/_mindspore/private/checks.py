"""`mindspore._checkparam`. Each check returns its value."""

from collections.abc import Callable, Sequence
from typing import Any

from sporo._core.base import check

INC_NEITHER, INC_LEFT, INC_RIGHT, INC_BOTH = 7, 8, 9, 10
_ENDS = {INC_NEITHER: "()", INC_LEFT: "[)", INC_RIGHT: "(]", INC_BOTH: "[]"}


def _label(arg_name: str | None, prim_name: str | None) -> str:
    return (arg_name or "the value") + (f" of {prim_name}" if prim_name else "")


def _face(rule: Callable[..., Any], *options: Any) -> Callable[..., Any]:
    def checked(arg_value: Any, arg_name: str | None = None, prim_name: str | None = None) -> Any:
        rule(_label(arg_name, prim_name), arg_value, *options)
        return arg_value

    return checked


check_bool = _face(check.flag)
check_positive_int, check_non_negative_int = _face(check.integer, 1), _face(check.integer, 0)
check_positive_float, check_non_negative_float = _face(check.positive), _face(check.non_negative)


def check_float_range(
    arg_value: Any, lower_limit: float, upper_limit: float, rel: int, arg_name: Any = None, prim_name: Any = None
) -> Any:
    return _face(check.number, lower_limit, upper_limit, _ENDS[rel])(arg_value, arg_name, prim_name)


def check_int_range(
    arg_value: Any, lower_limit: int, upper_limit: int, rel: int, arg_name: Any = None, prim_name: Any = None
) -> Any:
    check.integer(_label(arg_name, prim_name), arg_value)
    return check_float_range(arg_value, lower_limit, upper_limit, rel, arg_name, prim_name)


def check_string(arg_value: Any, valid_values: Sequence[str], arg_name: Any = None, prim_name: Any = None) -> Any:
    return _face(check.choice, valid_values)(arg_value, arg_name, prim_name)


def check_value_type(arg_name: str, arg_value: Any, valid_types: Any, prim_name: str | None = None) -> Any:
    kinds = tuple(valid_types) if isinstance(valid_types, list | tuple) else (valid_types,)
    if not isinstance(arg_value, kinds) or (isinstance(arg_value, bool) and bool not in kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{_label(arg_name, prim_name)} must be {wanted}, not {type(arg_value).__name__}.")
    return arg_value
