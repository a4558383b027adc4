"""Which weights of a network are frozen, and which no optimizer holds."""

from sporo import Parameter, nn
from sporo.train._extension import batch_statistics


def optimizers_in(step: nn.Cell) -> list[nn.Cell]:
    return [cell for _, cell in step.cells_and_names() if cell._is_optimizer]


def frozen_weights(cell: nn.Cell) -> list[Parameter]:
    """Those that could be trained and are not: no state of a step, running statistic or scale that is switched off."""
    held = {id(each) for optimizer in optimizers_in(cell) for each in optimizer.parameters}
    others = set(map(id, batch_statistics(cell)))
    for _, inner in cell.cells_and_names():
        if inner._is_optimizer:
            others |= set(map(id, inner.get_parameters())) - held
        elif isinstance(inner, nn.TrainOneStepCell):
            others |= set(map(id, inner.get_parameters())) - set(map(id, _parameters_of(inner.network))) - held
        elif getattr(inner, "affine", True) is False:
            others |= set(map(id, inner.get_parameters()))
    fixed = [each for each in cell.get_parameters() if not each.requires_grad and id(each) not in others]
    return [each for each in fixed if each.dtype.is_floating_point]


def _parameters_of(network: object) -> list[Parameter]:
    return list(network.get_parameters()) if isinstance(network, nn.Cell) else []


def weight_facts(step: nn.Cell) -> dict[str, list[str]]:
    optimizers = optimizers_in(step)
    held = {id(each) for optimizer in optimizers for each in optimizer.parameters}
    left_out = [each.name for each in step.trainable_params() if optimizers and id(each) not in held]
    return {"frozen": [each.name for each in frozen_weights(step)], "left_out": left_out}
