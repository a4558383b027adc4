"""Derivatives of functions, in the forms that MindSpore gives them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from sporo._core.autodiff.history import gradients_from_history, keeps_history
from sporo._core.autodiff.pullback import Pullback, push_forward, tensors_in
from sporo._core.autodiff.vmap import map_batches
from sporo._core.base import check, tree
from sporo._core.graph.jit import compiled_in_graph_mode
from sporo._core.primitives.elementwise import full_like
from sporo._core.primitives.shape import reshape
from sporo._core.tensor.box import Box, Tensor
from sporo.ops._arrays.creation import eye
from sporo.ops._functional.state import stop_gradient

__all__ = ["GradOperation", "get_grad", "grad", "jacfwd", "jacrev", "jvp", "value_and_grad", "vjp"]

Function = Callable[..., Any]
Positions = int | Sequence[int] | None


def _checked_function(fn: Function) -> Function:
    if not callable(fn):
        raise check.error(TypeError, f"expected a function or a Cell, not {type(fn).__name__}.")
    return fn


def _listed_weights(weights: Any) -> list[Tensor]:
    listed: list[Any] = [] if weights is None else [weights] if isinstance(weights, Box) else list(weights)
    for weight in listed:
        if not isinstance(weight, Box):
            raise check.error(TypeError, f"weights must be Parameters, but one is a {type(weight).__name__}.")
    return listed


def _listed_positions(grad_position: Positions) -> tuple[int, ...]:
    positions = () if grad_position is None else check.integers("grad_position", grad_position, minimum=0)
    if len(set(positions)) < len(positions):
        raise check.error(ValueError, f"grad_position {grad_position} names an argument twice.")
    return positions


def _pullback(
    fn: Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    positions: Sequence[int],
    weights: Sequence[Tensor],
    has_aux: bool,
) -> Pullback:
    for position in positions:
        if position >= len(args):
            raise ValueError(f"grad: grad_position {position} needs more than the {len(args)} positional arguments.")
    # A frozen Parameter is not followed, so its gradient is zero.
    watched = weights and [weight for weight in weights if not weight._is_parameter or weight.requires_grad]
    return Pullback(functools.partial(fn, **kwargs) if kwargs else fn, args, positions, weights, watched, has_aux)


def _without_sens(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], Any]:
    if "sens" in kwargs:
        return args, kwargs.pop("sens")
    if not args:
        raise TypeError("grad: with sens_param=True, the last argument must be the gradient of the output.")
    return args[:-1], args[-1]


def _by_position(positions: Sequence[int], grads: Sequence[Any], return_ids: bool) -> Any:
    """The gradients of those arguments that hold tensors: a tuple, or the only one bare."""
    found = []
    for at, each in enumerate(grads):
        if isinstance(each, Box) or tensors_in(each):
            found.append((positions[at], each) if return_ids else each)
    return found[0] if len(found) == 1 else tuple(found)


def _differentiated(
    fn: Function, grad_position: Positions, weights: Any, has_aux: bool, return_ids: bool, sens_param: bool
) -> Function:
    """A function that gives (value, gradients), in MindSpore's nesting."""
    positions, is_lone_weight = _listed_positions(grad_position), isinstance(weights, Box)
    fn, listed = _checked_function(fn), None if weights is None else tuple(_listed_weights(weights))
    if grad_position is None and weights is None:
        raise check.error(
            ValueError, "grad_position and weights are both None, so there is nothing to differentiate by."
        )

    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        args, sens = _without_sens(args, kwargs) if sens_param else (args, None)
        pullback = _pullback(fn, args, kwargs, positions if args else (), listed or (), has_aux)
        grads: tuple[Any, ...]
        of_args, grads = pullback(sens)
        value = (pullback.result[0], *stop_gradient(pullback.result[1:])) if has_aux else pullback.result
        if listed is None:
            return value, _by_position(positions, of_args, return_ids)
        if return_ids:
            grads = tuple(zip([getattr(weight, "name", None) for weight in listed], grads, strict=True))
        of_weights = grads[0] if is_lone_weight else grads
        return value, of_weights if grad_position is None else (
            _by_position(positions, of_args, return_ids),
            of_weights,
        )

    return both


def _name(transform: str, fn: Function) -> str:
    return f"{transform}({getattr(fn, '__name__', type(fn).__name__)})"


def value_and_grad(
    fn: Function,
    grad_position: Positions = 0,
    weights: Any = None,
    has_aux: bool = False,
    return_ids: bool = False,
    sens_param: bool = False,
) -> Function:
    """A function that returns `fn`'s value and its gradients. The arguments are those of `grad`.

    >>> value, slope = ms.value_and_grad(lambda x: x * x)(Tensor(3.0))
    >>> value.item(), slope.item()
    (9.0, 6.0)
    """
    both = _differentiated(fn, grad_position, weights, has_aux, return_ids, sens_param)
    return compiled_in_graph_mode(both, _name("value_and_grad", fn))


