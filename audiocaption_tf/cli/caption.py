"""`audiocaption caption`: files and directories."""

import argparse
import sys
import warnings
from contextlib import closing
from pathlib import Path

from audiocaption_tf.cli import print_diagnostic
from audiocaption_tf.cli.formats import SUBTITLE_FORMATS, CaptionWriter
from audiocaption_tf.cli.options import add_caption_options, add_jobs_option
from audiocaption_tf.cli.progress import create_file_progress
from audiocaption_tf.cli.startup import disable_blas_threads
from audiocaption_tf.errors import AudioError, AudioWarning, UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="audio or video files, or directories of them")
    add_caption_options(parser)
    parser.add_argument("--timeline", action="store_true", help="give timed captions even for a file of 30 s or less")
    parser.add_argument("--plot", type=Path, metavar="OUT.png", help="draw the spectrogram with its captions")
    add_jobs_option(parser)


def run(args: argparse.Namespace) -> int:
    disable_blas_threads()
    from audiocaption_tf.cli.batch import CaptionOptions, CaptionRecord, FileCaptioner, caption_files

    files, exit_status = _expand_paths(args.paths)
    if len(files) > 1 and (args.plot or args.format in SUBTITLE_FORMATS):
        option = "--plot" if args.plot else f"--format {args.format}"
        raise UsageError(f"{option} is for one recording, but there are {len(files)}")
    if args.plot:
        from audiocaption_tf.cli import plot

        plot.check_output_path(args.plot)

    captioner = FileCaptioner(CaptionOptions(args.model, args.lang, args.specificity, args.timeline, args.track))
    writer = CaptionWriter(sys.stdout, args.format, show_file_names=len(args.paths) > 1 or files != args.paths)
    with (
        closing(caption_files(captioner, files, args.jobs)) as results,
        closing(create_file_progress(len(files))) as progress,
    ):
        for file, events in zip(files, results, strict=True):
            plot_captions, caption_count, has_failed = [], 0, False
            for event in events:
                if isinstance(event, CaptionRecord):
                    caption_count += 1
                    with progress.hide_during_write(sys.stdout):
                        writer.write(file, event.caption, event.is_timed)
                    if args.plot:
                        plot_captions.append(event.caption)
                else:
                    progress.print_diagnostic(event)
                    has_failed |= isinstance(event, AudioError)
            if has_failed:
                exit_status = 1
            elif not caption_count:
                progress.print_diagnostic(f"{file}: no sound stands out from the background")
            if args.plot and not has_failed:
                with warnings.catch_warnings(action="ignore", category=AudioWarning):  # already printed
                    plot.draw_plot(file, plot_captions, args.plot, args.track)
            progress.update()
    return exit_status


def _expand_paths(paths: list[str]) -> tuple[list[str], int]:
    """Return the files to caption, and an exit status that is 1 if a directory was empty or unreadable."""
    from audiocaption_tf.runtime.directories import find_audio_files

    files: list[str] = []
    errors: list[AudioError] = []
    for path in paths:
        if not path or not Path(path).is_dir():
            files.append(path)
        elif matches := find_audio_files(Path(path), errors.append):
            files += map(str, matches)
        else:
            errors.append(AudioError(f"{path}: there are no audio files in this directory"))
    for error in errors:
        print_diagnostic(error)
    return files, int(bool(errors))
