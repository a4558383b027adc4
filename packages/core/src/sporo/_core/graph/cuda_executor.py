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
    operand_for,
    read_failure,
    values_of,
)
from sporo._core.backend.cuda.launches import Address, Call, Launches, Slot, Work, words
from sporo._core.base.settings import settings
from sporo._core.graph.layout import Layout, Step, locate
from sporo._core.primitives.host import CudaStep
from sporo._core.tensor.device_buffer import DeviceBuffer, copy_into

RESTLESS = 8  # runs. An input that moves twice within so many is staged; a loaded checkpoint moves weights only once
LARGEST_STAGING = 2**30  # bytes. With more, the kernels are long enough to hide their launches anyway

Place = Address | Number
Values = list[Any]  # of one run: the inputs, the outputs and the workspace. Actions may add to them
Action = Callable[[Values], None]


class Capture(NamedTuple):
    addresses: Values  # all that it depends on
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
        self._steps, self._written, self._device = layout.steps(), layout.outline.written, device
        self._output_sizes, self._constants = [spec.nbytes for spec in layout.outputs], layout.constants
        kernels = [step.plan.kernel for step in self._steps if step.plan.kernel is not None]
        self._arena = FAILURE_SIZE + aligned(max([kernel.scratch for kernel in kernels], default=0))
        self._staging = self._arena + aligned(layout.arena_size)
        self._kernel_count = len(kernels)
        self._runs = 0
        self._last_seen: Values = []
        self._last_moves: dict[int, int] = {}  # the run in which each input last moved
        self._staged: frozenset[int] = frozenset()
        self._numbers: list[int] = []  # the inputs that are Python numbers
        self._direct: dict[bool, list[Action]] = {}  # the actions without graphs, by whether each step is timed
        self._capture: Capture | None = None

    def as_kernel(self, input_count: int) -> Kernel | None:
        """None if a step can fail, or is no kernel."""
        if any(step.plan.kernel is None or step.plan.kernel.can_fail for step in self._steps):
            return None

        def bind(site: Site, *given: Place) -> list[Work]:
            places = self._places(given[:input_count], given[input_count:], site.scratch)
            return [each for number in range(len(self._steps)) for each in self._bound(number, places, site.scratch)]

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
            if is_timed not in self._direct:
                operands = [operand_for(each, Slot(position)) for position, each in enumerate(inputs)]
                self._direct[is_timed] = self._actions(operands, is_timed)
            values += [*values_of(outputs), workspace.address]
            for action in self._direct[is_timed]:
                action(values)
        return outputs

    def _observe(self, values: Values) -> bool:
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
        self, inputs: list[Any], outputs: list[Any], values: Values, slots: dict[int, int], results: list[int], at: int
    ) -> None:
        """`at` is the workspace's address."""
        device = self._device
        for position, slot in slots.items():
            device.copy(slot, inputs[position].address, inputs[position].nbytes)
            values[position] = slot
        values += [*results, at]
        addresses = values.copy()
        for position in self._numbers:
            addresses[position] = None
        if self._capture is None or self._capture.addresses != addresses:
            places: list[Place] = list(map(Slot, range(len(inputs))))
            for count, position in enumerate(self._numbers):
                places[position] = Number(Slot(position), Slot(len(values) - 1, self._staging + 8 * count))
            actions = [_captured(device, action, values) for action in self._actions(places, False)]
            self._capture = Capture(addresses, actions)
        for action in self._capture.actions:
            action(values)
        for position in self._written.intersection(slots):
            device.copy(inputs[position].address, slots[position], inputs[position].nbytes)
        for output, result in zip(outputs, results, strict=True):
            device.copy(output.address, result, output.nbytes)

    def _places(self, inputs: Sequence[Place], outputs: Sequence[Place], workspace: Address) -> list[Place]:
        """The Layout's list of buffers."""
        constants = map(operand_for, self._constants, values_of(self._constants))
        return [*inputs, *constants, *outputs, workspace + self._arena]

    def _bound(self, number: int, places: Sequence[Place], workspace: Address) -> Sequence[Work]:
        step, site = self._steps[number], Site(workspace + FAILURE_SIZE, workspace, number + 1)
        work: Sequence[Work] = step.plan.kernel.bind(site, *_operands(step, places))
        return work

    def _actions(self, inputs: Sequence[Place], is_timed: bool) -> list[Action]:
        """The memory plan writes state only after the last step that can fail.

        The host looks at the failure record before that write, so a bad label stops the run with every weight as it
        was. It waits only for the last step that can fail. The GPU has the steps after that one to work on meanwhile,
        such as a whole backward pass. Only our own kernels are safe on what a failed step leaves, so the host also
        looks before a user's kernel and before any step of Python.
        """
        device, steps = self._device, self._steps
        *outputs, workspace = map(Slot, range(len(inputs), len(inputs) + len(self._output_sizes) + 1))
        places = self._places(inputs, outputs, workspace)
        reporting = [number for number, step in enumerate(steps) if step.plan.kernel and step.plan.kernel.can_fail]
        actions: list[Action] = []
        work: list[Work] = [Call(device.zero, (workspace, FAILURE_SIZE))] if reporting else []
        is_unchecked = is_marked = False

        def then(*more: Action) -> None:
            actions.extend([Launches(work), *more] if work else more)
            work.clear()

        def check() -> None:
            nonlocal is_unchecked
            if is_unchecked:
                then(functools.partial(_raise_failure, device, steps, workspace.position, is_marked))
            is_unchecked = False

        for number, step in enumerate(steps):
            writes = any(position in self._written for position, _ in step.addresses[len(step.node.inputs) :])
            if step.plan.kernel is None or isinstance(step.node.primitive, CudaStep) or (writes and is_marked):
                check()
            if step.plan.kernel is None:
                action: Action = functools.partial(_run_python_step, device, step, _operands(step, places))
                then(functools.partial(step.timed, action) if is_timed else action)
                continue
            if is_timed:
                then(functools.partial(step.timed, Launches(self._bound(number, places, workspace))))
            else:
                work += self._bound(number, places, workspace)
            is_unchecked |= step.plan.kernel.can_fail
            if reporting and number == reporting[-1] < len(steps) - 1:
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


def _raise_failure(device: Device, steps: Sequence[Step], workspace: int, is_marked: bool, values: Values) -> None:
    """The mark is an event after the last step that can fail."""
    if failure := read_failure(device, values[workspace], values[-1] if is_marked else None):
        step = steps[failure[0] - 1]
        error = step.plan.kernel.explain(failure[1])
        if not isinstance(error, ValueError):  # a Require names its call already
            locate(error, step.node.origin)
        raise error


def _run_python_step(device: Device, step: Step, places: Sequence[Place], values: Values) -> None:
    def operand(place: Place, nbytes: int) -> Any:
        if isinstance(place, Number):
            return values[place.value.position] if isinstance(place.value, Slot) else place.value
        address = values[place.position] + place.offset if isinstance(place, Slot) else place
        return DeviceBuffer(device, address, nbytes, None, is_borrowed=True)

    node = step.node
    parts = [operand(place, var.spec.nbytes) for var, place in zip((*node.inputs, *node.outputs), places, strict=True)]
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
