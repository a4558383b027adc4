"""Audio transforms, against SciPy, mathematics and what MindSpore returned."""

import sys
from pathlib import Path

import audio_cases
import numpy as np
import pytest
from scipy import fft, optimize, signal

import sporo.dataset as ds
from sporo.dataset import audio

WAVES = np.random.default_rng(0).normal(0, 0.3, (2, 900))


@pytest.mark.parametrize("window", audio.WindowType)
@pytest.mark.parametrize(("pad_mode", "boundary"), [("reflect", "even"), ("edge", "constant"), ("constant", "zeros")])
def test_spectrogram(window, pad_mode, boundary):
    taper = signal.get_window(("kaiser", 12) if window == "kaiser" else window.value, 64)
    expected = signal.stft(WAVES, 1, taper, 64, 44, boundary=boundary, padded=False)[2] * taper.sum()
    parts = audio.Spectrogram(64, None, 20, window=window, power=0, pad_mode=pad_mode)(WAVES)
    np.testing.assert_allclose(parts[..., 0] + 1j * parts[..., 1], expected, atol=1e-9)
    powers = audio.Spectrogram(64, None, 20, window=window, normalized=True, pad_mode=pad_mode)(WAVES)
    np.testing.assert_allclose(powers, abs(expected) ** 2 / (taper**2).sum(), atol=1e-9)
    magnitudes, angles = audio.Magphase()(parts)
    np.testing.assert_allclose(magnitudes * np.exp(1j * angles), expected, atol=1e-9)


def test_mel_filters():
    htk = audio.melscale_fbanks(8001, 0, 8000, 3, 16000)
    np.testing.assert_allclose(htk.argmax(0), 700 * ((1 + 8000 / 700) ** (np.arange(1, 4) / 4) - 1), atol=1)
    slaney = audio.melscale_fbanks(8001, 0, 6400, 13, 16000, "slaney", "slaney")  # 6,400 Hz is 42 mels
    np.testing.assert_allclose(slaney.argmax(0)[[0, 4, 7]], [200, 1000, 1000 * 6.4 ** (1 / 3)], atol=1)
    np.testing.assert_allclose(slaney.sum(0), 1, atol=1e-3)


@pytest.mark.parametrize("norm", audio.NormMode)
def test_mfcc_in_a_pipeline(norm):
    mels = audio.melscale_fbanks(33, 0, 8000, 8, 16000).T @ audio.Spectrogram(64)(WAVES)
    expected = fft.dct(10 * np.log10(mels), axis=1, norm="ortho" if norm == "ortho" else None)[:, :5]
    mfcc = audio.MFCC(n_mfcc=5, norm=norm, melkwargs={"n_fft": 64, "n_mels": 8})
    data = ds.NumpySlicesDataset({"x": WAVES.astype(np.float32)}, shuffle=False).map(mfcc).batch(2)
    ((found,),) = data.create_tuple_iterator(output_numpy=True, num_epochs=1)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_deltas():
    expected = signal.savgol_filter(WAVES, 7, 1, deriv=1, mode="nearest")
    np.testing.assert_allclose(audio.ComputeDeltas(7)(WAVES), expected, atol=1e-9)


@pytest.mark.parametrize("method", audio.ResampleMethod)
@pytest.mark.parametrize(("old", "new"), [(44100, 16000), (8000, 22050), (16001, 16000), (16000, 8000)])
def test_resampling_keeps_a_low_tone(method, old, new):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    np.testing.assert_allclose(audio.Resample(old, new, method)(tone(old))[50:-50], tone(new)[50:-50], atol=5e-3)


def test_resampling_removes_a_tone_that_the_new_rate_cannot_hold():
    assert abs(audio.Resample(16000, 4000)(np.sin(np.arange(2000) * 2.0))[20:-20]).max() < 5e-3


def test_mu_law_returns_to_each_level():
    assert audio.MuLawEncoding()(audio.MuLawDecoding()(np.arange(256))).tolist() == list(range(256))


def test_random_masks_have_every_width_and_place_and_leave_the_input_alone():
    ds.config.set_seed(0)
    ones = np.ones((1, 4))
    masks = {tuple(audio.TimeMasking(True, 2)(ones)[0]) for _ in range(200)}
    assert masks == {tuple(float(not at <= i < at + n) for i in range(4)) for n in range(3) for at in range(5 - n)}
    assert ones.all()


