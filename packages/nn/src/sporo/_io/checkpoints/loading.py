"""Reading checkpoints, and putting their values into a network."""

from __future__ import annotations

import functools
import inspect
import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from sporo._core.extension import (
    Buffer,
    Deferred,
    FileName,
    Pending,
    Spec,
    Value,
    box,
    check,
    deferred_data,
    dtypes,
    joined_job,
    packed_form,
    read,
    sharing,
    spec_of,
)
from sporo._io.checkpoints.matching import match_keys
from sporo._io.checkpoints.naming import file_and_format, refuse_encryption
from sporo._io.checkpoints.packed import joined, whole_name
from sporo._io.checkpoints.saving import background
from sporo._io.checkpoints.streams import restore_streams
from sporo._io.files import MissingFile, reading
from sporo._io.formats import Checkpoint, is_pytorch, read_ckpt, read_pytorch, read_safetensors
from sporo._io.formats.checkpoint import Filter
from sporo._io.formats.shards import INDEX, read_shards, weights_in
from sporo._io.models import load
from sporo.common import Parameter, Tensor
from sporo.nn import Cell
from sporo.nn._cell.fitting import disagreements, lost_in_loading, some
from sporo.nn._cell.state import announce_load, overwrite
from sporo.nn._lora import adapters_of, homeless_adapters
from sporo.nn._optim.stepping import Stepper

Prefixes = str | Sequence[str] | None
_RANDOM_STATE = "_random_state"  # each loaded Parameter carries its file's, so that it survives editing the dict


def load_checkpoint(
    ckpt_file_name: FileName,
    net: Cell | None = None,
    strict_load: bool = False,
    filter_prefix: Prefixes = None,
    dec_key: bytes | None = None,
    dec_mode: str = "AES-GCM",
    specify_prefix: Prefixes = None,
    choice_func: Callable[[str], bool] | None = None,
    crc_check: bool | None = None,
    remove_redundancy: bool = False,
    format: str = "ckpt",
) -> dict[str, Any]:
    """Read a checkpoint, and return a dict from its names to Parameters, or to strings where strings were saved.

    With `net`, the values are also put into that network by `load_param_into_net`, which takes `strict_load`. `format`
    is "ckpt" or "safetensors"; a name that ends in .safetensors selects that by itself. From a .mindir or .onnx file it
    reads the weights. It also takes a Hugging Face folder, whose weights are in `model.safetensors` or in shards, or
    the `.safetensors.index.json` file that lists such shards. And it reads a state dict of PyTorch's `torch.save`,
    without running any of its code. Nested dicts then give dotted names.

    Three filters choose what is read. A name must start with `specify_prefix` and must not start with `filter_prefix`,
    each of which is a str or a list of them, and `choice_func(name)` must be True.

    A cut or corrupt file is a ValueError that names it. `crc_check=False` reads a file whose checksum is wrong, with a
    warning, and `crc_check=True` warns of a file that has none. `dec_key` and `remove_redundancy` are refused.

    In a job that splits tensors among its ranks, the values are checked but stay in the file, each until it is used.

    >>> ms.save_checkpoint(nn.Dense(2, 1, "ones", "zeros"), "ones.ckpt")
    >>> net = nn.Dense(2, 1)
    >>> list(ms.load_checkpoint("ones.ckpt", net))
    ['weight', 'bias']
    >>> net.weight.tolist()
    [[1.0, 1.0]]
    """
    refuse_encryption("load_checkpoint", dec_key)
    _refuse_redundancy(remove_redundancy)
    path, format = file_and_format("load_checkpoint", ckpt_file_name, format)
    wanted, seen = _filter(specify_prefix, filter_prefix, choice_func), dict[str, bool]()
    background.wait()
    if os.path.isdir(path):
        path, format = weights_in(path), "safetensors"
    if not os.path.exists(path) and os.path.isfile(f"{path}.{format}"):  # saving has added the suffix
        path = f"{path}.{format}"
    if not os.path.isfile(path):
        raise MissingFile(f"load_checkpoint: there is no file '{path}'.")

    def is_wanted(key: str) -> bool:
        if (name := whole_name(key)) not in seen:
            seen[name] = wanted(name)
        return seen[name]

    if path.lower().endswith((".mindir", ".onnx")):
        weights = {name: array for name, array in load(path).weights.items() if is_wanted(name)}
        checkpoint = Checkpoint(dict(weights), crc=False)
    elif format == "ckpt" and not path.endswith(INDEX) and is_pytorch(path):
        checkpoint = read_pytorch(path, is_wanted, _empty_in_buffer, salvages=crc_check is False)
    else:
        reader = read_shards if path.endswith(INDEX) else {"ckpt": read_ckpt, "safetensors": read_safetensors}[format]
        defers = (job := joined_job()) is not None and job.defers_loading
        empty = np.empty if defers else _empty_in_buffer
        checkpoint = reader(path, is_wanted, empty, salvages=crc_check is False, defers=defers)
    if crc_check and not checkpoint.crc:
        warnings.warn(f"'{path}' cannot be checked: it was saved without a checksum.", stacklevel=2)
    if seen and not checkpoint.values:
        raise ValueError(f"load_checkpoint: the filters leave nothing of '{path}', which holds {some(list(seen))}.")
    loaded = {
        name: value if isinstance(value, str) else _parameter_over(value, name, checkpoint)
        for name, value in checkpoint.values.items()
    }
    if checkpoint.version > 1:
        with reading(path, "checkpoint"):
            loaded = joined(loaded)
    if net is not None:
        load_param_into_net(net, loaded, strict_load)
    return loaded


