"""Runs the variants of a row in sporo and in PyTorch, compares their results, and times them."""

import functools
import gc
import inspect
import math
import operator
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import sporo as ms
from every_op import counterparts
from every_op.calls import Call, leaves, mapped
from every_op.counterparts import LeftOut
from every_op.extra import Written
from every_op.rows import Row, our_function, our_tensor, spelled
from sporo import Tensor

THEIR_NAMES = {"torch": torch, "F": torch.nn.functional, "nn": torch.nn, "Tensor": torch.Tensor}
THEIR_ERRORS = (RuntimeError, TypeError, ValueError, IndexError, AssertionError, AttributeError)
TOLERANCES = {"float32": 2e-4, "bfloat16": 3e-2, "int32": 0}  # as a share of the largest value
SHORT, CALLS_TO_COMPILE = 250e-6, 64  # seconds of a call, and calls: sporo compiles some steps after 50 runs
COLD_CALLS, WARMING = 4, 0.005  # calls that the other framework's turn leaves slow, and seconds to spend on them


@dataclass(frozen=True)
class Method:
    clock: Callable[[], float]
    turns: int  # for each framework
    seconds: float  # of a turn, or one call if that takes longer
    threads: int


@dataclass
class Side:
    """One framework's call, with all of its arguments made."""

    function: Callable
    args: tuple
    kwargs: dict
    weights: list  # a layer's

    def forward(self, reads_views: bool) -> Callable[[], Any]:
        run = functools.partial(self.function, *self.args, **self.kwargs)
        return (lambda: doubled(run())) if reads_views else run


def doubled(result: Any) -> Any:
    """Read each element of a view, which neither framework does until it must."""
    return [each + each for each in result] if isinstance(result, tuple | list) else result + result


def computed(run: Callable[[], Any]) -> Callable[[], Any]:
    """A result of sporo's may be a view of a temporary, whose last step is pending. `detach` takes that step."""
    results = leaves(run())
    pending = [at for at, each in enumerate(results) if isinstance(each, Tensor) and each._value.buffer is None]

    def detached() -> Any:
        result = run()
        results = [result] if isinstance(result, Tensor) else leaves(result)
        return [results[at].detach() for at in pending]

    return detached if pending else run


def total_of(results: list[int], factors: list | None) -> Callable[[Any], Any]:
    """What is differentiated: the sum of those results, or for the check a sum with uneven factors."""

    def weighted(y: Any) -> Any:
        return sum((leaves(y)[at].reshape(-1) * factor).sum() for at, factor in zip(results, factors, strict=True))

    def plain(y: Any) -> Any:
        if isinstance(y, tuple | list):
            outputs = leaves(y)
            return functools.reduce(operator.add, [outputs[at].sum() for at in results])
        return y.sum() if y.ndim else y

    return weighted if factors else plain


def our_gradient(side: Side, total: Callable) -> Callable[[], Any]:
    function, kwargs = side.function, side.kwargs
    positions = tuple(at for at, x in enumerate(side.args) if floating(x))
    both = ms.value_and_grad(lambda *args: total(function(*args, **kwargs)), positions or None, side.weights or None)
    return functools.partial(both, *side.args)


def their_gradient(side: Side, total: Callable, inputs: list) -> Callable[[], Any]:
    run = side.forward(False)

    def both():
        value = total(run())
        return value, torch.autograd.grad(value, inputs, allow_unused=True)

    def written_out():
        value, gradients = both()
        return value, [each.contiguous() if flag else each for each, flag in zip(gradients, is_broadcast, strict=True)]

    # The gradient of a sum may still be one number, broadcast. `backward` would write it out, as sporo does.
    is_broadcast = [each is not None and 0 in each.stride() for each in both()[1]]
    return written_out if any(is_broadcast) else both


def floating(value: Any) -> list:
    """The tensors in `value`, if all of it is tensors of real floats."""
    found = leaves(value)
    return found if all(isinstance(x, Tensor | torch.Tensor) and x.dtype.is_floating_point for x in found) else []


def as_torch(value: Any) -> torch.Tensor:
    array = np.asarray(value.asnumpy() if isinstance(value, Tensor) else value)
    return torch.from_numpy(np.array(array, np.float32 if array.dtype.name == "bfloat16" else None))


def their_tensor(dtype: torch.dtype, x: np.ndarray) -> torch.Tensor:
    return torch.tensor(x, dtype=dtype if x.dtype.kind == "f" else None)


