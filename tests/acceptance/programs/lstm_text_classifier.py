"""Sentiment from a text file: tokenizer, Vocab, Lookup, padding, Embedding and a bidirectional LSTM."""

import tempfile
from pathlib import Path

import numpy as np

import mindspore as ms
import mindspore.dataset as ds
from mindspore import Tensor, nn, ops
from mindspore.dataset import text, transforms

rng = np.random.default_rng(4)
FILLER = ["the", "film", "plot", "was", "a", "really", "quite", "story", "cast"]
LENGTH, HIDDEN = 8, 16


def write_reviews(path, count):
    """'not' flips the adjective after it, so no weighted count of words can solve the task."""
    with open(path, "w") as out:
        out.write("text,label\n")
        for _ in range(count):
            good, negated = rng.integers(0, 2, 2)
            phrase = ["not"] * negated + [rng.choice(["great", "fine"] if good else ["dull", "bad"])]
            words = [*rng.choice(FILLER, rng.integers(0, 4)), *phrase, *rng.choice(FILLER, rng.integers(1, 4))]
            out.write(f"{' '.join(words)},{good ^ negated}\n")


def tokens(path):
    data = ds.CSVDataset(str(path), column_defaults=["", 0], shuffle=False)
    return data.map(text.WhitespaceTokenizer(), input_columns="text")


def encode(data, vocab):
    data = data.map(text.Lookup(vocab, unknown_token="<unk>"), "text")
    data = data.map(lambda ids: (ids, np.int32(len(ids))), ["text"], ["text", "length"])
    data = data.map(transforms.PadEnd([LENGTH], vocab.tokens_to_ids("<pad>")), "text")
    return data.project(["text", "length", "label"])


class Sentiment(nn.Cell):
    def __init__(self, words):
        super().__init__()
        self.embedding = nn.Embedding(words, 12, embedding_table=Tensor(rng.normal(size=(words, 12)), ms.float32))
        self.lstm = nn.LSTM(12, HIDDEN, batch_first=True, bidirectional=True)
        self.drop = nn.Dropout(p=0.1)
        self.out = nn.Dense(2 * HIDDEN, 1)

    def construct(self, ids, length):
        _, (hidden, _) = self.lstm(self.embedding(ids), seq_length=length)
        return self.out(self.drop(ops.concat((hidden[-2], hidden[-1]), axis=1))).squeeze(1)


def numpy_logit(net, ids):
    w = {p.name: p.asnumpy() for p in net.get_parameters()}
    sigmoid = lambda v: 1 / (1 + np.exp(-v))  # noqa: E731
    states = []
    for suffix, order in (("l0", ids), ("l0_reverse", ids[::-1])):
        h = c = np.zeros(HIDDEN)
        for x in w["embedding.embedding_table"][order]:
            gates = w[f"lstm.weight_ih_{suffix}"] @ x + w[f"lstm.weight_hh_{suffix}"] @ h
            i, f, g, o = np.split(gates + w[f"lstm.bias_ih_{suffix}"] + w[f"lstm.bias_hh_{suffix}"], 4)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
        states.append(h)
    return (w["out.weight"] @ np.concatenate(states) + w["out.bias"])[0]


def main(root):
    ms.set_seed(4)
    write_reviews(root / "train.csv", 640)
    write_reviews(root / "test.csv", 128)
    vocab = text.Vocab.from_dataset(tokens(root / "train.csv"), ["text"], special_tokens=["<pad>", "<unk>"])
    assert len(vocab.vocab()) == len(FILLER) + 7
    assert vocab.tokens_to_ids(["<pad>", "<unk>"]) == [0, 1] and vocab.ids_to_tokens(1) == "<unk>"
    assert text.Lookup(vocab, "<unk>")(["zebra", "not"]).tolist() == [1, vocab.tokens_to_ids("not")]
    train = encode(tokens(root / "train.csv"), vocab).shuffle(640).batch(32)
    test = encode(tokens(root / "test.csv"), vocab).batch(128)

    net = Sentiment(len(vocab.vocab()))
    loss_fn, opt = nn.BCEWithLogitsLoss(), nn.Adam(net.trainable_params(), 0.02)

    def forward(ids, length, label):
        return loss_fn(net(ids, length), label.astype(ms.float32))

    grad_fn = ms.value_and_grad(forward, None, opt.parameters)

    @ms.jit
    def step(ids, length, label):
        loss, grads = grad_fn(ids, length, label)
        opt(grads)
        return loss

    net.set_train()
    for epoch in range(5):
        for batch in train.create_dict_iterator(num_epochs=1):
            loss = step(batch["text"], batch["length"], batch["label"])
        print(f"epoch {epoch} loss {loss.asnumpy():.4f}")

    net.set_train(False)
    ids, length, label = next(test.create_tuple_iterator(num_epochs=1))
    assert (ids.shape, ids.dtype, label.dtype) == ((128, LENGTH), ms.int32, ms.int32)
    logits = net(ids, length).asnumpy()
    assert ((logits > 0) == label.asnumpy()).mean() > 0.95
    # The NumPy version never sees the padding, so seq_length must hide it in both directions.
    want = [numpy_logit(net, row[:n]) for row, n in zip(ids.asnumpy(), length.asnumpy())]
    np.testing.assert_allclose(logits, want, atol=1e-3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as tmp:
        main(Path(tmp))
    print("ok")
