"""The base of every operation that touches data."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, dataclass_transform

from sporo._core.dispatch.bind import bind
from sporo._core.tensor.box import Tensor
from sporo._core.tensor.limits import Limits
from sporo._core.tensor.spec import Spec

ArrayModule = Any  # NumPy, or a module like it
# One entry for each input: its gradient, None for zero, or a function that gives one if it is needed. The tape sums
# away broadcast axes and casts to the input's dtype.
Gradients = tuple["Tensor | Callable[[], Tensor | None] | Patched | None", ...]


class Patched(NamedTuple):
    """The gradient `primitive(grad, *operands)`, which changes a part of `grad`. The tape can make it in place."""

    primitive: Primitive
    operands: tuple[Any, ...]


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


class Primitive(metaclass=_Interned):
    """An operation and its attributes, which are hashable fields given by position. Calling it binds it.

    A subclass gives `infer`, and then either `reference` and `vjp`, or a `decompose` that supplies what it lacks.
    """

    # Which axes can be batched or split, as in "*mk,*kn->*mn". `*` is all leading axes; `.` is axes that cannot.
    dims: ClassVar[str | None] = None
    # For each input, the data that its gradient reads: inputs by their position, and "o" for the output, as in "1,0"
    # for a product. The last term repeats, and None is everything. Of any other tensor, `vjp` may use only the Spec.
    reads: ClassVar[str | None] = None
    is_alias: ClassVar[bool] = False  # output i is input i's buffer, under another Spec
    is_differentiable: ClassVar[bool] = True
    has_effect: ClassVar[bool] = False  # never dropped, merged or folded
    is_shared: ClassVar[bool] = True  # False where an attribute is a user's object, which a cache must not keep alive

    def __post_init__(self) -> None:
        self.plans: dict[tuple[Spec, ...], Any] = {}

    @property
    def name(self) -> str:
        return type(self).__name__

    def number_limits(self, *specs: Spec) -> dict[int, Limits]:
        """By position, the operands that are Python numbers and must fit a type."""
        return {}

    if TYPE_CHECKING:
        # Subclasses name their operands, so these are typed loosely.
        def __call__(self, *operands: Any) -> Tensor: ...
        def infer(self, *specs: Any, **_: Any) -> Any:
            """The output's Spec, or a tuple of them. Raises the user's error."""

        def reference(self, *xp_and_arrays: Any, **_: Any) -> Any:
            """The result, computed with an array module. It is converted to the inferred Spec afterwards."""

        def vjp(self, *grad_out_and_inputs: Any, **_: Any) -> Gradients:
            """With several outputs, `grad` and `out` are tuples, and `grad` holds None for an unused one."""

        def decompose(self, *inputs: Any, **_: Any) -> Any:
            """The same result from simpler primitives."""

        def shifted(self) -> Primitive:
            """The same operation for operands that all have one more leading axis. For those without `dims`."""

    else:
        __call__ = bind

    def __repr__(self) -> str:
        attributes = ", ".join(f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self))
        return f"{self.name}({attributes})" if attributes else self.name