def resolved(path: str) -> Callable:
    """A name in PyTorch. One with no dot is looked for in each of its modules of functions."""
    spaces = [torch] if "." in path else [torch, torch.nn.functional, torch.special, torch.linalg, torch.fft]
    if path.startswith("F."):
        spaces, path = [torch.nn.functional], path[2:]
    path = path.removeprefix("torch.")
    for space in spaces:
        found = functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), space)
        if callable(found):
            return found
    raise LeftOut(f"PyTorch has no {path}")


def parameters_of(kind: type) -> list[str]:
    """Those of a layer's constructor. The recurrent layers pass theirs on to a base."""
    if issubclass(kind, torch.nn.RNNBase):
        return [*inspect.signature(torch.nn.RNNBase).parameters, "nonlinearity"]
    return list(inspect.signature(kind).parameters)


def their_layer(call: Call, ours: Any, dtype: torch.dtype) -> tuple[Callable, list]:
    """PyTorch's layer with the values of ours, and its trained weights in the order of ours."""
    kind = resolved(counterparts.path_of(call.name))
    options = counterparts.layer_options(call.layer, parameters_of(kind))
    layer = kind(**mapped(functools.partial(their_tensor, dtype), np.ndarray, options)).to(dtype).train(call.training)
    state, weights = layer.state_dict(keep_vars=True), []
    for name, parameter in ours.parameters_and_names():
        if (theirs := state.get(name, state.get(counterparts.weight_name(name)))) is not None:
            theirs.data.copy_(as_torch(parameter).reshape(theirs.shape))
        if parameter.requires_grad:
            weights.append(theirs)
    return layer, weights


def their_side(call: Call | Written, ours: Side, dtype: torch.dtype) -> tuple[Side, list]:
    """PyTorch's side, and its inputs that match those that `our_gradient` differentiates."""
    args, kwargs = mapped(functools.partial(their_tensor, dtype), np.ndarray, (call.args, call.kwargs))
    inputs = [x for each in args for x in floating(each)]
    if isinstance(call, Written):
        return Side(call.function(call.theirs, THEIR_NAMES), args, kwargs, []), inputs
    args, kwargs = mapped(lambda each: getattr(torch, str(each).lower()), type(ms.float32), (args, kwargs))
    if call.layer:
        layer, weights = their_layer(call, ours.function, dtype)
        return Side(layer, args, kwargs, weights), inputs
    path, args, kwargs = counterparts.translated(replace(call, args=args, kwargs=kwargs))
    return Side(spelled(path, resolved(path)), args, kwargs, []), inputs


def in_dtype(call: Call | Written, dtype: str) -> Call | Written:
    """Integers stand in for floats in the same order, from 1 up. Halves are rounded here, for both alike."""

    def converted(x: np.ndarray) -> np.ndarray:
        if x.dtype.kind != "f":
            return x
        if dtype == "int32" and (np.abs(x) == 1).all():  # signs stay signs
            return x.astype(np.int32)
        if dtype == "int32":
            return np.asarray(np.nan_to_num((x - x.min()) * 20, posinf=0).clip(0, 100) + 1).astype(np.int32)
        return torch.from_numpy(x).bfloat16().float().numpy()

    if dtype == "float32":
        return call
    if not any(isinstance(x, np.ndarray) and x.dtype.kind == "f" for x in leaves(call.args)):
        raise LeftOut("it takes no floats")
    if call.layer and dtype == "bfloat16":
        return call.changed(lambda _, value: mapped(converted, np.ndarray, value))
    args, kwargs = mapped(converted, np.ndarray, (call.args, call.kwargs))
    return replace(call, args=args, kwargs=kwargs)


def our_side(call: Call | Written, dtype: str) -> Side:
    kind = ms.bfloat16 if dtype == "bfloat16" else ms.float32
    function = our_function(call, kind)
    args, kwargs = mapped(functools.partial(our_tensor, kind), np.ndarray, (call.args, call.kwargs))
    return Side(function, args, kwargs, function.trainable_params() if call.layer else [])