def load_checkpoint_async(
    ckpt_file_name: FileName, net: Cell | None = None, strict_load: bool = False, *args: Any, **kwargs: Any
) -> Any:
    """Start `load_checkpoint` on another thread. The `result()` of what it returns waits for the dict, or the error.

    The weights of `net` change only in that call, so a step that runs meanwhile never sees half of them.
    """
    inspect.signature(load_checkpoint).bind(ckpt_file_name, net, strict_load, *args, **kwargs)
    executor = ThreadPoolExecutor(1, "sporo.loading")
    pending = executor.submit(load_checkpoint, ckpt_file_name, None, False, *args, **kwargs)
    executor.shutdown(wait=False)

    @functools.cache
    def result() -> dict[str, Any]:
        if net is not None:
            load_param_into_net(net, pending.result(), strict_load)
        return pending.result()

    return SimpleNamespace(result=result, done=pending.done)


def _refuse_redundancy(remove_redundancy: bool) -> None:
    if remove_redundancy:
        raise ValueError("remove_redundancy=True is for the checkpoints of a sharded run, and is not supported.")


def _filter(included: Prefixes, excluded: Prefixes, choice: Filter | None) -> Filter:
    starts, bars = [(each,) if isinstance(each, str) else tuple(each or ()) for each in (included, excluded)]
    return lambda name: name.startswith(starts or "") and not name.startswith(bars) and (not choice or choice(name))


