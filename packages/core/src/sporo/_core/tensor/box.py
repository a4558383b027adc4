"""The mutable part of a tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Protocol

from sporo import _native
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value


class Link(Protocol):
    """Says how to get a box's Value when the stored one is missing, as with a pending initializer."""

    def read(self, tensor: Box) -> Value: ...


class Frozen:
    """A link whose tensor can be neither written nor trained, and is dear to read. A quantized weight has one."""

    def read(self, tensor: Box) -> Value:
        raise NotImplementedError

    def view(self, primitive: Any, tensor: Box) -> Tensor | None:
        """The view as another frozen tensor, if that needs no read."""
        raise NotImplementedError

    def refuse(self, tensor: Box, what: str) -> NoReturn:
        raise NotImplementedError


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
