"""The `audiocaption` command. Each subcommand is a module with `add_arguments(parser)` and `run(args) -> int`."""

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import audiocaption_tf
from audiocaption_tf.cli.formats import escape_unprintable
from audiocaption_tf.errors import AudiocaptionError, AudioWarning

COMMANDS = {
    "caption": "caption audio files, or directories of them",
    "listen": "caption live audio from a microphone or stdin",
    "detect": "report sound events as they begin and end",
    "subtitle": "write subtitles of a video's sounds",
    "evaluate": "score a model or predictions against reference captions",
    "rate": "run listening tests of captions",
    "search": "find sounds in a directory by a sentence or an example",
    "serve": "open the captioner in a browser",
    "train": "train a model on recordings and their captions",
    "export": "turn a training run into one .tflite file",
}
EXTRAS_BY_PACKAGE = dict.fromkeys(["matplotlib", "matplotlib_fontja"], "plot")
EXTRAS_BY_PACKAGE |= {"paho": "mqtt"}
EXTRAS_BY_PACKAGE |= dict.fromkeys(["tensorflow", "keras", "librosa", "sacrebleu", "janome"], "train")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status. Only that subcommand's module is imported."""
    argv = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # captions are UTF-8 under any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        args = _build_parser(argv[0] if argv else None).parse_args(argv)
        with _print_audio_warnings():
            exit_status = int(args.run_command(args))
        sys.stdout.flush()
        return exit_status
    except AudiocaptionError as error:
        print_diagnostic(error)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in EXTRAS_BY_PACKAGE:
            raise
        print_diagnostic(
            f'{argv[0]} needs {package}: in the project\'s directory, run pip install ".[{EXTRAS_BY_PACKAGE[package]}]"'
        )
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe; also silence the flush at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        print_diagnostic(f"{error.filename}: {error.strerror}" if error.filename else error)
    return 1


def print_diagnostic(message: object) -> None:
    """Print one line on stderr."""
    print("audiocaption:", escape_unprintable(str(message)), file=sys.stderr)


@contextmanager
def _print_audio_warnings() -> Iterator[None]:
    """Print each distinct `AudioWarning` once as a diagnostic, however often a command reads the file."""
    show_other_warning, printed_messages = warnings.showwarning, set[str]()

    def show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if not isinstance(message, AudioWarning):
            show_other_warning(message, *args, **kwargs)
        elif str(message) not in printed_messages:
            printed_messages.add(str(message))
            print_diagnostic(message)

    with warnings.catch_warnings(action="always", category=AudioWarning):
        warnings.showwarning = show_warning
        yield


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(escape_unprintable(message))  # an unrecognized argument may be a file name


def _build_parser(selected_command: str | None) -> argparse.ArgumentParser:
    parser = _ArgumentParser(prog="audiocaption", description=audiocaption_tf.__doc__)
    parser.add_argument("--version", action="version", version=f"audiocaption-tf {audiocaption_tf.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name == selected_command:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run_command=module.run)
    return parser
