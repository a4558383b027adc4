"""pip install --no-deps mindocr==0.5.0; pip install "numpy<2" ml-dtypes "opencv-python-headless<4.12" addict editdistance "huggingface_hub<1" imgaug lanms-neo lmdb pyclipper pycocotools pyyaml rapidfuzz requests "setuptools<80" scikit-image sentencepiece seqeval shapely tqdm

Trains a DBNet detector and a CRNN recogniser on one batch each, with MindOCR's own losses.
MindSpore 2.10 cannot import MindOCR, so the check is that the losses fall.
"""

import numpy as np
from mindocr import build_loss, build_model

import mindspore as ms
from mindspore import nn

ms.set_seed(0)
rng = np.random.default_rng(0)


def train(name, net, loss_fn, images, *targets):
    net.set_train(True)
    optimizer = nn.Adam(net.trainable_params(), 1e-3)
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
