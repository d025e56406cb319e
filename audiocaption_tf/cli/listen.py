"""`audiocaption listen`: a live microphone, or audio on stdin."""

import argparse
import math
import os
import sys
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING

from audiocaption_tf.cli import print_diagnostic
from audiocaption_tf.cli.formats import CaptionWriter
from audiocaption_tf.cli.live_input import (
    add_live_input_options,
    open_microphone,
    open_stdin,
    print_devices,
    print_start_notice,
)
from audiocaption_tf.cli.options import add_caption_options, load_captioner, mute_native_stderr
from audiocaption_tf.cli.signals import handle_stop_signals
from audiocaption_tf.errors import AudiocaptionError, AudioError, MicrophoneError, UsageError
from audiocaption_tf.runtime.caption import Caption

if TYPE_CHECKING:
    import numpy as np

METER_CELLS, METER_FLOOR_DB = 30, -72
METER_UPDATES_PER_BLOCK = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_live_input_options(parser)
    add_caption_options(parser)


@mute_native_stderr()
def run(args: argparse.Namespace) -> int:
    from audiocaption_tf.runtime.audio import convert_to_mono
    from audiocaption_tf.runtime.decoding import decode_audio
    from audiocaption_tf.runtime.stream import SegmentCaptioner

    if args.list_devices:
        print_devices()
        return 0
    model = load_captioner(args.model, args.lang).model
    segment_captioner = SegmentCaptioner(model, model.parse_specificity(args.specificity))
    stop_requested = Event()
    if reads_stdin := args.stdin or args.device == "-":
        stdin = open_stdin(args)
        input_name, chunks = stdin.name, decode_audio(stdin, args.track, _print_warning)
        print_start_notice(input_name)
    else:
        microphone = open_microphone(args, _print_warning)
        input_name, chunks = microphone.name, takewhile(lambda _: not stop_requested.is_set(), microphone.iter_chunks())
        print_start_notice(f"{input_name} at {microphone.sample_rate} Hz")
    writer, is_terminal = CaptionWriter(sys.stdout, args.format), sys.stderr.isatty()
    block_samples = model.block_size // (METER_UPDATES_PER_BLOCK if is_terminal else 1)

    def write_captions(captions: Iterable[Caption]) -> None:
        for caption in captions:
            _set_status_line("")
            writer.write(input_name, caption, is_timed=True)

    input_error: AudiocaptionError | None = None
    try:
        with handle_stop_signals(stop_requested, _detach_stdin if reads_stdin else None):
            try:
                for samples in convert_to_mono(chunks, model.sample_rate, block_samples):
                    write_captions(segment_captioner.feed(samples))
                    if is_terminal and samples.size:
                        _set_status_line(_format_level_meter(samples))
            except (AudioError, MicrophoneError, UsageError) as error:
                input_error = error
            write_captions(segment_captioner.close())
    finally:
        _set_status_line("")
    if input_error and not stop_requested.is_set():
        raise input_error
    return 0


def _detach_stdin() -> None:
    """Make an interrupted read return end of file, because an exception cannot unwind through FFmpeg."""
    with Path(os.devnull).open("rb") as null_device:
        os.dup2(null_device.fileno(), sys.stdin.fileno())


def _format_level_meter(samples: np.ndarray) -> str:
    decibels = max(METER_FLOOR_DB, 10 * math.log10(max(1e-12, float(samples.var()))))
    filled_cells = round(METER_CELLS * (1 - min(0, decibels) / METER_FLOOR_DB))
    return f"[{'#' * filled_cells:{METER_CELLS}}] {decibels:3.0f} dB"


def _set_status_line(line: str) -> None:
    """Replace the terminal's last line."""
    if sys.stderr.isatty():
        print(f"\r{line:{METER_CELLS + 12}}\r", end="", file=sys.stderr, flush=True)


def _print_warning(warning: object) -> None:
    _set_status_line("")
    print_diagnostic(warning)
