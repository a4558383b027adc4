"""Tune a Llama-family model on a text file, with low-rank adapters. Run it again to go on from where it stopped.

python examples/finetune_lora.py notes.txt --output tuned     # needs: pip install huggingface_hub tokenizers
python examples/chat.py --lora tuned/adapters.safetensors
"""

import argparse
import hashlib
import json
import math
import shlex
import sys
import time
import unicodedata
from pathlib import Path

import language_model
import numpy as np

import sporo as ms
from sporo import Tensor, nn, ops

HELD_OUT_WINDOWS = 16  # at most, so that testing takes no longer for a long text
FIXED_OPTIONS = ["model", "dtype", "quantize", "seed", "rank", "targets", "context", "batch_size", "learning_rate"]


def read_text(path, encoding=None):
    try:
        text = path.read_text(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeError:
        raise ValueError(f"{path} is not {encoding or 'UTF-8'}; give --encoding, such as utf-16 or cp1252") from None
    if "\0" in text:
        raise ValueError(f"{path} has NUL characters; if it is text, give --encoding, such as utf-16-le")
    return unicodedata.normalize("NFC", text)  # accents as they are typed, and as the model has learned them


def windows_of(ids, starts, context):
    """Passages of the text, each with one more token, which is the last one's answer."""
    return Tensor(ids[np.asarray(starts)[:, None] + np.arange(context + 1)])


def resume(optimizer, path, settings):
    """Restore the adapters and the optimizer's state, and give the number of steps that are done."""
    if not path.exists():
        return 0
    try:
        saved = ms.load_checkpoint(path)
    except ValueError as error:
        sys.exit(f"{error} To start again, choose another --output.")
    earlier = json.loads(saved.get("settings", "{}"))
    if changed := [name.replace("_", "-") for name in settings if earlier.get(name) != settings[name]]:
        sys.exit(f"{path} is of a run with another {' and '.join(changed)}. To start again, choose another --output.")
    ms.load_param_into_net(optimizer, saved)
    print(f"Resuming after step {saved['step'].item()}")
    return saved["step"].item()


def read_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path, help="the file to learn from; its last tenth is held out")
    parser.add_argument("--encoding", help="of the file, if it is not UTF-8")
    language_model.add_model_options(parser)
    parser.add_argument("--output", type=Path, default="tuned", help="the folder for the adapters, state and summary")
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--targets", nargs="+", default=["self_attn"], help="layers, such as q_proj, mlp or layers.0")
    parser.add_argument("--steps", type=int, default=100, help="in all, with those of earlier runs")
    parser.add_argument("--save-every", type=int, default=20, help="steps between tests and saves")
    parser.add_argument("--context", type=int, default=128, help="tokens in a passage")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    args = parser.parse_args()
    for name in ("rank", "steps", "save_every", "context", "batch_size", "learning_rate"):
        if not 0 < getattr(args, name) < math.inf:
            parser.error(f"--{name.replace('_', '-')} must be above 0")
    if args.seed < 0:
        parser.error("--seed must be 0 or more")
    try:
        return args, read_text(args.text, args.encoding)
    except (OSError, LookupError, ValueError) as error:
        parser.error(str(error))


def main():
    args, text = read_arguments()
    _, tokenizer, model = language_model.load(args)
    if args.context > model.config["max_position_embeddings"]:
        sys.exit(f"--context can be {model.config['max_position_embeddings']} at most for this model.")
    ids = np.array(tokenizer.encode(tokenizer.as_text(text)))
    if len(ids) < 2 * (args.context + 1):
        sys.exit(f"{args.text} has {len(ids)} tokens, and needs {2 * (args.context + 1)}; or lower --context.")
    train_ids, held_out = np.split(ids, [-max(len(ids) // 10, args.context + 1)])
    starts = range(0, len(held_out) - args.context, args.context)
    starts = starts[:: math.ceil(len(starts) / HELD_OUT_WINDOWS)]
    tests = [windows_of(held_out, [start], args.context) for start in starts]

    ms.set_seed(args.seed)
    try:
        adapters = nn.add_lora(model, args.rank, args.targets).trainable_params()
        args.output.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    optimizer = nn.Adam(adapters, args.learning_rate)
    settings = {name: getattr(args, name) for name in FIXED_OPTIONS} | {
        "text": hashlib.sha256(ids.tobytes()).hexdigest()
    }
    state_file, adapters_file = args.output / "state.ckpt", args.output / "adapters.safetensors"
    done = resume(optimizer, state_file, settings)

    def loss_of(windows):
        logits, _ = model(windows[:, :-1])
        return ops.cross_entropy(logits.flatten(end_dim=1), windows[:, 1:].flatten())

    @ms.jit
    def train_step(windows):
        loss, gradients = ms.value_and_grad(loss_of, None, adapters)(windows)
        optimizer(ops.clip_by_global_norm(gradients, 1.0))
        return loss

    def held_out_loss():
        return np.mean([loss_of(windows).item() for windows in tests])

    print(f"{len(ids):,} tokens, {sum(each.size for each in adapters):,} weights to train")
    print(f"step {done}: held-out loss {held_out_loss():.3f}", flush=True)
    start = time.perf_counter()
    with ms.SummaryRecord(args.output / "summary") as record:
        for step in range(done + 1, args.steps + 1):
            rng = np.random.default_rng([args.seed, step])  # so a resumed run gets the batches of a whole one
            starts = rng.integers(len(train_ids) - args.context, size=args.batch_size)
            loss = train_step(windows_of(train_ids, starts, args.context)).item()
            if not math.isfinite(loss):
                sys.exit(f"The loss is {loss} at step {step}. Start again with a lower --learning-rate.")
            record.add_value("scalar", "loss", loss)
            if step % args.save_every == 0 or step == args.steps:
                record.add_value("scalar", "held-out loss", tested := held_out_loss())
                ms.save_checkpoint(adapters, adapters_file)
                ms.save_checkpoint(optimizer, state_file, append_dict={"step": step, "settings": json.dumps(settings)})
                seconds = time.perf_counter() - start
                print(f"step {step}: loss {loss:.3f}, held-out loss {tested:.3f}, {seconds:.0f} s", flush=True)
            record.record(step)

    chat = [sys.executable, Path(__file__).with_name("chat.py"), "--model", args.model, "--lora", adapters_file]
    curves = [Path(sys.executable).with_name("insight"), "start", "--summary-base-dir", args.output]
    print("To chat:", shlex.join(map(str, chat + (["--quantize", args.quantize] if args.quantize else []))))
    print("To see the curves:", shlex.join(map(str, curves)))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from the last save.")
