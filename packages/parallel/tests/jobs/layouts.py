"""`Layout`, `ms.shard` and `reshard` split what they say, and leave the numbers as in one process."""

import functools

from job_kit import adam, alone, batches_for, held, model_of, own_rows, raises, run_checks, same_training, trained

import mindspore as ms
from mindspore import nn, ops
from mindspore.communication import get_group_size

BATCHES = batches_for("mlp", 3)


class Net(nn.Cell):
    """Each weight is split through another call."""

    def __init__(self, ranks):
        super().__init__()
        grid = ms.Layout((ranks // 2, 2), ("dp", "mp"), list(range(ranks)))
        rows, columns, everyone = grid("dp", "None"), grid("None", "mp"), grid(("dp", "mp"), "None")
        self.planned = ms.shard(nn.Dense(12, 16), (rows,), (grid("dp", "mp"),), {"weight": everyone})
        self.by_operator, self.by_function, self.by_reshard, self.by_class = (
            nn.Dense(16, size, has_bias=False) for size in (16, 16, 16, 4)
        )
        self.operator = ops.MatMul(transpose_b=True).shard((rows, grid("mp", "None")))
        self.function = ms.parallel.shard(lambda x, weight: ops.tanh(x @ weight.T), (grid("dp", "mp"), columns))
        self.reshard, self.columns = ops.Reshard((columns,), (columns,), ((1, 2),)), columns

    def construct(self, x):
        x = self.function(self.operator(self.planned(x), self.by_operator.weight), self.by_function.weight)
        x = ops.tanh(x @ ms.reshard(self.by_reshard.weight, self.columns).T)
        return x @ self.reshard(self.by_class.weight).T


def check_layouts():
    build = functools.partial(Net, get_group_size())
    expected = alone(build, adam, batches=BATCHES)
    ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel")
    model = model_of(build, adam)
    same_training(trained(model, own_rows(BATCHES)), expected)
    shapes = [held(each) for each in model.predict_network.trainable_params() if each.ndim == 2]
    assert shapes == [(16 // get_group_size(), 12), (8, 16), (16, 8), (16, 8), (4, 8)], shapes


def check_a_layout_for_other_ranks_is_refused():
    ms.set_auto_parallel_context(parallel_mode="semi_auto_parallel")
    one = ms.Layout((1,), ("dp",), [0])("dp", "None")
    with raises(ValueError, f"is for 1 ranks, but {get_group_size()} share the work"):
        trained(model_of(lambda: nn.Dense(12, 4).shard((one,))), own_rows(BATCHES))


run_checks(globals())
