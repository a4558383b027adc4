"""Which key of a checkpoint is for which tensor of a network."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from sporo._io.checkpoints.naming import by_name_or_path, named_tensors
from sporo.common import ParameterTuple, Tensor
from sporo.nn import Cell
from sporo.nn._cell.tree import by_name, short_name
from sporo.nn._containers import Container
from sporo.nn._optim.stepping import Stepper, has_optimizer_state

Named = dict[str, Tensor]  # a tied tensor is there under several names


class Match(NamedTuple):
    targets: Named  # by the checkpoint's keys
    missing: list[str]
    unused: list[str]


def match_keys(net: Cell, saved: Mapping[str, Any], looks_past_prefix: bool) -> Match:
    """Pair keys with tensors. The whole checkpoint is read in one way, so a similar name never fills a gap."""
    own, states = named_tensors(net), _States(net)
    tied = states.following(_tied_names(net))
    namings = [own | {key: tied[key] for key in tied if key not in own}, _short_names(net, states)]
    found = max(({key: named[key] for key in named if key in saved} for named in namings), key=_count)
    found |= _still_wanted(states.following(_in_late_containers(net, found, saved)), found, saved)

    weights = states.weights or set(map(id, own.values()))
    if looks_past_prefix and weights.isdisjoint(map(id, found.values())):
        choices = [_behind_a_prefix(named, weights, states, saved) for named in namings]
        found |= _still_wanted(max(choices, key=_count), found, saved)
    elif looks_past_prefix:  # a cell that holds an optimizer, as GradientAccumulation does, renames its weights only
        found |= _still_wanted({f"optimizer.{name}": tensor for name, tensor in own.items()}, found, saved)

    filled = set(map(id, found.values()))
    missing = [name for name, tensor in own.items() if id(tensor) not in filled]
    return Match(found, missing, [key for key in saved if key not in found])


def _count(named: Named) -> int:
    return len(set(map(id, named.values())))


def _still_wanted(named: Named, found: Named, saved: Mapping[str, Any]) -> Named:
    filled = set(map(id, found.values()))
    return {key: each for key, each in named.items() if key in saved and key not in found and id(each) not in filled}


class _States:
    """What the network's optimizers keep for each weight. Its name is a head, such as `moment1.`, and the weight's."""

    def __init__(self, net: Cell) -> None:
        self.optimizers = optimizers = [cell for _, cell in net.cells_and_names() if isinstance(cell, Stepper)]
        self.weights = {id(weight) for each in optimizers for weight in each.parameters}
        self.of_weight: dict[int, list[tuple[str, Tensor]]] = defaultdict(list)
        for weight, state in itertools.chain.from_iterable(each._state_of_weights() for each in optimizers):
            if state.name.endswith(weight.name):
                self.of_weight[id(weight)].append((state.name.removesuffix(weight.name), state))

    def following(self, named: Named) -> Named:
        """These names of weights, and the names that their state then has."""
        rows = ((head + name, state) for name, each in named.items() for head, state in self.of_weight[id(each)])
        return named | dict(rows)


def _tied_names(net: Cell) -> Named:
    """Every name of each tensor that the network holds in several places."""

    def walk(cell: Cell, prefix: str) -> Iterator[tuple[str, Tensor]]:
        yield from ((prefix + name, each) for name, each in cell._saved_tensors() if vars(cell).get(name) is each)
        for name, child in cell._children.items():
            yield from walk(child, f"{prefix}{name}." if cell._auto_prefix else child._prefix)

    named = dict(walk(net, net._prefix))
    places = Counter(map(id, named.values()))
    return {name: tensor for name, tensor in named.items() if places[id(tensor)] > 1}


def _short_names(net: Cell, states: _States) -> Named:
    """The names that MindSpore and sporo-nn 0.1 write, in which a layer that was swapped in lacks its parent's path."""
    names = {id(parameter): short_name(parameter) for parameter in net.get_parameters()}
    names |= {id(state): head + names[key] for key, kept in states.of_weight.items() for head, state in kept}
    for optimizer in states.optimizers:
        if "parameters" in optimizer._own:  # a subclass may keep them in a plain list
            names |= _renamed_by_a_holder(net, optimizer)
    parameters: dict[int, tuple[str, str, Tensor]] = {}
    buffers = []
    for path, cell in net.cells_and_names():
        start = f"{path}." if path else ""
        for attribute, members in cell._own.items():
            if isinstance(group := vars(cell)[attribute], ParameterTuple):
                members = by_name(attribute, group, [names[id(each)] for each in group])
            for key, parameter in members.items():
                parameters.setdefault(id(parameter), (names[id(parameter)], start + key, parameter))
        kept = [name for name, is_saved in cell._buffer_names.items() if is_saved]
        buffers += [(cell._short_prefix + name, start + name, getattr(cell, name)) for name in kept]
    return by_name_or_path([*parameters.values(), *buffers])[0]


