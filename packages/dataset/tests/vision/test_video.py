"""The frames that a range picks, the ticks, the shapes and the types are those of MindSpore 2.10."""

import av
import numpy as np
import pytest

import sporo.dataset as ds
from sporo.dataset import vision

COLOURS = np.array([(20 * i, 100, 200 - 10 * i) for i in range(10)], np.uint8)
SAMPLES = np.arange(16000, dtype=np.int16).reshape(2, 8000)


def written(path, codec, sound_codec=None):
    """One second: ten frames of plain colours."""
    with av.open(str(path), "w") as file:
        video = file.add_stream(codec, 10, width=32, height=16)
        audio = sound_codec and file.add_stream(sound_codec, 8000, layout="stereo")
        for colour in COLOURS:
            file.mux(video.encode(av.VideoFrame.from_ndarray(np.tile(colour, (16, 32, 1)))))
        file.mux(video.encode())
        if audio:
            frame = av.AudioFrame.from_ndarray(SAMPLES, "s16p", "stereo")
            frame.sample_rate, frame.pts = 8000, 0
            file.mux([*audio.encode(frame), *audio.encode()])
    return path


def assert_shows(video, colours):
    assert video.dtype == np.uint8 and video.shape == (len(colours), 16, 32, 3)
    np.testing.assert_allclose(video[:, 8, 16].astype(int), colours, atol=6)


@pytest.mark.parametrize(
    ("name", "codec", "ticks"),
    [("a.mp4", "h264", 1024), ("a.avi", "mpeg4", 1), ("a.avi", "h264", 1), ("a.h264", "h264", 120000)],
)
def test_frames_and_their_times(tmp_path, name, codec, ticks):
    path = written(tmp_path / name, codec)
    assert vision.read_video_timestamps(path) == ([ticks * i for i in range(10)], 10.0)
    assert vision.read_video_timestamps(path, "sec")[0] == [i / 10 for i in range(10)]
    video, sound, rates = vision.read_video(path)
    assert_shows(video, COLOURS)
    assert (sound.shape, sound.dtype, rates) == ((1, 0), np.float32, {"video_fps": 10.0})
    assert_shows(vision.read_video(path, 0.2, 0.5, "sec")[0], COLOURS[2:6])
    assert_shows(vision.read_video(path, 2 * ticks, 4 * ticks)[0], COLOURS[2:5])
    assert_shows(vision.read_video(path, 5, 6, "sec")[0], COLOURS[:0])


@pytest.mark.parametrize(("name", "end"), [("a.mov", 4800), ("a.avi", 5600)])  # an AVI's tick is a whole frame
def test_the_sound_is_that_of_the_frames(tmp_path, name, end):
    path = written(tmp_path / name, "mpeg4", "pcm_s16le")
    _, sound, rates = vision.read_video(path, 0.25, 0.55, "sec")
    np.testing.assert_array_equal(sound, SAMPLES[:, 2400:end], strict=True)
    assert rates == {"video_fps": 10.0, "audio_fps": 8000}
    assert vision.read_video(path, 5, 6, "sec")[1].shape == (2, 0)
    rows = ds.GeneratorDataset([(vision.read_file(path),)], ["file"])
    [(video, sound)] = rows.map(vision.DecodeVideo(), ["file"], ["video", "sound"])
    assert_shows(video.asnumpy(), COLOURS)
    np.testing.assert_array_equal(sound.asnumpy(), SAMPLES, strict=True)


def test_compressed_sound_is_float(tmp_path):
    sound = vision.read_video(written(tmp_path / "a.mp4", "h264", "aac"), 0.2, 0.5, "sec")[1]
    assert sound.dtype == np.float32
    np.testing.assert_allclose(sound, SAMPLES[:, 1600:4800] / 32768, atol=0.02)


def test_bad_files_and_arguments(tmp_path):
    path = written(tmp_path / "a.avi", "mpeg4")
    with pytest.raises(ValueError, match="start_pts <= end_pts"):
        vision.read_video(path, 3, 2)
    with pytest.raises(ValueError, match="pts_unit"):
        vision.read_video(path, pts_unit="ms")
    content, bad = path.read_bytes(), tmp_path / "bad.avi"
    for damaged in (b"", b"some text", content[: content.index(b"idx1") - 6], b"ffconcat version 1.0\nfile a.avi\n"):
        bad.write_bytes(damaged)
        with pytest.raises(RuntimeError, match=r"bad\.avi is damaged"):
            vision.read_video(bad)


def test_a_cut_matroska_file_is_refused(tmp_path):
    path = written(tmp_path / "a.mkv", "mpeg4", "pcm_s16le")
    video, sound, _ = vision.read_video(path)
    assert_shows(video, COLOURS)
    np.testing.assert_array_equal(sound, SAMPLES)
    path.write_bytes(path.read_bytes()[:8000])
    with pytest.raises(RuntimeError, match="header says 1 s"):
        vision.read_video(path)