def _gradient_of_value(value: Tensor, *inputs: Tensor) -> Any:
    if not inputs or not all(isinstance(x, Box) and keeps_history(x) for x in inputs):
        raise TypeError(
            "grad: the gradient of a Tensor is only known for tensors made with requires_grad=True. "
            "Otherwise give a function: ms.grad(lambda x: loss_of(x))(x)."
        )
    grads = gradients_from_history(value, inputs)
    return grads[0] if len(grads) == 1 else tuple(grads)


def grad(
    fn: Function | Tensor,
    grad_position: Positions = 0,
    weights: Any = None,
    has_aux: bool = False,
    return_ids: bool = False,
    sens_param: bool = False,
) -> Function:
    """Turn `fn` into a function that takes the same arguments and returns the gradient of the sum of its outputs.

    `grad_position` is the position of the argument to differentiate for, or a tuple of them. `weights` is a Parameter,
    or a sequence of them, that `fn` uses. With both, the result is the pair (for the arguments, for the weights); for
    the weights alone, pass `grad_position=None`. Each gradient has the shape of its tensor.

    With `has_aux`, only the first output counts, and the result is (gradients, tuple of the other outputs).
    `return_ids` pairs each gradient with its position or its Parameter's name. With `sens_param`, the new function
    takes one more argument, the gradient of the outputs.

    `fn` may also be a Tensor that was computed from tensors made with `requires_grad=True`. To get `fn`'s value as
    well, use `value_and_grad`.

    >>> ms.grad(lambda x: x**3)(Tensor([1.0, 2.0])).tolist()
    [3.0, 12.0]
    >>> w = Parameter(Tensor(3.0), name="w")
    >>> (slope,) = ms.grad(lambda x: w * x, None, [w])(Tensor(5.0))
    >>> slope.item()
    5.0
    """
    if isinstance(fn, Box):
        if grad_position != 0 or weights is not None or has_aux or return_ids or sens_param:
            raise ValueError("grad: the gradient of a Tensor takes no other argument; give a function for those.")
        return functools.partial(_gradient_of_value, fn)
    both = _differentiated(fn, grad_position, weights, has_aux, return_ids, sens_param)

    def gradients(*args: Any, **kwargs: Any) -> Any:
        value, grads = both(*args, **kwargs)
        return (grads, value[1:]) if has_aux else grads

    return compiled_in_graph_mode(gradients, _name("grad", fn))


def get_grad(gradients: Any, identifier: Any) -> Tensor:
    """Pick the gradient of a position or a Parameter from a result of `grad(..., return_ids=True)`."""
    wanted, leaves = getattr(identifier, "name", identifier), tree.leaves(gradients)
    for label, found in zip(leaves, leaves[1:], strict=False):  # noqa: RUF007
        if isinstance(label, int | str) and label == wanted:
            return found
    raise ValueError(f"get_grad: there is no gradient for {wanted!r}; was return_ids=True?")


class GradOperation:
    """The older form of `grad`. Calling it with a function or a Cell gives the function that computes gradients.

    By default, that returns the gradient for the first tensor argument, and with `get_all` a tuple for all of them.
    With `get_by_list`, it returns those of the weights, which the call takes after the function. With both, it returns
    the two as a pair. With `sens_param`, it takes one more argument, the gradient of the outputs.

    >>> slopes = ops.GradOperation(get_all=True)(lambda x, y: x * y)(Tensor(2.0), Tensor(5.0))
    >>> [slope.item() for slope in slopes]
    [5.0, 2.0]
    """

    def __init__(self, get_all: bool = False, get_by_list: bool = False, sens_param: bool = False) -> None:
        self.get_all, self.get_by_list, self.sens_param = get_all, get_by_list, sens_param

    def __call__(self, fn: Function, weights: Any = None) -> Function:
        fn, get_all, get_by_list, sens_param = _checked_function(fn), self.get_all, self.get_by_list, self.sens_param
        listed = tuple(_listed_weights(weights)) if get_by_list else ()

        def gradients(*args: Any, **kwargs: Any) -> Any:
            args, sens = _without_sens(args, kwargs) if sens_param else (args, None)
            positions = [position for position, arg in enumerate(args) if tensors_in(arg)]
            positions = positions if get_all else [] if get_by_list else positions[:1]
            of_args, of_weights = _pullback(fn, args, kwargs, positions, listed, False)(sens)
            if not get_by_list:
                return tuple(of_args) if get_all or not of_args else of_args[0]
            by_list = of_weights[0] if isinstance(weights, Box) else of_weights
            return (tuple(of_args), by_list) if get_all else by_list

        return compiled_in_graph_mode(gradients, _name("GradOperation", fn))


def _with_aux(results: tuple[Any, ...], pullback: Pullback, has_aux: bool) -> tuple[Any, ...]:
    aux = stop_gradient(tuple(pullback.result[1:])) if has_aux else ()
    return (*results, aux[0] if len(aux) == 1 else aux) if has_aux else results