def _renamed_by_a_holder(net: Cell, optimizer: Stepper) -> dict[int, str]:
    """Short names by id. A cell that takes in an optimizer renames its tuples' members after their first names."""
    wholes, shorts = map(list, zip(*optimizer._first_names, strict=True))
    places = list(by_name("parameters", optimizer.parameters, shorts))
    names = {}
    for _, cell in net.cells_and_names():
        for attribute, members in cell._own.items() if cell._prefix or cell._auto_prefix else ():
            group = vars(cell)[attribute]
            if not isinstance(group, ParameterTuple) or len(members) != len(wholes):
                continue
            keys = []
            for key, whole, short, place in zip(members, wholes, shorts, places, strict=True):
                is_later = optimizer._prefix and key.endswith(optimizer._prefix + whole)  # made from a renamed weight
                keys.append(key.removesuffix(whole) + (place if is_later else short) if key.endswith(whole) else key)
            for (key, each), short in zip(members.items(), by_name(attribute, group, keys), strict=True):
                if each.name == cell._prefix + key and short != key:
                    names[id(each)] = cell._short_prefix + short
    return names


def _in_late_containers(net: Cell, found: Named, saved: Mapping[str, Any]) -> Named:
    """Match `layers.0.weight` with `0.weight`, MindSpore's name for it if the list was filled after it was assigned.

    MindSpore may also start the names of the later cells with a part of the first cell's first name. Nothing is matched
    where two tensors would share a key.
    """
    filled, keys = set(map(id, found.values())), saved.keys() - found.keys()
    options: dict[int, tuple[Tensor, list[str]]] = {}
    for _, cell in net.cells_and_names():
        is_late = isinstance(cell, Container) and cell._prefix_that_mindspore_drops
        members = list(cell.parameters_and_names()) if is_late else []
        parts = members[0][0].split(".")[:-1] if members else []
        heads = ["", *itertools.accumulate(f"{part}." for part in parts)]
        options |= {id(each): (each, [head + path for head in heads]) for path, each in members}
    wanted = [row for key, row in options.items() if key not in filled]
    plain = {names[0] for _, names in wanted}
    pairs = [
        (key, tensor)
        for tensor, (short, *longer) in wanted
        for key in ([short] if short in keys else keys.intersection(longer) - plain)
    ]
    claims = Counter(itertools.chain.from_iterable((key, id(tensor)) for key, tensor in pairs))
    return {key: tensor for key, tensor in pairs if claims[key] == claims[id(tensor)] == 1}


def _splits(keys: Iterable[str], marks: str) -> list[tuple[str, str]]:
    """Each key, cut in two after each of the marks in it."""
    return [(key[:at], key[at:]) for key in map(str, keys) for at, letter in enumerate(key, 1) if letter in marks]


def _behind_a_prefix(named: Named, weights: set[int], states: _States, saved: Mapping[str, Any]) -> Named:
    """The names under the one prefix that holds the weights. If another might hold them too, nothing is guessed."""
    finds: dict[str, set[int]] = defaultdict(set)
    for prefix, name in _splits(saved, "."):
        if id(named.get(name)) in weights:
            finds[prefix].add(id(named[name]))
    # Beside `net.`, the prefix `average.net.` holds a copy.
    prefixes = [prefix for prefix in finds if prefix.partition(".")[2] not in finds]
    if has_optimizer_state(saved):
        # A head stands before a name that the checkpoint holds too. With none, the state may be all that is left.
        heads = tuple({head for head, name in _splits(saved, "._") if name in saved})
        prefixes = [prefix for prefix in prefixes if heads and not prefix.startswith(heads)]
    if not prefixes:
        return {}
    best, *rivals = sorted(prefixes, key=lambda prefix: -len(finds[prefix]))
    if not all(finds[each] <= finds[best] and 2 * len(finds[each]) < len(finds[best]) for each in rivals):
        return {}
    moved = states.following({best + name: tensor for name, tensor in named.items()})
    return {key: tensor for key, tensor in moved.items() if key in saved}
