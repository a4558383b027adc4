"""OneCycleLR, against the weights that PyTorch's gives."""

import numpy as np
import pytest

import sporo as ms
from sporo.experimental import optim
from sporo.experimental.optim.lr_scheduler import OneCycleLR

CASES = [
    (optim.SGD, {}, [0.96, -0.816793, -1.495138, -0.927665, -0.319902, -0.129551, -0.129543]),
    (
        optim.AdamW,
        {"three_phase": True, "anneal_strategy": "linear"},
        [0.9798, 0.656777, 0.521721, 0.497758, 0.482922, 0.475911, 0.475909],
    ),
]


def started(kind=optim.SGD, steps=7, **options):
    weight = ms.Parameter(ms.Tensor([1.0]), name="weight")
    optimizer = kind([weight], lr=1.0)
    return weight, optimizer, OneCycleLR(optimizer, 0.5, steps, **options)


@pytest.mark.parametrize("wrap", [lambda function: function, ms.jit], ids=["pynative", "jit"])
@pytest.mark.parametrize(("kind", "options", "expected"), CASES)
def test_it_trains_as_pytorchs_does_also_across_a_restart(kind, options, expected, wrap):
    found = []
    for count in (3, 4):
        weight, optimizer, scheduler = started(kind, **options)
        if found:
            scheduler.load_state_dict(ms.load_checkpoint("run.ckpt", optimizer))
        step = wrap(lambda optimizer=optimizer, weight=weight: optimizer((2 * weight,)))
        for _ in range(count):
            step()
            scheduler.step()
            found.append(weight.item())
        ms.save_checkpoint(optimizer, "run.ckpt", append_dict=scheduler.state_dict())
    np.testing.assert_allclose(found, expected, atol=3e-6)


@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW, optim.RMSprop, optim.NAdam, optim.Adamax])
def test_a_moving_momentum_keeps_a_step_compiled(kind):
    def run(wrap):
        weight, optimizer, scheduler = started(kind, 40)
        step = wrap(lambda: optimizer((2 * weight,)))
        for _ in range(40):
            step()
            scheduler.step()
        return step, weight.item()

    step, compiled = run(ms.jit)
    assert step.cache.trace_count <= 3 and compiled == pytest.approx(run(lambda function: function)[1], abs=1e-6)


def test_refusals():
    with pytest.raises(ValueError, match="cycle_momentum=False"):
        started(optim.Adagrad)
    with pytest.raises(ValueError, match="give total_steps"):
        started(steps=None)
    with pytest.raises(ValueError, match="total_steps is 7"):
        started()[2].step(8)
