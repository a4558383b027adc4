"""Text corpora."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from sporo._core.extension import check

from ... import _arguments as arguments
from ..._arguments import DataError
from ..._engine.block import Row
from ..._engine.reading import Table
from ..._samplers import RangeShardSampler, Shuffle, choose_sampler
from ..annotations import Annotation, blaming, field, read_json, read_text, whole
from ..file_dataset import FileDataset
from ..files import find_files
from ..json_lines import JsonTable
from ..lines import LINE_END, MARK, Lines, RecordTable, Span, TextFile
from ..tables.options import MAX_FIELD_CHARACTERS
from ..text import ENDINGS, LineTable
from .base import ItemTable, LikeTextFiles, NamedDataset, Usages, fields_of, usages

__all__ = [
    "AGNewsDataset", "AmazonReviewDataset", "CLUEDataset", "CoNLL2000Dataset", "DBpediaDataset", "EnWik9Dataset",
    "IMDBDataset", "Multi30kDataset", "PennTreebankDataset", "SQuADDataset", "SST2Dataset", "SogouNewsDataset",
    "UDPOSDataset", "WikiTextDataset", "YahooAnswersDataset", "YelpReviewDataset",
]  # fmt: skip

BLANK = " \t" + ENDINGS
CLASS_HEADING = re.compile("class|label|index|rating|polarity|sentiment|topic", re.IGNORECASE)
SPANS = "target.span1_index target.span1_text target.span2_index target.span2_text"
CLUE_TASKS = {  # the keys of each task's labelled rows, and of its test rows
    "AFQMC": ("label sentence1 sentence2", "id sentence1 sentence2"),
    "TNEWS": ("keywords label label_desc sentence", "id keywords sentence"),
    "IFLYTEK": ("label label_des sentence", "id sentence"),
    "CMNLI": ("label sentence1 sentence2", "id sentence1 sentence2"),
    "WSC": (f"idx label {SPANS} text", f"idx {SPANS} text"),
    "CSL": ("abst id keyword label", "abst id keyword"),
}


class Corpus(LikeTextFiles):
    """Text files, by default with a row for each line that is not empty."""

    def _table(self, parts: Sequence[str]) -> Table:
        table = self._records([Annotation(self._path(name)) for name in parts])
        table.call = self._call
        return table

    def _records(self, files: list[TextFile]) -> RecordTable[TextFile]:
        return LineTable(files)


class WorkersLastCorpus(Corpus):
    """For those whose arguments MindSpore has in another order."""

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        usage: str | None = None,
        num_samples: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        num_parallel_workers: int | None = None,
        cache: None = None,
    ) -> None:
        super().__init__(dataset_dir, usage, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache)


class PennTreebankDataset(Corpus):
    """The lines of `ptb.train.txt`, `ptb.valid.txt` and `ptb.test.txt`, in the column `text`.

    `usage` is "train", "valid", "test" or "all". The other arguments are those of `TextFileDataset`.
    """

    _usages = usages(test="ptb.test.txt", train="ptb.train.txt", valid="ptb.valid.txt")


class WikiTextDataset(Corpus):
    """The lines of WikiText's `wiki.train.tokens`, `wiki.valid.tokens` and `wiki.test.tokens`, in the column `text`.

    `usage` is "train", "valid", "test" or "all". The other arguments are those of `TextFileDataset`.
    """

    _usages = usages(test="wiki.test.tokens", train="wiki.train.tokens", valid="wiki.valid.tokens")


class EnWik9Dataset(Corpus):
    """The lines of `enwik9`, also the empty ones, in the column `text`. All else is as in `TextFileDataset`."""

    _usages = usages("enwik9")

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = True,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        super().__init__(dataset_dir, None, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache)

    def _records(self, files: list[TextFile]) -> RecordTable[TextFile]:
        return EveryLineTable(files)


class EveryLineTable(LineTable):
    keeps_empty = True


class ClassTable(RecordTable[TextFile]):
    """CSV rows that start with a class number. Some copies have a header above them."""

    def __init__(self, files: list[TextFile], columns: tuple[str, ...]) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))
        self.columns = columns
        super().__init__(files)

    def scan(self, file: TextFile) -> Iterator[Span]:
        lines, is_first = Lines(file), True
        start, line = lines.offset, 1
        try:
            for fields in csv.reader(lines, strict=True):
                if any(each.strip(BLANK) for each in fields):
                    is_header = is_first and CLASS_HEADING.search(fields[0])
                    if len(fields) != len(self.columns) or not (is_header or fields[0].encode().isdigit()):
                        problem = f"expected {list(self.columns)} with commas between and a whole number first"
                        raise file.error(line, f"{problem}, not {fields!r:.80}. CSVDataset reads other layouts.")
                    if not is_header:
                        yield start, lines.offset, line
                    is_first = False
                start, line = lines.offset, lines.number + 1
        except csv.Error as error:
            raise file.error(line, f"this is no CSV row: {error}.") from None

    def parse(self, text: str, file: TextFile, line: int) -> Row:
        return tuple(map(np.array, next(csv.reader(io.StringIO(text, newline=None)))))


class ClassifiedCorpus(Corpus):
    _usages = usages(test="test.csv", train="train.csv")
    _columns: tuple[str, ...]

    def _records(self, files: list[TextFile]) -> RecordTable[TextFile]:
        return ClassTable(files, self._columns)


class AGNewsDataset(ClassifiedCorpus):
    """AG News, from `train.csv` and `test.csv`, in the text columns `index`, `title` and `description`.

    `usage` is "train", "test" or "all". The other arguments are those of `TextFileDataset`.

    >>> from pathlib import Path
    >>> _ = Path("test.csv").write_text('"3","Oil","Prices rise."')
    >>> [cell.item() for cell in next(ds.AGNewsDataset(".", "test").create_tuple_iterator(output_numpy=True))]
    ['3', 'Oil', 'Prices rise.']
    """

    _columns = ("index", "title", "description")


class AmazonReviewDataset(ClassifiedCorpus):
    """Amazon's reviews, read as `AGNewsDataset` is, in the text columns `label`, `title` and `content`."""

    _columns = ("label", "title", "content")


