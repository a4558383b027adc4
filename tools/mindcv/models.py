"""MindCV's smallest model of each family, in MindSpore and then in sporo. Both Pythons need MindCV 0.3.0.

python models.py record FOLDER        # with MindSpore: saves weights and logits
sporo run models.py check FOLDER      # compares, and compiles a training step
"""

import argparse
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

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
TOLERANCE = 1e-3  # of the largest logit


def built(name):
    import mindcv

    import mindspore as ms

    ms.set_seed(0)
    images = np.random.RandomState(0).standard_normal((2, 3, SIZES[name], SIZES[name])).astype(np.float32)
    return ms, mindcv.create_model(name, num_classes=10), ms.Tensor(images)


def logits(ms, network, images):
    """Untrained statistics make most networks fade to their last bias, so batch norm also runs on the batch's own."""
    found = {"inference": network.set_train(False)(images).asnumpy()}
    for _, cell in network.cells_and_names():
        if isinstance(cell, ms.nn.BatchNorm2d):
            cell.set_train()
    return found | {"batch statistics": network(images).asnumpy()}


def record(name, folder):
    ms, network, images = built(name)
    random = np.random.RandomState(1)
    for weight in network.trainable_params():
        values = weight.asnumpy()
        if values.min() == values.max():  # a scale of zero would hide a whole branch
            weight.set_data(ms.Tensor((values + random.uniform(0.05, 0.15, values.shape)).astype(values.dtype)))
    ms.save_checkpoint(network, str(folder / f"{name}.ckpt"))
    paths = [path for path, _ in network.parameters_and_names()]
    np.savez(folder / name, paths=paths, names=list(network.parameters_dict()), **logits(ms, network, images))
    return "recorded"


def check(name, folder):
    (ms, network, images), recorded = built(name), np.load(folder / f"{name}.npz")
    assert [path for path, _ in network.parameters_and_names()] == recorded["paths"].tolist(), "the paths differ"
    is_garbled = list(network.parameters_dict()) != recorded["names"].tolist()  # see docs/differences.md
    assert ms.load_param_into_net(network, ms.load_checkpoint(str(folder / f"{name}.ckpt"))) == ([], [])
    errors = {
        key: abs(y - recorded[key]).max() / abs(recorded[key]).max() for key, y in logits(ms, network, images).items()
    }
    assert all(error < TOLERANCE for error in errors.values()), f"logits differ: {errors}"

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

    warnings.simplefilter("error", UserWarning)  # a step that leaves the graph warns
    losses = [step(images).item() for _ in range(3)]
    traces, program = step.cache.trace_count, step.prepare(images).program
    assert np.isfinite(losses).all() and len(set(losses)) > 1, f"the losses are {losses}"
    assert step.cache.trace_count == traces <= 2, f"it was traced {step.cache.trace_count} times"
    outcome = f"logits within {max(errors.values()):.0e}, {len(program.steps)} steps"
    return f"{outcome}, {program.host_step_count} on the host" + "; MindSpore garbles its names" * is_garbled


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(SIZES))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if len(options.names) == 1:
        print((record if options.action == "record" else check)(options.names[0], options.folder))
        return 0
    names = [n for n in options.names if options.action == "record" or (options.folder / f"{n}.npz").exists()]
    passed = 0
    for name in names:  # each in a process of its own, because MindSpore may crash
        start, command = time.perf_counter(), [sys.executable, __file__, options.action, options.folder, name]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        errors = [line for line in done.stderr.splitlines() if "Error" in line or "Warning:" in line] or ["it crashed"]
        outcome = f"FAILED: {errors[-1][:300]}" if done.returncode else done.stdout.splitlines()[-1]
        print(f"{name:24}{time.perf_counter() - start:5.0f} s  {outcome}", flush=True)
        passed += not done.returncode
    print(f"{passed} of {len(names)} passed")
    return int(passed < len(names))


if __name__ == "__main__":
    sys.exit(main())
