"""Networks that run under MindSpore and under sporo, and a script that exports them or runs the other's files.

python mindir.py export FOLDER    writes NAME.mindir, and NAME.mindir.npz with inputs and outputs
python mindir.py run FOLDER       compares each such file's outputs with those
"""

import sys
from pathlib import Path

import numpy as np

import mindspore as ms
from mindspore import Tensor, nn, ops


def lenet():
    features = [nn.Conv2d(1, 6, 5, pad_mode="valid"), nn.ReLU(), nn.MaxPool2d(2, 2)]
    features += [nn.Conv2d(6, 16, 5, pad_mode="valid"), nn.ReLU(), nn.MaxPool2d(2, 2), nn.Flatten()]
    return nn.SequentialCell(*features, nn.Dense(400, 120), nn.ReLU(), nn.Dense(120, 84), nn.ReLU(), nn.Dense(84, 10))


def conv_norm(inputs, outputs, kernel, stride):
    return nn.SequentialCell(nn.Conv2d(inputs, outputs, kernel, stride, "pad", kernel // 2), nn.BatchNorm2d(outputs))


class Residual(nn.Cell):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first, self.second = conv_norm(inputs, outputs, 3, outputs // inputs), conv_norm(outputs, outputs, 3, 1)
        self.shortcut = nn.Identity() if inputs == outputs else conv_norm(inputs, outputs, 1, 2)

    def construct(self, x):
        return ops.relu(self.second(ops.relu(self.first(x))) + self.shortcut(x))


def resnet18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, "pad", 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dense(512, 1000)]
    return nn.SequentialCell(*stem, *map(Residual, widths, widths[1:]), *head)


class Encoder(nn.Cell):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(100, 32), nn.Embedding(64, 32)
        layer = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2)

    def construct(self, ids):
        x = self.words(ids) + self.places(ops.arange(ids.shape[1]))
        return self.layers(x, src_key_padding_mask=ids == 0)


class Gate(nn.Cell):
    def __init__(self):
        super().__init__()
        self.fc = nn.Dense(3, 3)

    def construct(self, x):
        if x.sum() > 0:
            return self.fc(x)
        return x * 2


def export(folder):
    rng = np.random.default_rng(0)
    ids = rng.integers(1, 100, (3, 11)) * (np.arange(11) < [[11], [4], [7]])
    cases = {
        "lenet": (lenet(), rng.normal(size=(3, 1, 32, 32)), 1),
        "resnet18": (resnet18(), rng.normal(size=(2, 3, 224, 224)), 1),
        "encoder": (Encoder(), ids, 2),
        "gate": (Gate(), rng.uniform(size=(2, 3)), 1),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, (net, array, dynamic_axes) in cases.items():
        for weight in net.get_parameters():
            is_scale = weight.name.endswith(("gamma", "variance"))
            spread = (1 / np.prod(weight.shape[1:])) ** 0.5 if weight.ndim > 1 else 0.1
            weight.set_data(Tensor(rng.normal(is_scale, spread, weight.shape), ms.float32))
        x = Tensor(array, ms.float32 if array.dtype.kind == "f" else ms.int64)
        any_size = Tensor(shape=[None] * dynamic_axes + list(x.shape[dynamic_axes:]), dtype=x.dtype)
        output = net(x).asnumpy()
        for stem, example in ((name, x), (f"{name}_dynamic", any_size)):
            ms.export(net, example, file_name=str(folder / stem), file_format="MINDIR")
            np.savez(folder / f"{stem}.mindir.npz", input0=x.asnumpy(), output0=output)


def run(folder):
    differences = []
    for path in sorted(folder.glob("*.mindir")):
        saved = np.load(f"{path}.npz")
        output = nn.GraphCell(ms.load(str(path)))(Tensor(saved["input0"])).asnumpy()
        differences.append(
            np.abs(output - saved["output0"]).max() if output.shape == saved["output0"].shape else np.inf
        )
        print(f"{path.name:24} differs by {differences[-1]:.1e}; values spread by {output.std():.1e}", flush=True)
    return 0 if differences and np.max(differences) < 1e-3 else 1


if __name__ == "__main__":
    ms.set_context(mode=ms.GRAPH_MODE)
    sys.exit({"export": export, "run": run}[sys.argv[1]](Path(sys.argv[2])))
