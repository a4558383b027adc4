"""Run under PyTorch: export a small model of each torchvision family, by both exporters, with its outputs."""

import argparse
from pathlib import Path

import numpy as np
import torch
import torchvision

MODELS = """
    alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet inception_v3 maxvit_t mnasnet0_5
    mobilenet_v2 mobilenet_v3_small regnet_y_400mf resnet18 resnext50_32x4d shufflenet_v2_x0_5 squeezenet1_1 swin_t
    swin_v2_t vgg11 vit_b_32 wide_resnet50_2
""".split()  # noqa: SIM905


def lively(name, images):
    """A random model whose logits depend on the image. As initialised, several give zeros, which anything matches."""
    options = {"init_weights": False, "aux_logits": False} if name in ("googlenet", "inception_v3") else {}
    model = torchvision.models.get_model(name, **options).eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = None
        elif isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(module.weight, a=1.0 if isinstance(module, torch.nn.Linear) else 0.0)
    model(images)  # gives the batch norms their statistics
    return model.eval()


def export(name, folder):
    torch.manual_seed(0)
    side = 299 if name == "inception_v3" else 224
    images = torch.randn(3, 3, side, side) * torch.rand(3, 3, 1, 1) + torch.randn(3, 3, 1, 1)
    with torch.no_grad():
        model = lively(name, images)
        logits = model(images)
    exporters = {
        "torchscript": {"dynamo": False, "dynamic_axes": {"images": {0: "batch"}}},
        "dynamo": {"dynamo": True, "dynamic_shapes": [{0: torch.export.Dim.DYNAMIC}], "verbose": False},
    }
    for exporter, options in exporters.items():
        path = folder / f"{name}.{exporter}.onnx"
        torch.onnx.export(model, (images[:2],), path, input_names=["images"], **options)
        np.savez(f"{path}.npz", input0=images, output0=logits)  # not the batch size of the example


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    for each in arguments.models:
        export(each, arguments.folder)
