"""A compiled training step of MindYOLO's YOLOv5n, beside the same network, loss and step written directly."""

import functools
import math

import numpy as np
from _rounds import race
from mindyolo.models import create_loss, create_model
from mindyolo.optim import create_optimizer
from mindyolo.utils.config import Config
from mindyolo.utils.train_step_factory import create_train_step_fn, get_gradreducer

import mindspore as ms
from mindspore import nn, ops

BATCH, SIZE, CLASSES, BOXES = 4, 320, 80, 16
STRIDES, BALANCE = [8, 16, 32], [4.0, 1.0, 0.4]
ANCHORS = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]
UP = [-1, 1, "Upsample", [None, 2, "nearest"]]
# For each layer: where its input comes from, its repeats, its kind and its arguments.
LAYERS = [
    [-1, 1, "ConvNormAct", [16, 6, 2, 2]], [-1, 1, "ConvNormAct", [32, 3, 2]], [-1, 1, "C3", [32]],
    [-1, 1, "ConvNormAct", [64, 3, 2]], [-1, 2, "C3", [64]], [-1, 1, "ConvNormAct", [128, 3, 2]], [-1, 3, "C3", [128]],
    [-1, 1, "ConvNormAct", [256, 3, 2]], [-1, 1, "C3", [256]], [-1, 1, "SPPF", [256, 5]],
    [-1, 1, "ConvNormAct", [128, 1, 1]], UP, [[-1, 6], 1, "Concat", [1]], [-1, 1, "C3", [128, False]],
    [-1, 1, "ConvNormAct", [64, 1, 1]], UP, [[-1, 4], 1, "Concat", [1]], [-1, 1, "C3", [64, False]],
    [-1, 1, "ConvNormAct", [64, 3, 2]], [[-1, 14], 1, "Concat", [1]], [-1, 1, "C3", [128, False]],
    [-1, 1, "ConvNormAct", [128, 3, 2]], [[-1, 10], 1, "Concat", [1]], [-1, 1, "C3", [256, False]],
    [[17, 20, 23], 1, "YOLOv5Head", ["nc", "anchors", "stride"]],
]  # fmt: skip


