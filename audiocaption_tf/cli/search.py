"""`audiocaption search`: find sounds in a directory."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from audiocaption_tf.cli import print_diagnostic
from audiocaption_tf.cli.formats import RECORD_FORMATS, RecordWriter, format_time_span
from audiocaption_tf.cli.options import (
    add_format_option,
    add_jobs_option,
    add_model_options,
    load_captioner,
    parse_positive_int,
)
from audiocaption_tf.cli.progress import create_file_progress
from audiocaption_tf.cli.startup import disable_blas_threads
from audiocaption_tf.errors import AudioError, UsageError

if TYPE_CHECKING:
    from audiocaption_tf.cli.batch import FileFunction
    from audiocaption_tf.runtime.model import Model
    from audiocaption_tf.search.analysis import AnalysisEvent, IndexedRecording


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIRECTORY", help="the library, which is never written to")
    parser.add_argument("query", nargs="*", metavar="QUERY", help="a sentence or keywords, in English or Japanese")
    parser.add_argument("--like", metavar="FILE", help="find sounds that resemble this recording, instead of QUERY")
    parser.add_argument(
        "--top", type=parse_positive_int, default=10, metavar="N", help="results to print (default: 10)"
    )
    parser.add_argument(
        "--per-file",
        type=parse_positive_int,
        default=1,
        metavar="N",
        help="the maximum number of results per file (default: 1)",
    )
    add_format_option(parser, RECORD_FORMATS)
    parser.add_argument("--index", type=Path, metavar="PATH", help="the index file (default: in the user's cache)")
    add_jobs_option(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    disable_blas_threads()
    from audiocaption_tf.runtime.embedding import check_embedding_output
    from audiocaption_tf.search.index import create_default_path, open_index
    from audiocaption_tf.search.ranking import build_example_query, build_text_query, rank_segments
    from audiocaption_tf.search.scan import scan_library
    from audiocaption_tf.search.update import update_index

    directory, text = Path(args.directory), " ".join(args.query)
    if not args.directory or not directory.is_dir():
        raise UsageError(f"{args.directory}: not a directory; the order is DIRECTORY, then QUERY")
    if bool(args.query) == (args.like is not None):
        raise UsageError("give either a QUERY or --like FILE")
    model = load_captioner(args.model, args.lang).model
    check_embedding_output(model)
    query = build_text_query(model, text) if args.query else build_example_query(model, args.like)

    scan_errors: list[AudioError] = []
    signatures = scan_library(directory, scan_errors.append)
    for error in scan_errors:
        print_diagnostic(error)
    if not signatures:  # before the update, so that an unmounted library keeps its index
        raise AudioError(f"{directory}: there are no audio files in this directory")
    with open_index(args.index or create_default_path(directory, model.language), directory, model) as index:
        update_index(index, signatures, partial(_analyze_files, model, args.jobs), is_scan_complete=not scan_errors)
        results = rank_segments(index, query, args.top, args.per_file)
    if not results:
        raise UsageError(f"no word of {text!r} is known to the text encoder, or occurs in a path or a tag")
    if not (query.embedding.any() or query.source_weights.any()):
        print_diagnostic(f"no word of {text!r} is known to the text encoder; these files match by path or tags only")
    writer = RecordWriter(sys.stdout, args.format, results[0]._fields)
    for result in results:
        span = format_time_span(result.start, result.end)
        writer.write_record(result._asdict(), f"{result.score:.3f}  {result.file}  {span}  {result.text}")
    return 0


def _analyze_files(model: Model, job_count: int | None, files: list[str]) -> Iterator[IndexedRecording | None]:
    """Yield each file's recording, while showing progress and diagnostics."""
    from audiocaption_tf.cli.batch import process_files
    from audiocaption_tf.search.analysis import IndexedRecording, analyze_file

    results = process_files(partial(analyze_file, model), partial(_create_analyzer, str(model.path)), files, job_count)
    with closing(results), closing(create_file_progress(len(files))) as progress:
        for events in results:
            recording = None
            for event in events:
                if isinstance(event, IndexedRecording):
                    recording = event
                else:
                    progress.print_diagnostic(event)
            progress.update()
            yield recording


def _create_analyzer(model_path: str) -> FileFunction[AnalysisEvent]:
    from audiocaption_tf.search.analysis import analyze_file

    return partial(analyze_file, load_captioner(model_path, None).model)
