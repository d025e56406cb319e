"""The microphone and stdin options that `listen` and `detect` share."""

import argparse
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from audiocaption_tf.cli.formats import escape_unprintable
from audiocaption_tf.cli.options import parse_positive_int
from audiocaption_tf.errors import UsageError
from audiocaption_tf.runtime.media_input import ByteStream, PcmFormat

if TYPE_CHECKING:
    from audiocaption_tf.runtime.microphone import Microphone


def add_live_input_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `open_stdin` and `open_microphone` read."""
    input_group = parser.add_mutually_exclusive_group()
    input_group.add_argument(
        "--device", metavar="D", help="a microphone's number, or part of its name (default: the system's)"
    )
    input_group.add_argument("--stdin", action="store_true", help="read any audio format, or raw PCM, from stdin")
    input_group.add_argument("--list-devices", action="store_true", help="list the microphones and exit")
    parser.add_argument(
        "--rate", type=parse_positive_int, metavar="HZ", help="sample rate: needed for raw PCM (default: the device's)"
    )
    parser.add_argument(
        "--channels", type=parse_positive_int, metavar="N", help="default: the device's, or 1 for raw PCM"
    )
    parser.add_argument(
        "--encoding",
        type=str.lower,
        choices=["s16le", "s24le", "s32le", "f32le", "u8"],
        default="s16le",
        help="of raw PCM (default: s16le)",
    )


def print_devices() -> None:
    """Print the output of `--list-devices`."""
    from audiocaption_tf.runtime.microphone import list_devices

    print(*list_devices(), sep="\n")


def open_stdin(args: argparse.Namespace) -> ByteStream:
    """Return stdin, with the raw PCM format that the options give."""
    pcm_format = PcmFormat(args.rate, args.channels or 1, args.encoding) if args.rate else None
    # A separate file object, because Python aborts at exit if a daemon thread is blocked in `sys.stdin` itself.
    return ByteStream(os.fdopen(sys.stdin.fileno(), "rb", closefd=False), "stdin", pcm_format)


def open_microphone(args: argparse.Namespace, warn: Callable[[str], None]) -> Microphone:
    """Return the microphone that the options select. `warn` receives its warnings."""
    from audiocaption_tf.runtime.microphone import Microphone

    if args.track:
        raise UsageError(f"--track {args.track} does not apply to a microphone")
    return Microphone(args.device, args.rate, args.channels, warn)


def print_start_notice(input_name: str) -> None:
    """Name the input on stderr, if that is a terminal."""
    if sys.stderr.isatty():
        print(f"Listening to {escape_unprintable(input_name)}. Ctrl-C stops.", file=sys.stderr)
