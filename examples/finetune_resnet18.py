"""Fine-tune a pretrained ResNet-18 on a folder that has one folder of images for each class.

python examples/finetune_resnet18.py photos --export tuned.onnx
"""

import argparse
import sys
from pathlib import Path

from pretrained import compare_with_original, model_folder, probe_image

import sporo as ms
from sporo import nn, ops
from sporo.dataset import ImageFolderDataset, vision
from sporo.train import LossMonitor, Model

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
NORM_NAMES = {"weight": "gamma", "bias": "beta", "running_mean": "moving_mean", "running_var": "moving_variance"}


def conv(inputs, outputs, kernel, stride):
    return nn.Conv2d(inputs, outputs, kernel, stride, pad_mode="pad", padding=kernel // 2)


class Block(nn.Cell):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs  # the map halves where the channels double
        self.conv1, self.bn1 = conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = conv(outputs, outputs, 3, 1), nn.BatchNorm2d(outputs)
        projection = [conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.SequentialCell(projection)

    def construct(self, x):
        return ops.relu(self.bn2(self.conv2(ops.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(nn.Cell):
    """Its cells have the names that timm and torchvision give them."""

    def __init__(self, classes):
        super().__init__()
        self.conv1, self.bn1, self.pool = conv(3, 64, 7, 2), nn.BatchNorm2d(64), nn.MaxPool2d(3, 2, "pad", 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.SequentialCell(Block(max(width // 2, 64), width), Block(width, width)) for width in (64, 128, 256, 512)
        )
        self.fc = nn.Dense(512, classes)

    def construct(self, images):
        x = self.pool(ops.relu(self.bn1(self.conv1(images))))
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def load_pretrained(folder):
    stored, weights = ms.load_checkpoint(folder / "model.safetensors"), {}
    for name, value in stored.items():
        layer, _, kind = name.rpartition(".")
        if kind != "num_batches_tracked":
            weights[f"{layer}.{NORM_NAMES.get(kind)}" if f"{layer}.running_mean" in stored else name] = value
    network = ResNet18(len(weights.get("fc.bias", [0])))
    if different := sorted(weights.keys() ^ network.parameters_dict().keys()):
        sys.exit(f"{folder} does not hold a ResNet-18 with timm's names: {different[0]} is missing or has no place")
    ms.load_param_into_net(network, weights)
    return network


def batches(images, size, batch_size, is_training):
    if is_training:
        crop = [vision.RandomResizedCrop(size, scale=(0.5, 1.0)), vision.RandomHorizontalFlip()]
    else:
        crop = [vision.Resize(round(size / 0.95), vision.Inter.BICUBIC), vision.CenterCrop(size)]
    images = images.shuffle(len(images)) if is_training else images
    steps = [vision.Decode(), *crop, vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    return images.map(steps, "image").batch(batch_size, drop_remainder=is_training and len(images) > batch_size)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path, help="the folder of classes; a fifth of the images is held out")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--size", type=int, default=224, help="the side of the crops, in pixels")
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--export", type=Path, help="write the result to this .onnx or .mindir file")
    args = parser.parse_args()
    if min(args.epochs, args.batch_size, args.size) < 1 or not args.learning_rate > 0:
        parser.error("--epochs, --batch-size, --size and --learning-rate must be above 0")
    if args.export and args.export.suffix not in (".onnx", ".mindir"):
        parser.error("--export must end in .onnx or .mindir")

    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_seed(0)
    try:
        images = ImageFolderDataset(args.images, shuffle=False)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    classes = list(images.get_class_indexing())
    if len(classes) < 2 or len(images) < 5:
        parser.error(f"{args.images} needs two or more folders of images, and five or more images")

    folder = model_folder(args.model, ["model.safetensors"])
    network = load_pretrained(folder)
    compare_with_original(folder, network(ms.Tensor(probe_image())).asnumpy())

    network.fc = nn.Dense(512, len(classes))
    train_images, test_images = images.split([0.8, 0.2])
    train_data = batches(train_images, args.size, args.batch_size, is_training=True)
    steps = args.epochs * len(train_data)
    rates = [args.learning_rate * (1 - step / steps) for step in range(steps)]
    model = Model(network, nn.CrossEntropyLoss(), nn.Adam(network.trainable_params(), rates), metrics={"accuracy"})
    model.train(args.epochs, train_data, callbacks=LossMonitor(len(train_data)))
    accuracy = model.eval(batches(test_images, args.size, args.batch_size, is_training=False))["accuracy"]

    if args.export:
        any_batch = ms.Tensor(shape=[None, 3, args.size, args.size], dtype=ms.float32)
        model.export(any_batch, args.export, args.export.suffix[1:].upper())
        print(f"Wrote {args.export}. Its logits are for {classes}.")
    print(f"Held-out accuracy: {accuracy:.2%}")


if __name__ == "__main__":
    main()
