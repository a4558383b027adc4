"""Running a Program on a GPU, as CUDA graphs wherever that saves launches.

A graph keeps addresses. Parameters and optimizer state change in place, so theirs last. An input that keeps moving, as
a batch does, is *staged*: copied to a fixed place in the workspace. So are the outputs, from there to new buffers.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sporo._core.backend.cuda.device import Device, Launch
from sporo._core.backend.cuda.kernel import FAILURE_SIZE, Number, Site, operand_for, read_failure, words
from sporo._core.base.settings import settings
from sporo._core.graph.layout import Layout, Step, locate
from sporo._core.tensor.device_buffer import DeviceBuffer, copy_into

ALIGNMENT = 256
RESTLESS = 8  # runs. An input that moves twice within so many is staged; a loaded checkpoint moves weights only once
LARGEST_STAGING = 2**30  # bytes. With more, the kernels are long enough to hide their launches anyway

Action = Callable[[], None]
Place = int | Number


class Capture(NamedTuple):
    places: list[Place]  # all that it depends on
    actions: list[Action]
    keep: list[Any]


def _aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


class CudaExecutor:
    """The workspace holds the record of a failure, the kernels' scratch memory, the arena, and what is staged."""

    def __init__(self, layout: Layout, device: Device) -> None:
        self._steps, self._written, self._device = layout.steps(), layout.outline.written, device
        self._output_sizes = [spec.nbytes for spec in layout.outputs]
        self._constants = list(map(operand_for, layout.constants))
        kernels = [step.plan.kernel for step in self._steps if step.plan.kernel is not None]
        self._arena = FAILURE_SIZE + _aligned(max([kernel.scratch for kernel in kernels], default=0))
        self._staging = self._arena + _aligned(layout.arena_size)
        self._kernel_count = len(kernels)
        self._runs = 0
        self._last_seen: list[Place] = []
        self._last_moves: dict[int, int] = {}  # the run in which each input last moved
        self._staged: frozenset[int] = frozenset()
        self._numbers: list[int] = []  # the inputs that are Python numbers
        self._capture: Capture | None = None

    def run(self, inputs: list[Any]) -> list[Any]:
        device, places = self._device, list(map(operand_for, inputs))
        outputs = list(map(device.memory.allocate, self._output_sizes))
        is_settled, staged = self._observe(places), sorted(self._staged)
        sizes = [8 * len(self._numbers), *[inputs[position].nbytes for position in staged], *self._output_sizes]
        offsets = list(itertools.accumulate(map(_aligned, sizes), initial=self._staging))
        is_worth_it = len(sizes) < self._kernel_count and offsets[-1] - self._staging <= LARGEST_STAGING
        replays = is_settled and is_worth_it and settings.runs is None
        device.activate()
        with device.memory.workspace(offsets[-1] if replays else self._staging) as (workspace, lasts):
            if replays and lasts:
                numbers, *slots, _ = [workspace.address + offset for offset in offsets]
                self._stage_numbers(places, numbers)
                by_input, results = dict(zip(staged, slots, strict=False)), slots[len(staged) :]
                self._replay(inputs, outputs, places, by_input, results, workspace.address)
            else:
                keep: list[Any] = []
                for action in self._actions([*places, *[each.address for each in outputs]], workspace.address, keep):
                    action()
        return outputs

    def _observe(self, places: list[Place]) -> bool:
        """Note which inputs move. True when all that are not staged are where they were in the last run."""
        self._runs += 1
        last_seen, self._last_seen = self._last_seen, places.copy()
        if self._runs == 1:  # a graph must not be what first loads a kernel or wakes a library
            self._numbers = [position for position, place in enumerate(places) if type(place) is Number]
            return False
        is_settled = True
        for position, (place, last) in enumerate(zip(places, last_seen, strict=False)):
            if place != last and type(place) is int and position not in self._staged:
                if self._runs - self._last_moves.get(position, -RESTLESS) <= RESTLESS:
                    self._staged |= {position}
                else:
                    self._last_moves[position], is_settled = self._runs, False
        return is_settled

    def _stage_numbers(self, places: list[Any], address: int) -> None:
        """Numbers that vary, such as a learning rate, go up in one copy. Their places become that memory."""
        self._device.write(address, words([places[position].value for position in self._numbers]))
        for count, position in enumerate(self._numbers):
            places[position] = Number(type(places[position].value)(), address + 8 * count)

    def _replay(
        self,
        inputs: list[Any],
        outputs: list[Any],
        places: list[Place],
        slots: dict[int, int],
        results: list[int],
        workspace: int,
    ) -> None:
        device = self._device
        for position, slot in slots.items():
            device.copy(slot, inputs[position].address, inputs[position].nbytes)
            places[position] = slot
        places += [*results, workspace]
        if self._capture is None or self._capture.places != places:
            keep: list[Any] = []
            self._capture = Capture(places, self._actions(places[:-1], workspace, keep, captures=True), keep)
        for action in self._capture.actions:
            action()
        for position in self._written.intersection(slots):
            device.copy(inputs[position].address, slots[position], inputs[position].nbytes)
        for output, result in zip(outputs, results, strict=True):
            device.copy(output.address, result, output.nbytes)

    def _actions(self, places: list[Place], workspace: int, keep: list[Any], captures: bool = False) -> list[Action]:
        """`places` are those of the inputs and the outputs.

        The memory plan writes state only after the last step that can fail. The host looks at the failure record there,
        and before any step of Python, so a bad label stops the run with every weight as it was.
        """
        device, steps = self._device, self._steps
        first_output = len(places) - len(self._output_sizes)
        places = [*places[:first_output], *self._constants, *places[first_output:], workspace + self._arena]
        reporting = [number for number, step in enumerate(steps) if step.plan.kernel and step.plan.kernel.can_fail]
        actions: list[Action] = []
        launches: list[Launch] = [functools.partial(device.zero, workspace, FAILURE_SIZE)] if reporting else []
        unchecked = False

        def end_segment() -> None:
            nonlocal launches, unchecked
            merged = [device.captured(launches)] if captures and len(launches) > 1 else launches
            actions.extend([functools.partial(launch, device.stream) for launch in merged])
            actions.extend([functools.partial(_raise_failure, device, workspace, steps)] * unchecked)
            launches, unchecked = [], False

        for number, step in enumerate(steps):
            given = [_moved(places[position], offset) for position, offset in step.addresses]
            if step.plan.kernel is None:
                end_segment()
                action = functools.partial(_run_python_step, device, step, given)
                actions.append(action if settings.runs is None else functools.partial(step.timed, action))
                continue
            bound = step.plan.kernel.bind(Site(workspace + FAILURE_SIZE, workspace, number + 1, keep), *given)
            launches += bound if settings.runs is None else [functools.partial(step.timed, _launch_all, bound)]
            unchecked |= step.plan.kernel.can_fail
            if reporting and number == reporting[-1]:
                end_segment()
        end_segment()
        return actions


def _moved(place: Place, offset: int) -> Place:
    return place if isinstance(place, Number) else place + offset


def _launch_all(launches: Sequence[Launch], stream: Any) -> None:
    for launch in launches:
        launch(stream)


def _raise_failure(device: Device, address: int, steps: Sequence[Step]) -> None:
    if failure := read_failure(device, address):
        step = steps[failure[0] - 1]
        error = step.plan.kernel.explain(failure[1])
        if not isinstance(error, ValueError):  # a Require names its call already
            locate(error, step.node.origin)
        raise error


def _run_python_step(device: Device, step: Step, places: Sequence[Place]) -> None:
    def operand(place: Place, nbytes: int) -> Any:
        if isinstance(place, Number) and not place.address:
            return place.value
        return DeviceBuffer(
            device, place.address if isinstance(place, Number) else place, nbytes, None, is_borrowed=True
        )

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
