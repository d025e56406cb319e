"""Recall, timing and false cues of `subtitle`, on ESC-50's fold 4 with and without dialogue.

python -m benchmarks.subtitles --data DIR [--model M.tflite]
"""

from collections import Counter
from collections.abc import Sequence

from audiocaption_tf import Captioner
from audiocaption_tf.runtime.detector import EventTracker
from audiocaption_tf.subtitles.cues import DETECTION_THRESHOLD, Cue, CueBuilder, pair_events
from benchmarks.arguments import build_data_parser
from recipe import sources
from recipe.dataset import SAMPLE_RATE
from recipe.event_streams import BACKGROUND_STREAM_COUNT, CATEGORIES, EventAnnotation, StreamMixer, load_esc50_clips

GAP_SECONDS = (10.0, 20.0)
TOLERANCE_SECONDS = 0.5
SOURCES = {category: source for source, category in CATEGORIES.items()}


def score_cues(cues: Sequence[Cue], annotations: Sequence[EventAnnotation], labels: dict[str, str]) -> Counter[str]:
    """Count the effects by outcome. A line is correct for the source or a subtype, and neutral for its supertype."""
    counts = Counter(effects=len(annotations))
    false_lines = {(cue.start, line) for cue in cues for line in cue.lines}
    for annotation in annotations:
        source = SOURCES[annotation.category]
        correct_lines = {labels[name] for name in labels if source in (name, sources.GENERAL.get(name))}
        general_line = labels.get(sources.GENERAL.get(source, ""))
        overlapping_lines = {
            (cue.start, line)
            for cue in cues
            for line in cue.lines
            if annotation.start - 2 * TOLERANCE_SECONDS <= cue.start <= annotation.end + TOLERANCE_SECONDS
        }
        starts = [start for start, line in overlapping_lines if line in correct_lines]
        counts["detected"] += bool(starts)
        counts["timely"] += any(abs(start - annotation.start) <= TOLERANCE_SECONDS for start in starts)
        false_lines -= {(start, line) for start, line in overlapping_lines if line in {*correct_lines, general_line}}
    counts["false"] = len(false_lines)
    return counts


def main() -> None:
    options = build_data_parser(__doc__).parse_args()
    model, mixer = Captioner(options.model).model, StreamMixer(options.data, seed=0)
    builder, clips = CueBuilder(model.metadata), load_esc50_clips(options.data, validation=True)
    conditions = {
        "Effects alone": mixer.iter_streams(clips, gap_seconds=GAP_SECONDS),
        "Effects under dialogue": mixer.iter_streams(clips, gap_seconds=GAP_SECONDS, has_speech=True),
        "Dialogue alone": (mixer.mix_background("speech") for _ in range(BACKGROUND_STREAM_COUNT)),
    }
    print("| Sound track | Minutes | Correct name within 0.5 s | Correct name at all | False cues in 2 minutes |")
    print("|---" * 5 + "|")
    for condition, streams in conditions.items():
        counts, minutes = Counter[str](), 0.0
        for stream in streams:
            tracker = EventTracker(model, dict.fromkeys(builder.labels, DETECTION_THRESHOLD), include_text=False)
            cues = builder.build_cues(pair_events(tracker.feed(stream.samples) + tracker.flush()))
            counts += score_cues(cues, stream.annotations, builder.labels)
            minutes += len(stream.samples) / SAMPLE_RATE / 60
        recalls = [
            f"{counts[key] / counts['effects']:.0%}" if counts["effects"] else "" for key in ("timely", "detected")
        ]
        print(f"| {condition} | {minutes:.0f} | {' | '.join(recalls)} | {2 * counts['false'] / minutes:.2f} |")


if __name__ == "__main__":
    main()
