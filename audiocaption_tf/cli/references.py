"""Options and input handling that `evaluate` and `rate` share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from audiocaption_tf.cli import print_diagnostic
from audiocaption_tf.cli.options import load_captioner
from audiocaption_tf.errors import DataError, UsageError
from audiocaption_tf.evaluation.clips import EvaluationClip, detect_language, read_clips
from audiocaption_tf.runtime.model import Model

PAPER_CONDITIONS = ["20", "50", "80", "110"]
RESULT_FORMATS = ["text", "json"]
MAX_LISTED_ERRORS = 3  # if no clip is usable, since the errors then have a common cause


def add_reference_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        required=True,
        type=Path,
        metavar="PATH",
        help="a table of reference captions; for evaluate, also labels or class directories",
    )
    parser.add_argument("--audio", type=Path, metavar="DIR", help="the audio directory (default: that of --data)")
    parser.add_argument(
        "--lang", type=str.lower, choices=["en", "ja"], help="the language of --data (default: detected by script)"
    )
    parser.add_argument("--skip-bad", action="store_true", help="skip unreadable audio and empty captions")
    parser.add_argument(
        "--conditions",
        nargs="+",
        metavar="LEVEL",
        help=f"the target specificities (default: the paper's {' '.join(PAPER_CONDITIONS)})",
    )


def require_suffix(*suffixes: str) -> Callable[[str], Path]:
    """Return an argparse type for an output path that must have one of `suffixes`."""

    def parse_path(text: str) -> Path:
        if Path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"must end in {' or '.join(suffixes)}, not {text!r}")
        return Path(text)

    return parse_path


def load_references(
    args: argparse.Namespace, *, require_audio: bool, allow_labels: bool = False
) -> tuple[list[EvaluationClip], int, str]:
    """Return the usable clips of `--data`, its total clip count and its language. See `read_clips` for the flags."""
    clips, clip_count, errors = read_clips(
        args.data, args.audio, require_audio=require_audio, allow_labels=allow_labels
    )
    report_data_errors(args, clips, errors)
    return clips, clip_count, args.lang or detect_language([text for clip in clips for text in clip.references])


def report_data_errors(args: argparse.Namespace, usable_clips: Sequence[EvaluationClip], errors: Sequence[str]) -> None:
    """Print `errors`. Raises `DataError` if `usable_clips` is empty, or for any error without `--skip-bad`."""
    for error in errors if usable_clips else errors[:MAX_LISTED_ERRORS]:
        print_diagnostic(f"{args.data}, {error}")
    if not usable_clips:
        raise DataError(f"{args.data} has no clip with both audio and a caption; is --audio DIR needed?")
    if errors and not args.skip_bad:
        raise DataError(f"{args.data}: fix the errors above, or add --skip-bad to skip those rows")


def load_matching_model(path: str | None, language: str) -> Model:
    """Load the model at `path`, or the bundled one for None. Raises `UsageError` unless its language is `language`."""
    model = load_captioner(path, None if path else language).model
    if model.language != language:
        raise UsageError(f"{path} has the language {model.language}, but the references are in {language}")
    return model
