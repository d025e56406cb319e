"""The audio effects that training and the recipe share."""

import numpy as np
import pytest
from scipy import signal

from audiocaption_tf.data.audio_augmentation import add_reverb, apply_gain, augment_waveform, generate_noise

SAMPLE_RATE = 16000


@pytest.mark.parametrize("exponent", [0, 1, 2])
def test_generate_noise_has_unit_rms_and_the_requested_slope(exponent):
    samples = generate_noise(4 * SAMPLE_RATE, SAMPLE_RATE, np.random.default_rng(0), exponent)
    frequencies_hz, power = signal.welch(samples, SAMPLE_RATE)
    assert samples.std() == pytest.approx(1)
    assert np.polyfit(np.log(frequencies_hz[4:-1]), np.log(power[4:-1]), 1)[0] == pytest.approx(-exponent, abs=0.05)


def test_add_reverb_adds_the_scaled_response_to_the_dry_signal():
    actual = add_reverb(np.array([1.0, 0, 0, 0]), np.array([0.0, 3, 4]), wet_gain=0.5)
    np.testing.assert_allclose(actual, [1, 0.3, 0.4, 0], atol=1e-9)


@pytest.mark.parametrize(("gain_db", "expected_peak"), [(-20, 0.05), (20, 1)])
def test_apply_gain_limits_the_peak(gain_db, expected_peak):
    assert np.abs(apply_gain(np.array([0.25, -0.5]), gain_db)).max() == pytest.approx(expected_peak)


@pytest.mark.parametrize(("sample_count", "amplitude"), [(1, 1), (SAMPLE_RATE, 0), (SAMPLE_RATE, 1)])
def test_augment_waveform_returns_float32_within_full_scale(sample_count, amplitude):
    rng = np.random.default_rng(0)
    for _ in range(10):
        actual = augment_waveform(rng.uniform(-amplitude, amplitude, sample_count), SAMPLE_RATE, rng)
        assert actual.dtype == np.float32 and np.abs(actual).max() <= 1
        assert 0.92 * sample_count <= len(actual) <= 1.09 * sample_count + 2 * SAMPLE_RATE + 2
