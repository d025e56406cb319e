"""`audiocaption train`: from recordings and their captions or labels to a run directory."""

import argparse
import math
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

import msgspec

from audiocaption_tf.cli.startup import start_tensorflow
from audiocaption_tf.data.tokenizer import LANGUAGES
from audiocaption_tf.errors import DataError, UsageError
from audiocaption_tf.files import PARTIAL_PREFIX
from audiocaption_tf.runs.metadata import RunMetadata
from audiocaption_tf.training.corpus import Corpus
from audiocaption_tf.training.options import DEFAULTS, PATH_OPTIONS, TrainingOptions, check_output_directory
from audiocaption_tf.training.progress import report_phase

CACHE_DIRECTORY = ".audiocaption-cache"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Every default is None, so that --resume can distinguish an omitted option from an explicit one.
    def add_switch(flag: str, help_text: str) -> None:
        name = flag.removeprefix("--").removeprefix("no-").replace("-", "_")
        group.add_argument(flag, dest=name, action="store_const", const=not flag.startswith("--no-"), help=help_text)

    def add_number(flag: str, number_type: Callable[[str], float], metavar: str, help_text: str) -> None:
        if (name := flag.removeprefix("--").replace("-", "_")) in DEFAULTS["edge"]:
            help_text += f" (default: {', '.join(f'{values[name]} for {mode}' for mode, values in DEFAULTS.items())})"
        group.add_argument(flag, type=number_type, metavar=metavar, help=help_text)

    group = parser.add_argument_group("data")
    group.add_argument(
        "--data", metavar="PATH", help="a table of captions or labels, or a directory of class directories"
    )
    group.add_argument("--audio", metavar="DIR", help="the directory of the recordings (default: that of the table)")
    group.add_argument("--extra-audio", metavar="DIR", help="recordings without captions, for training step 2")
    group.add_argument("--lang", choices=LANGUAGES, help="the language of the captions (default: en)")
    group.add_argument("--credit", metavar="TEXT", help="the data's source and licence, to be stored in the model")
    add_switch("--skip-bad", "skip rows with missing or undecodable audio, or with an invalid caption or label")

    group = parser.add_argument_group("run")
    group.add_argument(
        "--out", type=Path, metavar="RUN", help="the run directory; an existing run is never overwritten"
    )
    group.add_argument("--dry-run", action="store_true", help="check the data and print its statistics; write nothing")
    group.add_argument("--resume", action="store_true", help="resume the run in --out, with its stored options")
    group.add_argument("--cache", metavar="DIR", help=f"the feature cache (default: {CACHE_DIRECTORY} beside RUN)")
    add_number("--epochs", _build_number_type(int, 1), "N", "the maximum number of epochs")
    add_number("--patience", _build_number_type(int, 0), "N", "stop after N epochs without improvement; 0: never")
    add_number("--batch-size", _build_number_type(int, 1), "N", "the batch size over all devices")
    add_number("--learning-rate", _build_number_type(float, 1e-9, 1), "RATE", "Adam's learning rate")
    add_number("--validation", _build_number_type(float, 0, 0.9), "FRACTION", "of the clips to hold out (default: 0.1)")
    add_number("--seed", _build_number_type(int, 0, 2**31), "N", "the random seed (default: 0)")

    group = parser.add_argument_group("model")
    group.add_argument("--preset", choices=("edge", "paper"), help="default: edge; paper implies --from-scratch")
    add_switch("--from-scratch", "start from random weights, not from the bundled model")
    add_switch("--no-specificity", "train without the specificity condition: the paper's SCG")
    add_switch("--no-step-2", "skip the paper's second training step")
    add_number(
        "--step-2-batch", _build_number_type(int, 1), "N", "default: --batch-size for paper, else a quarter of it"
    )
    group.add_argument(
        "--budget",
        action=argparse.BooleanOptionalAction,
        help="give the decoder the remaining specificity as an input (default: only for edge)",
    )
    add_switch("--no-replay", "fine-tune on captions without the bundled decoder and its generated captions")
    add_switch("--no-augment", "do not delete and replace words in the captions")
    add_switch("--spec-augment", "mask a random frequency band and time span of the features")


