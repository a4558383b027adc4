"""The mutable part of a tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from sporo import _native
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value


class Link(Protocol):
    """Says how to get a box's Value when the stored one is missing, as with a pending initializer."""

    def read(self, box: Box) -> Value: ...


class Box:
    """Holds one Value at a time; a write replaces it. The public Tensor adds the methods, from a higher layer."""

    __slots__ = ("__dict__", "__weakref__", "_link", "_value")
    _value: Value
    _link: Link | View | None

    _public: ClassVar[type[Any]]
    _is_parameter: ClassVar[bool] = False


# Everything below the public class knows only a Box. Its annotations say Tensor, so that editors show the methods.
if TYPE_CHECKING:
    from sporo._core.dispatch.views import View
    from sporo.common._tensor.tensor import Tensor
else:
    Tensor = Box

Numeric = Tensor | complex  # what element-wise ops take


_native.connect(Spec=Spec, Value=Value, Box=Box)
box, is_sole_owner = _native.box, _native.is_sole_owner


def spec_of(tensor: Box) -> Spec:
    return tensor._value.spec
