"""Parameters: named tensors that hold a model's state."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any, Self

from sporo import ops
from sporo._core.base import check
from sporo._core.dispatch.bind import as_tensor, read
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.pending import Pending, deferred_data, in_passing
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.move import moved
from sporo._core.primitives.quantized_tensors import Quantized
from sporo._core.primitives.shape import stop_gradient
from sporo._core.primitives.writes import assign
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import spec_of
from sporo._core.tensor.device_buffer import STORAGE
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Value
from sporo.common._initializers import Initializer
from sporo.common._initializing import initializer
from sporo.common._tensor.methods.storage import placed
from sporo.common._tensor.tensor import Tensor

UNNAMED = "Parameter"


class Parameter(Tensor):
    """A tensor that an optimizer updates and a checkpoint saves. It holds a copy of `default_input`.

    `default_input` is a tensor, an array, a number, or what `initializer` returns. `name` is its key in a checkpoint; a
    Cell names its Parameters after its attributes. With `requires_grad=False` it is saved, but is not trained. Both are
    plain attributes, which may be set later.

    >>> weight = Parameter(Tensor([1.0, 2.0]), name="w")
    >>> weight
    Parameter (name=w, shape=(2,), dtype=Float32, requires_grad=True)
    >>> weight.requires_grad = False  # freeze it
    >>> weight.name, weight.requires_grad
    ('w', False)
    """

    __slots__ = ()
    _is_parameter = True
    requires_grad: bool = True  # a plain attribute, unlike a Tensor's
    name: str = UNNAMED
    # Hints for MindSpore's parallel modes, which are only kept.
    comm_fusion = 0
    cache_enable = False  # callbacks ask whether an embedding is cached on a device, which none is here
    layerwise_parallel = parallel_optimizer_comm_recompute = sliced = False
    parallel_optimizer = True

    def __init__(
        self,
        default_input: Any,
        name: str | None = None,
        requires_grad: bool = True,
        layerwise_parallel: bool = False,
        parallel_optimizer: bool = True,
        storage_format: str = "",
        device: str | None = None,
    ) -> None:
        check.choice("storage_format", storage_format, [""])
        if not isinstance(name, str | None) or not isinstance(requires_grad, bool):
            raise TypeError(
                f"Parameter: name must be a str and requires_grad a bool, not {name!r} and {requires_grad!r}."
            )
        self.name, self.requires_grad = name or UNNAMED, requires_grad
        self.layerwise_parallel, self.parallel_optimizer = layerwise_parallel, parallel_optimizer
        self._take(Tensor(default_input, dtypes.int32) if default_input.__class__ is int else default_input)
        if (there := placed(self, device)) is not self:
            self._value, self._link = there._value, None

    def _take(self, data: Any) -> None:
        if isinstance(data, Tensor) and isinstance(data._link, Pending | Quantized):
            self._value, self._link = Value(spec_of(data), data._value.buffer), data._link
            return
        if not isinstance(data, Tensor):
            data = Tensor(data)
        elif data.dtype is not dtypes.string:
            data = Convert(spec_of(data).in_c_order().on(None))(stop_gradient(moved(data, None)))
        self._value, self._link = read(data), None

    @property
    def data(self) -> Parameter:
        """This Parameter."""
        return self

    @data.setter
    def data(self, value: Tensor) -> None:
        self.assign_value(value)

    def set_data(self, data: Any, slice_shape: bool = False) -> Self:
        """Replace the data with a tensor or an array of the same shape, and return this Parameter.

        The data is converted to this Parameter's dtype. Only `slice_shape=True` lets a tensor change the shape.

        >>> weight = Parameter(ops.zeros(2))
        >>> weight.set_data(Tensor([1, 2])).tolist()
        [1.0, 2.0]
        """
        if slice_shape and isinstance(data, Tensor) and data.shape != self.shape:
            self.assign_value(ops.cast(data, self.dtype))
            return self
        if isinstance(data, Tensor) and state.layer.reader is None and self._can_wait_for(data):
            self._link = data._link
            return self
        data = in_passing(data)
        if not isinstance(data, int | float) or self.size != 1:
            data = as_tensor(data, self.dtype if isinstance(data, list | tuple) else None)
            if data.shape != self.shape and not (data.size == self.size == 1):
                raise ValueError(f"set_data: Parameter {self.name} has shape {self.shape}, but the data {data.shape}.")
            data = ops.reshape(data, self.shape)
        old = self._value
        if type(old.buffer) in STORAGE and old.buffer.shared and state.layer.is_bottom:
            self._value = Value(old.spec, None)  # arrays from asnumpy() keep the old data
        assign(self, data)
        return self

    def _can_wait_for(self, data: Tensor) -> bool:
        """Whether neither has data yet, and this one can get it later as `data` would. Floats are converted then."""
        if (deferred := deferred_data(data)) is None:
            return data.has_init and self.has_init and spec_of(data) is spec_of(self)
        are_floats = data.dtype.is_floating_point and self.dtype.is_floating_point
        fits = data.dtype is self.dtype or (are_floats and data.dtype is dtypes.as_dtype(deferred.dtype))
        return fits and isinstance(self._link, Pending) and spec_of(self) is Spec(data.shape, self.dtype)

    def init_data(self, layout: None = None, set_sliced: bool = False) -> Self:
        """Run the initializer now, and return this Parameter. Without this call, it runs when the data is first used.

        >>> from sporo.common.initializer import initializer
        >>> weight = Parameter(initializer("normal", (2,)))
        >>> weight.has_init, weight.init_data().has_init
        (True, False)
        """
        if layout is not None or set_sliced:
            raise ValueError("init_data: layout and set_sliced are for sharded Parameters; leave them out.")
        read(self)
        return self

    def clone(self, init: str | float | Initializer | Tensor = "same") -> Self:
        """A new Parameter with the same name, settings, shape and dtype.

        With `init="same"`, it holds a copy of the data. Any other `init` is what `initializer` takes, such as "zeros".

        >>> Parameter(Tensor([1.0, 2.0]), name="w").clone("zeros").tolist()
        [0.0, 0.0]
        """
        twin = object.__new__(type(self))
        vars(twin).update({name: value for name, value in vars(self).items() if name != "_gradient_hooks"})
        twin._take(self if isinstance(init, str) and init == "same" else initializer(init, self.shape, self.dtype))
        return twin

    def copy(self) -> Self:
        """A new Parameter with the same name and settings, and a copy of the data.

        >>> twin = Parameter(Tensor([1.0, 2.0]), name="w").copy()
        >>> twin.name, twin.tolist()
        ('w', [1.0, 2.0])
        """
        return self.clone()

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return (
            f"Parameter (name={self.name}, shape={self.shape}, dtype={self.dtype}, requires_grad={self.requires_grad})"
        )

    __str__ = __repr__


class ParameterTuple(tuple[Parameter, ...]):
    """A tuple of Parameters. Assigned to an attribute of a Cell, it registers them with that Cell.

    Its `clone` makes a matching Parameter for each, as an optimizer needs for its state.

    >>> weights = ms.ParameterTuple([Parameter(ops.ones(2), name="w")])
    >>> [(each.name, each.tolist()) for each in weights.clone("moment", "zeros")]
    [('moment.w', [0.0, 0.0])]
    """

    def __new__(cls, iterable: Iterable[Parameter] = ()) -> Self:
        parameters = tuple(iterable)
        for each in parameters:
            if not isinstance(each, Parameter):
                raise TypeError(f"ParameterTuple: every item must be a Parameter, not {type(each).__name__}.")
        return super().__new__(cls, parameters)

    def clone(self, prefix: str, init: str | float | Initializer = "same") -> ParameterTuple:
        """Clone each Parameter, under the name `prefix.name`."""
        clones = [each.clone(init) for each in self]
        for each in clones:
            each.name = f"{prefix}.{each.name}"
        return ParameterTuple(clones)
