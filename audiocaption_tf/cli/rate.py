"""`audiocaption rate`: write the page of a listening test, and summarize the answers that listeners save from it."""

import argparse
import json
import random
import shlex
from itertools import islice
from pathlib import Path

import msgspec

from audiocaption_tf.cli import print_diagnostic, references
from audiocaption_tf.cli.clip_captions import CaptionedClips, caption_at_auto, caption_clips, parse_specificities
from audiocaption_tf.cli.formats import escape_unprintable
from audiocaption_tf.cli.options import add_format_option, parse_positive_int
from audiocaption_tf.errors import UsageError
from audiocaption_tf.evaluation.clips import EvaluationClip
from audiocaption_tf.evaluation.listening import TEST_PAGE, build_key, write_test_page
from audiocaption_tf.evaluation.listening_files import KEY_FILE, read_answers, read_key
from audiocaption_tf.evaluation.ratings import summarize_ratings
from audiocaption_tf.evaluation.tables import build_ratings_table, format_table, group_texts
from audiocaption_tf.files import open_output
from audiocaption_tf.runtime.model import Specificity

TEST_DESCRIPTIONS = {
    "acceptability": "write a page on which listeners rate each caption on a four-point scale",
    "ab": "write a page on which listeners compare each caption with a baseline's on a five-point scale",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, description in TEST_DESCRIPTIONS.items():
        test = actions.add_parser(name, help=description)
        references.add_reference_options(test)
        test.add_argument("--model", metavar="M.tflite", help="the model under test (default: the bundled one)")
        test.add_argument("--baseline", metavar="B.tflite", help="the baseline model, run at auto (default: --model)")
        test.add_argument(
            "--clips", type=parse_positive_int, default=30, metavar="N", help="the sample size (default: %(default)s)"
        )
        test.add_argument("--out", required=True, type=references.require_suffix(".html", ".htm"), metavar="PAGE.html")
    results = actions.add_parser("results", help="compute the paper's Table 5 or Figure 4 from saved answers")
    results.add_argument("key", type=Path, metavar="PAGE.key.json", help="the key that was written with the page")
    results.add_argument("answers", nargs="+", type=Path, metavar="ANSWERS.json", help="the files that listeners saved")
    results.add_argument(
        "--figure",
        type=references.require_suffix(".png", ".svg", ".pdf"),
        metavar="OUT.png",
        help="plot an A/B test as the paper's Figure 4",
    )
    add_format_option(results, references.RESULT_FORMATS)


def run(args: argparse.Namespace) -> int:
    (_print_results if args.action == "results" else _write_test)(args)
    return 0


def _write_test(args: argparse.Namespace) -> None:
    key_path = args.out.with_suffix(".key.json")
    if key_path.exists():
        raise UsageError(f"{key_path} exists, and answers to that test need it; choose another --out, or delete it")
    TEST_PAGE.check_replaceable(args.out)
    clips, _, language = references.load_references(args, require_audio=True)
    model = references.load_matching_model(args.model, language)
    baseline = references.load_matching_model(args.baseline, language) if args.baseline else None
    conditions = parse_specificities(model, args.conditions or references.PAPER_CONDITIONS)
    if args.action == "ab" and not baseline and conditions == ["auto"]:
        raise UsageError("--conditions auto compares the model with itself; add --baseline, or other --conditions")

    rng = random.Random(0)  # seeded, so that two tests on one table use the same clips
    specificities = conditions if baseline else list(dict.fromkeys(["auto", *conditions]))
    clips, captions, errors = _caption_random_clips(args, clips, model.path, specificities, rng)
    references.report_data_errors(args, clips, errors)
    systems = group_texts(captions)
    if baseline:
        baseline_name = f"{escape_unprintable(baseline.path.name)} at auto"
        systems = {baseline_name: [caption.text for caption in caption_at_auto(baseline.path, clips)]} | systems
    if args.action == "acceptability":
        systems["human"] = [rng.choice(clip.references) for clip in clips]

    key = build_key(args.action, clips, systems, language)
    with open_output(key_path, KEY_FILE) as key_file, open_output(args.out, TEST_PAGE) as page_file:
        key_file.write(msgspec.json.format(msgspec.json.encode(key), indent=1))
        write_test_page(page_file, key, clips, language)
    tie_note = f"; identical pairs, scored as neutral: {len(key.ties)}" if key.ties else ""
    print(f"Send {args.out} to the listeners (clips: {len(clips)}; trials: {len(key.trials)}{tie_note}).")
    print(f"Do not send {key_path}, which unblinds the test. With the listeners' files, run:")
    print(f"  audiocaption rate results {shlex.quote(str(key_path))} answers-*.json")


def _caption_random_clips(
    args: argparse.Namespace,
    clips: list[EvaluationClip],
    model_path: Path,
    specificities: list[Specificity],
    rng: random.Random,
) -> CaptionedClips:
    """Caption a sample of `--clips` clips. With `--skip-bad`, another clip replaces each unreadable one."""
    sample = rng.sample(clips, min(args.clips, len(clips)))
    sampled_files = {clip.file for clip in sample}
    replacements = (clip for clip in random.Random(1).sample(clips, len(clips)) if clip.file not in sampled_files)
    result = caption_clips(model_path, sample, specificities)
    while args.skip_bad and (batch := list(islice(replacements, len(sample) - len(result.clips)))):
        batch_result = caption_clips(model_path, batch, specificities)
        result.clips.extend(batch_result.clips)
        result.errors.extend(batch_result.errors)
        for target, column in result.captions.items():
            column += batch_result.captions[target]
    return result


def _print_results(args: argparse.Namespace) -> None:
    key = read_key(args.key)
    if args.figure and key.kind != "ab":
        raise UsageError(f"--figure needs an A/B test, but {args.key} is the key of an acceptability test")
    summary = summarize_ratings(key, read_answers(args.answers, key, print_diagnostic))
    if args.format == "json":
        print(json.dumps(summary))
    else:
        title = f"Against {key.baseline}, from -2 to 2" if key.kind == "ab" else "Acceptability, from 0 to 3"
        print(f"{title} (listeners: {summary['listeners']})\n\n{format_table(build_ratings_table(summary))}")
    if args.figure:
        from audiocaption_tf.evaluation.charts import write_comparison_chart

        write_comparison_chart(summary, args.figure)