def _empty_in_buffer(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Only the engine's own memory can be handed on to a network without a copy."""
    size = math.prod(shape)
    memory: Any = Buffer(size * dtype.itemsize) if size else None
    return np.ndarray(shape, dtype, memory)


def _parameter_over(array: np.ndarray | Deferred, name: str, checkpoint: Checkpoint) -> Parameter:
    """A Parameter that takes over the array's memory, or its place in the file."""
    parameter = Parameter(0, name)
    if isinstance(array, Deferred):
        parameter._value, parameter._link = Value(Spec(array.shape, dtypes.as_dtype(array.dtype)), None), Pending(array)
    elif type(memory := cast(Any, array.base)) is Buffer:
        parameter._value = Value(Spec(array.shape, dtypes.as_dtype(array.dtype)), memory)
    else:
        parameter._value = sharing(array)
    setattr(parameter, _RANDOM_STATE, checkpoint.random_state and (checkpoint.random_state, checkpoint.other_streams))
    return parameter


def load_param_into_net(
    net: Cell, parameter_dict: Mapping[str, Any], strict_load: bool = False, remove_redundancy: bool = False
) -> tuple[list[str], list[str]]:
    """Give each Parameter and buffer of `net` the value that has its name in a dict, such as `load_checkpoint` returns.

    Returns two lists: the network's names that the dict lacks, and the dict's names that were not used. Missing names
    also give a warning, and it is an error if no name matches at all. Every value is checked first, so after an error
    the network is as it was. A weight that several layers share loads under any of its names. A dict that holds only
    the adapters of `nn.add_lora` gives no warning about the base weights.

    Unless `strict_load` is set, two things are forgiven. A value of another dtype is converted, if the Parameter's type
    can hold it. And if no weight is found under its own name, a prefix of the dict's names, such as "backbone.", is
    ignored.

    A Parameter that gets a quantized value becomes quantized, and a quantized one quantizes the floats that it gets.
    `strict_load` refuses both.

    Loading an optimizer's state also restores the random state of the save, so that dropout goes on as it would have.
    `remove_redundancy` is refused.

    >>> net = nn.Dense(2, 1, has_bias=False)
    >>> ms.load_param_into_net(net, {"weight": Parameter(Tensor([[1.0, 2.0]])), "epoch": Parameter(Tensor(3))})
    ([], ['epoch'])
    >>> net.weight.tolist()
    [[1.0, 2.0]]
    """
    _refuse_redundancy(remove_redundancy)
    net = getattr(net, "predict_network", net)
    check.instance("net", net, Cell)
    if not isinstance(parameter_dict, Mapping):
        raise TypeError(
            f"load_param_into_net: expected what load_checkpoint gives, not {type(parameter_dict).__name__}."
        )
    targets, missing, unused = match_keys(net, parameter_dict, looks_past_prefix=not strict_load)
    adapters = {id(each): each.name for each in adapters_of(net)}
    if homeless := homeless_adapters(net, unused):
        problem = f"the checkpoint has adapters that the network lacks, {some(homeless)}; call add_lora for them first"
        if adapters or not targets:
            raise RuntimeError(f"load_param_into_net: {problem}. Nothing was loaded.")
        warnings.warn(f"Only the base weights are loaded, since {problem}.", stacklevel=2)
    if not targets and (missing or unused):
        raise RuntimeError(
            f"load_param_into_net: no name matches. The network has {some(missing)}, and the checkpoint holds "
            f"{some(unused)}. Rename the keys of the dict to the network's names."
        )
    sources = {key: _checked(key, parameter_dict[key], target, strict_load) for key, target in targets.items()}
    if problems := disagreements(targets, sources):
        raise RuntimeError(f"load_param_into_net: {problems[0]}. Nothing was loaded.")
    announce_load(net, {id(targets[key]): source for key, source in sources.items()})
    for key, source in sources.items():
        _give(targets[key], source)
    _restore_random_state(net, {id(targets[key]): source for key, source in sources.items()})
    is_only_adapters = all(id(target) in adapters for target in targets.values())
    if expected := [name for name in missing if not is_only_adapters or name in adapters.values()]:
        others = f" The checkpoint also holds {some(unused)}." if unused else ""
        warnings.warn(f"Not in the checkpoint, and so not loaded: {some(expected)}.{others}", stacklevel=2)
    return missing, unused


def _checked(key: str, value: Any, target: Tensor, is_strict: bool) -> Tensor:
    if not isinstance(value, Tensor | np.ndarray):
        raise TypeError(f"load_param_into_net: {key} must be a Parameter or a Tensor, not {type(value).__name__}.")
    source = value if isinstance(value, Tensor) else Tensor(value)
    if source.shape != target.shape and not source.size == target.size == 1:
        raise RuntimeError(
            f"load_param_into_net: {key} has shape {source.shape} in the checkpoint, but {target.shape} in the "
            "network. Nothing was loaded. To load the rest, leave it out with choice_func."
        )
    is_state_of_half = not target.requires_grad and target.dtype is dtypes.widened(source.dtype)
    converts = (is_state_of_half or not is_strict) and dtypes.kind_of(source.dtype) == dtypes.kind_of(target.dtype)
    if source.dtype is not target.dtype and not converts:
        raise RuntimeError(
            f"load_param_into_net: {key} is {source.dtype} in the checkpoint, but {target.dtype} in the network. "
            "Nothing was loaded."
        )
    if is_strict and _storage(source) != _storage(target):
        raise RuntimeError(
            f"load_param_into_net: {key} is stored in {_storage(source)} in the checkpoint, but in {_storage(target)} "
            "in the network, and strict_load is set. Nothing was loaded."
        )
    if loss := lost_in_loading(key, source, target):
        raise RuntimeError(f"load_param_into_net: {loss}. Nothing was loaded.")
    return source


def _storage(tensor: Tensor) -> str:
    return f"int{form.packing.bits}" if (form := packed_form(tensor)) else "floats"


def _give(target: Tensor, source: Tensor) -> None:
    if packed_form(source) or deferred_data(source):
        overwrite(target, source)
        return
    value = read(source)
    is_private = type(value.buffer) is Buffer and not value.buffer.shared
    is_whole = not hasattr(target._link, "write")  # or split among the ranks
    if is_private and is_whole and target._is_parameter and value.spec is spec_of(target):
        # The two hold one buffer, which is copied only if either is written while both live.
        target._value, target._link = Value(value.spec, value.buffer), None
    else:
        overwrite(target, box(value))


def _restore_random_state(net: Cell, sources: dict[int, Tensor]) -> None:
    optimizers = [cell for _, cell in net.cells_and_names() if isinstance(cell, Stepper)]
    for optimizer in optimizers:
        counter = sources.get(id(optimizer._step_counter))
        if counter is not None and vars(counter).get(_RANDOM_STATE):
            restore_streams(*vars(counter)[_RANDOM_STATE])
