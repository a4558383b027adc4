"""Compares the smallest model of each of MindCV's families with MindSpore, and compiles its training step.

With `--record`, in a Python that has the real MindSpore, it writes the expected values.
"""

import argparse
import json
import subprocess
import sys
import time
import warnings
import zlib
from pathlib import Path

import numpy as np

EXPECTED = Path(__file__).parents[1] / "expected" / "mindcv_models.json"
SMALLEST = """
    BiT_resnet50 cait_xxs24_224 cmt_tiny:160 coat_tiny convit_tiny convnextv2_atto crossvit_9:240 densenet121 dpn92
    edgenext_xx_small:256 efficientnet_b0 ghostnet_050 googlenet halonet_50t:256 hrnet_w32 inception_v3:299
    inception_v4:299 mae_b_16_224_finetune mixnet_s mlp_mixer_s_p32 mnasnet_050 mobilenet_v1_025 mobilenet_v2_035_224
    mobilenet_v3_small_075 mobilevit_xx_small:256 nasnet_a_4x1056 pit_ti pnasnet poolformer_s12 pvt_tiny pvt_v2_b0
    regnet_x_200mf repmlp_t224 repvgg_a0 res2net50 resnest14 resnet18 resnetv2_50 rexnet_09 seresnet18
    shufflenet_v1_g3_05 shufflenet_v2_x0_5 skresnet18 squeezenet1_1 swin_tiny swinv2_tiny_window8:256 vgg11
    visformer_tiny vit_b_32_224 volo_d1 xception:299 xcit_tiny_12_p16_224
"""
SIZES = {name: int(size or 224) for name, _, size in (each.partition(":") for each in SMALLEST.split())}
TRAINED = ("mobilenet_v3_small_075", "mobilevit_xx_small", "pit_ti", "resnet18", "shufflenet_v2_x0_5")
TOLERANCE = 1e-3  # of the largest logit


def digest(texts):
    return zlib.crc32(" ".join(texts).encode())


def built(name):
    """The weights depend only on their paths, so both frameworks make the same."""
    import mindcv

    import mindspore as ms

    network = mindcv.create_model(name, num_classes=10)
    for path, weight in network.parameters_and_names():
        if weight.requires_grad:
            values = np.random.default_rng(digest([path])).random(weight.shape, np.float32) * 2 - 1
            if weight.ndim > 1:
                values *= (3 * weight.shape[0] / weight.size) ** 0.5
            else:
                values = values / 10 + path.endswith(("gamma", "weight"))
            weight.set_data(ms.Tensor(values, weight.dtype))
    images = np.random.RandomState(0).standard_normal((2, 3, SIZES[name], SIZES[name])).astype(np.float32)
    return ms, network, ms.Tensor(images)


def logits(ms, network, images):
    """Untrained statistics make most networks fade to their last bias, so batch norm also runs on the batch's own."""
    found = {"inference": network.set_train(False)(images).asnumpy()}
    for _, cell in network.cells_and_names():
        if isinstance(cell, ms.nn.BatchNorm2d):
            cell.set_train()
    return found | {"batch statistics": network(images).asnumpy()}


def record(name, checkpoints):
    ms, network, images = built(name)
    if checkpoints:
        checkpoints.mkdir(parents=True, exist_ok=True)
        ms.save_checkpoint(network, str(checkpoints / f"{name}.ckpt"))
    found = {key: [float(f"{x:.7g}") for x in y.flat] for key, y in logits(ms, network, images).items()}
    found["paths"] = digest(path for path, _ in network.parameters_and_names())
    found["names"] = digest(network.parameters_dict())
    known = json.loads(EXPECTED.read_bytes()) | {name: found}
    rows = ",\n".join(f'"{key}": {json.dumps(known[key])}' for key in sorted(known))
    EXPECTED.write_text(f"{{\n{rows}\n}}\n", encoding="utf-8")


def distance(found, expected):
    return np.abs(np.ravel(found) - np.ravel(expected)).max() / np.abs(expected).max()


def compare(name, checkpoints, trains):
    (ms, network, images), recorded = built(name), json.loads(EXPECTED.read_bytes())[name]
    assert digest(path for path, _ in network.parameters_and_names()) == recorded["paths"], "the paths differ"
    is_garbled = digest(network.parameters_dict()) != recorded["names"]  # see docs/differences.md
    if checkpoints:
        assert ms.load_param_into_net(network.to_empty(), ms.load_checkpoint(checkpoints / f"{name}.ckpt")) == ([], [])
    found = logits(ms, network, images)
    errors = {key: distance(found[key], recorded[key]) for key in found}
    if not all(
        error < TOLERANCE for error in errors.values()
    ):  # a deep network may blow up the last bit of its input to as much
        ms, twin, _ = built(name)
        nudged = logits(ms, twin, ms.Tensor(np.nextafter(images.asnumpy(), np.float32(np.inf))))
        allowed = {key: max(TOLERANCE, 3 * distance(nudged[key], found[key])) for key in found}
        assert all(errors[key] < min(allowed[key], 10 * TOLERANCE) for key in found), f"logits differ: {errors}"
    outcome = f"logits within {max(errors.values()):.0e}" + "; MindSpore garbles its names" * is_garbled
    return f"{outcome}; a step has {steps_in_training(ms, network, images)} kernels" if trains else outcome


def steps_in_training(ms, network, images):
    weights, labels = network.set_train().trainable_params(), ms.Tensor([1, 7], ms.int32)
    optimizer = ms.nn.Momentum(weights, 1e-4, 0.9)

    def loss(images):
        outputs = network(images)
        return ms.ops.cross_entropy(outputs[0] if isinstance(outputs, tuple) else outputs, labels)

    @ms.jit
    def step(images):
        value, grads = ms.value_and_grad(loss, None, weights)(images)
        optimizer(grads)
        return value

    with warnings.catch_warnings(action="error", category=UserWarning):  # a step that leaves the graph warns
        losses = [step(images).item() for _ in range(3)]
    traces, program = step.cache.trace_count, step.prepare(images).program
    assert np.isfinite(losses).all() and len(set(losses)) > 1, f"the losses are {losses}"
    assert step.cache.trace_count == traces <= 2, f"it was traced {step.cache.trace_count} times"
    assert not program.host_step_count, "some steps run on the host"
    return len(program.steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="by default all")
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--train-all", action="store_true", help=f"and not only {', '.join(TRAINED)}")
    parser.add_argument("--checkpoints", type=Path, help="a folder: MindSpore saves the weights, and sporo loads them")
    options = parser.parse_args()
    if options.record and len(options.names) == 1:
        record(*options.names, options.checkpoints)
    elif options.record:
        for name in options.names or SIZES:  # each in a process of its own, because MindSpore may crash
            folder = ["--checkpoints", options.checkpoints] if options.checkpoints else []
            command = [sys.executable, __file__, "--record", name, *folder]
            has_failed = subprocess.run(command, capture_output=True, check=False).returncode
            print(f"{name:24}{'MindSpore cannot run it' if has_failed else 'recorded'}", flush=True)
    else:
        for name in options.names or json.loads(EXPECTED.read_bytes()):
            print(f"{name:24}", end="", flush=True)
            start, outcome = (
                time.process_time(),
                compare(name, options.checkpoints, options.train_all or name in TRAINED),
            )
            print(f"{time.process_time() - start:3.0f} CPU s  {outcome}")


main()
