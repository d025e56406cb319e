"""Options that several commands share."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr
from pathlib import Path
from typing import TYPE_CHECKING

from audiocaption_tf.cli.formats import CAPTION_FORMATS
from audiocaption_tf.errors import UsageError

if TYPE_CHECKING:
    from audiocaption_tf import Captioner


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="M.tflite", help="an exported model (default: the bundled one)")
    parser.add_argument(
        "--lang", type=str.lower, choices=["en", "ja"], help="the bundled model's language (default: en)"
    )


def add_caption_options(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument(
        "--specificity",
        default="auto",
        metavar="LEVEL",
        help="the level of detail: auto (default), brief, normal, detailed, or a number of nats such as 50",
    )
    add_track_option(parser)
    add_format_option(parser, CAPTION_FORMATS)


def add_track_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--track", type=parse_positive_int, metavar="N", help="the audio track to read, from 1 (default: the file's)"
    )


def add_format_option(parser: argparse.ArgumentParser, formats: Sequence[str]) -> None:
    parser.add_argument("--format", type=str.lower, choices=formats, default="text", help="default: text")


def add_jobs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=parse_positive_int, metavar="N", help="worker processes (default: one per core)")


def load_captioner(model: str | None, language: str | None) -> Captioner:
    """Load the model that `--model` and `--lang` select."""
    from audiocaption_tf import Captioner

    with mute_native_stderr():
        captioner = Captioner(model, language or "en")
    if language and language != captioner.model.language:
        raise UsageError(
            f"{model} has the language {captioner.model.language}, but --lang is {language}; omit one option"
        )
    return captioner


def parse_positive_int(text: str) -> int:
    """An argparse type."""
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be an integer from 1 up, not {text!r}")
    return int(text)


@contextmanager
def mute_native_stderr() -> Iterator[None]:
    """Keep Python's stderr but drop what C libraries write there: LiteRT and PortAudio have no setting for it."""
    sys.stderr.flush()
    with (
        os.fdopen(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace") as original_stderr,
        Path(os.devnull).open("w") as null_device,
    ):
        os.dup2(null_device.fileno(), 2)
        try:
            with redirect_stderr(original_stderr) if sys.stderr is sys.__stderr__ else nullcontext():
                yield
        finally:
            os.dup2(original_stderr.fileno(), 2)
