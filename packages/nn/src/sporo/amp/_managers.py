"""Loss scaling for Model, and putting a training step together."""

from __future__ import annotations

from sporo import Type, float16, float32, nn
from sporo._core.extension import HALVES, check
from sporo.amp._levels import LEVELS, auto_mixed_precision
from sporo.common import Parameter, Tensor
from sporo.nn._optim.stepping import scalar_state
from sporo.nn._training.wrappers import LossFunction


class LossScaleManager:
    """The base class of the objects that tell `Model` how to scale the loss, so that small gradients survive float16.

    A step multiplies the loss by the scale, and divides the gradients by it. Most programs use
    `DynamicLossScaleManager` or `FixedLossScaleManager`. A subclass defines `get_loss_scale` and, if steps that
    overflow are to be skipped, `get_update_cell`.

    >>> class Constant(ms.amp.LossScaleManager):
    ...     def get_loss_scale(self):
    ...         return 64.0
    >>> net = nn.Dense(1, 1, "zeros", has_bias=False)
    >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.25), loss_scale_manager=Constant())
    >>> model.train(1, [(Tensor([[1.0]]), Tensor([[2.0]]))])
    >>> net.weight.item()  # as it would be with no scale
    1.0
    """

    def get_loss_scale(self) -> float:
        """The scale."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_loss_scale.")

    def get_update_cell(self) -> nn.Cell | None:
        """The cell that moves the scale and says when to skip a step. With None, no step is skipped."""
        return None

    def update_loss_scale(self, overflow: bool) -> None:
        """Move the scale, in a loop that is written by hand."""


class FixedLossScaleManager(LossScaleManager):
    """Tell `Model` to multiply the loss by a constant `loss_scale`, so that small gradients survive float16.

    The gradients are divided by it exactly once, whatever the optimizer's own `loss_scale` is. With
    `drop_overflow_update`, a step whose gradients are not finite is skipped.

    >>> net, manager = nn.Dense(1, 1, "zeros", has_bias=False), ms.FixedLossScaleManager(1024)
    >>> model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.25), loss_scale_manager=manager)
    >>> model.train(1, [(Tensor([[1.0]]), Tensor([[2.0]]))])
    >>> net.weight.item()  # as it would be with no scale
    1.0
    """

    def __init__(self, loss_scale: float = 128.0, drop_overflow_update: bool = True) -> None:
        self._loss_scale = check.real("loss_scale", loss_scale, 1, ends="[)")
        self._drops = check.flag("drop_overflow_update", drop_overflow_update)

    def get_loss_scale(self) -> float:
        return self._loss_scale

    def get_drop_overflow_update(self) -> bool:
        """Whether a step that overflows is skipped."""
        return self._drops

    def get_update_cell(self) -> nn.Cell | None:
        return nn.FixedLossScaleUpdateCell(self._loss_scale) if self._drops else None


class DynamicLossScaleManager(LossScaleManager):
    """Tell `Model` to multiply the loss by a scale that adapts, so that small gradients survive float16.

    The scale starts at `init_loss_scale`. A step whose gradients are not finite is skipped, and divides the scale by
    `scale_factor`, down to 1 at the least. After `scale_window` steps without that, the scale is multiplied by
    `scale_factor`. Pass it as `Model(..., loss_scale_manager=manager)`.

    >>> manager = ms.DynamicLossScaleManager(1024, scale_factor=2)
    >>> manager.update_loss_scale(overflow=True)  # a Model does this by itself
    >>> manager.get_loss_scale()
    512.0
    """

    def __init__(self, init_loss_scale: float = 2**24, scale_factor: float = 2, scale_window: int = 2000) -> None:
        first = check.real("init_loss_scale", init_loss_scale, 1, ends="[)")
        self.scale_factor = check.real("scale_factor", scale_factor, 1, ends="[)")
        self.scale_window = check.integer("scale_window", scale_window, 1)
        self._scale: Parameter = scalar_state("scale_sense", first)  # a training step puts its own here
        self._update = self.get_update_cell()

    def get_loss_scale(self) -> float:
        return float(self._scale)

    def get_drop_overflow_update(self) -> bool:
        """True: a step that overflows is skipped."""
        return True

    def get_update_cell(self) -> nn.Cell:
        return nn.DynamicLossScaleUpdateCell(self.get_loss_scale(), self.scale_factor, self.scale_window)

    def update_loss_scale(self, overflow: bool) -> None:
        self._update(self._scale, Tensor(bool(overflow)))


def apply_level(
    network: nn.Cell,
    level: str,
    boost_level: str = "O0",
    cast_model_type: Type | None = None,
    keep_batchnorm_fp32: bool = True,
) -> None:
    """Unlike `auto_mixed_precision`, at "O0" this leaves the network as it is."""
    check.choice("the level of mixed precision", level, LEVELS)
    check.choice("boost_level", boost_level, ("O0",))
    check.choice("cast_model_type", cast_model_type, (None, float32, *HALVES))
    check.flag("keep_batchnorm_fp32", keep_batchnorm_fp32)
    if cast_model_type is not float32 and (level != "O0" or cast_model_type is not None):
        auto_mixed_precision(network, "O3" if level == "O0" else level, cast_model_type or float16)


def step_cell(network: nn.Cell, optimizer: nn.Cell, manager: LossScaleManager | None) -> nn.TrainOneStepCell:
    if manager is None:
        return nn.TrainOneStepCell(network, optimizer)
    check.instance("loss_scale_manager", manager, LossScaleManager)
    if (update := manager.get_update_cell()) is None:
        plain = nn.TrainOneStepCell(network, optimizer, manager.get_loss_scale())
        plain._sens_is_loss_scale = True
        return plain
    step = nn.TrainOneStepWithLossScaleCell(network, optimizer, update)
    if isinstance(manager, DynamicLossScaleManager):
        manager._scale = step.scale_sense
    return step


def build_train_network(
    network: nn.Cell,
    optimizer: nn.Cell,
    loss_fn: LossFunction | None = None,
    level: str = "O0",
    boost_level: str = "O0",
    *,
    loss_scale_manager: LossScaleManager | None = None,
    cast_model_type: Type | None = None,
    keep_batchnorm_fp32: bool = True,
) -> nn.Cell:
    """Return a cell that takes one training step each time that it is called with a batch. It is in training mode.

    With `loss_fn`, a batch is (data, label). Without, the network must return its own loss. `level` is a level of
    `auto_mixed_precision`, and `cast_model_type` picks float16 or bfloat16 for it. The loss is scaled by the
    `loss_scale_manager`, or else by the optimizer's `loss_scale`.

    A call returns the loss or, with a manager that skips steps, (loss, whether it overflowed, the scale). `boost_level`
    must be "O0". `keep_batchnorm_fp32` has no effect, because those statistics are always float32.

    >>> net = nn.Dense(1, 1, "zeros", has_bias=False)
    >>> step = ms.amp.build_train_network(net, nn.SGD(net.trainable_params(), 0.25), nn.MSELoss(), level="O2")
    >>> [step(Tensor([[1.0]]), Tensor([[2.0]])).item() for _ in range(3)]
    [4.0, 1.0, 0.25]
    """
    apply_level(network, level, boost_level, cast_model_type, keep_batchnorm_fp32)
    with_loss = network if loss_fn is None else nn.WithLossCell(network, loss_fn)
    return step_cell(with_loss, optimizer, loss_scale_manager).set_train()