def conv(inputs, outputs, kernel=1, stride=1):
    layer = nn.Conv2d(inputs, outputs, kernel, stride, "pad", (kernel - 1) // 2)
    return nn.SequentialCell(layer, nn.BatchNorm2d(outputs, 1e-3, 0.97), nn.SiLU())


class Stage(nn.Cell):
    def __init__(self, inputs, outputs, depth=1, adds=False):
        super().__init__()
        half, self.adds = outputs // 2, adds
        self.deep, self.shallow, self.mix = conv(inputs, half), conv(inputs, half), conv(outputs, outputs)
        self.blocks = nn.CellList([nn.SequentialCell(conv(half, half), conv(half, half, 3)) for _ in range(depth)])

    def construct(self, x):
        y = self.deep(x)
        for block in self.blocks:
            y = y + block(y) if self.adds else block(y)
        return self.mix(ops.cat((y, self.shallow(x)), 1))


class Yolo(nn.Cell):
    def __init__(self):
        super().__init__()
        self.stem = conv(3, 16, 6, 2)
        sizes = zip((32, 64, 128, 256), (1, 2, 3, 1), strict=True)
        self.down = nn.CellList([nn.SequentialCell(conv(n // 2, n, 3, 2), Stage(n, n, d, True)) for n, d in sizes])
        self.narrow, self.widen, self.pool = conv(256, 128), conv(512, 256), nn.MaxPool2d(5, 1, "same")
        self.top, self.up_middle = conv(256, 128), Stage(256, 128)
        self.middle, self.up_low = conv(128, 64), Stage(128, 64)
        self.from_low, self.down_middle = conv(64, 64, 3, 2), Stage(128, 128)
        self.from_middle, self.down_top = conv(128, 128, 3, 2), Stage(256, 256)
        self.heads = nn.CellList([nn.Conv2d(n, 3 * (5 + CLASSES), 1, has_bias=True) for n in (64, 128, 256)])

    def construct(self, x):
        def joined(small, large):
            return ops.cat((ops.interpolate(small, large.shape[2:]), large), 1)

        levels = [self.stem(x)]
        for stage in self.down:
            levels.append(stage(levels[-1]))
        pooled = [self.narrow(levels[4])]
        for _ in range(3):
            pooled.append(self.pool(pooled[-1]))
        top = self.top(self.widen(ops.cat(pooled, 1)))
        middle = self.middle(self.up_middle(joined(top, levels[3])))
        outputs = [self.up_low(joined(middle, levels[2]))]
        outputs.append(self.down_middle(ops.cat((self.from_low(outputs[0]), middle), 1)))
        outputs.append(self.down_top(ops.cat((self.from_middle(outputs[1]), top), 1)))
        maps = [head(each) for head, each in zip(self.heads, outputs, strict=True)]
        return [each.reshape(BATCH, 3, -1, *each.shape[2:]).transpose(0, 1, 3, 4, 2) for each in maps]


def complete_iou(centre, size, true_centre, true_size):
    low, high, true_low, true_high = (
        centre - size / 2,
        centre + size / 2,
        true_centre - true_size / 2,
        true_centre + true_size / 2,
    )
    common = (ops.minimum(high, true_high) - ops.maximum(low, true_low)).clamp(min=0).prod(-1)
    iou = common / (size.prod(-1) + true_size.prod(-1) - common + 1e-7)
    diagonal = (ops.maximum(high, true_high) - ops.minimum(low, true_low)).square().sum(-1) + 1e-7
    turn = (true_size[..., 0] / true_size[..., 1]).atan() - (size[..., 0] / (size[..., 1] + 1e-7)).atan()
    skew = 4 / math.pi**2 * turn.square()
    return iou - (centre - true_centre).square().sum(-1) / diagonal - skew * ops.stop_gradient(skew / (skew - iou + 1))


def direct_loss(maps, boxes):
    """Each box counts for its own cell and the two nearest, and for each anchor of about its size."""
    rows, total = boxes.reshape(-1, 6), 0.0
    image, label, anchor = rows[:, 0].long(), ops.one_hot(rows[:, 1].long(), CLASSES).float(), ops.arange(3)[:, None]
    for found, stride, anchors, balance in zip(maps, STRIDES, ANCHORS, BALANCE, strict=True):
        cells, anchors = SIZE // stride, ms.tensor(anchors, ms.float32).reshape(3, 1, 2) / stride
        centre, size = rows[:, 2:4] * cells, rows[:, 4:] * cells
        shifts = ms.tensor([[[[0.0, 0.0]]], [[[1.0, 0.0]]], [[[0.0, 1.0]]]]) * ops.where(centre % 1 < 0.5, -1.0, 1.0)
        cell = (centre + shifts).floor()
        counts = (ops.maximum(size / anchors, anchors / size).amax(-1) < 4) & ((cell >= 0) & (cell < cells)).all(-1)
        place = tuple(each * counts for each in (image, anchor, cell[..., 1].long(), cell[..., 0].long()))
        picked, number = found[place], counts.sum()
        box = picked[..., :4].sigmoid() * 2
        iou = complete_iou(box[..., :2] - 0.5, box[..., 2:].square() * anchors, centre - cell, size)
        presence = ops.zeros(found.shape[:4])
        presence[place] = ops.stop_gradient(iou).clamp(min=0) * counts
        errors = ops.binary_cross_entropy_with_logits(
            picked[..., 5:], label.expand_as(picked[..., 5:]), reduction="none"
        )
        total += ((0.05 * (1 - iou) + 0.5 * errors.mean(-1)) * counts).sum() / number
        total += balance * ops.binary_cross_entropy_with_logits(found[..., 4], presence)
    return total * BATCH


ms.set_seed(0)
grid = {"nc": CLASSES, "anchors": ANCHORS, "stride": STRIDES}
config = Config(grid | {"depth_multiple": 1.0, "width_multiple": 1.0, "backbone": LAYERS[:10], "head": LAYERS[10:]})
net, plain = create_model("yolov5", config, num_classes=CLASSES).set_train(), Yolo().set_train()
for ours, theirs in zip(plain.trainable_params(), net.trainable_params(), strict=True):
    ours.set_data(theirs)
gains = {"box": 0.05, "obj": 1.0, "cls": 0.5, "cls_pw": 1.0, "obj_pw": 1.0}
loss_fn = create_loss("YOLOv5Loss", anchor_t=4.0, label_smoothing=0.0, fl_gamma=0.0, **gains, **grid)
parts = create_optimizer(net.trainable_params(), "momentum", 1e-3), 1.0, ms.amp.StaticLossScaler(1.0)
library_step = create_train_step_fn("detect", net, loss_fn, *parts, get_gradreducer(False, None), ms_jit=True)
optimizer = nn.Momentum(plain.trainable_params(), 1e-3, 0.9)
gradient = ms.value_and_grad(lambda x, boxes: direct_loss(plain(x), boxes), None, optimizer.parameters)


@ms.jit
def direct_step(x, boxes):
    loss, grads = gradient(x, boxes)
    optimizer(grads)
    return loss


random = np.random.default_rng(0)
images, boxes = (
    ms.tensor(random.random((BATCH, 3, SIZE, SIZE), np.float32)),
    random.uniform(0.1, 0.8, (BATCH, BOXES, 6)),
)
boxes[..., 0], boxes[..., 1] = np.arange(BATCH)[:, None], random.integers(CLASSES, size=(BATCH, BOXES))
boxes = ms.tensor(boxes * [1, 1, 1, 1, 0.5, 0.5], ms.float32)
sides = [functools.partial(step, images, boxes) for step in (library_step, direct_step)]
for _ in range(4):
    np.testing.assert_allclose(sides[0]()[0].item(), sides[1]().item(), rtol=1e-3)
race(f"a step on {BATCH} images of {SIZE} x {SIZE}", *sides)