def gives_views(call: Call | Written) -> bool:
    """Whether a result follows a later write to an input, in either framework."""
    ours = our_side(call, "float32")
    for side in (their_side(call, ours, torch.float32)[0], ours):
        inputs = [x for x in leaves(side.args) if isinstance(x, Tensor | torch.Tensor)]
        results = [y for y in leaves(side.forward(False)()) if isinstance(y, Tensor | torch.Tensor)]
        results = [y for y in results if all(y is not x for x in inputs)]
        before = [repr(y.tolist()) for y in results]
        for x in inputs:
            x[...] = 0
        if before != [repr(y.tolist()) for y in results]:
            return True
    return False


def difference(call: Call | Written, ours: Any, theirs: Any, dtype: str) -> str:
    """How two results differ, or nothing if they agree. Where one framework returns more, the rest is ignored."""
    if isinstance(theirs, list) and not isinstance(leaves(theirs)[0], torch.Tensor | None):
        ours, theirs = np.array(ours), np.array(theirs)
    for at, (a, b) in enumerate(zip(leaves(ours), leaves(theirs), strict=False)):
        if a is None or b is None:
            continue
        a, b = as_torch(a), b.detach() if isinstance(b, torch.Tensor) else as_torch(b)
        b = torch.view_as_real(b) if b.is_complex() and not a.is_complex() else b
        if a.numel() != b.numel():
            return f"result {at} has shape {tuple(a.shape)}, and PyTorch's {tuple(b.shape)}"
        is_place = (at > 0 or "argsort" in call.name) and not b.is_floating_point() and not b.is_complex()
        a, b = (counterparts.comparable(call.name, at, each.reshape(b.shape)) for each in (a, b))
        if a is None or not a.numel() or (is_place and dtype != "float32"):  # fewer values make many ties
            continue
        if not (b.is_floating_point() or b.is_complex()) and not a.is_floating_point():
            wrong = a.to(b.dtype) != b if a.dtype != torch.bool else a != b
        else:
            wide = torch.complex64 if b.is_complex() else torch.float32
            a, b = a.to(wide), b.to(wide)
            largest = float(b.abs().nan_to_num_(0, 0).max())
            wrong = ~((a - b).abs() <= TOLERANCES[dtype] * max(largest, 1e-2))
            if wrong.any():
                wrong &= (a != b) & ~(a.isnan() & b.isnan())
        if wrong.any():
            first = f"{a[wrong][0].item():.6g} for {b[wrong][0].item():.6g}"
            return f"result {at} differs in {int(wrong.sum())} of {wrong.numel()} places, such as {first}"
    return ""


class Pair:
    """A variant in both frameworks. Making it runs each once, and compares the results."""

    def __init__(self, call: Call | Written, dtype: str, with_gradient: bool, reads_views: bool) -> None:
        self.call, self.with_gradient, self.reads_views = call, with_gradient, reads_views
        self.ours = our_side(call, dtype)
        self.theirs, self.factors = None, None
        kind = torch.bfloat16 if dtype == "bfloat16" else torch.float32
        try:
            expected, self.run_theirs = self.in_torch(kind)
        except THEIR_ERRORS as error:
            raise LeftOut(f"PyTorch refuses it: {str(error).strip().partition(chr(10))[0][:150]}") from error
        if with_gradient:
            factors = [Tensor(each.numpy()) for each in self.factors]
            found = our_gradient(self.ours, total_of(self.results, factors))()[1]
            self.run_ours = our_gradient(self.ours, total_of(self.results, None))
        else:
            self.run_ours = self.ours.forward(reads_views)
            found = self.run_ours()
        if dtype == "int32" and any(as_torch(leaves(each)[0]).numpy().dtype.kind in "fc" for each in (found, expected)):
            raise LeftOut("it computes in floats")
        self.note = counterparts.known_difference(f"{call} {'gradient' if with_gradient else dtype}")
        self.problem = "" if self.note else difference(call, found, expected, dtype)
        if self.problem and dtype != "int32":  # PyTorch's own rounding is no fault of sporo's
            try:
                self.problem = difference(call, found, self.in_torch(torch.float64)[0], dtype) and self.problem
            except THEIR_ERRORS:
                return

    def in_torch(self, dtype: torch.dtype) -> tuple[Any, Callable[[], Any]]:
        """What PyTorch gives for the check, and what is timed."""
        side, inputs = their_side(self.call, self.ours, dtype)
        if not self.with_gradient:
            for weight in side.function.parameters() if self.call.layer else ():
                weight.requires_grad_(False)
            run = side.forward(self.reads_views)
            return run(), run
        inputs = [x.requires_grad_() for x in inputs + side.weights]
        result = side.forward(False)()
        outputs = leaves(result)
        if len(outputs) > 1:
            outputs = outputs[: len(leaves(self.ours.forward(False)()))]
        self.results = [at for at, y in enumerate(outputs) if floating(y) and y.requires_grad]
        if not self.results:
            raise LeftOut("it has no gradient")
        self.factors = [uneven(outputs[at].numel()) for at in self.results]
        gradients = torch.autograd.grad(total_of(self.results, self.factors)(result), inputs, allow_unused=True)
        return gradients, their_gradient(side, total_of(self.results, None), inputs)


