"""The paper's front end, compared with librosa."""

import librosa
import numpy as np
import pytest
import tensorflow as tf

from audiocaption_tf.features.mfcc import MAX_PERIOD_SAMPLES, MIN_PERIOD_SAMPLES, MfccF0

RATE = MfccF0.sample_rate
TIME = np.arange(RATE // 2) / RATE
NOISE = np.random.default_rng(0).normal(size=len(TIME))
SIGNALS = {
    "noise": 0.1 * NOISE,
    "sine": 0.5 * np.sin(2 * np.pi * 440 * TIME) + 1e-3 * NOISE,
    "glide": 0.3 * librosa.chirp(fmin=100, fmax=3500, sr=RATE, length=len(TIME)) + 1e-3 * NOISE,
    "buzz": 0.2 * (123 * TIME % 1 - 0.5) + 0.02 * NOISE,
    "silence": 0 * NOISE,
}


def split_frames(samples):
    return tf.constant(librosa.util.frame(samples, frame_length=2048, hop_length=512, axis=0)[None], tf.float32)


@pytest.mark.parametrize("name", SIGNALS)
def test_mfcc_matches_librosa(name):
    mel = librosa.feature.melspectrogram(y=SIGNALS[name], sr=RATE, n_fft=2048, hop_length=512, center=False)
    expected = librosa.feature.mfcc(S=librosa.power_to_db(mel, top_db=None), n_mfcc=80)
    np.testing.assert_allclose(MfccF0().compute_mfcc(split_frames(SIGNALS[name])), expected.T, atol=0.01)


@pytest.mark.parametrize("name", SIGNALS)
def test_f0_matches_librosa(name):
    limits = {"fmin": RATE / (MAX_PERIOD_SAMPLES - 0.5), "fmax": RATE / (MIN_PERIOD_SAMPLES + 0.5)}
    expected = librosa.yin(SIGNALS[name], sr=RATE, frame_length=2048, hop_length=512, center=False, **limits)
    np.testing.assert_allclose(MfccF0().compute_f0(split_frames(SIGNALS[name])), expected, rtol=1e-3)


def test_batch_items_are_independent():
    front_end = MfccF0()
    clips = np.stack([SIGNALS["sine"], SIGNALS["buzz"]])[
        :, : front_end.overlap_samples + 8 * front_end.hop_samples
    ].astype(np.float32)
    batch_features = front_end(clips)
    assert batch_features.shape == (2, 8, 81)
    np.testing.assert_allclose(batch_features[1], front_end(clips[1:])[0], atol=1e-3)
