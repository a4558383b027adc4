"""The base of the callbacks, and what they are told."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sporo._core.extension import check, peek, tree
from sporo.common import Tensor

OLD_NAMES = ("begin", "epoch_begin", "step_begin", "step_end", "epoch_end", "end")


class NotFiniteError(ValueError):
    """A run has met NaN or infinity, and cannot go on."""

    is_on_every_rank = False


class RunState(dict[str, Any]):
    """A dict whose items are also its attributes."""

    def __init__(self, **items: Any) -> None:
        super().__init__(items)
        self.__dict__ = self

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


class RunContext:
    """What each method of a `Callback` is given: the state of the run, and a way to stop it.

    `original_args()` returns the state, a dict whose items a Model also offers as attributes. It holds `cur_epoch_num`,
    `cur_step_num`, `net_outputs`, `network`, `optimizer` and more. `request_stop()` ends the run after the present
    step.

    >>> context = train.RunContext({"cur_step_num": 7})
    >>> context.request_stop()
    >>> context.original_args()["cur_step_num"], context.get_stop_requested()
    (7, True)
    """

    def __init__(self, original_args: dict[str, Any]) -> None:
        check.instance("original_args", original_args, dict)
        self._original_args, self._stop_requested = original_args, False

    def original_args(self) -> Any:
        """The state of the run, with items such as `cur_epoch_num`, `cur_step_num` and `net_outputs`."""
        return self._original_args

    def request_stop(self) -> None:
        """Stop after this step. The callbacks of the epoch's end and of the run's end are still called."""
        self._stop_requested = True

    def get_stop_requested(self) -> bool:
        """Whether `request_stop` has been called."""
        return self._stop_requested


class Callback:
    """The base class of the objects that a Model calls as it trains or evaluates.

    Override the methods for the moments that you need. Their names are `on_train_` or `on_eval_`, followed by `begin`,
    `epoch_begin`, `step_begin`, `step_end`, `epoch_end` or `end`. Each gets a `RunContext`.

    Those six endings are also methods by themselves, from older programs. Each is called for both training and
    evaluation, unless the longer one is overridden, and so `Model.fit` refuses a callback of your own that defines one.
    A callback is also a context manager, which is entered for the length of the run.

    >>> class StopWhenGood(train.Callback):
    ...     def on_train_step_end(self, run_context):
    ...         state = run_context.original_args()
    ...         if state.net_outputs < 0.5:
    ...             print("stopping at step", state.cur_step_num)
    ...             run_context.request_stop()
    >>> net = nn.Dense(1, 1, "zeros", has_bias=False)
    >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.25))
    >>> model.train(10, [(Tensor([[1.0]]), Tensor([[2.0]]))], callbacks=StopWhenGood())  # losses of 4, 1 and 0.25
    stopping at step 3
    """

    _turn = 0  # those with a lower one are called first, wherever they are listed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def _destination(self) -> Any:
        """Names the files that it writes. Of the ranks whose callbacks name the same, only the lowest runs its own."""
        return None

    def _on_resume(self, run_context: RunContext) -> None:
        """The steps that an earlier run took in this epoch have been passed over."""

    def _on_stop(self, run_context: RunContext) -> None:
        """A request to stop has ended an epoch's steps. Its evaluation and its end are still to come."""

    def _on_not_finite(self, run_context: RunContext) -> None:
        """A NotFiniteError is about to end the run."""

    def state_dict(self) -> dict[str, Any]:
        """What a restart needs of this callback: numbers, strings, tensors, arrays, and lists and dicts of them.

        `BackupAndRestore` saves it, and after `on_train_begin` gives it to `load_state_dict`.
        """
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go back to what `state_dict` returned. By default each item becomes an attribute."""
        vars(self).update(state_dict)

    def begin(self, run_context: RunContext) -> None:
        """Before a run."""

    def epoch_begin(self, run_context: RunContext) -> None:
        """Before each epoch."""

    def step_begin(self, run_context: RunContext) -> None:
        """Before each step."""

    def step_end(self, run_context: RunContext) -> None:
        """After each step."""

    def epoch_end(self, run_context: RunContext) -> None:
        """After each epoch."""

    def end(self, run_context: RunContext) -> None:
        """After a run."""

    def on_train_begin(self, run_context: RunContext) -> None:
        """Before training."""
        self.begin(run_context)

    def on_train_epoch_begin(self, run_context: RunContext) -> None:
        """Before each epoch of training."""
        self.epoch_begin(run_context)

    def on_train_step_begin(self, run_context: RunContext) -> None:
        """Before each step of training."""
        self.step_begin(run_context)

    def on_train_step_end(self, run_context: RunContext) -> None:
        """After each step of training."""
        self.step_end(run_context)

    def on_train_epoch_end(self, run_context: RunContext) -> None:
        """After each epoch of training, and in `fit` after its evaluation."""
        self.epoch_end(run_context)

    def on_train_end(self, run_context: RunContext) -> None:
        """After training, also when Ctrl-C has ended it."""
        self.end(run_context)

    def on_eval_begin(self, run_context: RunContext) -> None:
        """Before an evaluation."""
        self.begin(run_context)

    def on_eval_epoch_begin(self, run_context: RunContext) -> None:
        """Before an evaluation's one pass over its data."""
        self.epoch_begin(run_context)

    def on_eval_step_begin(self, run_context: RunContext) -> None:
        """Before each step of an evaluation."""
        self.step_begin(run_context)

    def on_eval_step_end(self, run_context: RunContext) -> None:
        """After each step of an evaluation."""
        self.step_end(run_context)

    def on_eval_epoch_end(self, run_context: RunContext) -> None:
        """After an evaluation's one pass over its data."""
        self.epoch_end(run_context)

    def on_eval_end(self, run_context: RunContext) -> None:
        """After an evaluation, when `metrics` holds its results."""
        self.end(run_context)


