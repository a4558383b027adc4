"""Trains a small UNet to take the noise from one picture, and samples from it with DDIM."""

import numpy as np
from mindone.diffusers import DDIMScheduler, UNet2DModel

import mindspore as ms
from mindspore import nn, ops

ms.set_seed(0)
blocks = {"down_block_types": ("DownBlock2D", "AttnDownBlock2D"), "up_block_types": ("AttnUpBlock2D", "UpBlock2D")}
net = UNet2DModel(8, 1, 1, block_out_channels=(16, 16), layers_per_block=1, norm_num_groups=4, **blocks)
scheduler = DDIMScheduler(num_train_timesteps=1000, prediction_type="sample")
picture = np.full((8, 1, 8, 8), -0.8, np.float32)
picture[..., 2:6, 2:6] = 0.8
clean = ms.tensor(picture)


def loss_of(noise, times):
    return ops.mse_loss(net(scheduler.add_noise(clean, noise, times), times)[0], clean)


optimizer = nn.Adam(net.trainable_params(), 3e-3)
step = ms.value_and_grad(loss_of, None, optimizer.parameters)
losses = []
for _ in range(150):
    loss, grads = step(ops.randn(clean.shape), ops.randint(0, 1000, (8,)))
    optimizer(grads)
    losses.append(float(loss))

sample = ops.randn(clean.shape)
scheduler.set_timesteps(10)
for time in scheduler.timesteps:
    sample = scheduler.step(net(sample, time)[0], time, sample)[0]
error = float(ops.mse_loss(sample, clean))
print("losses", losses[0], losses[-1], "error of the samples", error)
assert error < 0.1  # a picture of its mean has 0.48
