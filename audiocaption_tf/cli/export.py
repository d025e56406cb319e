"""`audiocaption export`: turn a run directory into one `.tflite` file."""

import argparse
import shlex
from pathlib import Path

from audiocaption_tf.cli import print_diagnostic
from audiocaption_tf.cli.startup import start_tensorflow
from audiocaption_tf.errors import ModelError, UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="the directory that training wrote")
    parser.add_argument("--out", type=Path, required=True, metavar="M.tflite", help="the file to write")
    parser.add_argument("--float", action="store_true", help="keep the weights in float32: about 3.5 times the size")
    parser.add_argument(
        "--check",
        type=Path,
        nargs="+",
        default=[],
        metavar="FILE",
        help="recordings on which to compare the file with Keras (default: synthetic sounds)",
    )


def run(args: argparse.Namespace) -> int:
    if args.out.suffix.lower() != ".tflite" or args.out.is_dir():
        raise UsageError(f"--out must name a .tflite file, not {args.out}")
    start_tensorflow()
    from audiocaption_tf.exporting.export import export
    from audiocaption_tf.training.run import Run

    trained_run = Run.load(args.run)
    warn_if_unfinished(args.run)
    print(export(trained_run, args.out, int8=not args.float, recordings=args.check))
    return 0


def warn_if_unfinished(directory: Path) -> None:
    """Print a notice if the training run in `directory` was interrupted or is still in progress."""
    from audiocaption_tf.training.checkpoint import CHECKPOINT_FILE, read_checkpoint
    from audiocaption_tf.training.options import OPTIONS_FILE, TrainingOptions

    if not (directory / OPTIONS_FILE).is_file():  # saved by `Run.save`, not by `audiocaption train`
        return
    try:
        options = TrainingOptions.from_run(directory)
        state, _ = read_checkpoint(directory / CHECKPOINT_FILE)
    except (ModelError, FileNotFoundError) as error:
        print_diagnostic(f"cannot determine whether {directory} finished training: {error}")
        return
    if not state.is_finished(options.epochs, options.patience):
        print_diagnostic(
            f"{directory} is unfinished ({len(state.history)} of {options.epochs} epochs); exporting its best "
            f"weights so far. To finish it: audiocaption train --out {shlex.quote(str(directory))} --resume"
        )
