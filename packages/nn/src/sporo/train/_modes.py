"""Putting cells back in the modes that a training had them in, after an evaluation has come between."""

from __future__ import annotations

import threading
from typing import Self

from sporo.nn import Cell


class _Running(threading.local):
    trainings: tuple[TrainingModes, ...] = ()


_running = _Running()


class TrainingModes:
    """Lasts for one training. It keeps each cell's own mode, because a callback may have frozen some."""

    def __init__(self, step: Cell) -> None:
        self._step = step
        self._kept: list[tuple[Cell, bool]] = []

    def __enter__(self) -> Self:
        _running.trainings += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        _running.trainings = _running.trainings[:-1]

    def keep(self) -> None:
        self._kept = self._kept or [(cell, cell.training) for _, cell in self._step.cells_and_names()]

    def restore(self) -> None:
        while self._kept:
            cell, is_training = self._kept.pop()
            cell.add_flags(training=is_training)


def in_eval_mode(cell: Cell) -> Cell:
    """The cell may lie anywhere inside a step that is being trained, by this Model or by another."""
    for training in _running.trainings:
        training.keep()
    return cell.set_train(False)
