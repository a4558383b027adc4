"""Trains a small MobileNet for three compiled steps with MindCV's loss and its Adan, which branches on a tensor."""

import mindcv
import numpy as np

import mindspore as ms

rng = np.random.default_rng(0)
net = mindcv.create_model("mobilenet_v1_025", num_classes=3)
for _, weight in net.parameters_and_names():
    if weight.ndim > 1 or weight.name.endswith("bias"):
        weight.set_data(ms.tensor(rng.normal(0, 0.1, weight.shape).astype(np.float32)))
images, labels = ms.tensor(rng.random((4, 3, 64, 64), dtype=np.float32)), ms.tensor([0, 1, 2, 0], ms.int32)
loss_fn = mindcv.create_loss("CE", label_smoothing=0.1)
optimizer = mindcv.create_optimizer(net.trainable_params(), "adan", lr=1e-5)
net.set_train(True)
gradient = ms.value_and_grad(lambda x, y: loss_fn(net(x), y), None, optimizer.parameters)


@ms.jit
def step(x, y):
    loss, grads = gradient(x, y)
    optimizer(grads)
    return loss


losses = [float(step(images, labels)) for _ in range(3)]
print("losses", losses)
np.testing.assert_allclose(losses, [1.30612, 1.07519, 0.91747], rtol=2e-3)  # MindSpore 2.10's, without the jit