@pytest.mark.parametrize("case", audio_cases.CASES)
def test_as_mindspore(case):
    with np.load(Path(__file__).parents[1] / "fixtures/mindspore_audio.npz") as stored:
        expected, found = stored[case], audio_cases.result(audio, case)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_where_mindspore_is_wrong():
    np.testing.assert_allclose(audio.DCShift(-0.4, 0.05)(WAVES), -audio.DCShift(0.4, 0.05)(-WAVES))
    fade = audio.Fade(4, 0, "logarithmic")(np.ones(5))
    np.testing.assert_allclose(fade, [0, np.log10(13 / 3), np.log10(23 / 3), 1, 1], atol=1e-12)
    assert not audio.SpectralCentroid(8000, 16)(np.zeros(40)).any()


def test_a_lowpass_biquad_is_butterworths():
    expected = signal.lfilter(*signal.butter(2, 1000, fs=16000), WAVES)
    np.testing.assert_allclose(audio.LowpassBiquad(16000, 1000, 0.5**0.5)(WAVES), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_a_spectrogram_is_inverted(seed):
    random = np.random.default_rng(seed)
    size = int(random.integers(16, 40))
    options = {"n_fft": size, "win_length": size - seed % 5, "hop_length": int(random.integers(1, 6)), "pad": seed % 3}
    options |= {"window": list(audio.WindowType)[seed % 5], "normalized": seed % 2 == 0, "onesided": seed % 4 > 0}
    parts = audio.Spectrogram(power=0, **options)(WAVES)
    np.testing.assert_allclose(audio.InverseSpectrogram(900, **options)(parts), WAVES, atol=1e-9)


def test_griffin_lim_nears_the_magnitudes_and_sooner_with_momentum():
    analysis = audio.Spectrogram(63, None, 16, power=1.0)

    def error(*steps, **options):
        found = audio.GriffinLim(63, *steps, hop_length=16, power=1.0, length=900, **options)(analysis(WAVES))
        return np.linalg.norm(analysis(found) - analysis(WAVES)) / np.linalg.norm(analysis(WAVES))

    assert error() < 0.8 * error(momentum=0) < 0.6 * error(1)


def test_inverse_mel_scale_finds_the_least_error():
    filters = audio.melscale_fbanks(33, 0, 8000, 20, 16000).T.astype(float)
    mels = np.random.default_rng(0).uniform(0, 9, (20, 4)) ** 2
    found = audio.InverseMelScale(33, 20)(mels)
    least = [optimize.nnls(filters, frame)[1] for frame in mels.T]
    np.testing.assert_allclose(np.linalg.norm(filters @ found - mels, axis=0), least, rtol=1e-3)
    assert found.min() >= 0


@pytest.mark.parametrize("steps", [-12, 7])
def test_a_tone_is_shifted(steps):
    shifted = audio.PitchShift(4000, steps)(np.sin(2 * np.pi * 440 * np.arange(4000) / 4000))
    assert abs(np.fft.rfft(shifted)).argmax() == round(440 * 2 ** (steps / 12))


def test_a_filter_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.signal", None)
    with pytest.raises(ModuleNotFoundError, match=r"BassBiquad needs the extra 'scipy'.*pip install scipy"):
        audio.BassBiquad(8000, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: audio.LowpassBiquad(8000, 5000), "cutoff_freq"),
        (lambda: audio.LFilter([0, 1], [1, 1]), "must not be 0"),
        (lambda: audio.RiaaBiquad(8000), "44100"),
        (lambda: audio.Fade(9)(np.ones(3)), "does not fit"),
        (lambda: audio.InverseSpectrogram(n_fft=8, center=False)(np.ones((5, 3, 2))), "under no window"),
        (lambda: audio.InverseSpectrogram()(np.ones((5, 3, 2))), "needs 201 frequencies"),
        (lambda: audio.TimeStretch(fixed_rate=2)(np.ones((5, 3, 2))), "5 frequencies"),
        (lambda: audio.GriffinLim(8)(-np.ones((5, 3))), "negative"),
        (lambda: audio.InverseMelScale(201, sgdargs={"sgd_lr": 1}), "sgdargs"),
        (lambda: audio.SlidingWindowCmn()(np.array([[-np.inf]])), "infinity"),
        (lambda: audio.Spectrogram(64, 65), "win_length must be at most 64"),
        (lambda: audio.Spectrogram(window="box"), "window"),
        (lambda: audio.Spectrogram(center=False)(np.ones(9)), "needs 400 samples"),
        (lambda: audio.Spectrogram()(np.array(["a"])), "real numbers"),
        (lambda: audio.MelScale()(np.ones((5, 5))), "n_stft is 201"),
        (lambda: audio.MelScale(f_min=9000), "f_max"),
        (lambda: audio.Resample(1.5, 3), "whole numbers"),
        (lambda: audio.TimeMasking(False, 3, 2)(np.ones((1, 4))), "does not fit"),
        (lambda: audio.Angle()(np.ones(3)), "imaginary"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
