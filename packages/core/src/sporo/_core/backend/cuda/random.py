"""Plans for random numbers. The state is a tensor on the device, so a replayed graph draws new ones."""

from __future__ import annotations

from math import prod

from sporo._core.backend.cuda.kernel import Function, Kernel, plans_on_gpu
from sporo._core.primitives.random import RandomMask, RandomUniform
from sporo._core.tensor.spec import Shape, Spec


def _drawing(name: str, shape: Shape, *options: float) -> Kernel:
    function, count = Function.of_files(name, "random.cu"), prod(shape)
    return Kernel(lambda site, *given: function.on_threads(-(-count // 4), count, *options, *given))


@plans_on_gpu(RandomUniform)
def plan_random_uniform(random: RandomUniform, state: Spec) -> Kernel:
    return _drawing("uniform", random.shape)


@plans_on_gpu(RandomMask)
def plan_random_mask(random: RandomMask, state: Spec) -> Kernel:
    return _drawing("mask", random.shape, float(random.chance))