class DBpediaDataset(ClassifiedCorpus):
    """DBpedia's abstracts, read as `AGNewsDataset` is, in the text columns `class`, `title` and `content`."""

    _columns = ("class", "title", "content")


class SogouNewsDataset(WorkersLastCorpus, ClassifiedCorpus):
    """Sogou News, read as `AGNewsDataset` is, in the text columns `index`, `title` and `content`."""

    _usages = usages(train="train.csv", test="test.csv")
    _columns = ("index", "title", "content")


class YahooAnswersDataset(ClassifiedCorpus):
    """Yahoo! Answers, read as `AGNewsDataset` is, in the text columns `class`, `title`, `content` and `answer`."""

    _columns = ("class", "title", "content", "answer")


class YelpReviewDataset(WorkersLastCorpus, ClassifiedCorpus):
    """Yelp's reviews, read as `AGNewsDataset` is, in the text columns `label` and `text`."""

    _usages = usages(train="train.csv", test="test.csv")
    _columns = ("label", "text")


class TabTable(RecordTable[TextFile]):
    """Fields with tabs between and no quoting, of which the `header` names some."""

    def __init__(self, files: list[TextFile], header: tuple[str, ...]) -> None:
        self.header, self.columns = header, tuple(name for name in header if name != "index")
        super().__init__(files)

    def scan(self, file: TextFile) -> Iterator[Span]:
        lines, has_header = Lines(file), False
        start = lines.offset
        for line in lines:
            if line.strip(BLANK).lower() == "\t".join(self.header):
                has_header = True
            elif line.strip(BLANK):
                if not has_header:
                    raise file.error(lines.number, f"expected the header {list(self.header)}, with a tab between.")
                yield start, lines.offset, lines.number
            start = lines.offset

    def parse(self, text: str, file: TextFile, line: int) -> Row:
        with blaming(f"{file.path}, line {line}"):
            row = dict(zip(self.header, fields_of(text.rstrip(ENDINGS), "\t", len(self.header)), strict=True))
            if row.get("label", "0") not in ("0", "1"):
                raise ValueError(f"the label must be 0 or 1, not {row['label']!r:.40}.")
        return tuple(np.array(row[name]) for name in self.columns)


