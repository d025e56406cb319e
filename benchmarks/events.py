"""Segmentation and latency of `Captioner.stream`, on recordings composed from ESC-50 with known event times.

python -m benchmarks.events --data DIR [--model M.tflite]
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from audiocaption_tf import Captioner
from audiocaption_tf.data.audio_augmentation import db_to_gain
from benchmarks.arguments import build_data_parser
from recipe.dataset import SAMPLE_RATE, list_esc50_clips, load_samples
from test_support.event_clips import extract_event

CHUNK_SAMPLES = 512
DEADLINE_SECONDS = 1.5
EVENTS_PER_RECORDING = 20
MIN_BACKGROUND_SECONDS = 2.9
KNOCK_SECONDS = 0.1
NOISE_LOOP_SAMPLES = 1 << 19

type Span = tuple[float, float]  # start and end in seconds


class NoiseFloor(NamedTuple):
    level_dbfs: float
    exponent: float  # the power density is frequency ** -exponent
    has_hum: bool = False


class TimedCaption(NamedTuple):
    start: float
    end: float
    fed_seconds: float  # of audio, when the caption was returned


NOISE_FLOORS = {
    "digital silence": NoiseFloor(-np.inf, 0),
    "faint hiss": NoiseFloor(-75, 0),
    "hiss": NoiseFloor(-55, 0),
    "pink noise": NoiseFloor(-50, 1),
    "rumble and hum": NoiseFloor(-45, 2, has_hum=True),
    "loud pink noise": NoiseFloor(-38, 1),
}


def generate_noise_floor(floor: NoiseFloor, seconds: float, rng: np.random.Generator) -> np.ndarray:
    """Return noise whose level drifts by 2 dB either way. Unlike the training noise, its slope extends to 20 Hz."""
    frequencies_hz = np.maximum(np.fft.rfftfreq(NOISE_LOOP_SAMPLES, 1 / SAMPLE_RATE), 20)
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=NOISE_LOOP_SAMPLES)) / frequencies_hz ** (floor.exponent / 2))
    time = np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    noise = np.resize(noise / noise.std(), len(time))
    if floor.has_hum:
        noise = (noise + np.sin(2 * np.pi * 100 * time) + np.sin(2 * np.pi * 150 * time)) / np.sqrt(2)
    return (noise * db_to_gain(floor.level_dbfs) * 10 ** (0.1 * np.sin(time / 3))).astype(np.float32)


def compose_recording(
    events: list[np.ndarray], floor: NoiseFloor, rng: np.random.Generator
) -> tuple[np.ndarray, list[Span]]:
    """Return `events` 2 to 4 s apart, each with its loudest frame 15 to 35 dB above `floor`, and their spans."""
    lengths = np.array([len(event) for event in events])
    ends = np.cumsum(rng.integers(2 * SAMPLE_RATE, 4 * SAMPLE_RATE, len(events)) + lengths)
    samples = generate_noise_floor(floor, ends[-1] / SAMPLE_RATE + 3, rng)
    reference_dbfs = -65 if np.isinf(floor.level_dbfs) else floor.level_dbfs
    for event, end in zip(events, ends, strict=True):
        samples[end - len(event) : end] += event * db_to_gain(reference_dbfs + rng.uniform(15, 35))
    return samples.clip(-1, 1), list(zip((ends - lengths) / SAMPLE_RATE, ends / SAMPLE_RATE, strict=True))


def iter_recordings(events: list[np.ndarray], floor: NoiseFloor) -> Iterator[tuple[np.ndarray, list[Span]]]:
    rng = np.random.default_rng(0)
    shuffled = [events[index] for index in rng.permutation(len(events))]
    for first in range(0, len(shuffled), EVENTS_PER_RECORDING):
        yield compose_recording(shuffled[first : first + EVENTS_PER_RECORDING], floor, rng)


def compute_overlap_seconds(caption: TimedCaption, span: Span) -> float:
    return max(0, min(caption.end, span[1]) - max(caption.start, span[0]))


def is_background(caption: TimedCaption, spans: list[Span]) -> bool:
    """Return whether `caption` is as long as a background segment, and lies mostly outside of `spans`."""
    seconds = caption.end - caption.start
    overlap_seconds = sum(compute_overlap_seconds(caption, span) for span in spans)
    return seconds >= MIN_BACKGROUND_SECONDS and overlap_seconds < seconds / 2


def count_outcomes(spans: list[Span], captions: list[TimedCaption]) -> Counter[str]:
    """Count events by outcome. One is `timely` if its captions overlap no other, and the last meets the deadline."""
    foreground = [caption for caption in captions if not is_background(caption, spans)]
    overlapped = {caption: [span for span in spans if compute_overlap_seconds(caption, span)] for caption in foreground}
    counts = Counter(
        events=len(spans), spurious=list(overlapped.values()).count([]), background=len(captions) - len(foreground)
    )
    for span in spans:
        matches = [caption for caption in foreground if span in overlapped[caption]]
        if not matches:
            counts["missed"] += 1
        elif any(len(overlapped[caption]) > 1 for caption in matches):
            counts["merged"] += 1
        else:
            counts["timely" if matches[-1].fed_seconds <= span[1] + DEADLINE_SECONDS else "late"] += 1
            counts["split"] += len(matches) > 1
    return counts


def compose_three_knocks(knock: np.ndarray, floor: NoiseFloor, rng: np.random.Generator) -> tuple[np.ndarray, Span]:
    """Return the 0.1 s around a clip's peak three times, 0.15 to 0.8 s apart, and the span of all three."""
    first = max(0, int(np.abs(knock).argmax()) - SAMPLE_RATE // 100)
    impact = knock[first : first + int(KNOCK_SECONDS * SAMPLE_RATE)] * db_to_gain(-15)
    samples = generate_noise_floor(floor, 8, rng)
    starts = rng.integers(2 * SAMPLE_RATE, 3 * SAMPLE_RATE) + np.arange(3) * int(rng.uniform(0.15, 0.8) * SAMPLE_RATE)
    for start in starts:
        samples[start : start + len(impact)] += impact
    return samples, (starts[0] / SAMPLE_RATE, (starts[-1] + len(impact)) / SAMPLE_RATE)


def caption_stream(captioner: Captioner, samples: np.ndarray) -> list[TimedCaption]:
    """Feed `samples` to a new stream in chunks of `CHUNK_SAMPLES`."""
    stream, captions = captioner.stream(SAMPLE_RATE), []
    for end in range(CHUNK_SAMPLES, len(samples) + CHUNK_SAMPLES, CHUNK_SAMPLES):
        completed = stream.feed(samples[end - CHUNK_SAMPLES : end])
        captions += [TimedCaption(caption.start, caption.end, end / SAMPLE_RATE) for caption in completed]
    seconds = len(samples) / SAMPLE_RATE
    return captions + [TimedCaption(caption.start, caption.end, seconds) for caption in stream.close()]


def main() -> None:
    options = build_data_parser(__doc__).parse_args()
    captioner, rng = Captioner(options.model), np.random.default_rng(0)
    clips = list_esc50_clips(options.data, validation=True)
    events = [extract_event(load_samples(clip.path)) for clip in clips]
    knocks = [event for clip, event in zip(clips, events, strict=True) if clip.label == "door_wood_knock"]

    columns = [
        "Noise floor",
        "Separate caption, in time",
        "Missed",
        "Merged",
        "Late",
        "Split",
        "Spurious",
        "Background",
    ]
    columns += ["3 knocks as 1", "10 min of noise"]
    print("|", " | ".join(columns), "|")
    print("|---" * len(columns) + "|")
    for name, floor in NOISE_FLOORS.items():
        counts: Counter[str] = Counter()
        for samples, spans in iter_recordings(events, floor):
            counts += count_outcomes(spans, caption_stream(captioner, samples))
        for samples, span in (compose_three_knocks(knock, floor, rng) for knock in knocks):
            overlaps = [compute_overlap_seconds(caption, span) for caption in caption_stream(captioner, samples)]
            counts["grouped knocks"] += sum(seconds > KNOCK_SECONDS for seconds in overlaps) == 1
        cells = [
            f"{name}, {floor.level_dbfs} dBFS",
            f"{counts['timely'] / counts['events']:.1%} of {counts['events']}",
            *(counts[outcome] for outcome in ("missed", "merged", "late", "split", "spurious", "background")),
            f"{counts['grouped knocks']} of {len(knocks)}",
            len(caption_stream(captioner, generate_noise_floor(floor, 600, rng))),
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
