"""`audiocaption evaluate`: score a model, or a table of predictions, against reference captions or labels."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from audiocaption_tf.cli import print_diagnostic, references
from audiocaption_tf.cli.clip_captions import caption_at_auto, caption_clips, parse_specificities
from audiocaption_tf.cli.options import add_format_option, load_captioner
from audiocaption_tf.data.labels import BACKGROUND
from audiocaption_tf.errors import DataError, UsageError
from audiocaption_tf.evaluation import tables
from audiocaption_tf.evaluation.classification import format_class_report
from audiocaption_tf.evaluation.clips import EvaluationClip, detect_language, read_predictions
from audiocaption_tf.evaluation.label_scores import LabelEvaluation, evaluate_labels, find_known_labels
from audiocaption_tf.evaluation.vocabulary import read_vocabulary
from audiocaption_tf.runtime.model import Model

if TYPE_CHECKING:  # it needs sacrebleu, which `--help` must not require
    from audiocaption_tf.evaluation.summary import CaptionEvaluation


class _SystemResults(NamedTuple):
    """`texts` has a caption of each of `clips` for each condition. `captions` covers the clips with references."""

    system: str
    language: str
    clips: list[EvaluationClip]
    texts: dict[str, list[str]]
    captions: CaptionEvaluation | None
    labels: LabelEvaluation | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    references.add_reference_options(parser)
    system = parser.add_mutually_exclusive_group()
    system.add_argument("--model", metavar="M.tflite", help="the model to score (default: the bundled one)")
    system.add_argument(
        "--predictions", type=Path, metavar="CSV", help="score this table, with one caption for each clip"
    )
    parser.add_argument("--specificity", metavar="LEVEL", help="the specificity of the main scores (default: auto)")
    add_format_option(parser, references.RESULT_FORMATS)
    parser.add_argument(
        "--report",
        type=references.require_suffix(".html", ".htm"),
        metavar="OUT.html",
        help="also write a page with every clip",
    )


def run(args: argparse.Namespace) -> int:
    if args.report:  # fail before captioning if matplotlib is missing or the path is in use
        from audiocaption_tf.evaluation.report import REPORT, write_report

        REPORT.check_replaceable(args.report)
    if args.predictions and (args.specificity or args.conditions):
        raise UsageError("--specificity and --conditions apply to a model, and --predictions runs no model")

    runs_model = not args.predictions
    clips, clip_count, language = references.load_references(args, require_audio=runs_model, allow_labels=runs_model)
    results = (_score_model if runs_model else _score_predictions)(args, clips, language)
    summary: dict[str, Any] = {"system": results.system, "skipped": clip_count - len(results.clips)}
    summary |= results.captions.summary if results.captions else {"language": results.language}
    summary |= {"labels": results.labels.summary} if results.labels else {}
    print(json.dumps(summary) if args.format == "json" else _format_summary(summary))
    if args.report:
        write_report(args.report, summary, results.clips, results.texts, results.captions, results.labels)
    return 0


def _format_summary(summary: dict[str, Any]) -> str:
    sections = [tables.format_headline(summary)]
    if "references" in summary:
        score_tables = tables.build_scores_table(summary), tables.build_conditions_table(summary)
        sections += map(tables.format_table, filter(None, score_tables))
    if "labels" in summary:
        sections.append(format_class_report(summary["labels"]))
    return "\n\n".join(sections)


def _score_predictions(args: argparse.Namespace, clips: list[EvaluationClip], language: str) -> _SystemResults:
    from audiocaption_tf.evaluation.summary import evaluate_predictions

    predictions, unmatched_count = read_predictions(args.predictions, clips)
    if not args.lang and (prediction_language := detect_language(predictions)) != language:
        raise DataError(
            f"the predictions are in {prediction_language} and the references in {language}; --lang overrides this"
        )
    if unmatched_count:
        print_diagnostic(f"{args.predictions}: ignored {unmatched_count} row(s) that match no clip of --data")
    if all(text in clip.references for text, clip in zip(predictions, clips, strict=True)):
        print_diagnostic(
            f"{args.predictions}: every prediction equals a reference; if they are in another column, "
            "name it `prediction`"
        )
    evaluation = evaluate_predictions(clips, predictions, language)
    return _SystemResults(args.predictions.name, language, clips, {"prediction": predictions}, evaluation)


def _score_model(args: argparse.Namespace, clips: list[EvaluationClip], language: str) -> _SystemResults:
    from audiocaption_tf.evaluation.summary import evaluate_model

    has_references = any(clip.references for clip in clips)
    if has_references:
        model = references.load_matching_model(args.model, language)
    else:
        model = load_captioner(args.model, args.lang).model
    known_labels = _check_labels(model, clips, has_references)
    conditions = [args.specificity or "auto", *(args.conditions or references.PAPER_CONDITIONS * has_references)]
    targets = parse_specificities(model, conditions)
    clips, captions, errors = caption_clips(model.path, clips, targets)
    references.report_data_errors(args, clips, errors)
    evaluation = None
    if indices := [index for index, clip in enumerate(clips) if clip.references]:
        scored = {target: [captions[target][index] for index in indices] for target in targets}
        evaluation = evaluate_model([clips[index] for index in indices], scored, read_vocabulary(model), language)
    labels = (
        evaluate_labels(model, clips, captions[targets[0]], known_labels, caption_at_auto) if known_labels else None
    )
    return _SystemResults(model.path.name, model.language, clips, tables.group_texts(captions), evaluation, labels)


def _check_labels(model: Model, clips: list[EvaluationClip], has_references: bool) -> dict[str, str]:
    """Return the result of `find_known_labels`, and report the labels that it omits."""
    known_labels = find_known_labels(model, clips)
    if unknown_labels := sorted({clip.label for clip in clips} - {"", *known_labels}):
        message = f"{model.path.name} cannot name the labels {tables.format_list(unknown_labels)}"
        if set(known_labels.values()) - {BACKGROUND}:
            print_diagnostic(f"{message}, so their clips count as {BACKGROUND}")
        elif has_references:
            print_diagnostic(f"{message}, so only the captions are scored")
            return {}
        else:
            raise DataError(f"{message}; give --model a model that was trained on them")
    return known_labels