class SST2Dataset(Corpus):
    """SST-2, from `train.tsv`, `dev.tsv` or `test.tsv`, in the text columns `sentence` and, but for the test, `label`.

    `usage` is "train", the default, "dev" or "test". The other arguments are those of `TextFileDataset`.
    """

    _usages: ClassVar[Usages] = {usage: [f"{usage}.tsv"] for usage in ("train", "dev", "test")}

    def _records(self, files: list[TextFile]) -> RecordTable[TextFile]:
        is_test = os.path.basename(files[0].path) == "test.tsv"
        return TabTable(files, ("index", "sentence") if is_test else ("sentence", "label"))


class SentenceTable(RecordTable[TextFile]):
    """A line for each word and its tags, and a blank line after each sentence."""

    def __init__(self, files: list[TextFile], columns: tuple[str, ...], separator: str | None) -> None:
        self.columns, self.separator = columns, separator
        super().__init__(files)

    def scan(self, file: TextFile) -> Iterator[Span]:
        lines = Lines(file)
        start, end, first = lines.offset, lines.offset, 1
        for line in lines:
            if line.strip(BLANK):
                end = lines.offset
                continue
            if end > start:
                yield start, end, first
            start, first = lines.offset, lines.number + 1
        if end > start:
            yield start, end, first

    def parse(self, text: str, file: TextFile, line: int) -> Row:
        words = []
        for number, word in enumerate(io.StringIO(text, newline=None), line):
            with blaming(f"{file.path}, line {number}"):
                words.append(fields_of(word.strip(BLANK + MARK), self.separator, len(self.columns)))
        return tuple(map(np.array, zip(*words, strict=True)))


class CoNLL2000Dataset(WorkersLastCorpus):
    """The sentences of CoNLL-2000's `train.txt` and `test.txt`, as vectors of text: `word`, `pos_tag` and `chunk_tag`.

    `usage` is "train", "test" or "all". The other arguments are those of `TextFileDataset`.
    """

    _usages = usages(test="test.txt", train="train.txt")

    def _records(self, files: list[TextFile]) -> RecordTable[TextFile]:
        return SentenceTable(files, ("word", "pos_tag", "chunk_tag"), None)


class UDPOSDataset(WorkersLastCorpus):
    """The sentences of `en-ud-tag.v2.train.txt` and its like, as vectors of text: `word`, `universal` and `stanford`.

    `usage` is "train", "valid", "test" or "all". The other arguments are those of `TextFileDataset`.
    """

    _usages = usages(valid="en-ud-tag.v2.dev.txt", test="en-ud-tag.v2.test.txt", train="en-ud-tag.v2.train.txt")

    def _records(self, files: list[TextFile]) -> RecordTable[TextFile]:
        return SentenceTable(files, ("word", "universal", "stanford"), "\t")


class Multi30kDataset(Corpus):
    """Pairs of lines, `text` and `translation`, from `training/train.en` and `training/train.de`, and their like.

    `usage` is "train", "valid", "test" or "all". `language_pair` is ["en", "de"], the default, or ["de", "en"].
    """

    _usages = usages(test="mmt16_task1_test/test", train="training/train", valid="validation/val")

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        usage: str | None = None,
        language_pair: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        self._languages = check.choice(
            "language_pair", tuple(language_pair or ("en", "de")), [("en", "de"), ("de", "en")]
        )
        super().__init__(
            dataset_dir,
            usage,
            num_samples,
            num_parallel_workers,
            True if shuffle is None else shuffle,
            num_shards,
            shard_id,
            cache,
        )

    def _table(self, parts: Sequence[str]) -> Table:
        pairs, sizes = [], []
        for part in parts:
            paths = [self._path(f"{part}.{language}") for language in self._languages]
            texts, translations = (LINE_END.split(read_text(path).rstrip(BLANK)) for path in paths)
            if len(texts) != len(translations):
                raise DataError(f"{paths[0]} has {len(texts)} lines, but {paths[1]} has {len(translations)}.")
            pairs += (found := [pair for pair in zip(texts, translations, strict=True) if any(pair)])
            sizes.append(len(found))
        table = ItemTable(self._call, "text translation", pairs)
        table.file_sizes = sizes
        return table


