"""The attribute branch's training data: synthetic and recorded scenes with known or measured attributes."""

import re
from dataclasses import dataclass
from itertools import batched

import numpy as np

from audiocaption_tf.data.audio_augmentation import apply_random_eq, db_to_gain, draw_log_uniform
from audiocaption_tf.features.logmel import LogMel
from audiocaption_tf.models.temporal_encoder import STEP_FRAMES
from recipe import attributes, effects, synthesis
from recipe.attributes import NONE, AttributeVotes, measure_attributes
from recipe.dataset import SAMPLE_RATE, AudioDataset
from recipe.effects import FRAME_SAMPLES

MAX_SCENE_FRAMES = 640
MAX_SCENE_SAMPLES = MAX_SCENE_FRAMES * LogMel.hop_samples
FEATURE_BATCH_SIZE = 50
ONSET_DELAY_FRAMES = 3  # from an onset to its target, because the branch is causal
SCENE_PROBABILITIES = {
    "synthetic": 0.28,
    "repeated": 0.18,
    "recorded": 0.22,
    "envelope": 0.09,
    "sequence": 0.05,
    "glide": 0.15,
    "silence": 0.03,
}
METALLIC_LABEL = re.compile(r"metal|bell|cymbal|gong|\bpan\b|pipe|hubcap|\bpot\b|clang|chime|cutlery|keys|iron|\btin\b")


@dataclass
class Scene:
    samples: np.ndarray
    votes: AttributeVotes
    onsets: list[int] | None = None  # sample indices; None if unknown


def draw_synthetic_event(rng: np.random.Generator, repeat_count: int) -> Scene:
    """Return one synthetic sound, short enough to occur `repeat_count` times in a scene."""
    timbre, is_single = str(rng.choice(synthesis.TIMBRES, p=[0.35, 0.25, 0.15, 0.25])), repeat_count == 1
    seconds_range = (0.25, 9.5) if is_single else (0.02, min(1.5, 5 / repeat_count))
    length = int(SAMPLE_RATE * draw_log_uniform(rng, *seconds_range))
    has_glide = length > 0.15 * SAMPLE_RATE and rng.random() < (0.4 if is_single else 0.15)
    octaves = rng.choice([-1, 1]) * draw_log_uniform(rng, 0.35, 4) if has_glide else 0.0
    frequency_hz = draw_log_uniform(rng, 55 * 2 ** (abs(octaves) / 2), 7000 * 2 ** (-abs(octaves) / 2))
    if timbre == "noisy" and not has_glide and rng.random() < 0.6:
        samples = effects.draw_noise(rng, length, (-0.5, 2.2))
    else:
        samples = synthesis.synthesize_carrier(rng, timbre, length, frequency_hz, octaves)
    weights = [0.15, 0.8, 0.05] if timbre == "metallic" else [0.5, 0.27, 0.23] if is_single else [0.55, 0.42, 0.03]
    envelope = str(rng.choice(attributes.GROUPS["envelope"], p=weights))
    samples = (samples * synthesis.draw_envelope(rng, envelope, length)).astype(np.float32)
    votes = measure_attributes(samples) | {"glide": [_classify_glide(octaves)], "timbre": [timbre]}
    if timbre in ("pure", "buzzy"):
        votes["timbre"] = ["tonal"]
        votes["pitch"] = [
            "low" if frequency_hz < 280 * factor else "high" if frequency_hz > 1150 * factor else "middle"
            for factor in (0.9, 1.2)
        ]
    if abs(octaves) > 2:
        votes["pitch"] = [NONE]
    return Scene(samples, votes)


def _classify_glide(octaves: float) -> str:
    return "rises" if octaves > 0 else "falls" if octaves < 0 else NONE


def _draw_excerpt(rng: np.random.Generator, dataset: AudioDataset, max_seconds: float) -> Scene:
    index = dataset.draw_index(rng) if rng.random() < 0.7 else int(rng.integers(len(dataset.recordings)))
    samples = effects.crop_loud_region(rng, dataset[index], int(max_seconds * SAMPLE_RATE))
    votes = measure_attributes(samples)
    if METALLIC_LABEL.search(dataset.recordings[index].label):
        votes["timbre"] = ["metallic"]
    return Scene(samples, votes)


def _draw_recorded_event(rng: np.random.Generator, dataset: AudioDataset, max_seconds: float) -> Scene:
    """Return an excerpt that has exactly one event, which has decayed by its end."""
    while True:
        scene = _draw_excerpt(rng, dataset, rng.uniform(0.3, 1) * max_seconds)
        levels_db = attributes.compute_levels_db(scene.samples)
        if set(scene.votes["count"]) == {"once"} and levels_db[-1] < -14:
            samples = scene.samples[max(0, int(np.argmax(levels_db > -22)) - 1) * FRAME_SAMPLES :]
            return Scene(samples * np.minimum(np.arange(len(samples))[::-1] / 300, 1), scene.votes)


