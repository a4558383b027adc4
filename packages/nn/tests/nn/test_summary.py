"""The table of a network's layers. The expected counts are worked out by hand."""

import numpy as np
import pytest

import sporo as ms
from sporo import nn, ops


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 6, 3, group=2), nn.BatchNorm2d(6, use_batch_statistics=True)
        self.blocks = nn.CellList([nn.Dense(6, 6, has_bias=False), nn.Dense(6, 6, has_bias=False)])
        self.blocks[1].weight = self.blocks[0].weight
        self.count = ms.Parameter(ms.Tensor([0.0]), requires_grad=False)

    def construct(self, x):
        self.count[0] += 1
        x = self.norm(self.conv(x) + ops.rand(1)).mean((2, 3))
        return {"y": self.blocks[0](self.blocks[0](x)), "x": x[0]}


def test_the_rows_and_the_totals(graph_mode):
    net, x = Net(), ops.ones((2, 4, 5, 5))
    found = nn.summary(net, x)
    rows = {row.path: (row.output_shapes, row.parameters, row.flops, row.calls) for row in found.layers}
    assert rows["conv"] == ([(2, 6, 5, 5)], 6 * 2 * 9, 2 * (2 * 6 * 25) * (2 * 9), 1)
    assert rows["blocks.0"] == ([(2, 6)], 36, 2 * 2 * 12 * 6, 2)
    assert rows["blocks.1"] == ([], 36, 0, 0) and rows["blocks"] == ([], 36, 2 * 2 * 12 * 6, 0)
    assert (found.parameters, found.trainable_parameters) == (108 + 24 + 36 + 1, 108 + 12 + 36)
    assert found.flops > sum(rows[path][2] for path in ("conv", "norm", "blocks"))
    assert [row.path for row in nn.summary(net, x.asnumpy(), depth=1).layers] == ["", "conv", "norm", "blocks"]


def test_it_changes_nothing(graph_mode):
    net, x = Net().set_train(), ops.arange(200.0).reshape(2, 4, 5, 5)
    net.conv.set_train(False)
    before = {name: each.tolist() for name, each in net.parameters_and_names()}
    ms.set_seed(0)
    nn.summary(net, x)
    with pytest.raises(ValueError, match="conv"):
        nn.summary(net, x[:, :3])
    drawn = ops.rand(1).item()
    ms.set_seed(0)
    assert drawn == ops.rand(1).item()
    assert {name: each.tolist() for name, each in net.parameters_and_names()} == before
    assert net.training and not net.conv.training and net.conv._call_wrapper is None


def test_the_count_is_the_same_once_ops_and_methods_are_compiled():
    class Block(nn.Cell):
        def __init__(self):
            super().__init__()
            self.inner = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

        @ms.jit
        def construct(self, x):
            return ops.mish(self.inner(x))

    net, x = Block(), ops.ones((3, 7, 8))
    counts = {(nn.summary(net, x).flops, net(x).shape)[0] for _ in range(8)}
    products = 2 * 21 * (4 * 8 * 8 + 2 * 8 * 16) + 2 * 21 * 7 * 16
    assert len(counts) == 1 and products < min(counts) < 1.5 * products


def test_a_notebook_gets_names_as_text():
    net = nn.SequentialCell({"<b>&": type("<script>", (nn.ReLU,), {})()})
    page = nn.summary(net, np.ones(2, np.float32))._repr_html_()
    assert "&lt;b&gt;&amp;" in page and "&lt;script&gt;" in page and "<b>" not in page and "<script>" not in page


def test_a_shape_is_not_an_input():
    with pytest.raises(TypeError, match="not its shape"):
        nn.summary(nn.ReLU(), (1, 3))
