"""Cell: calling, compiling and configuring a network."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Self

from sporo._core.autodiff.custom import HookHandle
from sporo._core.base import check, tree
from sporo._core.base.settings import settings
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.sharding import Strategy, checked_strategy
from sporo._core.graph.jit import JitFunction
from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Type
from sporo.common import JitConfig, Parameter, Tensor
from sporo.common.initializer import initializer
from sporo.nn._cell.call_wrapper import CallWrapper, Sharding
from sporo.nn._cell.casting import Precision
from sporo.nn._cell.errors import check_keywords, name_layer
from sporo.nn._cell.fitting import lost_in_conversion
from sporo.nn._cell.hooks import Hook
from sporo.nn._cell.shared_forward import call_sharing_forward
from sporo.nn._cell.state import StatefulCell

_RECOMPUTE_HINTS = ("mp_comm_recompute", "parallel_optimizer_comm_recompute", "recompute_slice_activation")


class Cell(StatefulCell):
    """The base of every network, layer, loss and optimizer. Assign its parts in `__init__` and use them in `construct`.

    A new Cell is in eval mode. Assigning a sub-cell renames that one's Parameters, unless `auto_prefix` is False.

    >>> class Scale(nn.Cell):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.factor = Parameter(Tensor(3.0))
    ...     def construct(self, x):
    ...         return x * self.factor
    >>> Scale()(Tensor([1.0, 2.0])).tolist()
    [3.0, 6.0]
    """

    training: bool
    requires_grad: bool
    _compiled: JitFunction
    _call_wrapper: CallWrapper | None
    _flags: dict[str, Any]
    _shares_forward = False
    _is_optimizer = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if kwargs:
            check_keywords(cls, kwargs)
        self = super().__new__(cls)
        wrapper = CallWrapper() if hasattr(cls, "bprop") or cls._run is not Cell._run else None
        compiled = JitFunction(cls._run, cls.__name__)
        vars(self).update(training=False, requires_grad=False, _compiled=compiled, _call_wrapper=wrapper, _flags={})
        return self

    def __init__(self, auto_prefix: bool = True, flags: dict[str, Any] | None = None) -> None:
        self._auto_prefix = auto_prefix
        if flags:
            self.add_flags(**flags)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "bprop":
            self._wrap_calls()

    def __copy__(self) -> Self:
        """A cell with the same members, but with tables, hooks and Programs of its own."""
        twin = type(self).__new__(type(self))
        shared = {name: value for name, value in vars(self).items() if name not in ("_compiled", "_jit_caches")}
        tables = {name: dict(shared[name]) for name in ("_children", "_own", "_buffer_names", "_flags")}
        vars(twin).update(shared | tables, _call_wrapper=self._call_wrapper and self._call_wrapper.copy())
        return twin

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        """The computation. Every subclass defines it; call the cell itself to run it."""
        hint = " Rename forward to construct." if hasattr(self, "forward") else ""
        raise AttributeError(f"{type(self).__name__} does not define construct.{hint}")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if self._shares_forward and self.training:
                return call_sharing_forward(self, self._call, args, kwargs)
            if settings.graph_mode or state.layer.reader is not None:
                return self._compiled(self, *args, **kwargs)
            if self._call_wrapper is None and settings.runs is None:
                return self.construct(*args, **kwargs)
            return self._compiled.run_plainly((self, *args), kwargs)
        except (ValueError, TypeError, IndexError, RuntimeError) as error:
            self._explain_error(error)
            raise

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        """What `__call__` spells out, to save every layer a frame."""
        is_compiled = settings.graph_mode or state.layer.reader is not None
        return self._compiled(self, *args, **kwargs) if is_compiled else self._run(*args, **kwargs)

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        """All that a call does, and so what graph mode compiles."""
        if self._call_wrapper is None:
            return self.construct(*args, **kwargs)
        return self._call_wrapper.run(self, args, kwargs)

    def _explain_error(self, error: Exception) -> None:
        name_layer(error, self)

    def _wrap_calls(self) -> CallWrapper:
        if self._call_wrapper is None:
            self._call_wrapper = CallWrapper()
        return self._call_wrapper

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile for these inputs now, so that graph mode's first call need not. Nothing runs and nothing changes."""
        if not any(isinstance(leaf, Tensor) and {None, -1, -2} & set(leaf.shape) for leaf in tree.leaves(args)):
            found = self._compiled.prepare(self, *args, **kwargs)
            getattr(found, "program", None)  # it is built at first use

    def compile_and_run(self, *args: Any, **kwargs: Any) -> Any:
        """Call the cell as graph mode does, whatever the mode."""
        return self._compiled(self, *args, **kwargs)

    def set_inputs(self, *inputs: Any, **named: Any) -> None:
        """Declare the inputs' dtypes and shapes, with None for a size that varies. Calls are checked against them."""
        names = list(inspect.signature(self.construct).parameters)
        if (inputs and named) or not set(named) <= set(names):
            raise ValueError(f"set_inputs: give the inputs by position, or by the names {names}, not {list(named)}.")
        self._wrap_calls().declared_inputs = tuple([named.get(name) for name in names]) if named else inputs

    def get_inputs(self) -> tuple[Any, ...] | None:
        """What `set_inputs` declared."""
        return self._call_wrapper.declared_inputs if self._call_wrapper else None

    def set_train(self, mode: bool = True) -> Self:
        """Put this cell and all below it in training or eval mode."""
        for child in self._children.values():
            child.set_train(mode)
        self.training = self._flags["training"] = mode
        return self

    @property
    def phase(self) -> str:
        """The mode, as "train" or "predict"."""
        return "train" if self.training else "predict"

    @phase.setter
    def phase(self, value: str) -> None:
        """Programs set this to label MindSpore's compiled graphs. Ours need no label."""

    @property
    def cls_name(self) -> str:
        """The name of the cell's class."""
        return type(self).__name__

    def set_grad(self, requires_grad: bool = True) -> Self:
        """In training mode, keep each call's forward pass for a gradient of the weights, at those inputs, that follows.

        Gradients can be taken through any cell without it, by running the cell again.
        """
        self.requires_grad = requires_grad
        self._shares_forward = requires_grad and not any(cell._is_optimizer for _, cell in self.cells_and_names())
        return self

    def add_flags(self, **flags: Any) -> Self:
        """Set attributes, and list them in `get_flags`. The flags fp16, bf16 and fp32 choose this cell's precision."""
        self._flags.update(flags)
        for name, value in flags.items():
            setattr(self, name, value)
            if value and name in PRECISION_FLAGS:
                self._wrap_calls().precision = Precision(PRECISION_FLAGS[name])
        return self

    def add_flags_recursive(self, **flags: Any) -> Self:
        """`add_flags` on this cell and all below it."""
        for child in self.cells():
            child.add_flags_recursive(**flags)
        return self.add_flags(**flags)

    def get_flags(self) -> dict[str, Any]:
        """The flags that have been set."""
        return self._flags

    def to_float(self, dst_type: Type) -> Self:
        """Compute in float16, bfloat16 or float32 from here down. The Parameters keep their dtype."""
        if dst_type not in PRECISION_FLAGS.values():
            raise ValueError(f"to_float: dst_type must be float16, bfloat16 or float32, but is {dst_type}.")
        return self.add_flags_recursive(**{name: dtype is dst_type for name, dtype in PRECISION_FLAGS.items()})

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Convert the floating Parameters and buffers in place, with the arguments of `Tensor.to`.

        A device must be the one that ops run on, to which weights go by themselves.
        """
        example = Tensor([False]).to(*args, **kwargs)
        if example.device != settings.target:
            raise ValueError(f"to: ops run on {settings.target}; to run on {example.device}, call set_device.")
        if example.dtype is dtypes.bool_:
            return self
        if dtypes.is_integer(example.dtype):
            raise TypeError(f"to: weights must stay floating, so they cannot become {example.dtype}.")
        named = [*self.parameters_and_names(), *self.named_buffers()]
        named = [
            (path, each) for path, each in named if each.dtype.is_floating_point and each.dtype is not example.dtype
        ]
        for path, tensor in named:
            if not tensor.has_init and (loss := lost_in_conversion(path, tensor, example.dtype)):
                raise ValueError(f"to: {loss}. Nothing was converted.")
        for _, tensor in named:
            tensor.set_dtype(example.dtype)
        return self

    def to_empty(self, *, device: str | None = None, recurse: bool = True) -> Self:
        """Fill the Parameters and buffers with zeros, and so skip their initializers, before loading weights."""
        for tensor in (*self.to(device=device).get_parameters(recurse), *self.buffers(recurse)):
            zeros = initializer("zeros", tensor.shape, tensor.dtype)
            tensor.set_data(zeros) if isinstance(tensor, Parameter) else tensor.assign_value(zeros)
        return self

    def set_comm_fusion(self, fusion_type: int, recurse: bool = True) -> Self:
        """Set each Parameter's `comm_fusion`. It is a hint with no effect: gradients travel in buckets by size."""
        for parameter in self.trainable_params(recurse):
            parameter.comm_fusion = check.integer("fusion_type", fusion_type, minimum=0)
        return self

    def recompute(
        self,
        *,
        use_reentrant: bool = True,
        output_recompute: bool = False,
        early_stop: bool = True,
        context_fn: None = None,
        **kwargs: Any,
    ) -> None:
        """Keep none of this cell's inner values for the backward pass, which computes them again.

        The other arguments tune how MindSpore does that, and have no effect here.
        """
        if context_fn is not None:
            raise ValueError("recompute: context_fn is not supported, because no Python code runs a second time.")
        if unknown := set(kwargs) - {"mode", *_RECOMPUTE_HINTS}:
            raise ValueError(f"recompute: unknown arguments {sorted(unknown)}.")
        self._wrap_calls().recomputes = kwargs.get("mode", True)

    def shard(
        self,
        in_strategy: Strategy | None,
        out_strategy: Strategy | None = None,
        parameter_plan: dict[str, tuple[int, ...]] | None = None,
    ) -> Self:
        """In the automatic parallel modes, cut the inputs, outputs and Parameters into so many parts along each axis.

        `parameter_plan` has a Parameter's name, or its path in this cell, for a key. The plan fills in the rest.
        """
        known = {parameter.name: parameter for parameter in self.get_parameters()} | dict(self.parameters_and_names())
        planned = []
        for key, parts in (parameter_plan or {}).items():
            names = [name for name in known if f".{key}".endswith(f".{name}")]  # a key may start with "self.block."
            if not names:
                raise ValueError(f"shard: {self.cls_name} has no Parameter {key!r}, but only {list(known)}.")
            checked_strategy(f"parameter_plan[{key!r}], in a tuple,", (parts,))
            planned.append((known[max(names, key=len)], parts))
        strategies = checked_strategy("in_strategy", in_strategy), checked_strategy("out_strategy", out_strategy)
        self._wrap_calls().sharding = Sharding(*strategies, tuple(planned))
        return self

    @property
    def pipeline_stage(self) -> int | None:
        """The stage of a pipeline, from 0, on which this cell and all below it run. See `PipelineCell`."""
        return self._call_wrapper.stage if self._call_wrapper else None

    @pipeline_stage.setter
    def pipeline_stage(self, stage: int) -> None:
        if type(stage) is not int or stage < 0:
            raise ValueError(f"{self.cls_name}: pipeline_stage must be an int from 0, not {stage!r}.")
        self._wrap_calls().stage = stage

    def set_jit_config(self, jit_config: JitConfig) -> None:
        """Keep settings for MindSpore's compiler in `jit_config_dict`. They have no effect here."""
        if not isinstance(jit_config, JitConfig):
            raise TypeError(f"set_jit_config: expected a JitConfig, not {type(jit_config).__name__}.")
        self.jit_config_dict = jit_config.jit_config_dict

    def register_forward_pre_hook(
        self, hook_fn: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook_fn(cell, inputs)` before `construct`. What it returns replaces the inputs."""
        return _added(self._wrap_calls().before_forward, Hook(hook_fn, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook_fn: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> HookHandle:
        """Call `hook_fn(cell, inputs, output)` after `construct`. What it returns replaces the output."""
        return _added(self._wrap_calls().after_forward, Hook(hook_fn, with_kwargs, always_call), prepend)

    def register_backward_pre_hook(self, hook_fn: Callable[..., Any]) -> HookHandle:
        """Call `hook_fn(cell, grad_output)` in the backward pass. What it returns replaces those gradients."""
        return _added(self._wrap_calls().before_backward, Hook(hook_fn))

    def register_backward_hook(self, hook_fn: Callable[..., Any]) -> HookHandle:
        """Call `hook_fn(cell, grad_input, grad_output)` in the backward pass. What it returns replaces `grad_input`."""
        return _added(self._wrap_calls().after_backward, Hook(hook_fn))


PRECISION_FLAGS = {"fp16": dtypes.float16, "bf16": dtypes.bfloat16, "fp32": dtypes.float32}


def _added(hooks: dict[int, Hook], hook: Hook, first: bool = False) -> HookHandle:
    if not callable(hook.function):
        raise TypeError(f"A hook must be callable, not {type(hook.function).__name__}.")
    return HookHandle(hooks, hook, first)
