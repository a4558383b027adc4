"""Audio transforms and their inputs, as text, so that MindSpore can run them too: see fixtures/README.md."""

import numpy as np

_random = np.random.RandomState(0)
INPUTS = {
    "wave": _random.uniform(-1, 1, (2, 120)).astype(np.float32),
    "powers": _random.uniform(0, 2, (2, 9, 12)).astype(np.float32),
    "parts": _random.normal(0, 1, (2, 9, 12, 2)).astype(np.float32),
}
CASES = """
    LFilter([1.0, -0.6, 0.1], [0.9, 0.5, 0.2])(wave)
    LFilter([2.0, -0.6], [3.0, 0.5], False)(wave)
    Filtfilt([1.0, -0.6, 0.1], [0.9, 0.5, 0.2], False)(wave)
    Filtfilt([1.0, -0.6, 0.1], [0.9, 0.5, 0.2])(wave)
    Biquad(0.5, 0.2, 0.1, 1.5, 0.3, 0.2)(wave)
    AllpassBiquad(8000, 900.0, 0.5)(wave)
    BandBiquad(8000, 900.0)(wave)
    BandBiquad(8000, 900.0, 0.9, True)(wave)
    BandpassBiquad(8000, 900.0)(wave)
    BandpassBiquad(8000, 900.0, 0.3, True)(wave)
    BandrejectBiquad(8000, 900.0)(wave)
    BassBiquad(8000, 6.0)(wave)
    TrebleBiquad(8000, -6.0)(wave)
    DeemphBiquad(44100)(wave)
    DeemphBiquad(48000)(wave)
    EqualizerBiquad(8000, 900.0, 4.0)(wave)
    HighpassBiquad(8000, 900.0)(wave)
    LowpassBiquad(8000, 900.0, 0.4)(wave)
    RiaaBiquad(44100)(wave)
    RiaaBiquad(48000)(wave)
    RiaaBiquad(88200)(wave)
    RiaaBiquad(96000)(wave)
    Overdrive(10.0, 30.0)(wave)
    Gain(6.0)(wave)
    Vol(1.5)(wave)
    Vol(1.5, GainType.POWER)(wave)
    Vol(-3.0, GainType.DB)(wave)
    Fade(30, 100)(wave)
    Fade(30, 1, FadeShape.EXPONENTIAL)(wave)
    Fade(1, 20, FadeShape.HALF_SINE)(wave)
    Fade(30, 20, FadeShape.QUARTER_SINE)(wave)
    Contrast(40.0)(wave)
    DCShift(0.4)(wave)
    DCShift(-0.4)(wave)
    DCShift(0.4, 0.05)(wave)
    MuLawEncoding(64)(wave)
    Resample(44100, 16000)(wave)
    Resample(2, 3, ResampleMethod.KAISER_WINDOW)(wave)
    Spectrogram(16, 11, 5, 3, WindowType.HAMMING, 1.0, True)(wave)
    SpectralCentroid(8000, 16)(wave)
    MelSpectrogram(8000, 32, n_mels=5)(wave)
    MFCC(8000, 4, melkwargs=mels)(wave)
    LFCC(8000, 6, 4, speckwargs=frames)(wave)
    LFCC(8000, 6, 4, 100.0, 3000.0, log_lf=True, speckwargs=frames)(wave)
    PitchShift(8000, 3, n_fft=16)(wave)
    PitchShift(8000, -5, n_fft=16)(wave)
    AmplitudeToDB(ScaleType.MAGNITUDE, 2.0, top_db=20.0)(powers)
    DBToAmplitude(2.0, 0.5)(powers)
    ComputeDeltas(4)(powers)
    MaskAlongAxis(2, 3, 7.0, 1)(powers)
    MaskAlongAxis(2, 3, 7.0, 2)(powers)
    SlidingWindowCmn()(powers)
    SlidingWindowCmn(4, 2)(powers)
    SlidingWindowCmn(2, 5, False, True)(powers)
    SlidingWindowCmn(5, 2, True, True)(powers)
    GriffinLim(16, 3, momentum=0.0, rand_init=False)(powers)
    InverseSpectrogram(n_fft=16)(parts)
    InverseSpectrogram(40, 16, 12, 4, 2, WindowType.HAMMING, True)(parts)
    TimeStretch(4, 9, 1.3)(parts)
    TimeStretch(None, 9, 0.7)(parts)
    PhaseVocoder(1.5, powers[0, :, :1].copy())(parts)
    linear_fbanks(9, 100.0, 3000.0, 4, 8000)
"""
CASES = [line.strip() for line in CASES.strip().splitlines()]


def result(audio, case):
    frames = {"n_fft": 32, "win_length": 32, "hop_length": 16, "pad": 0, "power": 2.0, "normalized": False}
    frames |= {"window": audio.WindowType.HANN, "center": True, "pad_mode": audio.BorderType.REFLECT, "onesided": True}
    mels = {"n_mels": 5, "f_min": 0.0, "f_max": 4000.0, "norm": audio.NormType.NONE, "mel_scale": audio.MelType.HTK}
    inputs = {name: value.copy() for name, value in INPUTS.items()}  # MindSpore writes to some
    return eval(case, {**vars(audio), **inputs, "frames": frames, "mels": frames | mels})
