"""The public Tensor: its constructor, its conversions, and its operators and methods, which are functions of `ops`."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sporo import ops
from sporo._core.autodiff.custom import HookHandle, hook_gradient
from sporo._core.autodiff.history import keep_history, keeps_history
from sporo._core.base import check, tree
from sporo._core.base.callsite import is_loading_method
from sporo._core.base.settings import settings
from sporo._core.dispatch.bind import constant, peek, read
from sporo._core.dispatch.layers import state
from sporo._core.dispatch.pending import Pending
from sporo._core.dispatch.views import root_of, view
from sporo._core.primitives.elementwise import Convert
from sporo._core.primitives.quantized_tensors import Quantized
from sporo._core.primitives.shape import identity, stop_gradient
from sporo._core.primitives.writes import assign
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box, box
from sporo._core.tensor.dtypes import Type
from sporo._core.tensor.spec import Spec
from sporo._core.tensor.value import Array, Value, copy_of, sharing
from sporo._mindspore import missing_name
from sporo.common._declared import Symbol
from sporo.common._initializers import Initializer, Recipe
from sporo.common._tensor.methods.arithmetic import ArithmeticMethods
from sporo.common._tensor.methods.conversion import ConversionMethods, Converters
from sporo.common._tensor.methods.creation import CreationMethods
from sporo.common._tensor.methods.in_place import InPlaceMethods
from sporo.common._tensor.methods.indexing import IndexingMethods
from sporo.common._tensor.methods.logic import LogicMethods
from sporo.common._tensor.methods.matrices import MatrixMethods
from sporo.common._tensor.methods.reductions import ReductionMethods
from sporo.common._tensor.methods.shape import ShapeMethods
from sporo.common._tensor.methods.storage import StorageMethods, placed
from sporo.common._tensor.printing import describe
from sporo.common._tensor.sharing import dlpack_device, gpu_capsule, imported, shared_array
from sporo.ops._arrays.indexing import entries_along, getitem, setitem
from sporo.ops._arrays.shape import reversal
from sporo.ops._math.operators import differs, divide, equals, invert, positive, reflected


class Tensor(
    ArithmeticMethods,
    ConversionMethods,
    Converters,
    CreationMethods,
    InPlaceMethods,
    IndexingMethods,
    LogicMethods,
    MatrixMethods,
    ReductionMethods,
    ShapeMethods,
    StorageMethods,
):
    """An n-dimensional array of one dtype.

    `input_data` is copied, unless it is a Tensor, of which this is then a view. Python ints become int64 and floats
    float32; NumPy data keeps its type. With `shape` and `init`, the data is made at first use. With a shape alone, in
    which None is any size, the tensor only describes an input. With `requires_grad=True`, what is computed from it
    remembers how, for `grad(result)(tensor)`.

    >>> Tensor([[1, 2], [3, 4]], ms.float32).sum(axis=0).tolist()
    [4.0, 6.0]
    """

    __slots__ = ()
    __array_priority__ = 100  # so that `array * tensor` is ours to compute

    def __init__(
        self,
        input_data: Any = None,
        dtype: Type | None = None,
        shape: Sequence[int | Symbol | None] | None = None,
        init: Initializer | None = None,
        const_arg: bool = False,
        device: str | None = None,
        *,
        requires_grad: bool = False,
    ) -> None:
        dtype = None if dtype is None else dtypes.as_dtype(dtype)
        if input_data is None:
            source = _without_data(shape, dtype, init)
            if any(hasattr(size, "divisor") for size in shape or ()):  # Symbols, whose limits calls must keep
                vars(self)["symbolic_shape"] = list(shape or ())
        elif shape is not None or init is not None:
            raise ValueError("Tensor: give either input_data, or a shape and an init, but not both.")
        else:
            source = _from_data(input_data, dtype)
        if device is not None:
            source = placed(source, device)
        self._value, self._link = source._value, source._link
        if requires_grad:
            self.requires_grad = True

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis, as a tuple. That of a single number is empty.

        >>> Tensor([[1, 2, 3], [4, 5, 6]]).shape, Tensor(1).shape
        ((2, 3), ())
        """
        return self._value.spec.shape

    @property
    def dtype(self) -> Type:
        """The type of the elements.

        >>> print(Tensor([1.0]).dtype, Tensor([1]).dtype)
        Float32 Int64
        """
        return self._value.spec.dtype

    @property
    def ndim(self) -> int:
        """The number of axes.

        >>> ops.zeros((2, 3)).ndim
        2
        """
        return self._value.spec.ndim

    @property
    def size(self) -> int:
        """The number of elements. As in NumPy, and unlike in PyTorch, it is a number and not a method.

        >>> ops.zeros((2, 3)).size
        6
        """
        if is_loading_method(sys._getframe(1)):  # a callable subclass of int would fail every `type(n) is int`
            raise TypeError(
                "size is the number of elements. For PyTorch's x.size(0) write x.shape[0], and x.shape for x.size()."
            )
        return self._value.spec.size

    @property
    def itemsize(self) -> int:
        """The number of bytes in one element.

        >>> ops.zeros(3, ms.float16).itemsize
        2
        """
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The number of bytes in all elements.

        >>> ops.zeros((2, 3), ms.float32).nbytes
        24
        """
        return self._value.spec.nbytes

    @property
    def device(self) -> str:
        """Where the data lives, or will once an op needs it: "CPU", or a name such as "GPU:0"."""
        return self._value.spec.device or settings.target

    @property
    def T(self) -> Tensor:
        """A view with the order of all axes reversed. For a matrix, that is its transpose.

        >>> Tensor([[1, 2], [3, 4]]).T.tolist()
        [[1, 3], [2, 4]]
        """
        return view(reversal(self._value.spec.ndim), self)

    @property
    def has_init(self) -> bool:
        """Whether the data has yet to be made by an initializer."""
        return isinstance(self._link, Pending) and isinstance(self._link.make, Recipe)

    @property
    def requires_grad(self) -> bool:
        """Whether results computed from this tensor remember how."""
        return keeps_history(self)

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        if state.layer.reader is not None:
            state.layer.reader.concrete(read(self))
            state.layer.note_effect("it sets requires_grad on a Tensor")
        keep_history(self, value)

    @staticmethod
    def _make_subclass(kind: type[Tensor], data: Tensor, require_grad: bool = False) -> Tensor:
        """How MindSpore's libraries make an instance of a subclass of their own."""
        tensor = object.__new__(kind)
        Tensor.__init__(tensor, ops.stop_gradient(data), requires_grad=require_grad)
        return tensor

    def init_data(self) -> Tensor:
        """Run the initializer now, and return this tensor."""
        read(self)
        return self

    def dim(self) -> int:
        """The number of axes, which is also `ndim`.

        >>> ops.zeros((2, 3)).dim()
        2
        """
        return self.ndim

    def numel(self) -> int:
        """The number of elements, which is also `size`.

        >>> ops.zeros((2, 3)).numel()
        6
        """
        return self.size

    def asnumpy(self) -> Array:
        """The data as a NumPy array in C order.

        On the CPU, the array shares its memory with a tensor that is stored in C order, so copy it if it must not
        change.

        >>> Tensor([1.0, 2.0]).asnumpy()
        array([1., 2.], dtype=float32)
        """
        return shared_array(self)

    numpy = asnumpy

    @staticmethod
    def from_numpy(array: Array) -> Tensor:
        """A tensor that shares a NumPy array's memory, so that it sees later writes to the array.

        An array that is read-only, or that skips elements, is copied. `Tensor(array)` always copies.

        >>> array = np.zeros(2)
        >>> x = Tensor.from_numpy(array)
        >>> array[0] = 5
        >>> x.tolist()
        [5.0, 0.0]
        """
        if not isinstance(array, np.ndarray):
            raise TypeError(f"from_numpy: expected a NumPy array, not {type(array).__name__}.")
        return box(state.layer.constant(sharing(array)))

    def tolist(self) -> Any:
        """The data as nested lists of Python numbers. A tensor with no axes gives the number itself.

        >>> ops.eye(2).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        return peek(self).tolist()

    def item(self) -> Any:
        """The only element, as a Python number. A tensor with more or fewer elements is a ValueError.

        >>> Tensor([[2.5]]).item()
        2.5
        """
        if self._value.spec.size != 1:
            raise check.error(
                ValueError, f"a tensor of shape {self.shape} is not one value; reduce it, or use tolist()."
            )
        return peek(self).item()

    def assign_value(self, value: Tensor) -> Tensor:
        """Make this tensor hold a copy of another, with its shape and dtype, and return this tensor.

        To keep the shape and the dtype, use `copy_`.

        >>> x = Tensor([1, 2])
        >>> _ = x.assign_value(Tensor([[0.5]]))
        >>> x.tolist()
        [[0.5]]
        """
        if isinstance(value, Box) and isinstance(value._link, Quantized) and root_of(self) is self:
            self._value, self._link = value._value, value._link
            settings.invalidate_programs()
            return self
        if isinstance(value, Box) and value._value.spec is self._value.spec:
            assign(self, stop_gradient(value))
            return self
        value = ops.stop_gradient(value)
        if (value.shape, value.dtype) == (self.shape, self.dtype):
            return ops.assign(self, value)
        if root_of(self) is not self:
            raise ValueError(f"assign_value: a view of shape {self.shape} cannot become {value._value.spec}.")
        self._value, self._link = copy_of(peek(value)), None
        settings.invalidate_programs()  # they count on a captured tensor keeping its Spec
        return self

    def register_hook(self, hook_fn: Callable[[Tensor], Tensor | None]) -> HookHandle:
        """Call `hook_fn` with this tensor's gradient whenever one is computed. What it returns replaces that."""
        return hook_gradient(self, hook_fn)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len: a 0-d tensor has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        positions = range(len(self))
        return map(self.__getitem__, positions) if self.dtype is dtypes.string else entries_along(self, 0, positions)

    def __contains__(self, value: Any) -> bool:
        return bool(ops.any(ops.eq(self, value)))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if dtypes.kind_of(self.dtype) > dtypes.Kind.INTEGER or self.size != 1:
            raise check.error(TypeError, f"only one integer can stand for an int, not a tensor of {self._value.spec}.")
        return int(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.asnumpy(), dtype) if copy is None else np.array(self.asnumpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if self.device != "CPU":
            return gpu_capsule(self, **options)
        if self.dtype is dtypes.bfloat16:
            raise BufferError("DLPack: bfloat16 cannot be exported; convert it with float().")
        return shared_array(self, any_order=True).__dlpack__(**options)

    def to_dlpack(self) -> Any:
        """A DLPack capsule that shares the tensor's memory."""
        return self.__dlpack__()

    @staticmethod
    def from_dlpack(dlpack: Any) -> Tensor:
        """A tensor that shares the memory of a DLPack capsule, or of any object with `__dlpack__`."""
        return box(state.layer.constant(imported(dlpack)))

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack_device(self.device)

    def __str__(self) -> str:
        return repr(self) if _is_description(self) else str(peek(self))

    def __repr__(self) -> str:
        return describe(self.shape, self.dtype, None if _is_description(self) else peek(self))

    def __format__(self, format_spec: str) -> str:
        return format(self.item(), format_spec) if format_spec else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        attributes = {name: value for name, value in vars(self).items() if name != "_gradient_hooks"}
        link = self._link
        data = link.make if isinstance(link, Pending) else link if isinstance(link, Quantized) else peek(self).copy()
        return (
            _restored,
            (type(self), self._value.spec.in_c_order().on(None), data, keeps_history(self)),
            attributes or None,
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        twin = memo[id(self)] = object.__new__(type(self))
        source = self if isinstance(self._link, Pending | Quantized) else ops.stop_gradient(self).copy()
        twin._value, twin._link = Value(source._value.spec, source._value.buffer), source._link
        vars(twin).update(copy.deepcopy({k: v for k, v in vars(self).items() if k != "_gradient_hooks"}, memo))
        if keeps_history(self):
            keep_history(twin, True)
        return twin

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise missing_name("Tensor", name, () if name.startswith("_") else dir(type(self)))

    __hash__ = object.__hash__
    __getitem__ = getitem
    __setitem__ = setitem
    __eq__ = equals
    __ne__ = differs
    __lt__ = lt = less = ops.lt
    __le__ = le = less_equal = ops.le
    __gt__ = gt = greater = ops.gt
    __ge__ = ge = greater_equal = ops.ge
    __neg__ = ops.neg
    __pos__ = positive
    __abs__ = ops.abs
    __invert__ = invert
    __add__ = ops.add
    __sub__ = ops.sub
    __mul__ = mul = ops.mul
    __truediv__ = divide
    __floordiv__ = ops.floor_div
    __mod__ = ops.remainder
    __pow__ = pow = ops.pow
    __matmul__ = ops.matmul
    __and__ = ops.bitwise_and
    __or__ = ops.bitwise_or
    __xor__ = ops.bitwise_xor
    __lshift__ = ops.bitwise_left_shift
    __rshift__ = ops.bitwise_right_shift
    __radd__ = reflected(ops.add)
    __rsub__ = reflected(ops.sub)
    __rmul__ = reflected(ops.mul)
    __rtruediv__ = reflected(ops.div)
    __rfloordiv__ = reflected(ops.floor_div)
    __rmod__ = reflected(ops.remainder)
    __rpow__ = reflected(ops.pow)
    __rmatmul__ = reflected(ops.matmul)
    __rand__ = reflected(ops.bitwise_and)
    __ror__ = reflected(ops.bitwise_or)
    __rxor__ = reflected(ops.bitwise_xor)
    __rlshift__ = reflected(ops.bitwise_left_shift)
    __rrshift__ = reflected(ops.bitwise_right_shift)


Box._public = Tensor


def _from_data(data: Any, dtype: Type | None) -> Tensor:
    if isinstance(data, Tensor):
        return view(identity, data) if dtype in (None, data.dtype) else ops.cast(data, dtype)
    if isinstance(data, list | tuple) and _holds_tensors(data):
        parts = [_from_data(part, None) for part in data]
        dtype = dtype or dtypes.promote_all([part.dtype for part in parts])
        return ops.stack([ops.cast(part, dtype) for part in parts])
    if isinstance(data, float) and type(data) is not float and not isinstance(data, np.generic):
        return Convert(Spec((), dtype or dtypes.float32))(data)  # a float that varies stays an input of the graph
    return constant(data, dtype)


def _holds_tensors(data: Sequence[Any]) -> bool:
    is_plain = all(type(item) in (int, float, bool) for item in data)
    return not is_plain and any(isinstance(leaf, Tensor) for leaf in tree.leaves(list(data)))


def _no_data(spec: Spec) -> Array:
    raise check.error(ValueError, f"a Tensor made from the shape {spec.shape} alone has no data; give it an init.")


def _is_description(tensor: Tensor) -> bool:
    return isinstance(tensor._link, Pending) and tensor._link.make is _no_data


def _without_data(shape: Sequence[int | Symbol | None] | None, dtype: Type | None, init: Initializer | None) -> Tensor:
    if shape is None or dtype is None:
        raise ValueError("Tensor: give input_data, or else both a shape and a dtype.")
    if init is None:
        sizes = check.integers("shape", [-1 if size is None else size for size in shape], minimum=-1)
        return pending(Spec(sizes, dtype), _no_data)
    if not isinstance(init, Initializer):
        raise TypeError(f"Tensor: init must be an Initializer, not {type(init).__name__}.")
    spec, recipe = Spec(check.shape(shape), dtype), Recipe(init)
    if state.layer.reader is None:
        return pending(spec, recipe)
    if recipe.is_random:
        state.layer.note_effect("it runs a random initializer")
    return constant(recipe(spec), dtype)


def pending(spec: Spec, make: Callable[[Spec], Array]) -> Tensor:
    tensor = box(Value(spec, None))
    tensor._link = Pending(make)
    return tensor


def _restored(kind: type[Tensor], spec: Spec, data: Any, has_history: bool) -> Tensor:
    if isinstance(data, Quantized):
        source = data.tensor(spec.dtype)
    else:
        source = pending(spec, data) if callable(data) else constant(data, spec.dtype)
    tensor = object.__new__(kind)
    tensor._value, tensor._link = source._value, source._link
    if has_history:
        keep_history(tensor, True)
    return tensor


def tensor(
    input_data: Any = None,
    dtype: Type | None = None,
    shape: Sequence[int | Symbol | None] | None = None,
    init: Initializer | None = None,
    const_arg: bool = False,
    device: str | None = None,
    *,
    requires_grad: bool = False,
) -> Tensor:
    """Make a `Tensor` from a number, nested lists, a NumPy array or another tensor. See `Tensor` for the arguments.

    Unless a dtype is given, Python's ints become int64 and its floats float32, and NumPy data keeps its type.

    >>> ms.tensor([[1, 2], [3, 4]], ms.float32).tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    return Tensor(input_data, dtype, shape, init, const_arg, device, requires_grad=requires_grad)


from_numpy, from_dlpack, is_tensor = Tensor.from_numpy, Tensor.from_dlpack, ops.is_tensor


def to_dlpack(tensor: Tensor) -> Any:
    """A DLPack capsule that shares the tensor's memory."""
    return tensor.__dlpack__()
