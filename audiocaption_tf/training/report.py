"""The last phase of `audiocaption train`: calibration of the best weights, and `report.txt`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from audiocaption_tf.data.labels import BACKGROUND
from audiocaption_tf.data.tokenizer import detokenize
from audiocaption_tf.evaluation import classification
from audiocaption_tf.files import write_atomically
from audiocaption_tf.training.batch_decoder import BatchDecoder
from audiocaption_tf.training.batches import CaptionedClip
from audiocaption_tf.training.calibration import CalibrationResult, fit_calibrator
from audiocaption_tf.training.classifier import FittedClassifier
from audiocaption_tf.training.label_fit import LabelFit
from audiocaption_tf.training.run import Run

REPORT_FILE = "report.txt"
MIN_REPORTED_ALIAS_SCORE = 0.3


class Reporter(ABC):
    def write_report(self, directory: Path, is_last_epoch_best: bool) -> str:
        """Finish the trained run in `directory`, and write and return its report."""
        report = "\n".join(self._iter_lines(directory, is_last_epoch_best))
        with write_atomically(directory / REPORT_FILE) as partial_path:
            partial_path.write_text(report + "\n", encoding="utf-8")
        return report

    @abstractmethod
    def _iter_lines(self, directory: Path, is_last_epoch_best: bool) -> Iterator[str]: ...


@dataclass(frozen=True)
class LabelReporter(Reporter):
    """Reports the cross-validation of a label head."""

    run: Run
    fit: LabelFit

    def _iter_lines(self, directory: Path, is_last_epoch_best: bool) -> Iterator[str]:
        config, classifier = self.run.config, self.fit.clip_classifier
        summary = classification.summarize_classes(self.fit.predictions, config.labels, self.run.get_label_thresholds())
        negative_count = len(classifier.negative_probabilities)
        summary["other_sounds"] = {"rate": classifier.false_positive_rate, "clips": negative_count}
        yield "Cross-validated over recordings:"
        yield classification.format_class_report(summary)
        if unvalidated_labels := [row["label"] for row in summary["classes"][:-1] if not row["clips"]]:
            yield f"Not validated or calibrated, because each has one recording: {', '.join(unvalidated_labels)}"
        aliases = [
            f"{label} (was {source})"
            for label, scores in zip(config.labels, self.fit.source_scores, strict=True)
            if scores.max() >= MIN_REPORTED_ALIAS_SCORE and (source := config.sources[scores.argmax()]) != label
        ]
        if aliases:
            yield f"Renamed: {', '.join(aliases)}"


@dataclass(frozen=True)
class CaptionReporter(Reporter):
    """Fits and saves the run's calibrator, and reports on the validation clips.

    Attributes:
        run: The run that is being trained, with `batch_decoder` for its decoder.
        reference_latents: As for `fit_calibrator`, and so is `first_new_word_id`.
        gate: The classifier of `run.fallback`, if there is one.
    """

    run: Run
    batch_decoder: BatchDecoder
    training_clips: Sequence[CaptionedClip]
    validation_clips: Sequence[CaptionedClip]
    reference_latents: np.ndarray | None = None
    first_new_word_id: int = 0
    gate: FittedClassifier | None = None

    def _iter_lines(self, directory: Path, is_last_epoch_best: bool) -> Iterator[str]:
        run = self.run if is_last_epoch_best else Run.load(directory)
        decoder = self.batch_decoder if is_last_epoch_best else BatchDecoder(run)
        result = fit_calibrator(
            run, decoder, self.training_clips, self.validation_clips, self.reference_latents, self.first_new_word_id
        )
        run.calibrator = result.calibrator
        run.save_calibrator(directory)
        if self.validation_clips:
            accuracy = classification.format_percent(result.is_correct.mean())
            yield (
                f"Validation captions with their clip's keywords: {accuracy} "
                f"of {len(result.is_correct)} clips, at a mean confidence of {result.confidences.mean():.2f}"
            )
        else:
            yield "There are no validation clips, so confidence is not calibrated on this data."
        yield f"Mean confidence on synthetic noises and tones: {result.synthetic_confidence:.2f}"
        if labels := {clip.label for clip in self.validation_clips} - {"", BACKGROUND}:
            yield self._format_class_report(result, labels)
        if self.gate:
            fallback_rate = classification.format_percent(1 - self.gate.false_positive_rate)
            negative_count = len(self.gate.negative_probabilities)
            yield f"Other sounds that keep their bundled caption: {fallback_rate} of {negative_count} clips"

    def _format_class_report(self, result: CalibrationResult, labels: set[str]) -> str:
        vocabulary, language, predictions = self.run.vocabulary, self.run.language, []
        for clip, ids, confidence in zip(self.validation_clips, result.words, result.confidences, strict=False):
            label = classification.find_named_label(detokenize(vocabulary.decode(ids), language), labels, language)
            predictions.append(
                classification.Prediction(clip.label, label, None if label == BACKGROUND else confidence)
            )
        return classification.format_class_report(classification.summarize_classes(predictions, labels, {}))
