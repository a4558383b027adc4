"""Recordings in WAV files. `waveform` is float32 of shape (channels, time), and `sample_rate` follows it."""

from __future__ import annotations

import os
import re
import wave
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from sporo._core.extension import check

from ... import _arguments as arguments
from ..._arguments import DataError
from ..._engine.block import Array, Row
from ..._engine.reading import Table
from ..annotations import inside, whole
from .base import ItemTable, NamedDataset, Usages, WholeDataset, fields_of, parsed, usages

__all__ = [
    "CMUArcticDataset", "GTZANDataset", "LJSpeechDataset", "LibriTTSDataset", "SpeechCommandsDataset", "YesNoDataset",
]  # fmt: skip

ARCTIC_SPEAKERS = "aew ahw aup awb axb bdl clb eey fem gka jmk ksp ljm lnh rms rxr slp slt"


def read_wave(path: str) -> tuple[Array, int]:
    """The samples, scaled so that the largest is 1, and their rate."""
    try:
        with wave.open(path) as file:
            channels, width, rate, count, *_ = file.getparams()
            data = file.readframes(min(count, os.path.getsize(path) // (channels * width)))
    except (wave.Error, EOFError, RuntimeError) as error:
        raise DataError(
            f"it is damaged, or is not a WAV file of plain integer samples ({error or 'no header'})."
        ) from None
    if len(data) != count * channels * width:
        raise DataError(f"it is cut: its header says {count} samples, but it holds {len(data) // (channels * width)}.")
    if width != 2 or not 0 < rate < 2**31:
        raise DataError(f"it has {8 * width}-bit samples at {rate} Hz. Save it with 16 bits, as the data set has.")
    return np.frombuffer(data, np.int16).reshape(-1, channels).T.astype(np.float32, order="C") / np.float32(32767), rate


def recordings(call: str, columns: str, items: Sequence[Row], rate_type: type) -> Table:
    """Each item is a file's path, and then the cells that follow its samples and their rate."""

    def load(path: str, *cells: Any) -> Row:
        samples, rate = read_wave(path)
        return samples, rate_type(rate), *cells

    return ItemTable(call, f"waveform sample_rate {columns}", items, load)


def name_parts(path: str, pattern: str, example: str) -> tuple[str, ...]:
    if not (match := re.fullmatch(pattern + r"\.wav", os.path.basename(path), re.IGNORECASE)):
        raise DataError(f"{path} is not named as the data set's files are, such as {example}.")
    return match.groups()


class YesNoDataset(WholeDataset):
    """Recordings named as `1_0_0_1_1_0_1_0.wav`: `waveform`, `sample_rate`, and the name's int32 numbers, `label`."""

    def _table(self, parts: Sequence[str]) -> Table:
        names = {
            path: name_parts(path, "([01](?:_[01])*)", "1_0_0_1_1_0_1_0.wav")[0] for path in self._files("", ".wav")
        }
        return recordings(
            self._call, "label", [(path, np.array(name.split("_"), "i4")) for path, name in names.items()], np.int32
        )


class LJSpeechDataset(WholeDataset):
    """LJ Speech, from `metadata.csv` and the folder `wavs`.

    The columns are `waveform`, `sample_rate`, `transcription` and `normalized_transcription`.
    """

    def _table(self, parts: Sequence[str]) -> Table:
        def item(line: str) -> Row:
            name, *texts = fields_of(line, "|", 3)
            return inside(folder, f"{name}.wav"), *texts

        folder = self._path("wavs")
        return recordings(
            self._call, "transcription normalized_transcription", parsed(self._path("metadata.csv"), item), np.int32
        )


class SpeechCommandsDataset(NamedDataset):
    """Spoken words, in a folder for each: `waveform`, `sample_rate`, `label`, `speaker_id` and `utterance_number`.

    `usage` is "all"; "valid" or "test" for the files in `validation_list.txt` or `testing_list.txt`; or "train" for
    those in neither. The background noises are left out.
    """

    _usages: ClassVar[Usages] = {
        "all": [],
        "train": ["validation", "testing"],
        "valid": ["validation"],
        "test": ["testing"],
    }

    def _table(self, parts: Sequence[str]) -> Table:
        lists = [self._path(f"{part}_list.txt") for part in parts]
        paths = {path for each in lists for path in parsed(each, lambda line: inside(self._folder, line))}
        if len(parts) != 1:
            paths = {
                inside(self._folder, os.path.relpath(path, self._folder)) for path in self._files("", ".wav")
            } - paths
        items = []
        for path in sorted(paths):
            if (word := os.path.basename(os.path.dirname(path))) != "_background_noise_":
                speaker, number = name_parts(path, r"(.+)_nohash_(\d{1,9})", "0a7c2a8d_nohash_0.wav")
                items.append((path, word, speaker, np.int32(number)))
        return recordings(self._call, "label speaker_id utterance_number", items, np.int32)


class GTZANDataset(NamedDataset):
    """Music, in a folder for each genre: `waveform`, `sample_rate`, and the genre's name as `label`.

    GTZAN's files name no parts, so `usage` can only be "all". Use `split` to make parts.
    """

    def _table(self, parts: Sequence[str]) -> Table:
        items = [(path, os.path.basename(os.path.dirname(path))) for path in self._files("", ".wav")]
        return recordings(self._call, "label", items, np.uint32)


class CMUArcticDataset(NamedDataset):
    """One speaker of CMU ARCTIC: `waveform`, `sample_rate`, `transcript` and `utterance_id`.

    `name` is that in a folder such as `cmu_us_aew_arctic`, and by default "aew".
    """

    def __init__(
        self,
        dataset_dir: arguments.PathLike,
        name: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: None = None,
    ) -> None:
        self._top = f"cmu_us_{check.choice('name', name or 'aew', ARCTIC_SPEAKERS.split())}_arctic"
        super().__init__(
            dataset_dir, None, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )

    def _table(self, parts: Sequence[str]) -> Table:
        def item(line: str) -> Row:
            if not (match := re.fullmatch(r'\(\s*(arctic_(\w+))\s+"(.*)"\s*\)', line)):
                raise ValueError(f'expected a line such as ( arctic_a0001 "The words." ), not {line!r:.80}.')
            return inside(folder, f"{match[1]}.wav"), match[3], match[2]

        folder = self._path(f"{self._top}/wav")
        return recordings(
            self._call, "transcript utterance_id", parsed(self._path(f"{self._top}/etc/txt.done.data"), item), np.uint32
        )


class LibriTTSDataset(NamedDataset):
    """LibriTTS: `waveform`, `sample_rate`, `original_text`, `normalized_text`, and three ids.

    They are `speaker_id` and `chapter_id`, both uint32, and `utterance_id`. `usage` is a folder, such as "dev-clean" or
    "train-clean-100", or "all" for those that are there.
    """

    _usages = usages(
        "dev-clean", "dev-other", "test-clean", "test-other", "train-clean-100", "train-clean-360", "train-other-500"
    )

    def _table(self, parts: Sequence[str]) -> Table:
        present = [part for part in parts if len(parts) == 1 or os.path.lexists(os.path.join(self._folder, part))]
        items = [
            item
            for part in present
            for path in self._files(part, ".trans.tsv")
            for item in self._chapter(self._path(os.path.abspath(path)))
        ]
        return recordings(
            self._call, "original_text normalized_text speaker_id chapter_id utterance_id", items, np.uint32
        )

    @staticmethod
    def _chapter(path: str) -> list[Row]:
        def item(line: str) -> Row:
            name, *texts = fields_of(line, "\t", 3)
            ids = (np.uint32(whole("an id", each)) for each in fields_of(name, "_", 4)[:2])
            return inside(os.path.dirname(path), f"{name}.wav"), *texts, *ids, name

        return [each for each in parsed(path, item) if os.path.exists(each[0])]  # it also lists rejected recordings