def vjp(fn: Function, *inputs: Any, weights: Any = None, has_aux: bool = False) -> tuple[Any, ...]:
    """Call `fn` on the inputs, and return its outputs with a function that carries gradients back through the call.

    That function takes a gradient for each output, in its shape, and returns a tuple of gradients for the inputs: the
    vector-Jacobian product. With `weights`, it returns that tuple and the weights' gradients as a pair. It can be
    called many times. With `has_aux`, only the first output counts, and the others come last in the result.

    >>> y, pull = ms.vjp(lambda x: x * x, Tensor([1.0, 3.0]))
    >>> y.tolist(), pull(Tensor([1.0, 10.0]))[0].tolist()
    ([1.0, 9.0], [2.0, 60.0])
    """
    pullback = _pullback(_checked_function(fn), inputs, {}, range(len(inputs)), _listed_weights(weights), has_aux)

    def pull(*seeds: Any) -> Any:
        of_inputs, of_weights = pullback(seeds, keep=True)
        if weights is None:
            return tuple(of_inputs)
        return tuple(of_inputs), of_weights[0] if isinstance(weights, Box) else of_weights

    return _with_aux((pullback.result[0] if has_aux else pullback.result, pull), pullback, has_aux)


def jvp(fn: Function, inputs: Any, v: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Call `fn`, and return its outputs with their derivatives in the direction `v`: the Jacobian-vector product.

    `inputs` is a tensor or a tuple of them, and `v` has the same shapes. With `has_aux`, only the first output counts,
    and the others come last in the result.

    >>> y, slope = ms.jvp(lambda x: x * x, Tensor([1.0, 3.0]), Tensor([1.0, 10.0]))
    >>> y.tolist(), slope.tolist()
    ([1.0, 9.0], [2.0, 60.0])
    """
    args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    shapes, given = [x.shape for x in tensors_in(args)], [x.shape for x in tensors_in(v)]
    if shapes != given:
        raise check.error(ValueError, f"v has shapes {given}, but the inputs have shapes {shapes}.")
    pullback = _pullback(_checked_function(fn), args, {}, range(len(args)), (), has_aux)
    value, pushed = pullback.result[0] if has_aux else pullback.result, iter(push_forward(pullback)(tensors_in(v)))
    tangents = tree.map_leaves(lambda leaf: next(pushed) if isinstance(leaf, Box) else None, value)
    return _with_aux((value, tree.with_patterns(tangents, value)), pullback, has_aux)


def _matrix_columns(linear: Function, among: Sequence[Tensor], chosen: int) -> list[Tensor]:
    """Apply a linear function of tensors to each unit vector of one of them. Its axes lead each result."""
    like = among[chosen]
    units = reshape(eye(like.size, dtype=like.dtype), (like.size, *like.shape))
    zeros = [full_like(each, 0) for each in among]
    results = map_batches(lambda unit: linear([*zeros[:chosen], unit, *zeros[chosen + 1 :]]), [units])
    return [reshape(result, like.shape + result.shape[1:]) for result in results]


def _input_axes_last(block: Tensor, count: int) -> Tensor:
    return block.transpose((*range(count, block.ndim), *range(count))) if block.ndim else block


def _jacobian(fn: Function, grad_position: Positions, has_aux: bool, forward: bool) -> Function:
    fn, positions = _checked_function(fn), _listed_positions(grad_position)

    def jacobian(*args: Any) -> Any:
        pullback = _pullback(fn, args, {}, positions, (), has_aux)
        inputs, outputs = tensors_in(pullback.inputs), pullback.outputs
        if forward:
            push = push_forward(pullback)
            columns = [_matrix_columns(push, inputs, index) for index in range(len(inputs))]
            blocks = [
                [_input_axes_last(column[row], x.ndim) for x, column in zip(inputs, columns, strict=True)]
                for row in range(len(outputs))
            ]
        else:
            pull = lambda seeds: tensors_in(pullback(seeds, keep=True)[0])  # noqa: E731
            blocks = [_matrix_columns(pull, outputs, index) for index in range(len(outputs))]
        flat = [block for row in blocks for block in row]
        results = _with_aux((flat[0] if len(flat) == 1 else tuple(flat),), pullback, has_aux)
        return results if has_aux else results[0]

    return compiled_in_graph_mode(jacobian, _name("jacobian", fn))


def jacrev(fn: Function, grad_position: Positions = 0, has_aux: bool = False) -> Function:
    """A function that gives the Jacobian, of shape (*output, *input), by rows. It suits few outputs.

    For several outputs or inputs it gives a flat tuple, output by output.
    """
    return _jacobian(fn, grad_position, has_aux, forward=False)


def jacfwd(fn: Function, grad_position: Positions = 0, has_aux: bool = False) -> Function:
    """The same as `jacrev`, computed by columns. It suits few inputs."""
    return _jacobian(fn, grad_position, has_aux, forward=True)
