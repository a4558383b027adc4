"""Composed ops that run as one kernel in PyNative, compiled from their one definition as jit would compile it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from sporo import _native
from sporo._core.base import tree
from sporo._core.dispatch.bind import read
from sporo._core.dispatch.layers import active_layers, as_one_step, running_on, state
from sporo._core.dispatch.signatures import BySignature
from sporo._core.dispatch.views import ViewPrimitive, view
from sporo._core.tensor.box import Box, Frozen

Function = TypeVar("Function", bound=Callable[..., Any])
Compiled = Callable[..., Any]  # the tensors among the arguments -> the result

# A signature is compiled after this many calls, and so many bytes of operands count as one more. To compile takes a
# millisecond or two, so a function whose signatures keep changing waits a call longer for every few that it compiles.
WARM_UP, BYTES_PER_CALL, COMPILED_PER_CALL = 2, 2**16, 8
MAX_SIGNATURES = 512  # for one function
MAX_TENSORS = 128  # among the arguments of a call that `recall` gives a key for, and so may be compiled


class Fusing:
    """What this layer of the engine needs from those above it."""

    compile: ClassVar[Callable[..., Compiled | None]]  # (function, (args, kwargs), its tensors); None if it cannot
    as_kernel: ClassVar[Callable[..., _native.Kernel | None]]  # (function of tensors, their Specs); None if it cannot
    is_formula: ClassVar[Callable[[Any], bool]]  # whether a primitive is a compiled form that keeps no history
    on_views: ClassVar[Callable[..., Any]]  # (such a form, each operand's root and steps); None if it would copy one
    identity: ClassVar[ViewPrimitive]


class _Counts(BySignature):
    compiled = 0


def fused(function: Function) -> Function:
    """Compile a function for arguments that it often gets. Of a tensor only the Spec counts, and of the rest the value.

    The function must depend on nothing but its arguments. Its results and gradients have the same bits whether or not
    it is compiled yet. It may draw random numbers. It is never compiled for arguments with which it reads a tensor's
    value, writes to an argument or returns a view of one.
    """
    memory = _Counts(MAX_SIGNATURES)  # a count of calls, then the compiled form or False

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        found, key, tensors = _native.recall(memory.known, args, kwargs)
        if type(found) is int and found >= WARM_UP + memory.compiled // COMPILED_PER_CALL:
            memory.compiled += 1
            found = Fusing.compile(function, (args, kwargs), tensors) or False
            memory.remember(key, found)
        if callable(found):
            try:
                return found(*tensors)
            except (IndexError, ValueError, ZeroDivisionError):
                pass  # the plain call below raises it again, from where the user's call can be named
        if "device" in kwargs and "device" not in inspect.signature(function).parameters:
            advice = "Leave it out: ms.set_device('GPU') chooses once where all ops run."
            raise TypeError(f"{call.__name__}: there is no argument 'device'. {advice}")
        result = function(*args, **kwargs) if found is False else as_one_step(step_by_step)(function, args, kwargs)
        if key and (found is None or type(found) is int):
            size = sum([each._value.spec.nbytes for each in tensors])
            memory.remember(key, (found or 0) + 1 + size // BYTES_PER_CALL)
        return result

    call.memory = memory  # type: ignore[attr-defined]
    return call  # type: ignore[return-value]


def beyond_mixed_precision(function: Function) -> Function:
    """For a fused function that chooses its own dtypes. Where mixed precision does not look, it can be compiled."""

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        layer = state.layer
        while layer.narrows:
            layer = layer.below
        with running_on(layer):
            return function(*args)

    return call  # type: ignore[return-value]


def overwrites(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Try to write a fused function's result into its first argument, which it can once it is compiled to one loop."""
    found, _, tensors = _native.recall(function.memory.known, args, kwargs)
    if not getattr(found, "is_one_loop", False) or found.graph.outputs[0].spec is not args[0]._value.spec:
        return False
    _native.update(args[0], found, *tensors[1:])
    return True


def step_by_step(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Each tracked argument gathers its gradient on a stand-in first, so that sums round as in the compiled form."""
    layer = state.layer
    # Under mixed precision nothing is compiled, and a stand-in would hide how an operand was rounded.
    if not layer.has_tape or (not layer.can_compile and any(each.narrows for each in active_layers())):
        return function(*args, **kwargs)
    leaves, structure = tree.flatten((args, kwargs))
    if len(leaves) > MAX_TENSORS and sum(isinstance(leaf, Box) for leaf in leaves) > MAX_TENSORS:
        return function(*args, **kwargs)
    for at in reversed(range(len(leaves))):
        if isinstance(leaves[at], Box) and is_tracked(leaves[at]):
            leaves[at] = view(Fusing.identity, leaves[at])
            read(leaves[at])
    args, kwargs = tree.unflatten(structure, iter(leaves))
    return function(*args, **kwargs)


def is_tracked(tensor: Box) -> bool:
    return state.layer.has_tape and not isinstance(tensor._link, Frozen) and state.layer.tracks(read(tensor))
