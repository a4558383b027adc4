"""The base of every operation that touches data."""

from __future__ import annotations

import dataclasses
import functools
import string
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, dataclass_transform

from sporo._core.tensor.box import Tensor
from sporo._core.tensor.limits import Limits
from sporo._core.tensor.spec import Spec
from sporo._native import Bindable

ArrayModule = Any  # NumPy, or a module like it
# One entry for each input: its gradient, None for zero, or a function that gives one if it is needed. The tape sums
# away broadcast axes and casts to the input's dtype.
Gradients = tuple["Tensor | Callable[..., Tensor | None] | Patched | None", ...]


class Patched(NamedTuple):
    """The gradient `primitive(grad, *operands)`, which changes a part of `grad`. The tape can make it in place."""

    primitive: Primitive
    operands: tuple[Any, ...]


class PerOperand(tuple[Callable[..., Any] | None, ...]):
    """`Gradients` whose functions take the arguments of `vjp` itself, so that they are made only once."""


def letters(ndim: int, fixed: Collection[int | None] = ()) -> str:
    """A term of `split_dims`: a letter for each axis, but `_` for the fixed ones."""
    return "".join("_" if axis in fixed else string.ascii_letters[axis] for axis in range(ndim))


def all_but(ndim: int, *fixed: int) -> str:
    """The `split_dims` of a primitive that works along some axes and treats the others alike."""
    return "{0}->{0}".format(letters(ndim, fixed))


@dataclass_transform(eq_default=False)
class _Interned(type):
    """Makes each primitive class a dataclass with shared instances, which hash by identity and keep plans."""

    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        if namespace.get("__annotations__"):
            dataclasses.dataclass(cls, eq=False, repr=False, match_args=False)  # type: ignore[arg-type]

    if not TYPE_CHECKING:

        def __call__(cls, *attributes):
            return (_shared if cls.is_shared else type.__call__)(cls, *attributes)


_shared = functools.lru_cache(maxsize=4096, typed=True)(type.__call__)


class Primitive(Bindable, metaclass=_Interned):
    """An operation and its attributes, which are hashable fields given by position. Calling it binds it.

    A subclass gives `infer`, and then either `reference` and `vjp`, or a `decompose` that supplies what it lacks.
    """

    # Which axes can be batched or split, as in "*mk,*kn->*mn". `*` is all leading axes; `.` is axes that cannot.
    dims: ClassVar[str | None] = None
    # For each input, the data that its gradient reads: inputs by their position, "o" for the outputs, and "l" for all
    # outputs but the first. A product has "1,0". The last term repeats, and None is everything. Of any other tensor,
    # `vjp` may use only the Spec.
    reads: ClassVar[str | None] = None
    is_alias: ClassVar[bool] = False  # output i is input i's buffer, under another Spec
    is_differentiable: ClassVar[bool] = True
    gives_mere_zeros: ClassVar[bool] = False  # as gradients, where PyNative would give none; see autodiff/zeros.py
    has_effect: ClassVar[bool] = False  # never dropped, merged or folded
    is_shared: ClassVar[bool] = True  # False where an attribute is a user's object, which a cache must not keep alive
    is_cheap: ClassVar[bool] = False  # one pass over its result, so running it again costs little
    picks: ClassVar[bool] = False  # it reads no more of its operands than it returns
    is_checked: ClassVar[bool] = False  # an earlier step of its Program has made sure that it will not fail
    writes_over: ClassVar[int | None] = None  # the operand whose buffer a kernel can use for its first result
    # Its name in MindIR files, and its fields there. Neither may ever change. One that decomposes needs none.
    stored_as: ClassVar[tuple[str, ...]] = ()

    # Under mixed precision.
    factor_count: ClassVar[int] = 0  # of a sum of products: how many leading operands are rounded to halves
    is_fragile: ClassVar[bool] = False  # its result overflows or cancels in a half
    is_periodic: ClassVar[bool] = False  # rounding a large operand changes its result altogether

    # When it is split over ranks.
    is_linear: ClassVar[bool] = False  # in all its operands together
    addend: ClassVar[int | None] = None  # the operand that a partial sum must count once
    splits_decomposed: ClassVar[bool] = False  # only the primitives that it decomposes into can be split

    def __post_init__(self) -> None:
        self.plans: dict[tuple[Spec, ...], Any] = {}

    @property
    def name(self) -> str:
        return type(self).__name__

    def number_limits(self, *specs: Spec) -> dict[int, Limits]:
        """By position, the operands that are Python numbers and must fit a type."""
        return {}

    def flops(self, out: Spec, *specs: Spec) -> int | None:
        """The arithmetic of its plain formula, where a multiply-add counts two. None stands for its decomposition's."""
        return None

    def suits(self, *specs: Spec) -> bool:
        """What a kernel relies on and `infer` trusts callers with. Only operands from a file are asked."""
        return True

    def split_dims(self, *specs: Spec) -> str | None:
        """`dims` for splitting over ranks, where it may depend on attributes.

        `_` is one axis that cannot be split, and a result that lacks a letter is a partial sum.
        """
        return self.dims

    def linear_groups(self, *specs: Spec) -> list[Sequence[int]]:
        """The groups of operands in which it is linear, while the others stay fixed."""
        return [range(len(specs))] if self.is_linear else []

    def for_part(self, part: Spec, axis: int, *specs: Spec) -> Primitive:
        """The primitive that gives `part`, a share of the result along `axis`. It differs if a field holds a size."""
        return self

    if TYPE_CHECKING:
        # Subclasses name their operands, so these are typed loosely.
        def __call__(self, *operands: Any) -> Tensor: ...
        def infer(self, *specs: Any, **_: Any) -> Any:
            """The output's Spec, or a tuple of them. Raises the user's error."""

        def reference(self, *xp_and_arrays: Any, **_: Any) -> Any:
            """The result, computed with an array module. It is converted to the inferred Spec afterwards."""

        def vjp(self, *grad_out_and_inputs: Any, **_: Any) -> Gradients:
            """With several outputs, `grad` and `out` are tuples, and `grad` holds None for an unused one."""

        def vjp_where(self, wanted: Sequence[bool], grad: Any, out: Any, inputs: Sequence[Any]) -> Gradients:
            """In place of `vjp`, where one pass gives all gradients and should leave out those that are not wanted."""

        def decompose(self, *inputs: Any, **_: Any) -> Any:
            """The same result from simpler primitives."""

        def shifted(self) -> Primitive:
            """The same operation for operands that all have one more leading axis. For those without `dims`."""

    def __repr__(self) -> str:
        given = [field.name for field in dataclasses.fields(self) if getattr(self, field.name) is not field.default]
        attributes = ", ".join(f"{name}={getattr(self, name)!r}" for name in given)
        return f"{self.name}({attributes})" if attributes else self.name
