"""The segments that an exported file reports."""

import numpy as np
import pytest

from audiocaption_tf.runtime.model import Model

RATE, BLOCK = 16000, 8192
SOUNDING, ENDED, CONTINUES = 1, 2, 3


@pytest.fixture(scope="module")
def model(edge_export):
    return Model(edge_export.path)


def generate_noise(seconds, db, seed=0):
    return np.random.default_rng(seed).normal(size=int(seconds * RATE)) * 10 ** (db / 20)


def add_tone(audio, start, end, db, hz=700):
    indices = np.arange(int(start * RATE), int(end * RATE))
    audio[indices] += np.sin(2 * np.pi * hz * indices / RATE) * 2**0.5 * 10 ** (db / 20)
    return audio


def split_blocks(audio):
    return np.pad(audio, (0, -len(audio) % BLOCK)).astype(np.float32).reshape(-1, BLOCK)


def find_segments(model, audio):
    """Return the event, start, end and report time of each segment of a stream."""
    state, segments = model.initial_state, []
    for count, block in enumerate(split_blocks(audio), 1):
        outputs, block_end = model.listen(block, state), count * BLOCK / RATE
        state, event = outputs["stream_state"], outputs["event"][0]
        if event > SOUNDING or (event and count * BLOCK >= len(audio)):
            segments.append((event, *(block_end - outputs["span"]), block_end))
    return segments


@pytest.mark.parametrize("seed", range(20))
def test_segments_have_correct_spans_and_bounded_latency(model, seed):
    rng = np.random.default_rng(seed)
    floor_db = rng.uniform(-90, -50)
    edges = np.cumsum(rng.uniform([1.6, 0.02], [4, 3], (4, 2))).reshape(4, 2)
    audio = generate_noise(edges[-1, 1] + 2, floor_db, seed) + rng.choice([0, 0.3])
    for start, end in edges:
        add_tone(audio, start, end, floor_db + rng.uniform(18, 40), hz=rng.uniform(150, 7000))
    segments = np.array(find_segments(model, audio))
    assert segments[:, 0].tolist() == [ENDED] * 4
    np.testing.assert_allclose(segments[:, 1:3], edges, atol=0.04)
    assert (segments[:, 3] - edges[:, 1]).max() < 1.45


@pytest.mark.parametrize("gap", [0.2, 0.5, 0.8])
def test_three_knocks_form_one_segment(model, gap):
    audio = generate_noise(7, -60)
    for start in 2 + gap * np.arange(3):
        add_tone(audio, start, start + 0.03, -20, hz=200)
    [(event, start, end, _)] = find_segments(model, audio)
    assert (event, start, end) == pytest.approx((ENDED, 2, 2.03 + 2 * gap), abs=0.04)


EMPTY = {
    "silence": lambda: np.zeros(600 * RATE),
    "faint hiss": lambda: generate_noise(600, -50),
    "an offset": lambda: np.full(5 * RATE, 0.4),
    "hum cut off by padding": lambda: add_tone(generate_noise(5.3, -90), 0, 5.3, -50, hz=103),
    "hiss with a dropout": lambda: np.concatenate([generate_noise(3, -50), np.zeros(4000), generate_noise(3, -50)]),
    "a slowly rising noise floor": lambda: generate_noise(120, 0) * np.geomspace(1e-4, 3e-3, 120 * RATE),
}


@pytest.mark.parametrize("name", EMPTY)
def test_inaudible_input_gives_no_segment(model, name):
    assert find_segments(model, EMPTY[name]()) == []


def test_click_in_digital_silence_gives_a_segment(model):
    audio = np.zeros(3 * RATE)
    audio[10000] = 0.5
    [(_, start, end, _)] = find_segments(model, audio)
    assert start <= 10000 / RATE <= end


def test_a_stream_may_start_inside_a_sound_and_end_in_audible_noise(model):
    segments = np.array(find_segments(model, add_tone(generate_noise(8, -40), 0, 3, -12)))
    np.testing.assert_allclose(segments[:, :3], [(ENDED, 0, 3), (SOUNDING, 3, 8)], atol=0.04)


