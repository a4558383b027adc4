"""Running a function over a batch, or again for its gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from sporo._core.autodiff.recompute import recomputing
from sporo._core.autodiff.vmap import is_mapped, map_batches
from sporo._core.base import check, tree
from sporo._core.dispatch.bind import as_tensor
from sporo._core.graph.jit import compiled_in_graph_mode
from sporo._core.primitives.shape import move_axis, stack
from sporo._core.tensor.box import Box
from sporo.ops._arrays.shape import movedim

__all__ = ["recompute", "vmap"]


def _axis_for_each_leaf(name: str, axes: Any, nested: Any) -> list[int | None]:
    """`axes` is nested like `nested`, but may stop early: one entry then stands for all that lies below."""
    if not isinstance(axes, tuple | list):
        in_patterns = tree.in_patterns(nested)
        if axes is not None and any(in_patterns):
            raise TypeError(f"vmap: a sparse tensor has no axis to map. Give it None in {name}, or map its values.")
        return [axes] * len(in_patterns)
    parts = nested if isinstance(nested, tuple | list) else (nested,)
    if len(parts) != len(axes):
        raise ValueError(f"vmap: {name} {axes} has {len(axes)} entries for {len(parts)} values.")
    return [axis for each, part in zip(axes, parts, strict=True) for axis in _axis_for_each_leaf(name, each, part)]


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `fn` to each entry of an axis of its arguments, with whole-batch kernels.

    `in_axes` gives each argument's axis, or None for one that all entries share. `out_axes` places the results' axis.
    `fn` may be a CellList, whose cells then each take one entry. Each entry draws its own random numbers.

    >>> ms.vmap(ops.matmul, (0, None))(ops.ones((3, 2)), Tensor([1.0, 2.0])).tolist()
    [3.0, 3.0, 3.0]
    """
    if not callable(fn):
        raise TypeError(f"vmap: expected a function or a Cell, not {type(fn).__name__}.")

    def mapped(*args: Any) -> Any:
        members = getattr(fn, "_mapped_members", None)
        leaves, structure = tree.flatten(args)
        axes = _axis_for_each_leaf("in_axes", in_axes, args)
        chosen = {index: axis for index, axis in enumerate(axes) if axis is not None and isinstance(leaves[index], Box)}
        shapes = [leaves[index].shape for index in chosen]
        batches = [
            movedim(leaves[index], axis, 0) if leaves[index].ndim else leaves[index] for index, axis in chosen.items()
        ]
        sizes = {batch.shape[:1] for batch in batches} | ({(len(members),)} if members is not None else set())
        if len(sizes) != 1 or () in sizes:
            raise ValueError(f"vmap: axes {list(chosen.values())} of shapes {shapes} must give one size to map over.")
        layout: list[Any] = []

        def one_example(function: Callable[..., Any], *examples: Any) -> list[Any]:
            given = dict(zip(chosen, examples, strict=True))
            result = function(*tree.unflatten(structure, (given.get(index, leaf) for index, leaf in enumerate(leaves))))
            results, nesting = tree.flatten(result)
            layout[:] = nesting, _axis_for_each_leaf("out_axes", out_axes, result), results
            if any(
                axis is None and (members is not None or is_mapped(each))
                for each, axis in zip(results, layout[1], strict=True)
            ):
                raise ValueError("vmap: out_axes is None for a result that differs between the entries.")
            return [as_tensor(each) for each, axis in zip(results, layout[1], strict=True) if axis is not None]

        if members is None:
            outputs = iter(map_batches(functools.partial(one_example, fn), batches))
        else:
            rows = [one_example(member, *[batch[at] for batch in batches]) for at, member in enumerate(members)]
            outputs = (stack(list(column)) for column in zip(*rows, strict=True))
        placed = [
            each if axis is None else move_axis(out := next(outputs), 0, check.axis(axis, out.ndim))
            for axis, each in zip(layout[1], layout[2], strict=True)
        ]
        return tree.unflatten(layout[0], iter(placed))

    return compiled_in_graph_mode(mapped, f"vmap({getattr(fn, '__name__', type(fn).__name__)})")


def recompute(
    block: Callable[..., Any],
    *args: Any,
    use_reentrant: bool = True,
    output_recompute: bool = False,
    early_stop: bool = True,
    context_fn: Callable[[], Any] | None = None,
    **kwargs: Any,
) -> Any:
    """Call `block(*args, **kwargs)`, and save memory by computing its inner values again in the backward pass.

    Results and gradients are those of a plain call. Only kernels run twice, never Python, so random draws are the same
    both times and running statistics move once. The three flags choose among MindSpore's implementations, and have no
    effect here. `context_fn` must be None.

    >>> ms.grad(lambda x: ms.recompute(lambda y: (y * y) ** 2, x))(Tensor(2.0)).item()
    32.0
    """
    if context_fn is not None:
        raise ValueError("recompute: context_fn is not supported, because no Python runs during the recomputation.")
    return recomputing(lambda: block(*args, **kwargs))
