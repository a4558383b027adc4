"""The base of operator classes, and of operators that users write with NumPy."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sporo._core.autodiff.custom import with_gradient
from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, constant
from sporo._core.dispatch.settling import settled
from sporo._core.dispatch.sharding import Strategy, checked_strategy, planning_trace
from sporo._core.graph.trace import trace_memo
from sporo._core.primitives.host import PythonStep
from sporo._core.tensor import dtypes
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array

__all__ = ["Primitive", "PrimitiveWithInfer", "prim_attr_register"]


@functools.cache
def _sharded(kind: Any) -> Any:
    return type(kind.__name__, (_Sharded, kind), {"name": kind.name, "__module__": kind.__module__})


def _new_sharded(kind: Any) -> Any:
    return object.__new__(_sharded(kind))


class _Sharded:
    """`shard` mixes it into one object's class, so that other operators pay nothing for it."""

    def __call__(self: Any, *inputs: Any, **named: Any) -> Any:
        call, trace = super().__call__, planning_trace()  # type: ignore[misc]
        if trace is None:
            return call(*inputs, **named)
        inputs, named = trace.hinted(self.name, (inputs, named), self.in_strategy)
        return trace.hinted(self.name, call(*inputs, **named), self.out_strategy)

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_sharded, (type(self).__bases__[1],), vars(self)


def _run_in_python(operator: Any, compute: Callable[..., Any], inputs: Sequence[Any]) -> Any:
    specs, is_single = inferred(operator.name, operator.infer_shape, operator.infer_dtype, inputs)
    results = python_step(operator.name, compute, specs, inputs)
    return differentiable(operator.name, results[0] if is_single else results, inputs, getattr(operator, "bprop", None))