Handler = Callable[[RunContext], Any] | None


class LambdaCallback(Callback):
    """A callback made of functions. Each argument names a moment of the run, and its function gets the `RunContext`.

    >>> report = train.LambdaCallback(on_train_epoch_end=lambda context: print(context.original_args().cur_epoch_num))
    >>> net = nn.Dense(1, 1)
    >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params()))
    >>> model.train(2, [(Tensor([[1.0]]), Tensor([[2.0]]))], callbacks=report)
    1
    2
    """

    def __init__(
        self,
        on_train_epoch_begin: Handler = None,
        on_train_epoch_end: Handler = None,
        on_train_step_begin: Handler = None,
        on_train_step_end: Handler = None,
        on_train_begin: Handler = None,
        on_train_end: Handler = None,
        on_eval_epoch_begin: Handler = None,
        on_eval_epoch_end: Handler = None,
        on_eval_step_begin: Handler = None,
        on_eval_step_end: Handler = None,
        on_eval_begin: Handler = None,
        on_eval_end: Handler = None,
    ) -> None:
        handlers = {name: given for name, given in locals().items() if name.startswith("on_") and given is not None}
        for name, handler in handlers.items():
            check.function(name, handler)
        vars(self).update(handlers)


def tell(callbacks: list[Callback], moment: str, context: RunContext) -> None:
    for callback in callbacks:
        getattr(callback, moment)(context)


def first_output(outputs: Any) -> Any:
    return outputs if isinstance(outputs, Tensor) else next(iter(tree.leaves(outputs)), None)


def loss_of(outputs: Any) -> float | None:
    """The mean of a step's first output."""
    first = first_output(outputs)
    if isinstance(first, Tensor) and first.size == 1:
        return float(first)
    if isinstance(first, Tensor | np.ndarray | np.generic | int | float):
        return float(np.asarray(peek(first) if isinstance(first, Tensor) else first, np.float64).mean())
    return None


def step_in_epoch(state: Any) -> int:
    """Counted from 1. A state that someone else's loop has made may not say."""
    return (
        state["cur_step_in_epoch"]
        if "cur_step_in_epoch" in state
        else (state["cur_step_num"] - 1) % state["batch_num"] + 1
    )


def goes_on_after(epoch: int, state: Any) -> bool:
    """Whether a run that is beginning takes over where an earlier one ended."""
    return bool(epoch) and epoch == state.get("initial_epoch")


def is_evaluating(state: Any) -> bool:
    return state.get("mode") == "eval"