def _draw_envelope_scene(rng: np.random.Generator, dataset: AudioDataset) -> Scene:
    """Return a steady excerpt with a random envelope applied."""
    while (scene := _draw_excerpt(rng, dataset, draw_log_uniform(rng, 1.5, 9))).votes["envelope"] != ["steady"]:
        pass
    envelope = str(rng.choice(attributes.GROUPS["envelope"]))
    samples = scene.samples * synthesis.draw_envelope(rng, envelope, len(scene.samples))
    return Scene(samples, measure_attributes(samples) | {"timbre": scene.votes["timbre"]})


def _draw_glide_scene(rng: np.random.Generator, dataset: AudioDataset) -> Scene:
    """Return a synthetic chord or an excerpt of constant pitch, resampled at a rising, falling or constant speed."""
    if rng.random() < 0.3:
        chord = synthesis.synthesize_chord(rng, int(draw_log_uniform(rng, 0.7, 5) * SAMPLE_RATE))
        chord = apply_random_eq(chord, SAMPLE_RATE, rng)
        scene = Scene(chord, measure_attributes(chord))
    else:
        while True:
            scene = _draw_excerpt(rng, dataset, draw_log_uniform(rng, 0.7, 5))
            if attributes.has_constant_pitch(scene.samples):
                break
    octaves, length = rng.choice([-1, 0, 1], p=[0.4, 0.2, 0.4]) * rng.uniform(0.5, 1.6), len(scene.samples)
    positions = np.cumsum(2 ** (octaves * np.linspace(-0.5, 0.5, length)))
    samples = np.interp(positions[positions < length], np.arange(length), scene.samples)
    known_votes = {"timbre": scene.votes["timbre"], "glide": [_classify_glide(octaves)]}
    return Scene(samples, measure_attributes(samples) | known_votes)


def _repeat_event(rng: np.random.Generator, event: Scene, repeat_count: int) -> Scene:
    """Return `event` up to `repeat_count` times, with random gaps and levels."""
    if repeat_count == 1:
        is_short = not {"few", "several"} & set(event.votes["length"])
        needs_count = is_short and set(event.votes["count"]) == {NONE}
        return Scene(event.samples, event.votes | ({"count": ["once"]} if needs_count else {}), [0])
    gap_samples = draw_log_uniform(rng, 0.07, 1.4) * SAMPLE_RATE * min(1, 4 / repeat_count)
    jitter, length = rng.choice([0, 0.3]), len(event.samples)
    periods = length + 600 + gap_samples * np.exp(rng.normal(0, jitter, repeat_count - 1))
    onsets = np.cumsum([0, *periods]).astype(int)
    onsets = onsets[onsets + length < MAX_SCENE_SAMPLES - SAMPLE_RATE]
    track = np.zeros(onsets[-1] + length, np.float32)
    trend_db = rng.choice([0, -1, 1], p=[0.88, 0.06, 0.06]) * rng.uniform(12, 20) * (repeat_count > 3)
    for index, onset in enumerate(onsets):
        gain = db_to_gain(rng.normal(0, 6 * jitter) + trend_db * index / repeat_count)
        effects.mix_into(track, event.samples * gain, onset)
    votes = event.votes | {
        "count": [attributes.classify_count(len(onsets))],
        "length": measure_attributes(track)["length"],
        "envelope": ["grows" if trend_db > 0 else "fades" if trend_db < 0 else NONE],
    }
    return Scene(track, votes, list(onsets))


def _draw_sequence_scene(rng: np.random.Generator, dataset: AudioDataset) -> Scene:
    """Return two or three consecutive excerpts."""
    excerpt_count = int(rng.choice([2, 2, 3]))
    track, start = np.zeros(MAX_SCENE_SAMPLES, np.float32), 0
    for _ in range(excerpt_count):
        recording = dataset[dataset.draw_index(rng)]
        excerpt = effects.crop_loud_region(rng, recording, int(rng.uniform(2, 9.5) / excerpt_count * SAMPLE_RATE))
        effects.mix_into(track, effects.normalize_rms(excerpt) * db_to_gain(rng.normal(0, 4)), start)
        start += len(excerpt) + int(rng.uniform(0, 0.4) * SAMPLE_RATE)
    return Scene(track[:start], measure_attributes(track[:start]))


