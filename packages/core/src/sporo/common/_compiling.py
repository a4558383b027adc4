"""`jit`, and the annotations that MindSpore's source parser needs but a tracer does not."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from sporo._core.base import check, tree
from sporo._core.graph.jit import JitFunction
from sporo._core.graph.signature import MutableFloat, MutableInt
from sporo.common._declared import with_declared_inputs

T = TypeVar("T")

_MARKED = {int: MutableInt, float: MutableFloat}
_HINTS = ("jit_config", "disable_format_transform", "exec_order", "infer_boost", "auto_offload", "compile_once")


def jit(
    function: Callable[..., Any] | None = None,
    *,
    capture_mode: str = "ast",
    jit_level: str = "O0",
    dynamic: int = 0,
    fullgraph: bool = False,
    backend: str = "",
    input_signature: Any = None,
    **options: Any,
) -> Any:
    """Compile a function, a method or a Cell. It gives the result that plain Python would.

    The first call traces it to one Program, which later calls replay while the Python state that it read is unchanged.
    A size or an int that takes a second value is traced once more, for all values. `input_signature` has a Tensor
    that describes each argument, where None or a `Symbol` leaves a size open from the start; a call that does not fit
    is a ValueError. A function that reads a tensor's value, other than to branch on it, stays eager, with one warning.
    `explain(*args)` on the result prints the Program. The other keywords tune MindSpore's compiler, and are checked
    but have no effect here.

    >>> square_sum = ms.jit(lambda x: (x * x).sum())
    >>> square_sum(Tensor([1.0, 2.0])).item()
    5.0
    """
    check.choice("capture_mode", capture_mode, ("ast", "bytecode", "trace"))
    check.choice("jit_level", jit_level, ("O0", "O1", "O2"))
    check.choice("dynamic", dynamic, (0, 1))
    check.choice("fullgraph", fullgraph, (False, True))
    check.choice("backend", backend, ("", "ms_backend", "GE"))
    for option in options:
        check.choice("an option", option, _HINTS)
    if function is None:
        return functools.partial(jit, input_signature=input_signature)
    if not callable(function):
        raise TypeError(f"jit: expected a function or a Cell, not {type(function).__name__}.")
    if input_signature is None:
        return JitFunction(function)
    descriptions = input_signature if isinstance(input_signature, tuple | list) else [input_signature]
    return JitFunction(with_declared_inputs(function, "input_signature", dict(enumerate(descriptions))))


class JitConfig:
    """Settings for MindSpore's compiler. They are checked and kept in `jit_config_dict`, and have no effect here.

    >>> ms.JitConfig(jit_level="O1").jit_config_dict["jit_level"]
    'O1'
    """

    def __init__(
        self,
        jit_level: str = "",
        exc_mode: str = "auto",
        jit_syntax_level: str = "",
        debug_level: str = "RELEASE",
        infer_boost: str = "off",
        **kwargs: Any,
    ) -> None:
        self.jit_config_dict = kwargs | {
            "jit_level": check.choice("jit_level", jit_level, ("", "O0", "O1", "O2")),
            "exc_mode": check.choice("exc_mode", exc_mode, ("auto", "sink", "no_sink")),
            "jit_syntax_level": check.choice("jit_syntax_level", jit_syntax_level, ("", "STRICT", "COMPATIBLE", "LAX")),
            "debug_level": check.choice("debug_level", debug_level, ("RELEASE", "DEBUG")),
            "infer_boost": check.choice("infer_boost", infer_boost, ("on", "off")),
        }


def jit_class(cls: type[T]) -> type[T]:
    """Return the class unchanged. MindSpore's graphs need this mark, but here compiled code can use any class.

    >>> @ms.jit_class
    ... class Settings:
    ...     scale = 3
    >>> ms.jit(lambda x: x * Settings.scale)(Tensor(2)).item()
    6
    """
    if not isinstance(cls, type):
        raise TypeError(f"jit_class: expected a class, not {type(cls).__name__}.")
    return cls


def mutable(input_data: T, dynamic_len: bool = False) -> T:
    """Mark the ints and floats in an argument as ones that vary, so that `jit` traces once for all their values.

    Unmarked ones are opened when they first change, and tensors are always inputs. A container of another length is
    traced again. `dynamic_len` is only for a tuple or a list.

    >>> ms.jit(lambda pair: pair[0] + pair[1])(ms.mutable((Tensor(1), Tensor(2)))).item()
    3
    """
    if dynamic_len and not isinstance(input_data, tuple | list):
        raise TypeError(f"mutable: dynamic_len is for a tuple or a list, not {type(input_data).__name__}.")
    if not any(type(leaf) in _MARKED for leaf in tree.leaves(input_data)):
        return input_data
    marked: T = tree.map_leaves(lambda leaf: _MARKED[type(leaf)](leaf) if type(leaf) in _MARKED else leaf, input_data)
    return marked


def lazy_inline(fn: Callable[..., Any] | None = None, attrs: Any = None, policy: Any = None) -> Any:
    """Return the `__init__` that it decorates. It shortens MindSpore's compile time, and has no effect here.

    >>> class Block:
    ...     @ms.lazy_inline
    ...     def __init__(self, width):
    ...         self.width = width
    >>> Block(8).width
    8
    """
    return functools.partial(lazy_inline, attrs=attrs, policy=policy) if fn is None else fn
