"""Fine-tune a pretrained BERT encoder to classify the texts of a CSV file that has the columns `text` and `label`.

python examples/finetune_bert.py reviews.csv --export tuned.onnx    # needs: pip install tokenizers huggingface_hub
"""

import argparse
import csv
import io
import json
import sys
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from pretrained import PROBE_TEXTS, compare_with_original, model_folder

import sporo as ms
from sporo import nn, ops

# Where each part of an encoder layer lies in Hugging Face's files.
PARTS = {
    "self_attn.out_proj": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "dense1": "intermediate.dense",
    "dense2": "output.dense",
    "norm2": "output.LayerNorm",
}


class Encoder(nn.Cell):
    """Token ids and their mask -> the mean of the last hidden states over the real tokens."""

    def __init__(self, config):
        super().__init__()
        width, eps, dropout = config["hidden_size"], config["layer_norm_eps"], config["hidden_dropout_prob"]
        self.word = nn.Embedding(config["vocab_size"], width)
        self.position = nn.Embedding(config["max_position_embeddings"], width)
        self.token_type = nn.Embedding(config["type_vocab_size"], width)
        self.norm, self.dropout = nn.LayerNorm([width], epsilon=eps), nn.Dropout(p=dropout)
        sizes = width, config["num_attention_heads"], config["intermediate_size"]
        layer = nn.TransformerEncoderLayer(*sizes, dropout, ops.gelu, eps, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, config["num_hidden_layers"])

    def construct(self, ids, mask):
        x = self.word(ids) + self.position(ops.arange(ids.shape[1])) + self.token_type.embedding_table[0]
        x = self.encoder(self.dropout(self.norm(x)), src_key_padding_mask=mask == 0)
        shares = mask / mask.sum(1, keepdims=True)
        return (x * shares.unsqueeze(2)).sum(1)


class Classifier(nn.Cell):
    def __init__(self, encoder, classes):
        super().__init__()
        self.body, self.head = encoder, nn.Dense(encoder.word.embedding_size, classes)

    def construct(self, ids, mask):
        return self.head(self.body(ids, mask))


def load_pretrained(folder):
    config = json.loads((folder / "config.json").read_bytes())
    kind = config.get("model_type"), config.get("hidden_act"), config.get("position_embedding_type", "absolute")
    if kind != ("bert", "gelu", "absolute"):
        sys.exit(f"{folder / 'config.json'} describes {kind}, and this example builds ('bert', 'gelu', 'absolute')")
    stored = {
        name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): value
        for name, value in ms.load_checkpoint(folder / "model.safetensors").items()
    }
    tables = ("word", "position", "token_type")
    weights = {f"{name}.embedding_table": stored[f"embeddings.{name}_embeddings.weight"] for name in tables}
    for kind, in_norm in (("weight", "gamma"), ("bias", "beta")):
        weights[f"norm.{in_norm}"] = stored[f"embeddings.LayerNorm.{kind}"]
        for number in range(config["num_hidden_layers"]):
            ours, theirs = f"encoder.layers.{number}", f"encoder.layer.{number}"
            projections = [stored[f"{theirs}.attention.self.{name}.{kind}"] for name in ("query", "key", "value")]
            weights[f"{ours}.self_attn.in_proj_{kind}"] = ops.cat(projections)
            for part, source in PARTS.items():
                weights[f"{ours}.{part}.{in_norm if 'norm' in part else kind}"] = stored[f"{theirs}.{source}.{kind}"]
    encoder = Encoder(config)
    ms.load_param_into_net(encoder, weights)
    return encoder


