"""Compares MindCV's optimizers, losses, schedulers and trainer with MindSpore, on an image folder. A recipe with random
transforms must only train. With `--record`, in a Python that has the real MindSpore, it writes the expected losses.
"""

import argparse
import json
import sys
import traceback
from pathlib import Path

import mindcv
import numpy as np
from mindcv.utils import StateMonitor, create_trainer, get_metrics
from PIL import Image

import mindspore as ms
from mindspore import nn

EXPECTED = Path(__file__).parents[1] / "expected" / "mindcv_recipes.json"
CLASSES, BATCH, EPOCHS = 3, 6, 3
OPTIMIZERS = ("sgd", "momentum", "nesterov", "adam", "adamw", "lion", "nadam", "adan", "rmsprop", "adagrad", "lamb")
SCHEDULERS = ("cosine_decay", "one_cycle", "cyclic", "exponential_decay", "polynomial_decay", "step_decay")
POLICIES = ("randaug-m7-mstd0.5", "autoaug", "3a", "trivialaugwide", "augmix")
# Each recipe changes the arguments of some of MindCV's factories.
RECIPES = {
    **{name: {"optimizer": {"opt": name}} for name in OPTIMIZERS},
    **{name: {"scheduler": {"scheduler": name, "warmup_epochs": int("decay" in name)}} for name in SCHEDULERS},
    "decay filter": {"optimizer": {"opt": "adamw", "weight_decay": 0.1, "weight_decay_filter": "norm_and_bias"}},
    "smoothing": {"loss": {"label_smoothing": 0.1}},
    "bce": {"loss": {"name": "BCE", "label_smoothing": 0.1}},
    "asymmetric": {"loss": {"name": "asl_single_label"}},
    "ema": {"trainer": {"ema": True, "ema_decay": 0.9}},
    "clipping": {"trainer": {"clip_grad": True, "clip_value": 0.1}},
    "accumulation": {"trainer": {"gradient_accumulation_steps": 2}},
    "loss scale": {"trainer": {"loss_scale": 128.0, "clip_grad": True}},
    "dynamic scale": {"trainer": {"loss_scale_type": "dynamic", "drop_overflow_update": True, "loss_scale": 64.0}},
    "O2": {"trainer": {"amp_level": "O2"}},
    "O1 with ema": {"trainer": {"amp_level": "O1", "ema": True}},
    "O2 with ema": {"trainer": {"amp_level": "O2", "ema": True}},
    **{name: {"transforms": {"auto_augment": name}} for name in POLICIES},
    "jitter, erasing": {"transforms": {"color_jitter": 0.2, "re_prob": 0.5, "vflip": 0.5, "interpolation": "bicubic"}},
    "mixup": {"transforms": {}, "loader": {"mixup": 0.2, "cutmix": 1.0, "cutmix_prob": 0.5}},
}  # fmt: skip


def make_images(folder):
    random = np.random.RandomState(0)
    for label in range(CLASSES):
        (folder / f"train/class{label}").mkdir(parents=True, exist_ok=True)
        for number in range(BATCH):
            pixels = random.randint(0, 100, (20, 24, 3)) + 150 * np.eye(3)[label]
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"train/class{label}/{number}.png")


class Losses(ms.Callback):
    def __init__(self):
        self.values = []

    def on_train_step_end(self, run_context):
        outputs = run_context.original_args().net_outputs
        self.values.append(float((outputs[0] if isinstance(outputs, tuple | list) else outputs).asnumpy()))


def trained(recipe, folder):
    ms.set_seed(1)
    layers = [nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), mindcv.models.layers.GlobalAvgPooling()]
    network, random = nn.SequentialCell([*layers, nn.Dense(8, CLASSES)]), np.random.RandomState(2)
    for weight in network.trainable_params():
        weight.set_data(ms.Tensor(random.uniform(-0.5, 0.5, weight.shape).astype(np.float32)))

    def loader(is_training, transforms, options):
        data = mindcv.create_dataset(root=str(folder), shuffle=False, num_parallel_workers=1)
        transform = mindcv.create_transforms("imagenet", 16, is_training, **transforms)
        return mindcv.create_loader(
            data, BATCH, True, is_training, num_classes=CLASSES, transform=transform, num_parallel_workers=1, **options
        )

    data = loader("transforms" in recipe, recipe.get("transforms", {}), recipe.get("loader", {}))
    schedule = {"lr": 0.02, "num_epochs": EPOCHS, "warmup_epochs": 0, "decay_epochs": 1} | recipe.get("scheduler", {})
    rates = mindcv.create_scheduler(data.get_dataset_size(), **schedule)
    optimizer = mindcv.create_optimizer(network, **{"opt": "momentum", "lr": rates} | recipe.get("optimizer", {}))
    options = {"amp_level": "O0", "amp_cast_list": None, "loss_scale_type": "fixed"} | recipe.get("trainer", {})
    metrics, losses = get_metrics(CLASSES), Losses()
    model = create_trainer(network, mindcv.create_loss(**recipe.get("loss", {})), optimizer, metrics, **options)
    monitor = StateMonitor(
        model, "tiny", options.get("ema", False), dataset_val=None if "loss" in recipe else loader(False, {}, {}),
        metric_name=list(metrics), ckpt_save_dir=str(folder / "out"), ckpt_save_policy="latest_k",
        summary_dir=str(folder / "out/summary"), dataset_sink_mode=False,
    )  # fmt: skip
    model.train(EPOCHS, data, callbacks=[losses, monitor], dataset_sink_mode=False)
    return losses.values


def verdict(recipe, losses, expected):
    if not np.isfinite(losses).all() or len(losses) != EPOCHS * CLASSES:
        return f"FAILED: the losses are {losses}"
    if "transforms" in recipe or expected is None:
        return "trains" + (" (MindSpore cannot run it)" if "transforms" not in recipe else "")
    error = np.abs(np.subtract(losses, expected)).max() / np.max(expected)
    tolerance = 1e-2 if "amp_level" in recipe.get("trainer", {}) else 1e-3
    return f"losses within {error:.0e}" if error < tolerance else f"FAILED: the losses {losses} are not {expected}"


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--record", action="store_true")
    parser.add_argument("recipes", nargs="*", default=list(RECIPES))
    options = parser.parse_args()
    make_images(folder)
    ms.set_context(mode=ms.GRAPH_MODE)
    recorded, failures = json.loads(EXPECTED.read_bytes()), 0
    for name in options.recipes:
        try:
            losses = trained(RECIPES[name], folder)
        except Exception:
            outcome = f"FAILED: {traceback.format_exc(limit=-3)}"
        else:
            outcome = "recorded" if options.record else verdict(RECIPES[name], losses, recorded.get(name))
            if options.record and "transforms" not in RECIPES[name]:
                recorded[name] = [round(loss, 6) for loss in losses]
                rows = ",\n".join(f'"{key}": {recorded[key]}' for key in recorded)
                EXPECTED.write_text(f"{{\n{rows}\n}}\n", encoding="utf-8")
        print(f"{name:20}{outcome}", flush=True)
        failures += outcome.startswith("FAILED")
    print(f"{len(options.recipes) - failures} of {len(options.recipes)} passed")
    return int(failures > 0)


sys.exit(main(Path(__file__).parents[3] / "build" / "libraries" / "mindcv_recipes"))