def test_a_loud_steady_sound_is_described_every_ten_seconds(model):
    segments = np.array(find_segments(model, generate_noise(35, -20)))
    assert segments[:, 0].tolist() == [CONTINUES] * 3 + [SOUNDING]
    np.testing.assert_allclose(segments[:, 1:3].ravel(), [0, 10.24, 10.24, 20.48, 20.48, 30.72, 30.72, 35], atol=0.04)


@pytest.mark.parametrize("seed", range(12))
def test_a_steady_sound_is_covered_and_sounds_over_it_get_their_own_segments(model, seed):
    rng = np.random.default_rng(seed)
    start, db = rng.choice([0, rng.uniform(1, 5)]), rng.uniform(-45, -40)
    tones = start + 10 + np.cumsum(rng.uniform([4, 0.1], [14, 2], (3, 2))).reshape(3, 2)
    end = tones[-1, 1] + rng.uniform(4, 14)
    audio = np.concatenate([generate_noise(start, -75), generate_noise(end - start, db, seed), generate_noise(5, -75)])
    for tone_start, tone_end in tones:
        add_tone(audio, tone_start, tone_end, db + 20)
    events, starts, ends, report_times = np.array(find_segments(model, audio)).T
    np.testing.assert_allclose([start, *ends], [*starts, end], atol=0.07)
    assert (ends > starts).all() and (ends - starts).max() < 11
    for tone_start, tone_end in tones:
        index = np.abs(ends - tone_end).argmin()
        assert events[index] == ENDED and report_times[index] - tone_end < 1.45
        assert (starts[index], ends[index]) == pytest.approx((tone_start, tone_end), abs=0.07)


def test_a_sound_that_the_floor_adapts_to_continues_below_the_absolute_threshold(model):
    segments = np.array(find_segments(model, np.concatenate([generate_noise(3, -80), generate_noise(27, -51)])))
    assert segments[:, 0].tolist() == [CONTINUES, CONTINUES, SOUNDING]
    np.testing.assert_allclose([3, *segments[:, 2]], [*segments[:, 1], 30], atol=0.04)


def test_an_onset_in_the_last_block_is_covered(model):
    *_, (event, start, end, _) = find_segments(model, add_tone(generate_noise(15.2, -42), 15, 15.2, -15))
    assert event == SOUNDING and start <= 15 and end == pytest.approx(15.2, abs=0.04)


def test_background_and_foreground_are_encoded_separately(model):
    def describe_segments(background_db, tone_hz):
        """Return the captions of the background before the tone, and of the tone."""
        audio = generate_noise(18, -42)
        audio[20 * BLOCK : 25 * BLOCK] *= 10 ** ((background_db + 42) / 20)
        state, captions = model.initial_state, []
        for block in split_blocks(add_tone(audio, 15, 16, -15, tone_hz)):
            outputs = model.listen(block, state)
            state = outputs["stream_state"]
            if outputs["event"][0] == ENDED:
                captions.append(model.describe(outputs["state"], 0, 0, 0))
        return captions

    background, foreground = describe_segments(-42, 300)
    other_tone, other_background = describe_segments(-42, 5000), describe_segments(-39, 300)
    assert other_tone[0] == background and other_tone[1] != foreground
    assert other_background[0] != background and other_background[1] == foreground


def test_a_whole_clip_is_not_reset_by_an_onset_over_background(model):
    def describe_clip(first_hz):
        state = model.initial_state
        for block in split_blocks(add_tone(add_tone(generate_noise(8, -42), 0, 1, -15, first_hz), 7, 8, -15)):
            state = model.listen(block, state)["state"]
        return model.describe(state, 0, 0, 0)

    assert describe_clip(200) != describe_clip(5000)


def test_a_stream_resets_the_encoder_between_segments(model):
    def describe_last_segment(first_hz):
        state = model.initial_state
        for block in split_blocks(add_tone(add_tone(generate_noise(7, -60), 1, 2, -20, first_hz), 5, 6.9, -20)):
            outputs = model.listen(block, state)
            state = outputs["stream_state"]
        return model.describe(outputs["state"], 0, 0, 0)

    assert describe_last_segment(200) == describe_last_segment(5000)
