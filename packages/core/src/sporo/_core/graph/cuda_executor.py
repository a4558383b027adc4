"""Running a Program on a GPU, as CUDA graphs wherever that saves launches.

A graph keeps addresses. Parameters and optimizer state change in place, so theirs last. An input that keeps moving, as
a batch does, is *staged*: copied to a fixed place in the workspace. So are the outputs, from there to new buffers.
Numbers that vary, such as a learning rate, go up to the workspace in one copy.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sporo._core.backend.cuda.device import Device
from sporo._core.backend.cuda.kernel import (
    FAILURE_SIZE,
    Kernel,
    Number,
    Site,
    aligned,
    read_failure,
    values_of,
)
from sporo._core.backend.cuda.launches import Address, Call, Launches, Slot, Work, words
from sporo._core.base.settings import settings
from sporo._core.graph.cuda_wiring import FAILURE, Wiring
from sporo._core.graph.layout import Layout, Step, locate
from sporo._core.primitives.host import CudaStep
from sporo._core.tensor.device_buffer import DeviceBuffer, copy_into

RESTLESS = 8  # runs. An input that moves twice within so many is staged; a loaded checkpoint moves weights only once
LARGEST_STAGING = 2**30  # bytes. With more, the kernels are long enough to hide their launches anyway

Place = Address | Number
Values = list[Any]  # of one run, as its Wiring lays them out. Actions may add to them
Action = Callable[[Values], None]


class Capture(NamedTuple):
    addresses: list[Any]  # all that it depends on
    values: Values
    actions: list[Action]


@dataclasses.dataclass
class _WholeKernel(Kernel):
    """It is called as the CPU's kernels are."""

    output_sizes: Sequence[int] = ()

    def __call__(self, *inputs: Any) -> Any:
        outputs = tuple(map(self.device.memory.allocate, self.output_sizes))
        self.into(*inputs, *outputs)
        return outputs[0] if len(outputs) == 1 else outputs


