"""Train a ResNet on CIFAR-10, with random crops and flips.

python examples/resnet_cifar10.py cifar-10-batches-bin    # the unpacked binary version of the data set
"""

import argparse
from pathlib import Path

import sporo as ms
from sporo import nn
from sporo.dataset import Cifar10Dataset, vision
from sporo.train import LossMonitor, Model, TimeMonitor

BATCH_SIZE = 128
PEAK_LEARNING_RATE = 0.1
MEAN, STD = [125.3, 123.0, 113.9], [63.0, 62.1, 66.7]


def conv_norm(inputs, outputs, kernel, stride=1):
    return nn.SequentialCell(
        nn.Conv2d(inputs, outputs, kernel, stride, weight_init="he_normal"), nn.BatchNorm2d(outputs)
    )


class Block(nn.Cell):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs  # the map halves where the channels double
        self.body = nn.SequentialCell(conv_norm(inputs, outputs, 3, stride), nn.ReLU(), conv_norm(outputs, outputs, 3))
        self.shortcut = nn.Identity() if stride == 1 else conv_norm(inputs, outputs, 1, stride)
        self.relu = nn.ReLU()

    def construct(self, x):
        return self.relu(self.body(x) + self.shortcut(x))


class ResNet20(nn.Cell):
    def __init__(self):
        super().__init__()
        widths = [16] * 3 + [32] * 3 + [64] * 3
        blocks = [Block(inputs, outputs) for inputs, outputs in zip([16, *widths], widths, strict=False)]
        self.features = nn.SequentialCell(conv_norm(3, 16, 3), nn.ReLU(), *blocks)
        self.head = nn.Dense(64, 10)

    def construct(self, images):
        return self.head(self.features(images).mean((2, 3)))


def load(folder, usage, samples):
    """Batches of normalised 3x32x32 images, with their labels. Training images are shifted and mirrored at random."""
    dataset = Cifar10Dataset(str(folder), usage=usage, num_samples=samples, shuffle=usage == "train")
    augment = [vision.RandomCrop(32, padding=4), vision.RandomHorizontalFlip()] if usage == "train" else []
    return dataset.map([*augment, vision.Normalize(MEAN, STD), vision.HWC2CHW()], "image").batch(BATCH_SIZE)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder with data_batch_1.bin and test_batch.bin")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--samples", type=int, help="use only this many images of each split")
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error("--epochs must be at least 1")
    if not args.data.is_dir():
        parser.error(f"{args.data} is not a folder")

    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_seed(0)
    train_data, test_data = load(args.data, "train", args.samples), load(args.data, "test", args.samples)

    # The learning rate climbs for a fifth of the run, and then falls to zero.
    steps_per_epoch = train_data.get_dataset_size()
    steps = args.epochs * steps_per_epoch
    learning_rates = [PEAK_LEARNING_RATE * min(5 * (n + 1) / steps, 1.25 * (1 - n / steps)) for n in range(steps)]

    network = ResNet20()
    optimizer = nn.Momentum(network.trainable_params(), learning_rates, 0.9, weight_decay=5e-4, use_nesterov=True)
    model = Model(network, nn.CrossEntropyLoss(), optimizer, metrics={"accuracy"})
    model.train(args.epochs, train_data, callbacks=[LossMonitor(steps_per_epoch), TimeMonitor()])

    print(f"Test accuracy: {model.eval(test_data)['accuracy']:.2%}")


if __name__ == "__main__":
    main()
