"""Chat with a Llama-family model. Each line that you type is a turn, and Ctrl-D ends the chat.

python examples/chat.py                                 # needs: pip install huggingface_hub tokenizers jinja2
python examples/chat.py --quantize int8 "Why is the sky blue?"
"""

import argparse
import contextlib
import json
import sys
import time
from pathlib import Path

import language_model
import numpy as np

import sporo as ms
from sporo import nn

CHUNK = 512  # a longer prompt is read in pieces, so that the scores of attention stay small


def settings_in(path):
    return json.loads(path.read_bytes()) if path.is_file() else {}


def chat_template(folder):
    """A function from messages to the text after which the model answers. It is the model's own Jinja template."""
    try:
        import jinja2.sandbox
    except ModuleNotFoundError:
        sys.exit("This example needs the jinja2 package: pip install jinja2")
    settings, file = settings_in(folder / "tokenizer_config.json"), folder / "chat_template.jinja"
    source = file.read_text("utf-8") if file.is_file() else settings.get("chat_template")
    if isinstance(source, list):
        source = {each["name"]: each["template"] for each in source}.get("default")
    if not source:
        sys.exit(f"{folder} has no chat template. Take a model that is tuned for chat, such as an Instruct one.")
    names = {key: value for key, value in settings.items() if key.endswith("_token") and value}
    names = {key: value["content"] if isinstance(value, dict) else value for key, value in names.items()}
    names |= {"strftime_now": time.strftime, "raise_exception": lambda why: sys.exit(f"The chat template says: {why}")}
    options = {"trim_blocks": True, "lstrip_blocks": True, "extensions": ["jinja2.ext.loopcontrols"]}
    template = jinja2.sandbox.ImmutableSandboxedEnvironment(**options).from_string(source, names)
    return lambda messages: template.render(messages=messages, add_generation_prompt=True)


def sample(logits, temperature, top_k, top_p, rng):
    """Draw a token from the `top_k` likeliest, and of those from the fewest that have `top_p` of the probability."""
    if temperature == 0:
        return int(logits.argmax())
    ids = np.argpartition(logits, -top_k)[-top_k:] if 0 < top_k < len(logits) else np.arange(len(logits))
    ids = ids[np.argsort(-logits[ids])]
    totals = np.exp((logits[ids] - logits[ids[0]]).astype(np.float64) / temperature).cumsum()
    kept = totals[: np.searchsorted(totals, top_p * totals[-1]) + 1]
    return int(ids[np.searchsorted(kept, rng.random() * kept[-1])])


class Context:
    """The tokens that the model has read, and their cache."""

    def __init__(self, model):
        self.model, self.ids, self.cache = model, [], None

    def logits_after(self, ids):
        """Only the tokens that follow what `ids` has in common with the last call's are read."""
        known = min(len(self.ids), len(ids) - 1)
        if self.ids[:known] != ids[:known]:  # as when a template rewrites an earlier turn
            known = next(place for place in range(known) if self.ids[place] != ids[place])
        if self.cache and known < len(self.ids):
            self.cache = [(key[:, :, :known], value[:, :, :known]) for key, value in self.cache] if known else None
        for start in range(known, len(ids), CHUNK):
            self.logits, self.cache = self.model(ms.Tensor([ids[start : start + CHUNK]]), self.cache, True)
        self.ids = ids
        return self.logits.asnumpy()[0, -1]


def stream_answer(context, tokenizer, prompt, choose, stops, most):
    """Print the answer as it is written. Returns its text, and its tokens."""
    answer, shown = [], ""
    while len(answer) < most and (token := choose(context.logits_after(prompt + answer))) not in stops:
        answer.append(token)
        text = tokenizer.decode(answer).rstrip("\ufffd")  # a character may take several tokens
        print(text[len(shown) :], end="", flush=True)
        shown = text
    print(flush=True)
    return shown, answer


def typed_lines():
    with contextlib.suppress(EOFError):
        while True:
            if line := input("> " if sys.stdin.isatty() else "").strip():
                yield line


def read_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", nargs="*", help="the turns to answer, in place of typed ones")
    language_model.add_model_options(parser)
    parser.add_argument("--lora", type=Path, help="adapters that finetune_lora.py has saved")
    parser.add_argument("--system", help="the system prompt; by default, the template's own")
    parser.add_argument("--temperature", type=float, default=0.5, help="0 always takes the likeliest token")
    parser.add_argument("--top-k", type=int, default=50, help="draw from so many tokens at most; 0 for all")
    parser.add_argument("--top-p", type=float, default=0.9, help="draw from the fewest with this much probability")
    parser.add_argument("--max-tokens", type=int, default=512, help="of one answer")
    args = parser.parse_args()
    if not (args.temperature >= 0 and min(args.top_k, args.seed, args.max_tokens - 1) >= 0 and 0 < args.top_p <= 1):
        parser.error("--temperature, --top-k and --seed must be 0 or more, --max-tokens 1 or more, --top-p in (0, 1]")
    return args


def main():
    args = read_arguments()
    with contextlib.redirect_stdout(sys.stderr):  # which leaves only the answers on the standard output
        folder, tokenizer, model = language_model.load(args)
    if args.lora:
        try:
            language_model.load_adapters(model, args.lora)
        except (RuntimeError, ValueError) as error:
            sys.exit(f"--lora: {error}")
        if not args.quantize:  # merging would turn quantized weights back into floats
            nn.merge_lora(model)
    ms.set_context(mode=ms.GRAPH_MODE)

    render, context, rng = chat_template(folder), Context(model), np.random.default_rng(args.seed)
    ends = [each.get("eos_token_id", []) for each in (model.config, settings_in(folder / "generation_config.json"))]
    stops, longest = set(np.hstack(ends).tolist()), model.config["max_position_embeddings"]

    def choose(logits):
        return sample(logits, args.temperature, args.top_k, args.top_p, rng)

    messages = [] if args.system is None else [{"role": "system", "content": tokenizer.as_text(args.system)}]
    for question in args.questions or typed_lines():
        messages.append({"role": "user", "content": tokenizer.as_text(question)})
        prompt, start = tokenizer.encode(render(messages)), time.perf_counter()
        if len(prompt) >= longest:
            sys.exit(f"The chat has {len(prompt)} tokens, and this model holds {longest}. Start a new one.")
        most = min(args.max_tokens, longest - len(prompt))
        text, answer = stream_answer(context, tokenizer, prompt, choose, stops, most)
        note = ", cut at the limit" * (len(answer) == most)
        print(f"[{len(answer)} tokens in {time.perf_counter() - start:.1f} s{note}]", file=sys.stderr)
        messages.append({"role": "assistant", "content": tokenizer.as_text(text)})


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