class CudaExecutor:
    """The workspace holds the record of a failure, the kernels' scratch memory, the arena, and what is staged."""

    def __init__(self, layout: Layout, device: Device) -> None:
        self._layout, self._written, self._device = layout, layout.outline.written, device
        self._output_sizes, self._constants = [spec.nbytes for spec in layout.outputs], values_of(layout.constants)
        self._kernels: list[Any] = [layout.plans[kind].kernel for kind in layout.outline.kinds]
        scratch = max([plan.kernel.scratch for plan in layout.plans if plan.kernel is not None], default=0)
        self._arena = FAILURE_SIZE + aligned(scratch)
        self._staging = self._arena + aligned(layout.arena_size)
        self._kernel_count = sum([kernel is not None for kernel in self._kernels])
        self._runs = 0
        self._last_seen: list[Any] = []
        self._last_moves: dict[int, int] = {}  # the run in which each input last moved
        self._staged: frozenset[int] = frozenset()
        self._numbers: list[int] = []  # the inputs that are Python numbers
        self._direct: dict[bool, list[Action]] = {}  # the actions without graphs, by whether each step is timed
        self._capture: Capture | None = None

    def as_kernel(self, input_count: int) -> Kernel | None:
        """None if a step can fail, or is no kernel."""
        if any(kernel is None or kernel.can_fail for kernel in self._kernels):
            return None

        def bind(site: Site, *given: Place) -> list[Work]:
            constants = [
                each.address if type(each) is DeviceBuffer else Number(each) for each in self._layout.constants
            ]
            places = [*given[:input_count], *constants, *given[input_count:], site.scratch + self._arena]
            own = Site(site.scratch + FAILURE_SIZE, site.scratch, 0)
            return [
                each for step in self._layout.steps() for each in step.plan.kernel.bind(own, *_operands(step, places))
            ]

        return _WholeKernel(bind, self._staging, device=self._device, output_sizes=self._output_sizes)

    def run(self, inputs: list[Any]) -> list[Any]:
        device, values = self._device, values_of(inputs)
        outputs = list(map(device.memory.allocate, self._output_sizes))
        if not self._runs:
            self._numbers = [position for position, each in enumerate(inputs) if type(each) is not DeviceBuffer]
        is_settled, staged = self._observe(values), sorted(self._staged)
        sizes = [8 * len(self._numbers), *[inputs[position].nbytes for position in staged], *self._output_sizes]
        offsets = list(itertools.accumulate(map(aligned, sizes), initial=self._staging))
        is_worth_it = len(sizes) < self._kernel_count and offsets[-1] - self._staging <= LARGEST_STAGING
        is_timed = settings.runs is not None
        replays = is_settled and is_worth_it and not is_timed
        device.activate()
        with device.memory.workspace(offsets[-1] if replays else self._staging) as (workspace, lasts):
            if replays and lasts:
                numbers, *slots, _ = [workspace.address + offset for offset in offsets]
                device.write(numbers, words([values[position] for position in self._numbers]))
                by_input, results = dict(zip(staged, slots, strict=False)), slots[len(staged) :]
                self._replay(inputs, outputs, values, by_input, results, workspace.address)
                return outputs
            values = self._values(values, values_of(outputs), workspace.address, {})
            for action in self._actions(is_timed):
                action(values)
        return outputs

    def _observe(self, values: list[Any]) -> bool:
        """Note which inputs move. True when all that are not staged are where they were in the last run."""
        self._runs += 1
        last_seen, self._last_seen = self._last_seen, values.copy()
        is_settled = self._runs > 1  # a graph must not be what first loads a kernel or wakes a library
        for position in [at for at, (value, last) in enumerate(zip(values, last_seen, strict=False)) if value != last]:
            if position not in self._staged and position not in self._numbers:
                if self._runs - self._last_moves.get(position, -RESTLESS) <= RESTLESS:
                    self._staged |= {position}
                else:
                    self._last_moves[position], is_settled = self._runs, False
        return is_settled

    def _replay(
        self,
        inputs: list[Any],
        outputs: list[Any],
        values: list[Any],
        slots: dict[int, int],
        results: list[int],
        at: int,
    ) -> None:
        """`at` is the workspace's address."""
        device = self._device
        for position, slot in slots.items():
            device.copy(slot, inputs[position].address, inputs[position].nbytes)
            values[position] = slot
        addresses = [*values, *results, at]
        for position in self._numbers:
            addresses[position] = None
        if self._capture is None or self._capture.addresses != addresses:
            staged = {position: at + self._staging + 8 * count for count, position in enumerate(self._numbers)}
            first = self._values(values, results, at, staged)
            self._capture = Capture(addresses, first, [_captured(device, each, first) for each in self._actions(False)])
        current = self._capture.values.copy()
        for place, position in self._wiring.numbers.items():
            if position < len(values):  # steps of Python read a number from here
                current[place] = values[position]
        for action in self._capture.actions:
            action(current)
        for position in self._written.intersection(slots):
            device.copy(inputs[position].address, slots[position], inputs[position].nbytes)
        for output, result in zip(outputs, results, strict=True):
            device.copy(output.address, result, output.nbytes)

    @functools.cached_property
    def _wiring(self) -> Wiring:
        outline = self._layout.outline
        wiring: Wiring = outline.memo.get(Wiring) or outline.memo.setdefault(Wiring, Wiring(outline))
        return wiring

    def _values(self, inputs: list[Any], outputs: list[int], workspace: int, staged: dict[int, int]) -> Values:
        buffers = [*inputs, *self._constants, *outputs, workspace + self._arena]
        return self._wiring.values(workspace, workspace + FAILURE_SIZE, buffers, self._layout.offsets, staged)

    def _actions(self, is_timed: bool) -> list[Action]:
        if is_timed not in self._direct:
            self._direct[is_timed] = self._new_actions(is_timed)
        return self._direct[is_timed]

    def _new_actions(self, is_timed: bool) -> list[Action]:
        """The memory plan writes state only after the last step that can fail.

        The host looks at the failure record before that write, so a bad label stops the run with every weight as it
        was. It waits only for the last step that can fail. The GPU has the steps after that one to work on meanwhile,
        such as a whole backward pass. Only our own kernels are safe on what a failed step leaves, so the host also
        looks before a user's kernel and before any step of Python.
        """
        device, layout, wiring = self._device, self._layout, self._wiring
        reporting = [number for number, kernel in enumerate(self._kernels) if kernel and kernel.explain]
        actions: list[Action] = []
        work = [(Launches([Call(device.zero, (Slot(FAILURE), FAILURE_SIZE))]), b"")] if reporting else []
        is_unchecked = is_marked = False

        def then(*more: Action) -> None:
            actions.extend([Launches.joined(work), *more] if work else more)
            work.clear()

        def check() -> None:
            nonlocal is_unchecked
            if is_unchecked:
                then(functools.partial(_raise_failure, device, layout, is_marked))
            is_unchecked = False

        for number, (node, kernel) in enumerate(zip(layout.outline.nodes, self._kernels, strict=True)):
            if kernel is None or isinstance(node.primitive, CudaStep) or (is_marked and number in wiring.writers):
                check()
            if kernel is None:
                step = layout.step(number)
                action: Action = functools.partial(_run_python_step, device, step, wiring.operands[number])
                then(functools.partial(step.timed, action) if is_timed else action)
                continue
            launches = kernel.launches_for(wiring.patterns[number]), wiring.mappings[number]
            if is_timed:
                then(functools.partial(layout.step(number).timed, Launches.joined([launches])))
            else:
                work.append(launches)
            is_unchecked |= kernel.explain is not None
            if reporting and number == reporting[-1] < len(self._kernels) - 1:
                then(lambda values: values.append(device.stream.record()))
                is_marked = True
        check()
        then()
        return actions


def _operands(step: Step, places: Sequence[Place]) -> list[Place]:
    found = [(places[position], offset) for position, offset in step.addresses]
    return [place if isinstance(place, Number) else place + offset for place, offset in found]


def _captured(device: Device, action: Action, values: Values) -> Action:
    if not isinstance(action, Launches) or len(action) < 2:
        return action
    replay = device.captured(functools.partial(action, values))
    return lambda values: replay()


def _raise_failure(device: Device, layout: Layout, is_marked: bool, values: Values) -> None:
    """The mark is an event after the last step that can fail."""
    if failure := read_failure(device, values[FAILURE], values[-1] if is_marked else None):
        step = layout.step(failure[0] - 1)
        error = step.plan.kernel.explain(failure[1])
        if not isinstance(error, ValueError):  # a Require names its call already
            locate(error, step.node.origin)
        raise error


def _run_python_step(device: Device, step: Step, places: Sequence[int], values: Values) -> None:
    node = step.node
    parts = [
        values[place] if var.spec.weak else DeviceBuffer(device, values[place], var.spec.nbytes, None, is_borrowed=True)
        for var, place in zip((*node.inputs, *node.outputs), places, strict=True)
    ]
    if step.plan.into is not None:
        step.plan.into(*parts)
        return
    try:
        results = step.plan.run(*parts[: len(node.inputs)])
    except (IndexError, ZeroDivisionError) as error:
        locate(error, node.origin)
        raise
    for part, result in zip(parts[len(node.inputs) :], results if type(results) is tuple else (results,), strict=True):
        copy_into(part, result)
