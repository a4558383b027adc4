"""Run under PyTorch: export a model of each torchvision family, and some text models, by both exporters."""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torchvision
import transformers

MODELS = """
    alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet inception_v3 maxvit_t mnasnet0_5
    mobilenet_v2 mobilenet_v3_small regnet_y_400mf resnet18 resnext50_32x4d shufflenet_v2_x0_5 squeezenet1_1 swin_t
    swin_v2_t vgg11 vit_b_32 wide_resnet50_2
""".split()  # noqa: SIM905
TEXT_MODELS = ["encoder_layer", "lstm", "bert", "distilbert", "gpt2", "llama", "t5"]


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


class Hidden(torch.nn.Module):
    """A model of transformers, from ids and their mask to its first output."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask, use_cache=False)[0]


class Layers(torch.nn.Module):
    def __init__(self, is_recurrent):
        super().__init__()
        self.words, self.lstm = (
            torch.nn.Embedding(100, 32),
            torch.nn.LSTM(32, 8, 2, batch_first=True, bidirectional=True),
        )
        self.layer = None if is_recurrent else torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)

    def forward(self, ids, mask):
        x = self.words(ids) * mask[..., None]
        return self.lstm(x)[0] if self.layer is None else self.layer(x, src_key_padding_mask=mask == 0)


def text_model(name):
    if name in ("encoder_layer", "lstm"):
        return Layers(name == "lstm")
    sizes = {"vocab_size": 100, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(name, **sizes, intermediate_size=64, num_key_value_heads=2)
    return Hidden(transformers.T5EncoderModel(config) if name == "t5" else transformers.AutoModel.from_config(config))


def export(name, folder):
    """The example has other sizes than the inputs that are saved."""
    torch.manual_seed(0)
    if name in TEXT_MODELS:
        mask = (torch.arange(11) < torch.tensor([[11], [4], [7]])).long()
        model, inputs = text_model(name).eval(), {"ids": torch.randint(100, (3, 11)), "mask": mask}
        example, axes = tuple([each[:2, :6].clone() for each in inputs.values()]), {0: "batch", 1: "length"}
    else:
        side = 299 if name == "inception_v3" else 224
        inputs = {"images": torch.randn(3, 3, side, side) * torch.rand(3, 3, 1, 1) + torch.randn(3, 3, 1, 1)}
        model, example, axes = lively(name, inputs["images"]), (inputs["images"][:2],), {0: "batch"}
    arrays = {f"input{position}": each for position, each in enumerate(inputs.values())}
    arrays["output0"] = model(*inputs.values()).detach()
    new = {
        "dynamo": True,
        "dynamic_shapes": [dict.fromkeys(axes, torch.export.Dim.DYNAMIC)] * len(inputs),
        "verbose": False,
    }
    exporters = {"torchscript": {"dynamo": False, "dynamic_axes": dict.fromkeys(inputs, axes)}, "dynamo": new}
    if name in TEXT_MODELS:
        exporters["dynamo23"] = new | {"opset_version": 23}
    for exporter, options in exporters.items():
        path = folder / f"{name}.{exporter}.onnx"
        try:
            torch.onnx.export(model, example, path, input_names=list(inputs), **options)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            onnxruntime.InferenceSession(path, options).run(None, {key: x.numpy() for key, x in inputs.items()})
        except Exception as error:
            print(f"PyTorch writes no {path.name} that onnxruntime can run: {type(error).__name__}", flush=True)
        else:
            np.savez(f"{path}.npz", **arrays)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS + TEXT_MODELS)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    for each in arguments.models:
        export(each, arguments.folder)
