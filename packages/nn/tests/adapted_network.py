"""A network that was changed after it was built, as the files in fixtures/checkpoints hold it."""

import sporo as ms
from sporo import Parameter, Tensor, nn, ops
from sporo.experimental import optim


class Adapted(nn.Cell):
    def __init__(self, base):
        super().__init__()
        self.base, self.extra = base, Parameter(ops.ones(1))
        self.register_buffer("scale", ops.rand(1))

    def construct(self, x):
        return self.base(x) * self.extra * self.scale


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.query = nn.Dense(2, 2)

    def construct(self, x):
        return self.out(self.query(x)) * self.gain


def adapted_step(blocks, seed):
    """The step of a network whose layers were swapped in. Only with one block did `nn.Adam` take their old names."""
    ms.set_seed(seed)
    net = nn.SequentialCell([Block() for _ in range(blocks)])
    for block in net:
        block.query = Adapted(block.query)
        block.gain = Parameter(ops.ones(1), "given")
        block.insert_child_to_cell("out", nn.Dense(2, 2))
    optimizer = (nn.Adam if blocks == 1 else optim.Adam)(net.trainable_params(), 0.1)
    return nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), optimizer)


def train(step):
    return [step(Tensor([[1.0, 2.0]]), Tensor([[3.0, -1.0]])).item() for _ in range(3)]


def accumulating(blocks, seed):
    """An accumulator, which renames what its optimizer holds, over half weights."""
    step = adapted_step(blocks, seed)
    weights = step.network.to(ms.float16).trainable_params()
    return ms.boost.GradientAccumulation(2, type(step.optimizer)(weights, 0.1))


def accumulate(cell):
    cell(None, tuple(ops.full_like(weight, place + 1) for place, weight in enumerate(cell.weights)))