@functools.lru_cache(4)
def uneven(count: int) -> torch.Tensor:
    """Factors that halves hold exactly."""
    return torch.randint(-4, 9, (count,), generator=torch.Generator().manual_seed(0)) / 4


def running_threads() -> int:
    """How many of this process's threads want a core. Its CPU time would not tell: that lags by a scheduler's tick."""
    states = (path.read_text().rpartition(")")[2].split()[0] for path in Path("/proc/self/task").glob("*/stat"))
    return sum(state == "R" for state in states)


def wait_for_idle_threads() -> None:
    """Each framework's threads spin for a while after their work, and would take a core from the other's."""
    deadline = time.perf_counter() + 0.2  # OpenMP's spin for about 10 ms, and OpenBLAS's for about 100
    while running_threads() > 1 and time.perf_counter() < deadline:
        pass


def seconds_for(run: Callable[[], Any], count: int, clock: Callable[[], float]) -> float:
    """With no garbage collection, as in `timeit`: one would walk what earlier rows have left."""
    gc.disable()
    try:
        start = clock()
        for _ in range(count):
            run()
        return (clock() - start) / count
    finally:
        gc.enable()


def warm_up(run: Callable[[], Any], method: Method) -> float:
    """Call it until it has compiled what it will, and give the time of its fastest call."""
    fastest = min(seconds_for(run, 1, method.clock) for _ in range(2))
    calls = 2
    while calls < (CALLS_TO_COMPILE if fastest < SHORT else 2 + min(6, WARMING // fastest)):
        fastest, calls = min(fastest, seconds_for(run, 1, method.clock)), calls + 1
    return fastest


def best_times(runs: list[Callable[[], Any]], method: Method) -> list[float]:
    """The frameworks take turns. The fastest call so far says how many fill a turn, and a long call gets fewer."""
    fastest = [max(warm_up(run, method), 1e-6) for run in runs]
    best = [math.inf] * len(runs)
    for turn in range(method.turns):
        for at, run in enumerate(runs):
            if turn and turn * best[at] > 25 * method.turns * method.seconds:
                continue
            if method.threads > 1:
                wait_for_idle_threads()
                run()  # this framework's threads wake
            for _ in range(min(COLD_CALLS, int(WARMING / fastest[at]))):
                run()
            best[at] = min(best[at], seconds_for(run, 1, method.clock))
            if count := int(method.seconds / min(fastest[at], max(best[at], 1e-6))):
                best[at] = min(best[at], seconds_for(run, count, method.clock))
    return best


def measured(row: Row, size: str, variants: list[tuple[str, bool]], method: Method) -> Iterator[dict[str, Any]]:
    """For each dtype, without or with the gradient: the two times, or why there are none."""
    call = row.make(size)
    try:
        reads_views = gives_views(row.make("small"))
    except Exception:  # the variants meet the same error, and report it
        reads_views = False
    for dtype, with_gradient in variants:
        result = {"name": row.name, "family": row.family, "call": str(call), "size": size, "dtype": dtype}
        result |= {"gradient": with_gradient, "threads": method.threads}
        try:
            pair = Pair(in_dtype(call, dtype), dtype, with_gradient, reads_views)
            may_be_pending = size == "large" and not (with_gradient or reads_views)
            run_ours = computed(pair.run_ours) if may_be_pending else pair.run_ours
            ours, theirs = best_times([run_ours, pair.run_theirs], method)
            yield result | {
                "ours": ours,
                "theirs": theirs,
                "status": "disagrees" if pair.problem else "ok",
                "note": pair.problem or pair.note,
            }
        except LeftOut as reason:
            yield result | {"status": "left out", "note": str(reason)}
        except Exception as error:
            yield result | {"status": "fails", "note": f"{type(error).__name__}: {str(error)[:200]}"}
