"""State dicts: a Cell's tensors by attribute path."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from sporo import ops
from sporo._core.extension import QUANTIZABLE, HookHandle, check, in_passing, packed_form, quantized
from sporo.common import Parameter, Tensor
from sporo.nn._cell.fitting import disagreements, lost_in_loading, some
from sporo.nn._cell.tree import CellTree

EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict` could not match."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def overwrite(target: Tensor, value: Any) -> None:
    """Give a Parameter or a buffer new data. If either of the two is quantized, the Parameter then is."""
    value = in_passing(value)
    if (kept := packed_form(target)) and not packed_form(value):
        floats = value if value.dtype in QUANTIZABLE else value.astype(target.dtype)
        value = quantized(floats.reshape(target.shape), kept.packing.bits, kept.is_transposed)
    is_whole = kept or not hasattr(target._link, "write")  # or split among the ranks
    can_hold = isinstance(target, Parameter) and is_whole and target.dtype in QUANTIZABLE
    if (form := packed_form(value)) and can_hold and value.shape == target.shape:
        target.assign_value(form.tensor(target.dtype))
    elif isinstance(target, Parameter):
        target.set_data(value)
    else:
        ops.assign(target, value)


def announce_load(net: CellTree, sources: Mapping[int, Tensor]) -> None:
    """Tell each cell which values are about to be loaded, by the ids of their targets."""
    for _, cell in net.cells_and_names():
        cell._note_load(sources)


def _misfits(targets: dict[str, Tensor], given: dict[str, Any]) -> list[str]:
    problems = []
    for key, tensor in targets.items():
        if not isinstance(given[key], Tensor):
            problems.append(f"{key} must be a Tensor, not {type(given[key]).__name__}")
        elif given[key].shape != tensor.shape:
            problems.append(f"{key} has shape {given[key].shape}, but the cell needs {tensor.shape}")
        elif loss := lost_in_loading(key, given[key], tensor):
            problems.append(loss)
    return problems or disagreements(targets, given)


class StatefulCell(CellTree):
    def _saved_tensors(self) -> list[tuple[str, Tensor]]:
        buffers = [(name, getattr(self, name)) for name, is_saved in self._buffer_names.items() if is_saved]
        return [*self._own_parameters(), *[(name, tensor) for name, tensor in buffers if tensor is not None]]

    def _every_path(self, prefix: str = "") -> Iterator[tuple[str, StatefulCell]]:
        """Unlike `cells_and_names`, this lists a shared cell under each of its paths."""
        yield prefix, self
        for name, child in self._children.items():
            yield from child._every_path(f"{prefix}{name}.")

    def _note_load(self, sources: Mapping[int, Tensor]) -> None:
        """See `announce_load`."""

    def _has_extra_state(self) -> bool:
        return type(self).get_extra_state is not StatefulCell.get_extra_state

    def get_extra_state(self) -> Any:
        """Override this, and `set_extra_state`, to put any object in the state dict."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_extra_state.")

    def set_extra_state(self, state: Any) -> None:
        """Take back what `get_extra_state` gave."""
        raise NotImplementedError(f"{type(self).__name__} does not define set_extra_state.")

    def state_dict(
        self, *args: Any, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> Any:
        """Return an ordered dict from attribute paths to the Parameters and persistent buffers of the whole network.

        The values are the cell's own tensors and not copies, so they change as it trains. `prefix` goes before each
        key, and `destination` is a dict to fill in place of a new one. `keep_vars` is only passed on to the hooks.

        >>> list(nn.SequentialCell(nn.Dense(2, 1), nn.PReLU()).state_dict())
        ['0.weight', '0.bias', '1.w']
        """
        settings: list[Any] = [destination, prefix, keep_vars]
        destination, prefix, keep_vars = [*args, *settings[len(args) :]]
        found = OrderedDict() if destination is None else destination
        for hook in self._state_hooks("before_save"):
            hook(self, prefix, keep_vars)
        found.update({prefix + name: tensor for name, tensor in self._saved_tensors()})
        if self._has_extra_state():
            found[prefix + EXTRA_STATE] = self.get_extra_state()
        for name, child in self._children.items():
            child.state_dict(destination=found, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_hooks("after_save"):
            hook(self, found, prefix, {})
        return found

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Copy in the values of a dict like that of `state_dict`. Returns (missing_keys, unexpected_keys).

        With `strict`, a missing or an unexpected key is a RuntimeError. A wrong shape always is, and so is a dict in
        which no key matches. All of that is checked before the first value is copied. A weight that several layers
        share needs only one of its keys.

        >>> net = nn.Dense(2, 1)
        >>> net.load_state_dict({"weight": Tensor([[1.0, 2.0]])}, strict=False)
        IncompatibleKeys(missing_keys=['bias'], unexpected_keys=[])
        >>> net.weight.tolist()
        [[1.0, 2.0]]
        """
        check.instance("state_dict", state_dict, Mapping)
        given, cells, keys = dict(state_dict), list(self._every_path()), IncompatibleKeys([], [])
        problems: list[str] = []
        for prefix, cell in cells:
            for hook in cell._state_hooks("before_load"):
                hook(cell, given, prefix, {}, strict, keys.missing_keys, keys.unexpected_keys, problems)
        targets = {prefix + name: tensor for prefix, cell in cells for name, tensor in cell._saved_tensors()}
        extras = {prefix + EXTRA_STATE: cell for prefix, cell in cells if cell._has_extra_state()}
        matched = {key: tensor for key, tensor in targets.items() if key in given}
        filled = set(map(id, matched.values()))
        keys.missing_keys.extend(key for key, tensor in targets.items() if id(tensor) not in filled)
        keys.missing_keys.extend(key for key in extras if key not in given)
        keys.unexpected_keys.extend(key for key in given if key not in targets and key not in extras)
        problems += _misfits(matched, given)
        has_hooks = any(
            cell._state_hooks("before_load") for _, cell in cells
        )  # such a hook may have loaded keys itself
        if any(keys) and not (strict or has_hooks or matched or extras.keys() & given):
            problems.append(f"no key matches, since it has {some(keys[0])} and the dict holds {some(keys[1])}")
        has_last_word = any(cell._state_hooks("after_load") for _, cell in cells)  # such a hook may excuse keys
        self._check_loadable(problems, keys, strict and not has_last_word)
        announce_load(self, {id(tensor): given[key] for key, tensor in matched.items()})
        for key, tensor in matched.items():
            overwrite(tensor, given[key])
        for key, cell in extras.items():
            if key in given:
                cell.set_extra_state(given[key])
        for _, cell in reversed(cells):
            for hook in cell._state_hooks("after_load"):
                hook(cell, keys)
        self._check_loadable([], keys, strict)
        return keys

    def _check_loadable(self, problems: list[str], keys: IncompatibleKeys, strict: bool) -> None:
        problems = problems + [f"{kind} {found}" for kind, found in keys._asdict().items() if found and strict]
        if problems:
            raise RuntimeError(f"load_state_dict: cannot load {type(self).__name__}: {'; '.join(problems)}.")

    def _state_hooks(self, when: str) -> list[Callable[..., Any]]:
        return list(vars(self).get(f"_hooks_{when}", {}).values())

    def _add_state_hook(self, when: str, hook: Callable[..., Any]) -> HookHandle:
        check.function("a hook", hook)
        return HookHandle(vars(self).setdefault(f"_hooks_{when}", {}), hook)

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(cell, prefix, keep_vars)` before `state_dict`."""
        return self._add_state_hook("before_save", hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(cell, state_dict, prefix, metadata)` after `state_dict`. It may edit the dict."""
        return self._add_state_hook("after_save", hook)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(cell, state_dict, prefix, metadata, strict, missing, unexpected, errors)` before loading."""
        return self._add_state_hook("before_load", hook)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(cell, incompatible_keys)` after loading. It may edit the two lists of keys."""
        return self._add_state_hook("after_load", hook)
