"""Gradients, the context, logging and initializers."""

from __future__ import annotations

import functools
import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any

import sporo as ms
from sporo._context.runtime import synchronize
from sporo._core.autodiff.custom import with_gradient
from sporo._core.autodiff.no_grad import NoGrad
from sporo._core.base import check
from sporo._core.dispatch.layers import state
from sporo.common._initializers import _calculate_fan_in_and_fan_out, gain_of

ParallelMode, Tensor = ms.ParallelMode, ms.Tensor
RowTensorInner = ms.RowTensor
_calculate_gain = gain_of


class _FloatTypes(type):
    def __instancecheck__(cls, dtype: Any) -> bool:
        return any(dtype is each for each in (ms.float16, ms.float32, ms.float64))


class Float(metaclass=_FloatTypes):
    """For `isinstance`. As in MindSpore, bfloat16 is not one."""


class _SwitchedOff(NoGrad):
    """What `set_enable_grad(False)` begins, and `set_enable_grad(True)` ends."""


class _Executor:
    sync = staticmethod(synchronize)

    def enable_grad(self) -> bool:
        layer = state.layer
        while not (layer.is_bottom or layer.is_tape or isinstance(layer, NoGrad)):
            layer = layer.below
        return not isinstance(layer, NoGrad)

    def set_enable_grad(self, flag: bool) -> None:
        if bool(flag) == self.enable_grad():
            return
        if not flag:
            _SwitchedOff().__enter__()
        elif isinstance(state.layer, _SwitchedOff):
            state.layer.__exit__()
        else:
            raise RuntimeError("set_enable_grad: gradients come back only in the block that switched them off.")


_pynative_executor = _Executor()


class _Function:
    """An op with its own gradient: subclasses have a static `forward(ctx, *args)` and `backward(ctx, *grads)`."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    saved_tensors: tuple[Any, ...] = ()
    needs_input_grad: tuple[bool, ...] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    @classmethod
    def apply(cls, *args: Any) -> Any:
        ctx = cls()
        ctx.needs_input_grad = tuple(map(ms.is_tensor, args))
        with NoGrad():
            result = cls.forward(ctx, *args)

        def bprop(*inputs_out_dout: Any) -> Any:
            dout = inputs_out_dout[-1]
            return cls.backward(ctx, *(dout if isinstance(dout, tuple) else (dout,)))

        return with_gradient(result, args, bprop, cls.__name__)


def _function_forbid_reuse(function: Callable[..., Any]) -> Callable[..., Any]:
    """MindSpore needs it so that two calls of a random function differ. Here they always do."""
    return function


cell_attr_register = ms.lazy_inline


class MSContext:
    @classmethod
    def get_instance(cls) -> MSContext:
        return cls()

    def get_ascend_soc_version(self) -> str:
        """The name of the Ascend chip, of which there is none."""
        return ""


def _get_mode() -> Any:
    return ms.get_context("mode")


def _get_parallel_mode() -> Any:
    return ms.get_auto_parallel_context("parallel_mode")


def _get_device_num() -> Any:
    return ms.get_auto_parallel_context("device_num")


def _get_global_rank() -> Any:
    return ms.get_auto_parallel_context("global_rank")


def _get_gradients_mean() -> Any:
    return ms.get_auto_parallel_context("gradients_mean")


def _is_sharding_propagation() -> bool:
    return bool(ms.get_auto_parallel_context("search_mode") == "sharding_propagation")


class auto_parallel_context:
    """Its `get_device_num()`, `set_parallel_mode(mode)` and so on are the options of `set_auto_parallel_context`."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        verb, _, option = name.partition("_")
        if verb == "get":
            return lambda: ms.get_auto_parallel_context(option)
        if verb == "set":
            return lambda value: ms.set_auto_parallel_context(**{option: value})
        raise AttributeError(f"auto_parallel_context has no attribute {name!r}")

    def set_all_reduce_fusion_split_indices(self, indices: Sequence[int], group: str = "") -> None:
        ms.set_auto_parallel_context(all_reduce_fusion_config=list(indices))


def _get_logger() -> logging.Logger:
    return logging.getLogger("sporo")


class _LogActionOnce:
    """A decorator. Of the calls of functions with one key, only the first shows its warnings."""

    seen: set[Any] = set()  # noqa: RUF012

    def __init__(self, logger: Any, key: Any, no_warning: bool = False) -> None:
        self.logger = logger if isinstance(logger, logging.Logger) else _get_logger()
        self.key, self.no_warning = key, no_warning

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def quietly(*args: Any, **kwargs: Any) -> Any:
            is_quiet, thread = self.no_warning or self.key in self.seen, threading.get_ident()
            self.seen.add(self.key)

            def is_shown(record: logging.LogRecord) -> bool:
                return not (is_quiet and record.levelno == logging.WARNING and record.thread == thread)

            self.logger.addFilter(is_shown)
            try:
                return function(*args, **kwargs)
            finally:
                self.logger.removeFilter(is_shown)

        return quietly


def _calculate_correct_fan(shape: Sequence[int], mode: str) -> int:
    return _calculate_fan_in_and_fan_out(shape)[check.choice("mode", mode.lower(), ("fan_in", "fan_out")) == "fan_out"]


def _calculate_in_and_out(arr: Any) -> tuple[int, int]:
    return _calculate_fan_in_and_fan_out(arr.shape)


def _assignment(arr: Any, num: Any) -> Any:
    arr[...] = num
    return arr
