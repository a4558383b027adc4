"""What a spawned worker is sent for each epoch, in place of all that a forked one inherits."""

from __future__ import annotations

import functools
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sporo._core.extension import Ranks
from sporo._core.extension import settings as core_settings

from .._arguments import DataError
from .._settings import settings
from . import global_generators
from .holdings import CACHED, Holdings, holdings_of_worker

REMEDY = (
    "Make such an object inside your function when it first runs, or pass python_multiprocessing=False to run this "
    "step on threads."
)
_CORE_SETTINGS = ("seed", "seed_changes", "graph_mode", "winograd", "deterministic")


class Surroundings:
    """The state of a process that decides what its code imports, opens and computes."""

    def __init__(self) -> None:
        self.path, self.argv, self.folder, self.environment = sys.path[:], sys.argv[:], os.getcwd(), dict(os.environ)
        self.data, self.float_errors = dict(vars(settings)), np.geterr()
        self.core = {name: getattr(core_settings, name) for name in _CORE_SETTINGS}
        self.core["ranks"] = Ranks(core_settings.ranks.replica, core_settings.ranks.weight_seed)

    def enter(self) -> None:
        sys.path[:], sys.argv[:] = self.path, self.argv
        os.chdir(self.folder)
        os.environ.clear()
        os.environ.update(self.environment)
        np.seterr(**self.float_errors)
        vars(settings).update(self.data)
        for name, value in self.core.items():
            setattr(core_settings, name, value)


@dataclass
class Parcel:
    """A function and the user's objects that it calls, pickled as they are now."""

    label: str
    surroundings: Surroundings
    contents: Any  # an array, so that it travels in shared memory
    classes: set[str]  # those of the user's script among the contents
    is_opening: ClassVar[bool] = False

    @classmethod
    def of(cls, function: Callable[..., Any], objects: Sequence[Any], label: str) -> Parcel:
        from .pickling import pickled  # cloudpickle is slow to import

        try:
            contents, classes = pickled((function, objects), objects)
        except Exception as error:
            raise DataError(
                f"{label}: a spawned worker process needs a pickled copy of what this step uses, and that failed with "
                f"{type(error).__name__}: {error}. {REMEDY}"
            ) from error
        return cls(label, Surroundings(), np.frombuffer(contents, np.uint8), classes)

    def task_pickler(self) -> Callable[..., pickle.Pickler]:
        """For the tasks of one worker that has opened this."""
        from .pickling import TaskPickler

        return functools.partial(TaskPickler, set(self.classes))

    def open(self) -> tuple[Callable[..., Any], Holdings]:
        """In the worker: the function, and what the objects hold. This imports the modules that they come from."""
        from .pickling import unpickled

        Parcel.is_opening = True
        try:
            self.surroundings.enter()
            global_generators.install()
            (function, objects), generators = unpickled(self.contents)
            holdings = holdings_of_worker([*objects, *generators])
            for code in holdings.code:
                if type(code) is CACHED:
                    code.cache_clear()  # it holds results of the last epoch's objects
            self.surroundings.enter()  # again, since an import may have set a seed or changed the folder
            core_settings.invalidate_programs()
            return function, holdings
        except (Exception, SystemExit) as error:
            raise DataError(
                f"{self.label}: a spawned worker process could not load what this step uses; that failed with "
                f"{type(error).__name__}: {error}. With python_multiprocessing=False, this step runs on threads."
            ) from error
        finally:
            Parcel.is_opening = False

    @classmethod
    def refuse_while_opening(cls) -> None:
        """Each new worker would import the same module, and start workers of its own."""
        if cls.is_opening:
            raise DataError(
                "a module starts worker processes while it is imported. Move that code into a function, or under "
                '`if __name__ == "__main__":`'
            )