def _apply_random_channel(rng: np.random.Generator, dataset: AudioDataset, scene: Scene) -> Scene:
    """Return `scene` with random padding, reverberation, noise and level, and with votes for `background`."""
    left_padding, right_padding = (
        int(rng.choice([0, 0.3, 1, 4], p=[0.3, 0.3, 0.3, 0.1]) * rng.random() * SAMPLE_RATE) for _ in range(2)
    )
    left_padding = max(0, min(left_padding, MAX_SCENE_SAMPLES - len(scene.samples)))
    padded = np.pad(scene.samples.astype(np.float32), (left_padding, right_padding))
    samples = effects.normalize_rms(padded[:MAX_SCENE_SAMPLES])
    if rng.random() < 0.15:
        samples = effects.add_random_reverb(rng, samples, dataset.impulse_responses, draw_log_uniform(rng, 0.05, 0.4))
    if rng.random() < 0.65:
        samples += effects.draw_noise(rng, len(samples)) * db_to_gain(rng.uniform(-65, -20))
    return Scene(
        samples * db_to_gain(rng.uniform(-50, -4)),
        scene.votes | {"background": attributes.measure_background(samples)},
        scene.onsets and [left_padding + onset for onset in scene.onsets],
    )


def draw_scene(rng: np.random.Generator, dataset: AudioDataset) -> Scene:
    """Return a scene of at most `MAX_SCENE_SAMPLES`, of a type drawn from `SCENE_PROBABILITIES`."""
    scene_type = rng.choice(list(SCENE_PROBABILITIES), p=list(SCENE_PROBABILITIES.values()))
    repeat_count = int(rng.choice([1, 2, 3, 4, 5, 6, 9], p=[0.17, 0.2, 0.2, 0.2, 0.13, 0.05, 0.05]))
    match scene_type:
        case "synthetic":
            repeat_count = repeat_count if rng.random() < 0.5 else 1
            scene = _repeat_event(rng, draw_synthetic_event(rng, repeat_count), repeat_count)
        case "repeated":
            scene = _repeat_event(rng, _draw_recorded_event(rng, dataset, min(2, 5 / repeat_count)), repeat_count)
        case "recorded":
            scene = _draw_excerpt(rng, dataset, draw_log_uniform(rng, 1.5, 10))
        case "envelope":
            scene = _draw_envelope_scene(rng, dataset)
        case "sequence":
            scene = _draw_sequence_scene(rng, dataset)
        case "glide":
            scene = _draw_glide_scene(rng, dataset)
        case _:
            noise = effects.draw_noise(rng, int(draw_log_uniform(rng, 0.1, 10) * SAMPLE_RATE))
            return Scene(noise * db_to_gain(rng.uniform(-100, -58)) * (rng.random() < 0.8), {"silence": ["silent"]}, [])
    return _apply_random_channel(rng, dataset, scene)


def build_shard(dataset: AudioDataset, seed: int, scene_count: int) -> dict[str, np.ndarray]:
    """Return the features and targets of `scene_count` scenes.

    Returns:
        `features` `(frames, bands)` and `onsets` `(frames / STEP_FRAMES,)`, concatenated over the scenes; an onset
        target is 1, 0, or -1 if unknown. For each scene, its count of `frames` and its `attributes` (`encode_votes`).
    """
    rng, front_end = np.random.default_rng([3, seed]), LogMel()
    features, onset_targets, attribute_targets = [], [], []
    for batch in batched(range(scene_count), FEATURE_BATCH_SIZE, strict=False):
        scenes = [draw_scene(rng, dataset) for _ in batch]
        features += _compute_batch_features(front_end, [scene.samples for scene in scenes])
        for scene, frames in zip(scenes, features[-len(batch) :], strict=True):
            is_onset = np.full(len(frames) // STEP_FRAMES, -1 if scene.onsets is None else 0, np.int8)
            for onset in scene.onsets or []:
                is_onset[min((onset // FRAME_SAMPLES + ONSET_DELAY_FRAMES) // STEP_FRAMES, len(is_onset) - 1)] = 1
            onset_targets.append(is_onset)
            attribute_targets.append(attributes.encode_votes(scene.votes))
    return {
        "features": np.concatenate(features),
        "onsets": np.concatenate(onset_targets),
        "frames": np.array([len(frames) for frames in features]),
        "attributes": np.array(attribute_targets),
    }


def _compute_batch_features(front_end: LogMel, clips: list[np.ndarray]) -> list[np.ndarray]:
    """Return the features of each of `clips`, from one call of `front_end`."""
    padded = [np.pad(clip, (front_end.overlap_samples, -len(clip) % front_end.block_size)) for clip in clips]
    features = front_end.compute_features(np.concatenate(padded)).astype(np.float16)
    ends = np.cumsum([len(clip) // front_end.hop_samples for clip in padded])
    return [frames[1:] for frames in np.split(features[: ends[-1]], ends[:-1])]
