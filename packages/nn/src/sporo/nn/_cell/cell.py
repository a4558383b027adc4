"""Cell: calling, compiling and configuring a network."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, Self

from sporo import Type
from sporo._core.extension import (
    HookHandle,
    JitFunction,
    Parts,
    Strategy,
    check,
    checked_strategy,
    dtypes,
    settings,
    state,
    tree,
)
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
    """The base class of every network, layer, loss and optimizer.

    A subclass assigns its Parameters and sub-cells to attributes in `__init__`, and computes with them in `construct`.
    To run it, call the cell itself. Keep several sub-cells in a `CellList` or a `CellDict`: those in a plain list do
    not count as parts of the network, so they are neither trained nor saved.

    A new Cell is in eval mode; `set_train` changes that. Assigning a sub-cell puts the attribute's name before the
    names of its Parameters, unless `auto_prefix` is False. `flags` is a dict for `add_flags`.

    >>> class Net(nn.Cell):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.layer = nn.Dense(2, 1, "ones", "zeros")
    ...         self.factor = Parameter(Tensor(3.0))
    ...     def construct(self, x):
    ...         return self.layer(x) * self.factor
    >>> net = Net()
    >>> net(Tensor([[1.0, 2.0]])).tolist()
    [[9.0]]
    >>> [parameter.name for parameter in net.trainable_params()]
    ['factor', 'layer.weight', 'layer.bias']
    """

    training: bool
    requires_grad: bool
    _compiled: JitFunction
    _call_wrapper: CallWrapper | None
    _flags: dict[str, Any]
    _shares_forward = False
    _is_optimizer = False
    _matrix_key = ""  # the attribute with the weight of a Dense or an Embedding layer
    _writes_matrix = False  # whether a call changes that weight

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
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
        """What the cell computes. Every subclass defines it, with any arguments.

        Call the cell itself and not this method, so that hooks, mixed precision and graph mode take effect.

        >>> class Double(nn.Cell):
        ...     def construct(self, x):
        ...         return 2 * x
        >>> Double()(Tensor([1.0, 2.0])).tolist()
        [2.0, 4.0]
        """
        hint = " Rename forward to construct." if hasattr(self, "forward") else ""
        raise AttributeError(f"{type(self).__name__} does not define construct.{hint}")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if self._shares_forward and self.training:
                return call_sharing_forward(self, self._call, args, kwargs)
            if settings.graph_mode or state.layer.reader is not None:
                return self._compiled(self, *args, **kwargs)
            if self._call_wrapper is None and not settings.watchers:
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
        """Compile the cell for inputs like these now, so that its first call in graph mode does not have to.

        No Parameter changes, and values are computed only to follow an `if` on a tensor. If the size of an input is
        left open, nothing is compiled.

        >>> net, x = nn.Dense(2, 1, "ones", "zeros"), Tensor([[1.0, 2.0]])
        >>> net.compile(x)
        >>> net.compile_and_run(x).tolist()
        [[3.0]]
        """
        if not any(isinstance(leaf, Tensor) and {None, -1, -2} & set(leaf.shape) for leaf in tree.leaves(args)):
            found = self._compiled.prepare(self, *args, **kwargs)
            getattr(found, "program", None)  # it is built at first use

    def compile_and_run(self, *args: Any, **kwargs: Any) -> Any:
        """Call the cell as graph mode does, whatever the mode."""
        return self._compiled(self, *args, **kwargs)

    def set_inputs(self, *inputs: Any, **named: Any) -> None:
        """Declare the dtype and shape of each input, by position or by its name in `construct`.

        A size of None, or a `Symbol`, may vary from call to call. It is open in graph mode's first trace, and in an
        exported file. A call that does not fit is a ValueError.

        >>> net = nn.Dense(3, 2)
        >>> net.set_inputs(Tensor(shape=[None, 3], dtype=ms.float32))
        >>> net(ops.ones((5, 3))).shape
        (5, 2)
        """
        names = list(inspect.signature(self.construct).parameters)
        if (inputs and named) or not set(named) <= set(names):
            raise ValueError(f"set_inputs: give the inputs by position, or by the names {names}, not {list(named)}.")
        self._wrap_calls().declared_inputs = tuple([named.get(name) for name in names]) if named else inputs

    def get_inputs(self) -> tuple[Any, ...] | None:
        """What `set_inputs` declared."""
        return self._call_wrapper.declared_inputs if self._call_wrapper else None

    def set_train(self, mode: bool = True) -> Self:
        """Put this cell and all its sub-cells in training mode or, with False, in eval mode. Returns the cell.

        The mode changes what layers such as dropout and batch normalization do. It has no bearing on gradients.

        >>> net = nn.SequentialCell(nn.Dropout(p=0.5))
        >>> net[0].training, net.set_train()[0].training
        (False, True)
        """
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
        """Let a call in training mode share its forward pass with a gradient taken right after. Returns the cell.

        This is for code that first calls the cell for its loss, and then asks `ops.GradOperation` for the gradients of
        the weights at the same inputs. Without it those gradients are still right, but the cell runs a second time,
        with new dropout masks. `ms.value_and_grad` gives both from one pass, and does not need this.

        >>> net, x = nn.Dense(1, 1, "ones", has_bias=False).set_grad().set_train(), Tensor([[3.0]])
        >>> loss = net(x)
        >>> (gradient,) = ops.GradOperation(get_by_list=True)(net, ms.ParameterTuple(net.trainable_params()))(x)
        >>> gradient.tolist()
        [[3.0]]
        """
        self.requires_grad = requires_grad
        self._shares_forward = requires_grad and not any(cell._is_optimizer for _, cell in self.cells_and_names())
        return self

    def add_flags(self, **flags: Any) -> Self:
        """Set each keyword as an attribute of this cell, and record it for `get_flags`. Returns the cell.

        Three flags have a meaning of their own: `fp16`, `bf16` or `fp32`, if True, makes the cell compute in that type.

        >>> net = nn.ReLU().add_flags(is_first_iteration=True)
        >>> net.is_first_iteration, net.get_flags()
        (True, {'is_first_iteration': True})
        """
        self._flags.update(flags)
        for name, value in flags.items():
            setattr(self, name, value)
            if value and name in PRECISION_FLAGS:
                self._wrap_calls().precision = Precision(PRECISION_FLAGS[name])
        return self

    def add_flags_recursive(self, **flags: Any) -> Self:
        """Call `add_flags` on this cell and on all its sub-cells, at any depth. Returns the cell.

        >>> net = nn.SequentialCell(nn.ReLU()).add_flags_recursive(use_past=False)
        >>> net[0].use_past
        False
        """
        for child in self.cells():
            child.add_flags_recursive(**flags)
        return self.add_flags(**flags)

    def get_flags(self) -> dict[str, Any]:
        """The flags that have been set."""
        return self._flags

    def to_float(self, dst_type: Type) -> Self:
        """Make this cell and its sub-cells compute in float16, bfloat16 or float32. Returns the cell.

        The output has that type too. The Parameters keep theirs, and are converted as they are used; `to` converts them
        for good.

        >>> net = nn.Dense(2, 1).to_float(ms.float16)
        >>> net(ops.ones((1, 2))).dtype == ms.float16, net.weight.dtype == ms.float32
        (True, True)
        """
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
        """Save memory in training: drop this cell's inner values after the forward pass, and compute them again later.

        The gradients are the same, at the cost of a second forward pass through the cell. `mode=False` turns it off.
        `context_fn` must be None, and the other arguments tune MindSpore and have no effect here.

        >>> block = nn.SequentialCell(nn.Dense(1, 1, "ones", "zeros"), nn.Tanh())
        >>> block.recompute()
        >>> ms.grad(block)(Tensor([[0.0]])).tolist()
        [[1.0]]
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
        parameter_plan: dict[str, Parts] | None = None,
    ) -> Self:
        """Say how the automatic parallel modes should split this cell's tensors between the ranks. Returns the cell.

        `in_strategy` has a tuple for each input, and `out_strategy` one for each output. A tuple gives the number of
        parts along each axis of its tensor. `parameter_plan` maps a Parameter's name, or its path in this cell, to such
        a tuple. A `Layout` may stand for any of these tuples. The planner chooses whatever you leave out. In the other
        modes the cell runs as it did before.

        >>> layer = nn.Dense(4, 6).shard(((2, 1),), parameter_plan={"weight": (1, 2)})  # two parts of the batch
        >>> layer(ops.ones((8, 4))).shape
        (8, 6)
        """
        known = {parameter.name: parameter for parameter in self.get_parameters()} | dict(self.parameters_and_names())
        planned = []
        for key, parts in (check.instance("parameter_plan", parameter_plan, dict | None) or {}).items():
            check.instance("a key of parameter_plan", key, str)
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
        check.instance("jit_config", jit_config, JitConfig)
        self.jit_config_dict = jit_config.jit_config_dict

    def register_forward_pre_hook(
        self, hook_fn: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook_fn(cell, inputs)` before each `construct`. Returns a handle, whose `remove()` takes the hook off.

        `inputs` is the tuple of positional arguments. Unless the hook returns None, what it returns replaces them. With
        `with_kwargs` it is called as `hook_fn(cell, args, kwargs)`, and returns None or such a pair. `prepend` puts it
        before the hooks that the cell has already.

        >>> net = nn.ReLU()
        >>> handle = net.register_forward_pre_hook(lambda cell, inputs: -inputs[0])
        >>> net(Tensor([-2.0, 3.0])).tolist()
        [2.0, 0.0]
        """
        return _added(self._wrap_calls().before_forward, Hook(hook_fn, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook_fn: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> HookHandle:
        """Call `hook_fn(cell, inputs, output)` after each `construct`. Returns a handle, whose `remove()` takes it off.

        Unless the hook returns None, what it returns replaces the output. With `with_kwargs` it is called as
        `hook_fn(cell, args, kwargs, output)`. With `always_call` it also runs after an error, with None for the output.
        `prepend` puts it before the hooks that the cell has already.

        >>> net = nn.ReLU()
        >>> handle = net.register_forward_hook(lambda cell, inputs, output: output + 1)
        >>> net(Tensor(2.0)).item()
        3.0
        >>> handle.remove()
        >>> net(Tensor(2.0)).item()
        2.0
        """
        return _added(self._wrap_calls().after_forward, Hook(hook_fn, with_kwargs, always_call), prepend)

    def register_backward_pre_hook(self, hook_fn: Callable[..., Any]) -> HookHandle:
        """Call `hook_fn(cell, grad_output)` in the backward pass. What it returns replaces those gradients."""
        return _added(self._wrap_calls().before_backward, Hook(hook_fn))

    def register_backward_hook(self, hook_fn: Callable[..., Any]) -> HookHandle:
        """Call `hook_fn(cell, grad_input, grad_output)` once the backward pass has gone through this cell.

        Both are tuples of gradients: those of the cell's positional tensor inputs, and those of its outputs. Unless the
        hook returns None, what it returns replaces `grad_input`. Returns a handle, whose `remove()` takes the hook off.

        >>> net = nn.ReLU()
        >>> handle = net.register_backward_hook(lambda cell, grad_input, grad_output: (grad_input[0] * 10,))
        >>> ms.grad(net)(Tensor([-1.0, 1.0])).tolist()
        [0.0, 10.0]
        """
        return _added(self._wrap_calls().after_backward, Hook(hook_fn))


PRECISION_FLAGS = {"fp16": dtypes.float16, "bf16": dtypes.bfloat16, "fp32": dtypes.float32}


def _added(hooks: dict[int, Hook], hook: Hook, first: bool = False) -> HookHandle:
    check.function("a hook", hook.function)
    return HookHandle(hooks, hook, first)