def _as_operator(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def __call__(self: Any, *inputs: Any) -> Any:
        if not (hasattr(self, "infer_shape") and hasattr(self, "infer_dtype")):
            return differentiable(self.name, call(self, *inputs), inputs, getattr(self, "bprop", None))

        def compute(*arrays: Any) -> Any:
            return call(self, *[constant(each) if isinstance(each, np.ndarray) else each for each in arrays])

        return _run_in_python(self, compute, inputs)

    return __call__


def _arguments(method: Any) -> str:
    code = inspect.unwrap(method).__code__  # inspect.signature, for hundreds of classes, would slow down the import
    names = [name for name in code.co_varnames[: code.co_argcount] if name != "self"]
    return ", ".join(names + ["..."] * bool(code.co_flags & inspect.CO_VARARGS))


def _operator_text(operator: Any, function: Callable[..., Any]) -> str:
    """The function's docstring, with the operator's usage and its own docstring after the first paragraph."""
    summary, _, details = inspect.cleandoc(function.__doc__ or "").partition("\n\n")
    attributes = "" if operator.__init__ is Primitive.__init__ else _arguments(operator.__init__)
    usage = f"{operator.__name__}({attributes})({_arguments(operator.__call__)})"
    link = f"`{usage}` is the operator form of `ops.{function.__name__}`, and takes only these arguments."
    return "\n\n".join(filter(None, (summary, link, inspect.cleandoc(operator.__doc__ or ""), details)))


class Primitive:
    """An operator object: its constructor takes the attributes, and a call takes the inputs.

    To write one with NumPy, give a subclass `infer_shape(*shapes)`, `infer_dtype(*dtypes)` and `compute(*arrays)`, and
    for a gradient `bprop(*inputs, out, dout)`. It then runs in both modes, in a Program as a host step. In place of
    `compute`, a subclass may override `__call__`, which gets Tensors.

    >>> class Double(ops.Primitive):
    ...     def infer_shape(self, shape):
    ...         return shape
    ...
    ...     def infer_dtype(self, dtype):
    ...         return dtype
    ...
    ...     def compute(self, array):
    ...         return 2 * array
    ...
    ...     def bprop(self, x, out, dout):
    ...         return (2 * dout,)
    >>> Double()(Tensor([3.0])).tolist(), ms.grad(Double())(Tensor([3.0])).tolist()
    ([6.0], [2.0])
    """

    name = "Primitive"  # by default, that of the class

    def __init__(self, name: str | None = None) -> None:
        if name is not None:
            self.name = name

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes, by name."""
        return {key: value for key, value in vars(self).items() if key != "name" and not key.startswith("_")}

    def add_prim_attr(self, name: str, value: Any) -> Self:
        """Set an attribute."""
        setattr(self, name, value)
        return self

    def del_prim_attr(self, name: str) -> Self:
        """Remove an attribute."""
        vars(self).pop(name, None)
        return self

    def init_prim_io_names(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        """Record the names of the inputs and outputs as attributes."""
        self.input_names, self.output_names = inputs, outputs

    def set_prim_instance_name(self, instance_name: str) -> Self:
        """Record a name for this object as an attribute."""
        return self.add_prim_attr("instance_name", instance_name)

    def set_device(self, device_target: str) -> Self:
        """A hint with no effect: every operator runs on the device that `set_device` chose."""
        check.choice("device_target", device_target, ["CPU", "GPU"])
        return self

    def shard(self, in_strategy: Strategy | None = None, out_strategy: Strategy | None = None) -> Self:
        """In the automatic parallel modes, cut each input and output into so many parts along each axis.

        For a product whose columns two ranks share, `ops.MatMul().shard(((1, 1), (1, 2)))`. A `Layout` may
        stand for a tensor's tuple.
        """
        self.in_strategy = checked_strategy("in_strategy", in_strategy)
        self.out_strategy = checked_strategy("out_strategy", out_strategy)
        kind: Any = type(self)
        self.__class__ = kind if isinstance(self, _Sharded) else _sharded(kind)
        return self

    def __init_subclass__(cls, calls: Callable[..., Any] | None = None) -> None:
        """An operator shares the text of the function that it `calls`, or that is its static `__call__`."""
        cls.name = vars(cls).get("name", cls.__name__)
        if cls.__doc__ is None and isinstance(vars(cls).get("__call__"), staticmethod):
            calls = cls.__call__
        if calls is not None:
            cls.__doc__ = _operator_text(cls, calls)
        if "__call__" in vars(cls) and (hasattr(cls, "infer_shape") or hasattr(cls, "bprop")):
            cls.__call__ = _as_operator(vars(cls)["__call__"])  # type: ignore[method-assign]

    if TYPE_CHECKING:
        __call__: Callable[..., Any]
    else:

        def __call__(self, *inputs):
            missing = [name for name in ("infer_shape", "infer_dtype", "compute") if not hasattr(self, name)]
            if missing:
                raise NotImplementedError(f"{self.name}: a Primitive needs the methods {', '.join(missing)} to run.")
            return _run_in_python(self, self.compute, inputs)

    def __repr__(self) -> str:
        attributes = ", ".join(f"{key}={value}" for key, value in self.attrs.items())
        return f"Prim[{self.name}]" + f"<{attributes}>" * bool(attributes)


class PrimitiveWithInfer(Primitive):
    """MindSpore's name for a Primitive with `infer_shape` and `infer_dtype`."""


def prim_attr_register(fn: Callable[..., None]) -> Callable[..., None]:
    """Decorate a Primitive's `__init__`, so that each argument becomes an attribute."""

    @functools.wraps(fn)
    def __init__(self: Primitive, *args: Any, **kwargs: Any) -> None:
        bound = inspect.signature(fn).bind(self, *args, **kwargs)
        bound.apply_defaults()
        vars(self).update(list(bound.arguments.items())[1:])
        fn(self, *args, **kwargs)

    return __init__


def inferred(name: str, shape_rule: Any, dtype_rule: Any, inputs: Sequence[Any]) -> tuple[tuple[Spec, ...], bool]:
    """The outputs' Specs, and whether there is just one. A rule is a function of the inputs', or the answer itself."""
    tensors = [as_tensor(each) for each in inputs]
    shapes = shape_rule(*[list(x.shape) for x in tensors]) if callable(shape_rule) else shape_rule
    types = dtype_rule(*[x.dtype for x in tensors]) if callable(dtype_rule) else dtype_rule
    is_single = not isinstance(types, tuple | list)
    shapes, types = ([shapes], [types]) if is_single else (shapes, types)
    if len(shapes) != len(types):
        raise ValueError(f"{name}: the shapes {shapes} and the dtypes {types} must be one for each output.")
    return tuple(
        [Spec(check.shape(shape), dtypes.as_dtype(t)) for shape, t in zip(shapes, types, strict=True)]
    ), is_single


def _survives(array: Array, dtype: Type) -> bool:
    """Whether converting it would at most round floats."""
    if dtype.is_complex or (dtype.is_floating_point and array.dtype.kind != "c"):
        return True
    if np.iscomplexobj(array) and array.imag.any():
        return False
    return dtype.is_floating_point or np.array_equal(array.real.astype(dtypes.numpy_type(dtype)), array)


def python_step(name: str, compute: Callable[..., Any], specs: tuple[Spec, ...], inputs: Sequence[Any]) -> Any:
    """The outputs of a NumPy function, as a tuple. Python numbers among the inputs reach it as they are."""
    if trace_memo() is not None:  # the body runs after the trace, so any symbol that it holds must be pinned now
        compute, inputs = settled((compute, tuple(inputs)))
    numbers = {position: each for position, each in enumerate(inputs) if type(each) in (bool, int, float)}
    count = len(inputs)

    def checked(*arrays: Array) -> list[Array]:
        remaining = iter(arrays)
        result = compute(*[numbers[position] if position in numbers else next(remaining) for position in range(count)])
        results = [np.asarray(each) for each in (result if isinstance(result, tuple) or len(specs) > 1 else (result,))]
        for array, dtype in zip(results, [spec.dtype for spec in specs], strict=False):
            if not _survives(array, dtype):
                problem = f"its body gave {array.dtype} values that {dtype} cannot hold"
                raise TypeError(f"{name}: {problem}; declare the output's dtype, or convert them in the body.")
        return results

    return PythonStep(name, specs, checked)(*[as_tensor(x) for at, x in enumerate(inputs) if at not in numbers])


def differentiable(name: str, result: Any, inputs: Sequence[Any], bprop: Callable[..., Any] | None) -> Any:
    """The result with `bprop` as its gradient. With none, asking for a gradient is an error, never a silent zero."""

    def refuse(*_: Any) -> None:
        raise NotImplementedError(f"{name}: it has no bprop, so it has no gradient. Give it one, or use stop_gradient.")

    return with_gradient(result, inputs, bprop or refuse, name)
