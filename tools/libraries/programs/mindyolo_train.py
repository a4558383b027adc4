"""Builds a small YOLOv5, trains it for three steps with MindYOLO's own loss, optimizer and step, and predicts."""

import time

import numpy as np
from mindyolo.models import create_loss, create_model
from mindyolo.optim import create_optimizer
from mindyolo.utils.config import Config
from mindyolo.utils.train_step_factory import create_train_step_fn, get_gradreducer

import mindspore as ms
from mindspore.amp import StaticLossScaler

down = [[-1, 1, "ConvNormAct", [width, 3, 2]] for width in (8, 16, 16, 32, 32)]
backbone = [*down[:3], [-1, 1, "C3", [16]], down[3], down[4], [-1, 1, "SPPF", [32, 5]]]
head = [
    [-1, 1, "Upsample", [None, 2, "nearest"]],
    [[-1, 4], 1, "Concat", [1]],
    [-1, 1, "C3", [32, False]],
    [[3, 9, 6], 1, "YOLOv5Head", ["nc", "anchors", "stride"]],
]
anchors = [[10, 12, 16, 28], [28, 24, 30, 44], [48, 40, 60, 60]]
grid = dict(nc=3, anchors=anchors, stride=[8, 16, 32])
shape = dict(grid, depth_multiple=1.0, width_multiple=1.0)
net = create_model("yolov5", Config(dict(shape, backbone=backbone, head=head)), num_classes=3)
rng = np.random.default_rng(0)
for _, weight in net.parameters_and_names():
    if weight.ndim == 4 or weight.name.endswith("bias"):
        weight.set_data(ms.tensor(rng.normal(0, 0.1, weight.shape).astype(np.float32)))

images = ms.tensor(rng.random((2, 3, 64, 64), dtype=np.float32))
boxes = [[[0, 1, 0.5, 0.5, 0.6, 0.4], [0, -1, 0, 0, 0, 0]], [[1, 2, 0.3, 0.3, 0.4, 0.5], [1, 0, 0.7, 0.7, 0.5, 0.5]]]
boxes = ms.tensor(boxes, ms.float32)
gains = dict(box=0.05, obj=1.0, cls=0.5, cls_pw=1.0, obj_pw=1.0)
loss_fn = create_loss("YOLOv5Loss", anchor_t=4.0, label_smoothing=0.0, fl_gamma=0.0, **gains, **grid)
optimizer = create_optimizer(net.trainable_params(), "momentum", lr=1e-2, momentum=0.9)
reducer = get_gradreducer(False, None)
step = create_train_step_fn("detect", net, loss_fn, optimizer, 1.0, StaticLossScaler(1.0), reducer, ms_jit=True)
net.set_train(True)
losses = []
for _ in range(3):
    start = time.process_time()
    losses.append(float(step(images, boxes)[0]))
print("losses", losses, f"{time.process_time() - start:.2f} CPU s a step")
np.testing.assert_allclose(losses, [10.42203, 10.24609, 9.92224], rtol=1e-3)  # MindSpore 2.10's

net.set_train(False)
predictions = net(images)[0].asnumpy()
print("predictions", predictions.shape, predictions.mean())
assert predictions.shape == (2, 168, 8) and abs(predictions.mean() - 13.946) < 1e-2
