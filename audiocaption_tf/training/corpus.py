"""The recordings, captions and labels of a training run: validation, statistics and the validation split."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from audiocaption_tf.data.labels import (
    BACKGROUND,
    build_label_caption,
    build_label_phrase,
    find_label_error,
    resolve_labels,
)
from audiocaption_tf.data.table import Row, read_table
from audiocaption_tf.data.tokenizer import is_word, tokenize
from audiocaption_tf.data.vocabulary import Vocabulary
from audiocaption_tf.errors import DataError
from audiocaption_tf.runs.metadata import RunMetadata
from audiocaption_tf.runtime.directories import find_audio_files
from audiocaption_tf.training.clips import TrainingClip, iter_captions, probe_files
from audiocaption_tf.training.options import TrainingOptions
from audiocaption_tf.training.progress import format_field

MAX_CAPTION_TOKENS = 200
MAX_LABELS = 200
MIN_LABEL_WORD_NATS = 5.0  # a more frequent word, such as "sound", is needed in the captions of every label
MIN_CLIPS_FOR_FULL_VALIDATION = 50  # from this size on, the only clip with a word may be a validation clip


@dataclass(frozen=True)
class Corpus:
    clips: list[TrainingClip]
    extra_clips: list[TrainingClip]  # without captions, for step 2
    errors: list[str]  # one message for each row or file that was excluded

    @classmethod
    def read(cls, options: TrainingOptions, cache_directory: Path | None = None) -> Corpus:
        """Read `options.data` and check every recording. `cache_directory` is that of `probe_files`."""
        rows = read_table(options.data, options.audio)
        extra_files = find_audio_files(Path(options.extra_audio)) if options.extra_audio else []
        if options.extra_audio and not extra_files:
            raise DataError(f"--extra-audio {options.extra_audio} contains no audio files")
        probes = probe_files(list(dict.fromkeys([*(row.file for row in rows), *extra_files])), cache_directory)
        sources = () if options.from_scratch else RunMetadata.read_bundled(options.lang).config["sources"]
        labels = resolve_labels((row.label for row in rows if row.label), sources)

        clips: dict[str, TrainingClip] = {}
        errors: list[str] = []
        for row in rows:
            probe, caption, label = probes[row.file], tokenize(row.caption, options.lang), labels.get(row.label, "")
            row_errors = [probe if isinstance(probe, str) else None]
            if row.caption or not labels:
                row_errors.append(_find_caption_error(row.caption, caption, options.lang))
            if labels:
                duplicate = None if isinstance(probe, str) else clips.get(probe.digest)
                row_errors.append(_find_row_label_error(row, label, duplicate))
            errors += [row.format_error(error) for error in row_errors if error]
            if isinstance(probe, TrainingClip) and not any(row_errors):
                clip = clips.setdefault(probe.digest, replace(probe, captions=[], label=label))
                if caption:
                    clip.captions.append(caption)
        errors += [f"--extra-audio: {probes[file]}" for file in extra_files if isinstance(probes[file], str)]
        extra_clips = {probe.digest: probe for file in extra_files if isinstance(probe := probes[file], TrainingClip)}
        captioned_clips = [_apply_label_caption(clip, options) for clip in clips.values()]
        return cls(captioned_clips, list(extra_clips.values()), list(dict.fromkeys(errors)))

    @property
    def labels(self) -> list[str]:
        """The sorted class names, without `background`."""
        return sorted({clip.label for clip in self.clips} - {"", BACKGROUND})

    def list_label_words(self, base_vocabulary: Vocabulary, language: str) -> list[list[str]]:
        """Return, for each label, the words of its captions that are new or are a rare word of some label's name."""
        name_words = {word for label in self.labels for word in build_label_phrase(label, language)}
        common_words = {
            word
            for word in base_vocabulary.words
            if word not in name_words or base_vocabulary.compute_specificity([word]) < MIN_LABEL_WORD_NATS
        }
        words_by_label: defaultdict[str, set[str]] = defaultdict(set)
        for clip in self.clips:
            words_by_label[clip.label].update(*clip.captions)
        return [sorted(words_by_label[label] - common_words) for label in self.labels]

    def check_labels(self) -> None:
        """Raise `DataError` if the clips have labels, but too few or too many classes."""
        if any(clip.label for clip in self.clips) and not self.labels:
            raise DataError(f"every recording has the label {BACKGROUND}; add a class of the sound to learn")
        if len(self.labels) > MAX_LABELS:
            raise DataError(
                f"there are {len(self.labels)} labels, and the maximum is {MAX_LABELS}; "
                "if the column `label` does not contain class names, rename it"
            )

    def compute_fingerprint(self) -> str:
        """Return a digest of all audio, captions and labels."""
        digest = hashlib.sha256()
        for clip in (*self.clips, *self.extra_clips):
            digest.update(repr((clip.digest, clip.captions)).encode() + clip.label.encode())
        return digest.hexdigest()

    def format_summary(self, base_vocabulary: Vocabulary | None) -> str:
        """Return the statistics that `--dry-run` prints. `base_vocabulary` is None for training from scratch."""
        captions, durations = list(iter_captions(self.clips)), [clip.seconds for clip in self.clips]
        vocabulary = base_vocabulary.extend(captions) if base_vocabulary else Vocabulary.build(captions)
        words = {word for caption in captions for word in caption if is_word(word)}
        percentiles = np.percentile(list(map(vocabulary.compute_specificity, captions)), [0, 5, 25, 50, 75, 95, 100])
        fields = {
            "clips": f"{len(self.clips)}, of {min(durations):.1f} to {max(durations):.1f} s",
            "captions": str(sum(len(clip.captions) for clip in self.clips if clip.has_user_captions)),
            "hours": f"{sum(durations) / 3600:.3f}",
            "vocabulary": f"{len(words)} words",
            "specificity": " / ".join(f"{nats:.1f}" for nats in percentiles)
            + " nats (minimum, percentiles 5 / 25 / 50 / 75 / 95, maximum)",
        }
        if base_vocabulary:
            fields["vocabulary"] += f", {len(words - base_vocabulary.ids.keys())} of them new to the model"
        if self.extra_clips:
            fields["extra clips"] = str(len(self.extra_clips))
        if self.labels:
            clip_counts = sorted(Counter(clip.label for clip in self.clips).items())
            fields["classes"] = ", ".join(f"{label} ({count})" for label, count in clip_counts)
        return "\n".join(format_field(name, value) for name, value in fields.items())


