"""Train LeNet-5 to read handwritten digits.

python examples/lenet.py                                                      # the 5,000 digits in examples/data
python examples/lenet.py --data /usr/share/datasets/fashion-mnist --epochs 3  # full MNIST or Fashion-MNIST
"""

import argparse
import shlex
import sys
import time
from pathlib import Path

import sporo as ms
from sporo import nn
from sporo.dataset import MnistDataset, transforms, vision
from sporo.train import Accuracy, LossMonitor, Model, SummaryCollector, TimeMonitor

BATCH_SIZE = 32
PEAK_LEARNING_RATE = 0.003


class LeNet5(nn.Cell):
    def __init__(self, classes=10):
        super().__init__()
        self.features = nn.SequentialCell(
            nn.Conv2d(1, 6, 5, pad_mode="same"),
            nn.ReLU(),
            nn.MaxPool2d(kernel_size=2, stride=2),
            nn.Conv2d(6, 16, 5, pad_mode="valid"),
            nn.ReLU(),
            nn.MaxPool2d(kernel_size=2, stride=2),
        )
        self.classifier = nn.SequentialCell(
            nn.Flatten(),
            nn.Dense(16 * 5 * 5, 120),
            nn.ReLU(),
            nn.Dense(120, 84),
            nn.ReLU(),
            nn.Dense(84, classes),
        )

    def construct(self, images):
        return self.classifier(self.features(images))


def load(folder, usage):
    """Batches of normalised 1x28x28 images, with their labels."""
    dataset = MnistDataset(str(folder), usage=usage, shuffle=usage == "train")
    prepare = [vision.Rescale(1 / 255, 0), vision.Normalize(mean=[0.2], std=[0.3]), vision.HWC2CHW()]
    dataset = dataset.map(prepare, input_columns="image")
    dataset = dataset.map(transforms.TypeCast(ms.int32), input_columns="label")
    return dataset.batch(BATCH_SIZE)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data", help="a folder of IDX files")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--mode", choices=["graph", "pynative"], default="graph")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--summary", type=Path, default="summary", help="the folder in which each run is recorded")
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error("--epochs must be at least 1")
    if not args.data.is_dir():
        parser.error(f"--data: {args.data} is not a folder")

    ms.set_context(mode=ms.GRAPH_MODE if args.mode == "graph" else ms.PYNATIVE_MODE)
    ms.set_seed(args.seed)
    train_data, test_data = load(args.data, "train"), load(args.data, "test")

    # The learning rate falls in a straight line, so the last steps settle.
    steps_per_epoch = train_data.get_dataset_size()
    steps = args.epochs * steps_per_epoch
    learning_rates = [PEAK_LEARNING_RATE * (1 - step / steps) for step in range(steps)]

    network = LeNet5()
    optimizer = nn.Adam(network.trainable_params(), learning_rates)
    model = Model(network, nn.CrossEntropyLoss(label_smoothing=0.1), optimizer, metrics={"accuracy": Accuracy()})
    collector = SummaryCollector(args.summary / time.strftime("lenet-%Y%m%d-%H%M%S"))
    model.train(args.epochs, train_data, callbacks=[LossMonitor(steps_per_epoch), TimeMonitor(), collector])
    accuracy = model.eval(test_data, callbacks=[collector])["accuracy"]

    command = [str(Path(sys.executable).with_name("insight")), "start", "--summary-base-dir", str(args.summary)]
    print(f"To see this run's curves, graph and weights: {shlex.join(command)}")
    print(f"Test accuracy: {accuracy:.2%}")


if __name__ == "__main__":
    main()
