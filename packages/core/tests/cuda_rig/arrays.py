"""CuPy's arrays and functions, done by NumPy. The installed CuPy says which names and keywords exist."""

import contextlib
import ctypes
import inspect
import math
import operator
from types import SimpleNamespace

import cupy as real_cupy
import cupyx
import numpy as np

from cuda_rig import machine

_TAKE_HOST_DATA = ("asarray", "array")
_TAKE_SEQUENCES = ("stack", "concatenate", "pad", "transpose", "reshape", "zeros", "empty", "full", *_TAKE_HOST_DATA)
_CPU, _CUDA = 1, 2


class ndarray:
    __array_ufunc__ = None

    def __init__(self, shape, dtype=float, memptr=None):
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        self._memory = memptr or machine.allocate(nbytes)
        self._array = (
            (machine.view(self._memory.ptr, nbytes) if nbytes else np.empty(0, np.uint8)).view(dtype).reshape(shape)
        )

    @property
    def data(self):
        return SimpleNamespace(ptr=self._array.ctypes.data)

    def get(self):
        _before_work()
        machine.traffic["down"] += 1
        return self._array.copy()

    def __array__(self, *_, **__):
        raise TypeError("a device array does not convert to NumPy by itself; use .get()")

    def __bool__(self):
        return bool(self.get())

    def __len__(self):
        return len(self._array)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __getattr__(self, name):
        real, found = getattr(real_cupy.ndarray, name), getattr(self._array, name)
        if not callable(real):
            return _on_device(found, [self])
        return lambda *args, **kwargs: _call(name, getattr(np.ndarray, name), (self, *args), kwargs)

    def __dlpack_device__(self):
        return _CUDA, 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        interface = SimpleNamespace(__array_interface__=self._array.__array_interface__, owner=self)
        return _relabelled(np.asarray(interface).__dlpack__(max_version=max_version), _CUDA)


def _operator(name, function):
    setattr(ndarray, f"__{name}__", lambda *operands: _call(name, function, operands, {}))


for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():  # noqa: SIM905
    _function = getattr(operator, f"__{_name}__")
    _operator(_name, _function)
    _operator(f"r{_name}", lambda a, b, function=_function: function(b, a))
    _operator(f"i{_name}", getattr(operator, f"__i{_name}__"))
for _name in "eq ne lt le gt ge neg abs invert getitem setitem".split():  # noqa: SIM905
    _operator(_name, getattr(operator, _name))


def _relabelled(capsule, device_type):
    name = repr(capsule).split('"')[1].encode()
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    ctypes.c_int.from_address(address + (8 if name == b"dltensor" else 40)).value = device_type
    return capsule


def from_dlpack(array, *, device=None, copy=None):
    assert array.__dlpack_device__()[0] == _CUDA
    capsule = _relabelled(array.__dlpack__(stream=1), _CPU)
    shown = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    interface = shown.__array_interface__ | {"data": (shown.ctypes.data, False)}
    return _over(np.asarray(SimpleNamespace(__array_interface__=interface)), shown)


def _over(array, memory):
    result = object.__new__(ndarray)
    result._array, result._memory = array, memory
    return result


def _before_work():
    machine.refuse_during_capture("array code")
    machine.Stream.null.synchronize()


def _on_device(result, operands):
    """A view stays where it is. New data is put in device memory, in an order that the caller cannot count on."""
    if isinstance(result, tuple | list):
        return tuple(_on_device(each, operands) for each in result)
    if not isinstance(result, np.ndarray | np.generic):
        return result
    for operand in operands:
        if isinstance(result, np.ndarray) and np.may_share_memory(result, operand._array):
            return _over(result, operand._memory)
    stored = ndarray(result.shape[::-1], result.dtype)
    machine.Stream.null.synchronize()
    stored._array.T[...] = result
    return _over(stored._array.T, stored._memory)


def _call(name, function, args, kwargs):
    operands = []

    def unwrapped(value, is_top=True):
        if isinstance(value, ndarray):
            operands.append(value)
            return value._array
        is_list_operand = is_top and isinstance(value, list) and name not in _TAKE_SEQUENCES
        if is_list_operand or (isinstance(value, np.ndarray) and name not in _TAKE_HOST_DATA):
            raise TypeError(f"{name}: unsupported type {type(value)}; an operand must be on the device")
        return type(value)(unwrapped(each, False) for each in value) if type(value) in (tuple, list) else value

    _before_work()
    with np.errstate(all="ignore"):
        result = function(*map(unwrapped, args), **{key: unwrapped(value) for key, value in kwargs.items()})
    return _on_device(result, operands)


class Namespace:
    """A module of functions, such as `cupy` or `cupy.linalg`."""

    def __init__(self, real, numpy):
        self._real, self._numpy = real, numpy

    def __getattr__(self, name):
        real, found = getattr(self._real, name), getattr(self._numpy, name)
        if inspect.ismodule(real):
            return Namespace(real, found)
        if isinstance(real, type) or not callable(real) or name in ("result_type", "finfo", "iinfo"):
            return found

        def function(*args, **kwargs):
            if isinstance(real, real_cupy.ufunc):
                assert kwargs.keys() <= {"out", "dtype", "casting"}, f"{name} takes none of {kwargs}"
            else:
                with contextlib.suppress(ValueError):  # some are compiled, and show no signature
                    inspect.signature(real).bind(*args, **kwargs)
            try:
                return _call(name, found, args, kwargs)
            except np.linalg.LinAlgError:
                if cupyx.geterr()["linalg"] == "raise":
                    raise
                return args[-1].copy()  # by default CuPy ignores the failure, and returns a half-finished operand

        return function