def split_clips(
    clips: Sequence[TrainingClip], validation_fraction: float, known_words: Container[str], seed: int
) -> tuple[list[TrainingClip], list[TrainingClip]]:
    """Return the training clips and the validation clips.

    Validation prefers clips whose words all occur in `known_words` or in a remaining training clip.
    """
    new_words = [{word for caption in clip.captions for word in caption if word not in known_words} for clip in clips]
    clip_counts = Counter(word for words in new_words for word in words)
    validation_count = min(max(1, round(validation_fraction * len(clips))), len(clips) - 1)
    if not validation_fraction:
        validation_count = 0
    order = np.random.default_rng(seed).permutation(len(clips)).tolist()
    validation_indices: set[int] = set()
    for index in order:
        if len(validation_indices) < validation_count and all(clip_counts[word] > 1 for word in new_words[index]):
            validation_indices.add(index)
            clip_counts.subtract(new_words[index])
    if len(clips) >= MIN_CLIPS_FOR_FULL_VALIDATION:
        remaining_indices = [index for index in order if index not in validation_indices]
        validation_indices.update(remaining_indices[: validation_count - len(validation_indices)])
    training_clips = [clip for index, clip in enumerate(clips) if index not in validation_indices]
    return training_clips, [clips[index] for index in sorted(validation_indices)]


def _apply_label_caption(clip: TrainingClip, options: TrainingOptions) -> TrainingClip:
    """Give a clip without captions that of its label. In fine-tuning, the bundled decoder captions `background`."""
    if clip.label == BACKGROUND and not options.from_scratch:
        return replace(clip, captions=[], has_user_captions=False)
    if clip.captions:
        return clip
    return replace(clip, captions=[build_label_caption(clip.label, options.lang)], has_user_captions=False)


def _find_row_label_error(row: Row, label: str, duplicate: TrainingClip | None) -> str | None:
    """`duplicate` is the clip of an earlier row with the same audio."""
    if not label:
        cause = "the label is empty" if row.line else "the recording is in no class directory"
        return f"{cause}; use the class `{BACKGROUND}` for a sound that is none of the others"
    if duplicate and duplicate.label != label:
        return f"the label is {label!r}, but the same audio has the label {duplicate.label!r} in {duplicate.file}"
    return find_label_error(label)


def _find_caption_error(text: str, tokens: list[str], language: str) -> str | None:
    if not tokens:
        return f"the caption {text!r} contains no words" if text else "the caption is empty"
    if len(tokens) > MAX_CAPTION_TOKENS:
        return f"the caption has {len(tokens)} tokens, and the maximum is {MAX_CAPTION_TOKENS}"
    kana_count = sum("ぁ" <= character <= "ヺ" for character in text)
    if language == "en" and kana_count > len(text) / 4:
        return "the caption is Japanese: train with --lang ja"
    return None
