"""Train a small GPT to continue a text, one character at a time.

python examples/gpt.py                                 # on the language reference that ships with Python
python examples/gpt.py --text book.txt --steps 5000 --prompt "Chapter"
"""

import argparse
import math
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import sporo as ms
from sporo import Tensor, nn, ops
from sporo.common.initializer import Normal

CONTEXT = 64  # how many characters the model can look back on
WIDTH, HEADS, DEPTH = 96, 4, 2
BATCH_SIZE = 16
PEAK_LEARNING_RATE = 0.003
TEMPERATURE = 0.7  # below 1, sampling prefers the likelier characters


class Block(nn.Cell):
    """Each position gathers from the earlier ones, and then works on what it has."""

    def __init__(self):
        super().__init__()
        self.norm1 = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.norm2 = nn.LayerNorm(WIDTH)
        self.mlp = nn.SequentialCell(nn.Dense(WIDTH, 4 * WIDTH), nn.GELU(), nn.Dense(4 * WIDTH, WIDTH))

    def construct(self, x, future):
        normal = self.norm1(x)
        x = x + self.attention(normal, normal, normal, attn_mask=future, need_weights=False)[0]
        return x + self.mlp(self.norm2(x))


class GPT(nn.Cell):
    """From (batch, length) character ids to scores for the character that follows each."""

    def __init__(self, alphabet_size):
        super().__init__()
        self.characters = nn.Embedding(alphabet_size, WIDTH, embedding_table=Normal(0.1))
        self.positions = nn.Embedding(CONTEXT, WIDTH, embedding_table=Normal(0.1))
        self.blocks = nn.CellList([Block() for _ in range(DEPTH)])
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Dense(WIDTH, alphabet_size)

    def construct(self, ids):
        places = ops.arange(ids.shape[1])
        future = places[None, :] > places[:, None]  # True hides a position, so that none sees its own answer
        x = self.characters(ids) + self.positions(places)
        for block in self.blocks:
            x = block(x, future)
        return self.head(self.norm(x))


def random_passages(ids, count, rng):
    """Passages of the text, and the same passages one character later."""
    starts = rng.integers(len(ids) - CONTEXT, size=(count, 1))
    passages = ids[starts + np.arange(CONTEXT + 1)]
    return Tensor(passages[:, :-1]), Tensor(passages[:, 1:])


def train(model, train_ids, held_out_ids, steps, rng):
    # The learning rate rises for the first 5% of the steps, and then falls along a cosine.
    rates = [
        PEAK_LEARNING_RATE * min(20 * t, (1 + math.cos(math.pi * t)) / 2) for t in np.linspace(0, 1, steps + 2)[1:-1]
    ]
    optimizer = nn.Adam(model.trainable_params(), rates, beta2=0.99)

    def loss_of(inputs, targets):
        return ops.cross_entropy(model(inputs).flatten(end_dim=1), targets.flatten())

    loss_and_gradients = ms.value_and_grad(loss_of, None, optimizer.parameters)

    @ms.jit  # forward, backward and update become one compiled program
    def train_step(inputs, targets):
        loss, gradients = loss_and_gradients(inputs, targets)
        optimizer(ops.clip_by_global_norm(gradients, 1.0))
        return loss

    held_out, start = random_passages(held_out_ids, 128, rng), time.perf_counter()
    for step in range(1, steps + 1):
        loss = train_step(*random_passages(train_ids, BATCH_SIZE, rng))
        if step % 200 == 0 or step == steps:
            seconds = time.perf_counter() - start
            print(f"step {step}: loss {loss:.3f}, held-out loss {loss_of(*held_out):.3f}, {seconds:.0f} s")


def generate(model, ids, count):
    """Draw a next character from the model's scores, append it, and repeat."""
    ids = list(ids)
    for _ in range(count):
        scores = model(Tensor([ids[-CONTEXT:]]))[0, -1]
        ids.append(ops.multinomial(ops.softmax(scores / TEMPERATURE), 1).item())
    return ids


def read_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--text", type=Path, help="a UTF-8 file to learn from")
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--prompt", help="the text to continue; by default, the first characters of the training text")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    try:
        text = args.text.read_text(encoding="utf-8-sig") if args.text else "\n".join(topics.values())
    except (OSError, UnicodeError) as error:
        parser.error(f"--text: cannot read {args.text} as UTF-8: {error}")
    if len(text) < 20 * CONTEXT:
        parser.error(f"--text: {args.text} has {len(text)} characters, but at least {20 * CONTEXT} are needed")
    if unknown := set(args.prompt or "") - set(text):
        parser.error(f"--prompt: the text never has {sorted(unknown)}")
    if args.steps < 1 or args.seed < 0:
        parser.error("--steps must be at least 1, and --seed at least 0")
    return text, args.prompt or text[:4], args.steps, args.seed


def main():
    text, prompt, steps, seed = read_arguments()
    ms.set_seed(seed)
    alphabet = sorted(set(text))
    id_of = {character: number for number, character in enumerate(alphabet)}
    ids = np.array([id_of[character] for character in text])
    split = len(ids) * 9 // 10  # the last tenth is held out

    model = GPT(len(alphabet))
    print(f"{len(text):,} characters of {len(alphabet)} kinds, {sum(p.size for p in model.get_parameters()):,} weights")
    train(model, ids[:split], ids[split:], steps, np.random.default_rng(seed))

    sample = generate(model, [id_of[character] for character in prompt], 300)
    print("\n" + "".join(alphabet[number] for number in sample))


if __name__ == "__main__":
    main()
