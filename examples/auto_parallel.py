"""Train a wide MLP that does not fit the memory of one process, and let sporo decide how to split it.

sporo launch --worker_num 2 examples/auto_parallel.py
python examples/auto_parallel.py --plan-for 64 --width 32768 --memory 4     # only print the plan
"""

import argparse

import numpy as np

import sporo as ms
from sporo import nn, parallel
from sporo.communication import get_rank, init

BATCH_SIZE, FEATURES, CLASSES = 64, 64, 10


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--width", type=int, default=2048)
    parser.add_argument("--memory", type=float, default=0.1, help="GB for each process")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--plan-for", type=int, metavar="DEVICES", help="print the plan for so many, and stop")
    args = parser.parse_args()

    ms.set_context(max_device_memory=f"{args.memory:f}GB")
    ms.set_seed(0)
    init()
    ms.set_auto_parallel_context(parallel_mode=ms.ParallelMode.AUTO_PARALLEL, full_batch=True)

    hidden = [nn.Dense(args.width, args.width, activation="relu") for _ in range(2)]
    network = nn.SequentialCell(nn.Dense(FEATURES, args.width), *hidden, nn.Dense(args.width, CLASSES))
    model = ms.Model(network, nn.CrossEntropyLoss(), nn.Adam(network.trainable_params(), 3e-4), metrics={"accuracy"})

    # With full_batch, every rank has the same batches: here, noisy copies of ten points.
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(size=(CLASSES, FEATURES)), rng.integers(CLASSES, size=(args.steps + 4, BATCH_SIZE))
    rows = centres[labels] + rng.normal(size=(*labels.shape, FEATURES))
    batches = list(zip(rows.astype(np.float32), labels.astype(np.int32), strict=True))

    if get_rank() == 0:
        try:
            print(parallel.plan(model, *batches[0], device_num=args.plan_for))
        except MemoryError as error:
            parser.error(str(error))
    if args.plan_for is None:
        model.train(1, batches[: args.steps], callbacks=[ms.LossMonitor(10)])
        ms.save_checkpoint(network, "wide.ckpt")  # whole tensors, which one process can load
        print(f"Test accuracy: {model.eval(batches[args.steps :])['accuracy']:.2%}")


if __name__ == "__main__":
    main()
