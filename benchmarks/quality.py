"""Caption quality on the validation data: source accuracy, CIDEr-D, order, specificity and attributes.

python -m benchmarks.quality --data DIR [--lang ja] [--model M.tflite]
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

from audiocaption_tf import Caption, Captioner
from audiocaption_tf.data.audio_augmentation import db_to_gain
from audiocaption_tf.evaluation import metrics
from audiocaption_tf.runtime.audio import load_audio
from benchmarks.arguments import build_data_parser
from benchmarks.sound_lexicon import SoundLexicon
from recipe import category_patterns
from recipe.caption_generation.templates import has_repeated_phrase
from recipe.dataset import SAMPLE_RATE, list_esc50_clips, read_references
from test_support.attribute_cases import ATTRIBUTE_PATTERNS, iter_real_cases, iter_synthetic_cases
from test_support.event_clips import extract_event

REFERENCE_TABLES = {
    "en": ("audiocaps_peer", "audiocaps_val", "audiocaps_single", "clotho_peer", "clotho_val"),
    "ja": ("audiocaps_val_ja",),
}
LEVELS = ("auto", "brief", "normal", "detailed")
CONFIDENCE_EDGES = (0.5, 0.7, 0.9)


def print_calibration(title: str, captions: Sequence[Caption], is_correct: Sequence[bool]) -> None:
    """Print the accuracy in each bin of confidence."""
    confidence, correct = np.array([caption.confidence for caption in captions]), np.array(is_correct)
    bins = np.digitize(confidence, CONFIDENCE_EDGES)
    for mask in (bins == index for index in np.unique(bins)):
        print(f"{title}, confidence {confidence[mask].mean():.2f}: {correct[mask].mean():.0%} correct, of {mask.sum()}")


class QualityBenchmark:
    """Encodes the validation clips once. Each `measure_*` method prints one group of results."""

    def __init__(self, captioner: Captioner, data_directory: Path) -> None:
        self.captioner, self.language = captioner, captioner.model.language
        self.lexicon_path = data_directory / "dev/sounds.csv"
        self.patterns = category_patterns.read_patterns(data_directory, self.language)
        recordings = list_esc50_clips(data_directory, validation=True)
        self.clips = [(recording.label, load_audio(recording.path, SAMPLE_RATE)) for recording in recordings]
        self.sounds = [captioner.hear(samples, SAMPLE_RATE) for _, samples in self.clips]
        self.reference_sets = {
            name: [(captioner.hear(path), texts) for path, texts in read_references(data_directory, name).items()]
            for name in REFERENCE_TABLES[self.language]
        }

    def _find_category(self, category: str, text: str) -> re.Match[str] | None:
        return category_patterns.find_pattern(self.patterns[category], text)

    def _has_other_category(self, category: str, text: str) -> bool:
        """Return whether `text` matches another category outside of the matches of `category`."""
        spans = {
            name: {match.span() for match in re.finditer(pattern, text.lower())}
            for name, pattern in self.patterns.items()
        }
        return any(
            all(end <= own_start or own_end <= start for own_start, own_end in spans[category])
            for start, end in set().union(*spans.values())
        )

    def measure_source_accuracy(self) -> None:
        conditions = {level: [sound.describe(level) for sound in self.sounds] for level in LEVELS}
        for name, peak_db in (("clipped by 20 dB", 20), ("peak of -45 dBFS", -45)):
            scaled_clips = (samples / np.abs(samples).max() * db_to_gain(peak_db) for _, samples in self.clips)
            conditions[name] = [self.captioner.caption(samples.clip(-1, 1), SAMPLE_RATE) for samples in scaled_clips]
        for name, captions in conditions.items():
            pairs = [(category, caption.text) for (category, _), caption in zip(self.clips, captions, strict=True)]
            is_correct = [bool(self._find_category(*pair)) for pair in pairs]
            other_rate = np.mean([self._has_other_category(*pair) for pair in pairs])
            print(f"fold 4, {name}: {np.mean(is_correct):.1%} name the source, {other_rate:.1%} name another")
            if name == "auto":
                print_calibration("fold 4", captions, is_correct)

    def measure_reference_scores(self) -> None:
        lexicon = SoundLexicon(self.lexicon_path)
        judged_captions, is_correct = [], []
        for name, clips in self.reference_sets.items():
            captions, references = [sound.describe() for sound, _ in clips], [texts for _, texts in clips]
            scores = metrics.cider_d(
                [metrics.words(caption.text, self.language) for caption in captions],
                [[metrics.words(text, self.language) for text in texts] for texts in references],
            )
            low, high = metrics.interval(scores)
            line = f"{name}: CIDEr-D {scores.mean():.1f} ({low:.0f} to {high:.0f})"
            if self.language == "en":
                precision, recall = lexicon.score_captions([caption.text for caption in captions], references)
                line += f"; precision {precision:.1%}, recall {recall:.1%}"
                for caption, texts in zip(captions, references, strict=True):
                    # Judging the best source needs several references, and a source that is in the lexicon.
                    counts = lexicon.count_sounds(caption.sources[0][0] if caption.sources else "", texts)
                    if len(texts) > 1 and counts.predicted:
                        judged_captions.append(caption)
                        is_correct.append(counts.correct > 0)
            print(line)
        print_calibration("best source", judged_captions, is_correct)

    def _draw_sequence(self, rng: np.random.Generator, clip_count: int, seconds: float) -> tuple[list[str], np.ndarray]:
        """Return `clip_count` distinct categories, and `seconds` around the peak of a clip of each, 0.25 s apart."""
        indices = rng.choice(len(self.clips), clip_count, replace=False)
        if len(categories := [self.clips[index][0] for index in indices]) > len(set(categories)):
            return self._draw_sequence(rng, clip_count, seconds)
        parts, length = [], int(seconds * SAMPLE_RATE)
        for index in indices:
            event = extract_event(self.clips[index][1])
            start = int(np.clip(np.abs(event).argmax() - length // 3, 0, max(0, len(event) - length)))
            excerpt = event[start : start + length] * db_to_gain(rng.uniform(-24, -16))
            parts.append(np.pad(excerpt, (0, SAMPLE_RATE // 4)))
        return categories, np.concatenate(parts)

    def measure_order(self) -> None:
        rng = np.random.default_rng(0)
        sequences = (self._draw_sequence(rng, 2, rng.uniform(2.5, 5)) for _ in range(300))
        sounds = [(categories, self.captioner.hear(samples, SAMPLE_RATE)) for categories, samples in sequences]
        for level in ("auto", "detailed"):
            is_ordered = []
            for categories, sound in sounds:
                text = sound.describe(level).text
                first, second = (self._find_category(category, text) for category in categories)
                is_ordered.append(bool(first and second and first.start() < second.start()))
            print(f"two sounds in a row, {level}: {np.mean(is_ordered):.1%} name both, in order")

    def measure_specificity(self) -> None:
        rng, length, has_repetition = np.random.default_rng(1), 10 * SAMPLE_RATE, []
        sequences = (np.pad(self._draw_sequence(rng, 3, 3.1)[1], (0, length))[:length] for _ in range(200))
        audiocaps_sets = [clips for name, clips in self.reference_sets.items() if "audiocaps" in name]
        sound_sets = {
            "fold 4": self.sounds,
            "three sounds": [self.captioner.hear(samples, SAMPLE_RATE) for samples in sequences],
            "AudioCaps": [sound for clips in audiocaps_sets for sound, _ in clips],
        }
        for name, specificity in (*product(["fold 4"], (20, 50)), *product(["three sounds", "AudioCaps"], (80, 110))):
            captions = [sound.describe(specificity) for sound in sound_sets[name]]
            actual = [caption.specificity for caption in captions]
            for caption in captions:
                has_repetition.append(has_repeated_phrase(metrics.words(caption.text, self.language), self.language))
            print(f"{name}, specificity {specificity}: mean {np.mean(actual):.1f}, SD {np.std(actual):.1f}")
        print(f"{np.mean(has_repetition):.1%} of those repeat a phrase")

    def measure_attributes(self) -> None:
        rng = np.random.default_rng(2)
        for name, cases in (("synthetic", iter_synthetic_cases(rng)), ("real", iter_real_cases(rng, self.clips))):
            outcomes = defaultdict(list)
            for group, expected, samples in cases:
                text = self.captioner.caption(samples, SAMPLE_RATE, "detailed").text
                actual = {
                    pattern_group: {value for value, pattern in patterns.items() if re.search(pattern, text)}
                    for pattern_group, patterns in ATTRIBUTE_PATTERNS.items()
                }
                if expected == "steady":
                    outcomes["invented change"].append(bool(actual["glide"] | actual["envelope"]))
                else:
                    outcomes[group].append(actual[group] == {expected})
            rates = (f"{group} {np.mean(values):.0%} of {len(values)}" for group, values in sorted(outcomes.items()))
            print(f"{name}: {'; '.join(rates)}")


def main() -> None:
    parser = build_data_parser(__doc__)
    parser.add_argument("--lang", default="en", choices=REFERENCE_TABLES, help="the bundled model's language")
    options = parser.parse_args()
    benchmark = QualityBenchmark(Captioner(options.model, options.lang), options.data)
    benchmark.measure_source_accuracy()
    benchmark.measure_reference_scores()
    benchmark.measure_order()
    benchmark.measure_specificity()
    benchmark.measure_attributes()


if __name__ == "__main__":
    main()
