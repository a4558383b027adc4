"""Video files, through PyAV."""

from __future__ import annotations

import contextlib
import io
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from sporo._core.extension import check

from .. import _arguments as arguments
from .._arguments import DataError
from .._engine.block import Array, Row
from .._engine.draws import Draws
from .._engine.libraries import from_extra
from .._engine.transform import Transform
from ._decode import encoded_bytes
from ._files import existing_file

__all__ = ["DecodeVideo", "read_video", "read_video_timestamps"]

# FFmpeg also knows playlists, which would make it open the files and addresses that they name.
FORMATS = "asf,avi,flv,h264,hevc,matroska,mov,mpeg,mpegts"
SLACK = 0.25  # seconds by which a file may fall short of its stated length, since the last frame may state none
Time = float | Fraction
Source = str | bytes  # a file's path, or its content


@contextlib.contextmanager
def opened(call: str, source: Source) -> Iterator[Any]:
    av, name = from_extra(call, "av", "video"), source if isinstance(source, str) else "the data"
    try:
        with (
            open(source, "rb") if isinstance(source, str) else io.BytesIO(source) as file,
            av.open(file, "r", container_options={"format_whitelist": FORMATS}, metadata_errors="replace") as container,
        ):
            if not container.streams.video:
                raise ValueError("it has no pictures")
            yield container
    except (av.FFmpegError, OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"{call}: {name} is damaged, or is not a video in a known format: {reason}.") from None


def decoded(container: Any, stream: Any) -> Iterator[Any]:
    """Left to itself, FFmpeg paints over what it cannot read, and stops without a word where a Matroska file is cut."""
    reached = 0.0
    for packet in container.demux():
        if packet.pts is not None:
            reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index == stream.index:
            frames = packet.decode()
            if any(each.is_corrupt for each in (packet, *frames)):
                raise ValueError("a frame is cut or broken")
            yield from frames
    promised = (container.duration or 0) / 1e6
    if "matroska" in container.format.name and reached < promised - SLACK:
        raise ValueError(f"it is cut: its header says {promised:g} s, but it holds {reached:g}")


def frame_rate(stream: Any) -> Fraction:
    # A bare H.264 or H.265 stream has no times to take an average of.
    is_bare = stream.container.format.name in ("h264", "hevc")
    if not (rate := stream.guessed_rate if is_bare else stream.average_rate or stream.guessed_rate):
        raise ValueError("it has no frame rate")
    return Fraction(rate)


def timed_frames(container: Any) -> Iterator[tuple[int, Any]]:
    """Each picture in the order of showing, with its time in the stream's ticks."""
    stream = container.streams.video[0]
    step = 1 / (frame_rate(stream) * stream.time_base)
    # AVI stamps frames in the order of storing, which differs where a frame is predicted from later ones.
    is_stamped = container.format.name != "avi" or not stream.codec_context.has_b_frames
    for number, frame in enumerate(decoded(container, stream)):
        yield frame.pts if is_stamped and frame.pts is not None else round(number * step), frame


def sound(container: Any, start: Time, end: Time) -> Array:
    """The samples from `start` up to `end`, in seconds, in the type that their decoder gives."""
    stream = container.streams.audio[0]
    pieces: list[Array] = []
    for frame in decoded(container, stream):
        samples, rate = frame.to_ndarray(), frame.sample_rate
        samples = samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T
        if not pieces:  # later frames are counted, since their times may be rounded to a millisecond
            position = round((frame.pts or 0) * stream.time_base * rate)
        first, last = (round(min(max(time * rate - position, 0), frame.samples)) for time in (start, end))
        pieces.append(samples[:, first:last].copy())
        position += frame.samples
        if position >= end * rate:
            break
    return np.concatenate(pieces, 1) if pieces else np.empty((1, 0), np.float32)


def clip(call: str, source: Source, start: Time, end: Time, in_seconds: bool) -> tuple[Array, Array, dict[str, Any]]:
    with opened(call, source) as container:
        stream = container.streams.video[0]
        tick, rate, half = stream.time_base, frame_rate(stream), Fraction(1, 2)
        first, last = (time / tick if in_seconds else time for time in (start, end))
        times, pictures, is_last = [], [], True
        for time, frame in timed_frames(container):
            if time - half > last:  # each limit stands for its nearest tick
                is_last = False
                break
            if time + half > first:
                times.append(time * tick)
                pictures.append(frame.to_ndarray(format="rgb24"))
        if len({picture.shape for picture in pictures}) > 1:
            raise ValueError("its frames differ in size")
        video = np.stack(pictures) if pictures else np.empty((0, stream.height, stream.width, 3), np.uint8)
        rates: dict[str, Any] = {"video_fps": float(rate)}
        if not container.streams.audio:
            return video, np.empty((1, 0), np.float32), rates
        rates["audio_fps"] = container.streams.audio[0].rate
    span = (times[0] if start else -math.inf, math.inf if is_last else times[-1] + 1 / rate) if times else (0, 0)
    with opened(call, source) as container:
        return video, sound(container, *span), rates


def read_video(
    filename: arguments.PathLike, start_pts: Time = 0, end_pts: Time | None = None, pts_unit: str = "pts"
) -> tuple[Array, Array, dict[str, Any]]:
    """The frames of a video from `start_pts` to `end_pts`, both included, their sound, and a dict of rates.

    It needs the extra `video`, which is PyAV. `pts_unit` is "sec", or "pts" for the file's own ticks, which
    `read_video_timestamps` lists. The frames are uint8 RGB of shape (T, H, W, 3), as they are stored: a phone's note
    to turn them is not applied. The sound has the shape (channels, samples) and the type that its decoder gives, such
    as float32 for AAC and int16 for 16-bit PCM. The dict has "video_fps", and "audio_fps" if there is sound.
    """
    path, end = existing_file(check.path("filename", filename)), math.inf if end_pts is None else end_pts
    if not all(isinstance(time, int | float | Fraction | np.integer | np.floating) for time in (start_pts, end)):
        raise TypeError(f"read_video: start_pts and end_pts must be numbers, not {start_pts!r} and {end_pts!r}.")
    if not 0 <= start_pts <= end:
        raise ValueError(f"read_video: expected 0 <= start_pts <= end_pts, not {start_pts} and {end_pts}.")
    return clip("read_video", path, start_pts, end, check.choice("pts_unit", pts_unit, ("pts", "sec")) == "sec")


def read_video_timestamps(filename: arguments.PathLike, pts_unit: str = "pts") -> tuple[list[Any], float]:
    """The time of each frame of a video, and its frames per second. It needs the extra `video`, which is PyAV.

    The times are ints in the file's own ticks, or with `pts_unit="sec"` floats in seconds.
    """
    in_seconds = check.choice("pts_unit", pts_unit, ("pts", "sec")) == "sec"
    with opened("read_video_timestamps", existing_file(check.path("filename", filename))) as container:
        stream = container.streams.video[0]
        times = [float(time * stream.time_base) if in_seconds else time for time, _ in timed_frames(container)]
        return times, float(frame_rate(stream))


class DecodeVideo(Transform):
    """Turn the bytes of a video file into two columns: the frames and the sound that `read_video` gives.

    In `map`, name both in `output_columns`. It needs the extra `video`, which is PyAV.
    """

    def _row(self, row: Row, draws: Draws) -> Row:
        if len(row) != 1:
            raise DataError(f"DecodeVideo: expected one column, the bytes of a file, not {len(row)}.")
        return clip("DecodeVideo", bytes(encoded_bytes("DecodeVideo", row[0])), 0, math.inf, False)[:2]