class SQuADDataset(Corpus):
    """The questions of SQuAD, from `train-v1.1.json` and `dev-v1.1.json`, or else from those of version 2.0.

    The columns are `context`, `question`, and vectors with an item for each answer: its `text`, and its uint32
    `answer_start`. A question with no answer has "" and 2^32 - 1. `usage` is "train", "dev" or "all".
    """

    _usages = usages("train", "dev")

    def _table(self, parts: Sequence[str]) -> Table:
        files = []
        for part in parts:
            document = read_json(path := self._path(f"{part}-v1.1.json", f"{part}-v2.0.json"))
            with blaming(path):
                files.append(list(self._questions(document)))
        table = ItemTable(self._call, "context question text answer_start", [row for rows in files for row in rows])
        table.file_sizes = list(map(len, files))
        return table

    @staticmethod
    def _questions(document: Any) -> Iterator[Row]:
        for article in field(document, "data", list):
            for paragraph in field(article, "paragraphs", list):
                for question in field(paragraph, "qas", list):
                    answers = field(question, "answers", list) or [{"text": "", "answer_start": 2**32 - 1}]
                    starts = np.array([whole("answer_start", field(each, "answer_start")) for each in answers], "u4")
                    texts = [field(each, "text", str) for each in answers]
                    yield field(paragraph, "context", str), field(question, "question", str), texts, starts


class IMDBDataset(NamedDataset):
    """Film reviews, from folders such as `train/pos` and `test/neg`: their `text`, and an int32 `label`, 1 if positive.

    `usage` is "train", "test" or "all". The other arguments are those of `MnistDataset`.
    """

    _usages = usages("train", "test")

    def _table(self, parts: Sequence[str]) -> Table:
        folders = [(f"{part}/{name}", np.int32(label)) for part in parts for name, label in (("pos", 1), ("neg", 0))]
        items = [(path, label) for folder, label in folders for path in self._files(folder, ".txt")]
        return ItemTable(self._call, "text label", items, self._review, np.array([label for _, label in items]))

    @staticmethod
    def _review(path: str, label: np.int32) -> Row:
        return "\n".join(LINE_END.split(read_text(path).rstrip(ENDINGS))), label


class ClueTable(JsonTable):
    """A column is named by its last key, and its numbers are uint32."""

    def __init__(self, call: str, files: list[TextFile], keys: list[str]) -> None:
        super().__init__(call, files, keys, None)
        self.columns = tuple(key.rpartition(".")[2] for key in keys)
        self.layouts |= {
            key: (np.dtype("u4"), 0) for key, layout in self.layouts.items() if layout == (np.dtype("i8"), 0)
        }


class CLUEDataset(FileDataset):
    """A task of the Chinese benchmark CLUE, from its JSON Lines files, with a column for each key of the task.

    `task` is "AFQMC", "TNEWS", "IFLYTEK", "CMNLI", "WSC" or "CSL". `usage` is "train" or "eval", or "test" for files
    with no labels. The other arguments are those of `TextFileDataset`.
    """

    def __init__(
        self,
        dataset_files: arguments.Paths,
        task: str = "AFQMC",
        usage: str = "train",
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        call = type(self).__name__
        keys = CLUE_TASKS[check.choice("task", task, CLUE_TASKS)][
            check.choice("usage", usage, ("train", "eval", "test")) == "test"
        ]
        sampler = choose_sampler(call, None, num_samples, shuffle, num_shards, shard_id, RangeShardSampler)
        files: list[TextFile] = [Annotation(path) for path in sorted(find_files(call, dataset_files))]
        super().__init__(ClueTable(call, files, keys.split()), sampler, num_parallel_workers, {"cache": cache})
