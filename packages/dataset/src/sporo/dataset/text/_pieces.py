"""SentencePiece, through its own package."""

from __future__ import annotations

import enum
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._arguments import DataError
from .._engine.block import Row
from .._engine.draws import Draws
from .._engine.libraries import from_extra
from .._sources.annotations import numbered_text
from ..vision._files import read_file
from ._tokens import Tokenizer, as_text

if TYPE_CHECKING:
    from .._dataset import Dataset

__all__ = [
    "SPieceTokenizerLoadType", "SPieceTokenizerOutType", "SentencePieceModel", "SentencePieceTokenizer",
    "SentencePieceVocab",
]  # fmt: skip


class SentencePieceModel(enum.IntEnum):
    """How pieces are chosen: by a unigram model, by merging frequent pairs, or as characters or whole words."""

    UNIGRAM = 0
    BPE = 1
    CHAR = 2
    WORD = 3


class SPieceTokenizerOutType(enum.IntEnum):
    """Whether a `SentencePieceTokenizer` gives pieces of text, or their int32 ids."""

    STRING = 0
    INT = 1


class SPieceTokenizerLoadType(enum.IntEnum):
    """What a `SentencePieceTokenizer` was made from, as its `load_type` says: a file, or a `SentencePieceVocab`."""

    FILE = 0
    MODEL = 1


class SentencePieceVocab:
    """A SentencePiece model. Train one with `from_file` or `from_dataset`, which need the extra `sentencepiece`.

    It has `vocab_size` pieces, which cover the share `character_coverage` of the text's characters. `params` holds
    other options of SentencePiece's trainer, such as `{"pad_id": "3"}`.
    """

    _model = b""

    @classmethod
    def from_file(
        cls,
        file_path: arguments.Paths,
        vocab_size: int,
        character_coverage: float,
        model_type: SentencePieceModel,
        params: Mapping[str, Any],
    ) -> Self:
        """Train on the lines of text files."""
        lines = (line for path in arguments.paths("SentencePieceVocab", file_path) for _, line in numbered_text(path))
        return cls._trained(lines, vocab_size, character_coverage, model_type, params)

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        col_names: arguments.Names,
        vocab_size: int,
        character_coverage: float,
        model_type: SentencePieceModel,
        params: Mapping[str, Any],
    ) -> Self:
        """Train on the text in these columns of one epoch."""
        rows = dataset.create_tuple_iterator(col_names or None, num_epochs=1, output_numpy=True)
        texts = (text for row in rows for cell in row for text in as_text("SentencePieceVocab", cell).ravel().tolist())
        return cls._trained(texts, vocab_size, character_coverage, model_type, params)

    @classmethod
    def _trained(cls, texts: Iterable[str], size: int, coverage: float, kind: Any, params: Mapping[str, Any]) -> Self:
        trainer = from_extra("SentencePieceVocab", "sentencepiece", "sentencepiece").SentencePieceTrainer
        options = {
            "vocab_size": check.integer("vocab_size", size, 1),
            "character_coverage": check.real("character_coverage", coverage, 0, 1),
            "model_type": check.member("model_type", kind, SentencePieceModel).name.lower(),
        }
        if taken := sorted({*options, "input", "model_prefix"}.intersection(params)):
            raise ValueError(f"SentencePieceVocab: the other arguments decide {taken}; leave that out of params.")
        vocab, model, sentences = cls(), io.BytesIO(), list(texts)  # the trainer would hide an error in reading them
        try:
            trainer.train(
                sentence_iterator=iter(sentences), model_writer=model, **{"minloglevel": 1, **options, **params}
            )
        except (RuntimeError, OSError, ValueError) as error:
            raise DataError(f"SentencePieceVocab: training on {len(sentences)} sentences failed: {error}") from None
        vocab._model = model.getvalue()
        return vocab

    @classmethod
    def save_model(cls, vocab: SentencePieceVocab, path: arguments.PathLike, filename: str) -> None:
        """Write `vocab` as the file `filename` in the folder `path`, in SentencePiece's own format."""
        if not check.instance("vocab", vocab, SentencePieceVocab)._model:
            raise ValueError("save_model: vocab is empty; make it with from_file or from_dataset.")
        Path(arguments.folder("save_model", path), filename).write_bytes(vocab._model)


class SentencePieceTokenizer(Tokenizer):
    """Split a string into the pieces of `mode`, which is a `SentencePieceVocab` or the path of a `.model` file.

    >>> text, words = ds.text, ds.NumpySlicesDataset(["a cat", "a cab"], ["text"])
    >>> vocab = words.build_sentencepiece_vocab(["text"], 8, 1.0, text.SentencePieceModel.CHAR, {})
    >>> text.SentencePieceTokenizer(vocab, text.SPieceTokenizerOutType.STRING)("tab").tolist()
    ['▁', 't', 'a', 'b']
    """

    def __init__(self, mode: SentencePieceVocab | arguments.PathLike, out_type: SPieceTokenizerOutType) -> None:
        super().__init__()
        self.out_type = check.member("out_type", out_type, SPieceTokenizerOutType)
        if isinstance(mode, SentencePieceVocab):
            self.load_type, model, name = SPieceTokenizerLoadType.MODEL, mode._model, "an empty vocabulary"
        else:
            name = check.path("mode", mode)
            self.load_type, model = SPieceTokenizerLoadType.FILE, read_file(name).tobytes()
        self._processor = from_extra(self._name, "sentencepiece", "sentencepiece").SentencePieceProcessor()
        try:
            self._processor.load_from_serialized_proto(model)
        except (RuntimeError, OSError, ValueError, IndexError):
            raise DataError(f"{self._name}: {name} is not a SentencePiece model, or is damaged.") from None

    def _row(self, row: Row, draws: Draws) -> Row:
        if self.out_type == SPieceTokenizerOutType.INT:
            return (np.array(self._processor.encode_as_ids(self._text(row)), np.int32),)
        return (np.array(self._processor.encode_as_pieces(self._text(row)), str),)
