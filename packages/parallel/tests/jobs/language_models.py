"""A decoder that is split by heads and vocabulary, or sharded as in FSDP, against one process."""

import math
from unittest import mock

import numpy as np
from decoder import Decoder
from job_kit import STEPS, adam, held, own_rows, raises, run_checks, same, same_training, trained

import mindspore as ms
from mindspore import nn, parallel
from mindspore.communication import get_group_size, get_rank
from mindspore.parallel._planning import planner, search

WORDS, WIDTH = 192, 128
SHARDED = {"enable_parallel_optimizer": True, "parallel_optimizer_config": {"optimizer_level": "level3"}}


def batches():
    ids, labels = np.random.default_rng(0).integers(0, WORDS, (2, STEPS, 4, 6))
    labels[:, 1, :2] = -100
    return list(zip(ids, labels, strict=True))


def model_of(is_packed, optimizer=adam):
    ms.set_seed(1)
    net = Decoder(WORDS, WIDTH, 1, is_packed)
    return ms.Model(net, optimizer=optimizer(net.trainable_params()))


def gentle_adam(weights):
    return nn.Adam(weights, 1e-3, eps=1e-4)


def same_as_alone(is_packed, optimizer=gentle_adam, **options):
    ms.reset_auto_parallel_context()
    expected = trained(model_of(is_packed, optimizer), batches())
    ms.set_auto_parallel_context(**options)
    model = model_of(is_packed, optimizer)
    same_training(trained(model, own_rows(batches())), expected)
    return model


def is_split_among_all(parameter):
    return math.prod(held(parameter)) * get_group_size() == parameter.size


def check_tensor_parallelism():
    n = get_group_size()
    for is_packed in (False, True):
        whole = parallel.plan(model_of(is_packed), *batches()[0], device_num=1).peak_bytes
        with mock.patch("sporo.parallel._planning.tracing.memory_of_a_rank", return_value=(1 / n + 0.07) * whole):
            net = same_as_alone(is_packed, parallel_mode="auto_parallel").network
        assert held(net.table.embedding_table) == held(net.head.weight) == (WORDS // n, WIDTH)
        assert all(is_split_among_all(each) for each in net.trainable_params() if each.ndim == 2)
    weight = net.blocks[0].qkv.parts[0].weight
    own = [np.split(section, n)[get_rank()] for section in np.split(weight.asnumpy(), [WIDTH, WIDTH * 3 // 2])]
    same(parallel.local_part(weight), np.concatenate(own), 0)
    ids, labels = own_rows(batches())[0]
    with raises(IndexError, rf"label {WORDS} is outside \[0, {WORDS}\)"):
        parallel.AutoParallel(net, "recursive_programming")(ms.Tensor(ids), ms.Tensor(0 * labels + WORDS))


def check_sharded_data_parallelism():
    for is_packed, optimizer in [(False, gentle_adam), (True, lambda weights: nn.SGD(weights, 0.05))]:
        model = same_as_alone(is_packed, optimizer, parallel_mode="semi_auto_parallel", **SHARDED)
        state = getattr(model.optimizer, "moment2", ())
        assert all(map(is_split_among_all, [*model.trainable_params(), *state]))
    ms.set_auto_parallel_context(parallel_mode="data_parallel")
    with raises(ValueError, 'set parallel_mode="semi_auto_parallel"'):
        model_of(False).train(1, own_rows(batches()))


def check_any_choice_of_placements_is_right():
    rng = np.random.default_rng(get_group_size())
    with (
        mock.patch.object(search, "cheapest_choices", lambda costs, _: [rng.integers(len(each)) for each in costs]),
        mock.patch(
            "sporo.parallel._planning.tracing.best_partition",
            lambda step: planner.Partition(step, search.Aim(True, 1.0)),
        ),
    ):
        for is_packed in (False, True, True, True):
            same_as_alone(is_packed, parallel_mode="auto_parallel")


run_checks(globals())
