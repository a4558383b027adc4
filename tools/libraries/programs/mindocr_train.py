"""Trains a DBNet detector and a CRNN recogniser with MindOCR's own losses, and ABINet's attention, on one batch each.

MindSpore 2.10 cannot import MindOCR, so the check is that the losses fall.
"""

import numpy as np
from mindocr import build_loss, build_model
from mindocr.models.utils.abinet_layers import TransformerDecoder, TransformerEncoder

import mindspore as ms
from mindspore import nn

ms.set_seed(0)
rng = np.random.default_rng(0)


def train(name, net, loss_fn, images, *targets, rate=1e-3):
    net.set_train(True)
    optimizer = nn.Adam(net.trainable_params(), rate)
    step = ms.value_and_grad(lambda: loss_fn(net(images), *targets), None, optimizer.parameters)
    losses = []
    for _ in range(25):
        loss, grads = step()
        optimizer(grads)
        losses.append(float(loss))
    print(name, losses[0], losses[-1])
    assert losses[-1] < 0.9 * losses[0]


text = np.zeros((2, 1, 64, 64), np.float32)
text[..., 20:36, 8:56] = 1
images = ms.tensor(text + rng.normal(0, 0.1, (2, 3, 64, 64)).astype(np.float32))
detector = {
    "backbone": {"name": "det_resnet18", "pretrained": False},
    "neck": {"name": "DBFPN", "out_channels": 32},
    "head": {"name": "DBHead", "k": 50, "adaptive": True},
}
everywhere, thresholds = ms.ops.ones((2, 64, 64)), ms.tensor(0.3 + 0.4 * text[:, 0])
train("DBNet", build_model(detector), build_loss("DBLoss"), images, ms.tensor(text), everywhere, thresholds, everywhere)

recogniser = {
    "backbone": {"name": "rec_vgg7", "pretrained": False},
    "neck": {"name": "RNNEncoder", "hidden_size": 16},
    "head": {"name": "CTCHead", "out_channels": 5},
}
loss_fn = build_loss("CTCLoss", pred_seq_len=15, max_label_len=4, batch_size=2)
images, labels = (
    ms.tensor(rng.random((2, 3, 32, 64), dtype=np.float32)),
    ms.tensor([[0, 1, 1, 4], [2, 3, 4, 4]], ms.int32),
)
train("CRNN", build_model(recogniser), loss_fn, images, labels)


class Reader(nn.Cell):
    """ABINet's own stacks of attention. The whole model stops at a mistake in its PositionalEncoding."""

    def __init__(self):
        super().__init__()
        sizes = {"batch_size": 2, "num_layers": 2, "hidden_size": 16, "num_heads": 2, "ffn_hidden_size": 32}
        self.encoder = TransformerEncoder(seq_length=6, hidden_act="relu", **sizes)
        self.decoder = TransformerDecoder(src_seq_length=6, tgt_seq_length=6, hidden_act="relu", **sizes)

    def construct(self, x):
        mask = ms.ops.ones((2, 6, 6))
        return self.decoder(x, mask, self.encoder(x, mask), mask)


features = ms.tensor(rng.normal(size=(2, 6, 16)), ms.float32)
train("ABINet's attention", Reader(), nn.MSELoss(), features, features.flip([2]), rate=1e-2)