def load_tokenizer(folder, longest):
    """A function from texts to ids and masks. Lengths are multiples of 16, so that a few Programs serve all batches."""
    try:
        from tokenizers import Tokenizer
    except ModuleNotFoundError:
        sys.exit("This example needs the tokenizers package: pip install tokenizers")
    settings = json.loads((folder / "tokenizer.json").read_bytes()) | {"padding": None, "truncation": None}
    tokenizer: Any = Tokenizer.from_str(json.dumps(settings))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from tokenizers 1.0 on

    def tokenize(texts):
        rows = [np.ravel(tokenizer.encode(text).ids) for text in texts]
        ids, mask = np.zeros((2, len(rows), min(-(-max(map(len, rows)) // 16) * 16, longest)), np.int64)
        for number, row in enumerate(rows):
            kept = [*row[:-1][: longest - 1], row[-1]]  # a text that is cut still ends with its closing token
            ids[number, : len(kept)], mask[number, : len(kept)] = kept, 1
        return ms.Tensor(ids), ms.Tensor(mask)

    return tokenize


def read_labelled(path, text_column="text", label_column="label", encoding=None):
    """The (text, label) pairs below the header, which is the first row that names both columns."""
    data = path.read_bytes()
    try:
        content = data.decode(encoding or ("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not {error.encoding}; save it as UTF-8, or give --encoding, such as cp1252"
        ) from None
    csv.field_size_limit(len(content) + 1)
    wanted = [text_column.strip().casefold(), label_column.strip().casefold()]
    lines = io.StringIO(content, newline="").readlines()
    for start, line in enumerate(lines):
        for delimiter in ",;\t|":
            names = [
                name.strip().casefold()
                for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if set(wanted) <= set(names):
                if any(names.count(name) > 1 for name in wanted):
                    raise ValueError(
                        f"{path}, line {start + 1}: the column {wanted[0]!r} or {wanted[1]!r} is there twice"
                    )
                rows = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
                return _pairs(rows, names, wanted, lambda: f"{path}, line {start + 1 + rows.line_num}")  # noqa: B023
    raise ValueError(
        f"{path} has no header with the columns {wanted}; name yours with --text-column and --label-column"
    )


def _pairs(rows, names, wanted, place):
    pairs = []
    try:
        for row in rows:
            cells = [" ".join(cell.split()) for cell in row] + [""] * len(names)
            text, label = (cells[names.index(name)] for name in wanted)
            if any(cells[len(names) :]):
                raise ValueError(f"{place()}: there are more cells than columns; quote a text that has a delimiter")
            if any(cells) and not (text and label):
                raise ValueError(f"{place()}: the {wanted[bool(text)]} is empty")
            if any(cells) and [text.casefold(), label.casefold()] != wanted:  # joined files repeat their header
                pairs.append((text, label))
    except csv.Error as error:
        raise ValueError(f"{place()}: {error}; check the quotes") from None
    spellings = {_plain(label): label for label, _ in Counter(label for _, label in pairs).most_common()[::-1]}
    return [(text, spellings[_plain(label)]) for text, label in pairs]


def _plain(label):
    """Labels that differ only in case or a final stop are one class, under the commonest spelling."""
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("csv", type=Path, help="the labelled texts; a fifth of them is held out")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a hub name, or a folder")
    parser.add_argument("--text-column", default="text")
    parser.add_argument("--label-column", default="label")
    parser.add_argument("--encoding", help="of the file, if it is neither UTF-8 nor UTF-16")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--max-tokens", type=int, default=128, help="longer texts are cut")
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    parser.add_argument("--export", type=Path, help="write the result to this .onnx or .mindir file")
    args = parser.parse_args()
    if min(args.epochs, args.batch_size, args.max_tokens - 2) < 1 or not args.learning_rate > 0:
        parser.error("--epochs, --batch-size and --learning-rate must be above 0, and --max-tokens above 2")
    if args.export and args.export.suffix not in (".onnx", ".mindir"):
        parser.error("--export must end in .onnx or .mindir")
    try:
        pairs = read_labelled(args.csv, args.text_column, args.label_column, args.encoding)
    except (OSError, LookupError, ValueError) as error:
        parser.error(str(error))
    classes = sorted({label for _, label in pairs})
    if len(classes) < 2 or len(pairs) < 5:
        parser.error(f"{args.csv} needs two or more labels, and five or more texts")
    texts, labels = [text for text, _ in pairs], np.array([classes.index(label) for _, label in pairs])
    print(f"{len(texts)} texts, labelled {classes}")

    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_seed(0)
    folder = model_folder(args.model, ["config.json", "model.safetensors", "tokenizer.json"])
    encoder = load_pretrained(folder)
    positions = encoder.position.vocab_size
    compare_with_original(folder, encoder(*load_tokenizer(folder, positions)(PROBE_TEXTS)).asnumpy())
    tokenize = load_tokenizer(folder, min(args.max_tokens, positions))

    def batches(rows):
        for start in range(0, len(rows), args.batch_size):
            chosen = rows[start : start + args.batch_size]
            yield *tokenize(texts[row] for row in chosen), ms.Tensor(labels[chosen])

    network, rng = Classifier(encoder, len(classes)), np.random.default_rng(0)
    test_rows, train_rows = np.split(rng.permutation(len(texts)), [len(texts) // 5])
    groups = [
        {"params": encoder.trainable_params()},
        {"params": network.head.trainable_params(), "lr": 20 * args.learning_rate},
    ]
    optimizer = nn.AdamWeightDecay(groups, args.learning_rate, weight_decay=0.01)
    gradients = ms.value_and_grad(
        lambda ids, mask, y: ops.cross_entropy(network(ids, mask), y), None, optimizer.parameters
    )

    @ms.jit
    def step(*batch):
        loss, grads = gradients(*batch)
        optimizer(grads)
        return loss

    network.set_train()
    for epoch in range(args.epochs):
        losses = [step(*batch).item() for batch in batches(rng.permutation(train_rows))]
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.3f}")
    network.set_train(False)
    correct = sum((network(ids, mask).argmax(1) == y).sum().item() for ids, mask, y in batches(test_rows))

    if args.export:
        any_size = ms.Tensor(shape=[None, None], dtype=ms.int64)
        ms.export(network, any_size, any_size, file_name=args.export, file_format=args.export.suffix[1:].upper())
        print(f"Wrote {args.export}. Its logits are for {classes}.")
    print(f"Held-out accuracy: {correct / len(test_rows):.2%}")


if __name__ == "__main__":
    main()