def run(args: argparse.Namespace) -> int:
    if not args.out and (args.resume or not args.dry_run):
        raise UsageError("--out is required, unless --dry-run only checks the data")
    names = TrainingOptions.__struct_fields__
    arguments = {name: value for name, value in vars(args).items() if name in names and value is not None}
    if args.resume:
        options = TrainingOptions.from_run(args.out, **arguments)
    else:
        options = TrainingOptions.from_arguments(**arguments)
    if args.dry_run:
        _load_corpus(options, None, sys.stdout)
    else:
        _train_run(options, args.out, is_resumed=args.resume)
    return 0


def _train_run(options: TrainingOptions, directory: Path, *, is_resumed: bool) -> None:
    if not is_resumed:
        check_output_directory(directory)
    cache_directory = Path(options.cache or directory.absolute().parent / CACHE_DIRECTORY)
    corpus = _load_corpus(options, cache_directory, sys.stderr)

    report_phase("startup", "importing TensorFlow")
    start_tensorflow()
    from audiocaption_tf.training.devices import choose_strategy, format_devices, is_equal_on_all_workers
    from audiocaption_tf.training.fine_tuning_task import prepare_fine_tuning_task
    from audiocaption_tf.training.loop import TrainingLoop
    from audiocaption_tf.training.scratch_task import prepare_scratch_task

    strategy = choose_strategy()
    report_phase("devices", format_devices(strategy))
    prepare_task = prepare_scratch_task if options.from_scratch else prepare_fine_tuning_task
    task, reporter = prepare_task(options, corpus, cache_directory, strategy)
    report_phase("training", f"at most {options.epochs} epochs; the first also compiles the graph")
    loop = TrainingLoop(task, directory, strategy)
    # This is also a barrier: every worker has checked `directory` before the chief writes into it.
    shared_options = msgspec.structs.asdict(options) | dict.fromkeys(PATH_OPTIONS)
    if not is_equal_on_all_workers(strategy, repr((loop.state, shared_options))):
        raise UsageError("the workers must have the same options and data and, to resume, the same run directory")
    if loop.is_chief:
        if not is_resumed:
            check_output_directory(directory)
        for partial_path in directory.glob(f"{PARTIAL_PREFIX}*"):
            partial_path.unlink()
        options.save(directory)
    quoted_directory = shlex.quote(str(directory))
    try:
        state = loop.train()
        if loop.is_chief:
            report_phase("report", "calibrating and validating")
            print(reporter.write_report(directory, state.best_epoch == len(state.history)), end="\n\n")
            print(f"{directory} contains the weights of epoch {state.best_epoch} of {len(state.history)}. Next:")
            print(f"  audiocaption export {quoted_directory} --out {shlex.quote(f'{directory}.tflite')}")
    except KeyboardInterrupt, OSError:
        print(f"Interrupted. To resume: audiocaption train --out {quoted_directory} --resume", file=sys.stderr)
        raise


def _load_corpus(options: TrainingOptions, cache_directory: Path | None, summary_file: TextIO) -> Corpus:
    """Read the corpus, and print its errors and statistics. Raises `DataError` if it cannot be trained on."""
    base_vocabulary = None if options.from_scratch else RunMetadata.read_bundled(options.lang).vocabulary
    corpus = Corpus.read(options, cache_directory)
    for error in corpus.errors:
        print(error, file=sys.stderr)
    if not corpus.clips:
        raise DataError(f"{options.data} has no row with both a recording and a caption or label; check --audio")
    if corpus.errors and not options.skip_bad:
        raise DataError("fix the errors above, or skip those rows with --skip-bad")
    corpus.check_labels()
    print(corpus.format_summary(base_vocabulary), file=summary_file)
    return corpus


def _build_number_type(
    number_type: type[int | float], minimum: float, maximum: float = math.inf
) -> Callable[[str], float]:
    """Return an argparse `type` that checks a closed range."""

    def parse_number(text: str) -> float:
        if not minimum <= (value := number_type(text)) <= maximum:
            limits = f"at least {minimum}" + (f" and at most {maximum}" if maximum < math.inf else "")
            raise argparse.ArgumentTypeError(f"must be {limits}, not {text}")
        return value

    parse_number.__name__ = number_type.__name__  # for argparse's "invalid int value"
    return parse_number
