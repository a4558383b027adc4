"""Computes filter banks of two tones, and trains a small ECAPA-TDNN on them for three steps."""

import time

import numpy as np
from mindaudio.data.features import fbank
from mindaudio.models.ecapatdnn import EcapaTDNN

import mindspore as ms
from mindspore import nn, ops

rng = np.random.default_rng(0)
seconds = np.arange(4000) / 16000
waves = np.stack([np.sin(2 * np.pi * pitch * seconds) + rng.normal(0, 0.1, 4000) for pitch in (440, 880, 450, 900)])
features = fbank(waves.astype(np.float32), n_mels=16)
print("fbank", features.shape, features.mean())
assert features.shape == (4, 16, 21) and abs(features.mean() - 15.2738) < 1e-2

net = EcapaTDNN(16, lin_neurons=2, channels=(16, 16, 16, 16, 48), attention_channels=8, res2net_scale=2, se_channels=8)
for _, weight in net.parameters_and_names():
    if weight.ndim > 1:
        weight.set_data(ms.tensor(rng.normal(0, 0.1, weight.shape).astype(np.float32)))
    elif weight.name.endswith("bias"):
        weight.set_data(ops.zeros_like(weight))
net.set_train(True)
inputs, labels = ms.tensor(features.transpose(0, 2, 1).astype(np.float32)), ms.tensor([0, 1, 0, 1], ms.int32)
optimizer = nn.SGD(net.trainable_params(), 1e-3)
step = ms.value_and_grad(lambda: ops.cross_entropy(net(inputs).reshape(4, 2), labels), None, optimizer.parameters)
losses = []
for _ in range(3):
    start = time.process_time()
    loss, grads = step()
    optimizer(grads)
    losses.append(float(loss))
print("losses", losses, f"{time.process_time() - start:.3f} CPU s a step")
np.testing.assert_allclose(losses, [0.91231, 0.82588, 0.48683], rtol=1e-2)  # MindSpore 2.10's
