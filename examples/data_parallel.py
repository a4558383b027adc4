"""Train a small CNN on handwritten digits, with each process reading its own share of them.

sporo launch --worker_num 2 examples/data_parallel.py
sporo launch --worker_num 2 examples/data_parallel.py --split-optimizer
"""

import argparse
from pathlib import Path

import sporo as ms
from sporo import nn
from sporo.communication import get_group_size, get_rank, init
from sporo.dataset import MnistDataset, transforms, vision

BATCH_SIZE = 64  # of all ranks together


def load(usage):
    folder = Path(__file__).parent / "data"
    dataset = MnistDataset(str(folder), usage, num_shards=get_group_size(), shard_id=get_rank())
    dataset = dataset.map([vision.Rescale(1 / 255, 0), vision.HWC2CHW()], "image")
    return dataset.map(transforms.TypeCast(ms.int32), "label").batch(max(BATCH_SIZE // get_group_size(), 1))


def block(inputs, outputs):
    return [nn.Conv2d(inputs, outputs, 3), nn.SyncBatchNorm(outputs), nn.ReLU(), nn.MaxPool2d(2, 2)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--split-optimizer", action="store_true", help="each rank holds a part of Adam's state")
    args = parser.parse_args()

    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_seed(0)
    init()
    ms.set_auto_parallel_context(
        parallel_mode=ms.ParallelMode.DATA_PARALLEL, gradients_mean=True, enable_parallel_optimizer=args.split_optimizer
    )

    network = nn.SequentialCell(*block(1, 8), *block(8, 16), nn.Flatten(), nn.Dense(16 * 7 * 7, 10))
    model = ms.Model(network, nn.CrossEntropyLoss(), nn.Adam(network.trainable_params(), 0.003), metrics={"accuracy"})
    train_data = load("train")
    steps = train_data.get_dataset_size()
    saver = ms.ModelCheckpoint("digits", "checkpoints", ms.CheckpointConfig(steps))  # rank 0 writes
    model.train(args.epochs, train_data, callbacks=[ms.LossMonitor(steps), saver])
    print(f"Test accuracy: {model.eval(load('test'))['accuracy']:.2%}")  # over every rank's shard


if __name__ == "__main__":
    main()
