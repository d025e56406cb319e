"""Trains on five sounds under invented names, exports the model, and measures the file on other recordings.

    python -m benchmarks.fine_tuning --data DIR [--sounds SET] [--clips N] [--captions] [-- TRAINING OPTIONS]

The other sounds are ESC-50's fold 4, and white noise. `--captions` trains on a caption table instead of class
directories, which also suits `-- --from-scratch` and `-- --preset paper`.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from audiocaption_tf import Caption, Captioner
from audiocaption_tf.data.repetition import NGRAM_SIZES, iter_repetitions
from audiocaption_tf.data.tokenizer import tokenize
from audiocaption_tf.evaluation.classification import compute_calibration_error
from audiocaption_tf.runtime.audio import load_audio
from benchmarks.label_splits import SOUND_SETS, DataSplit, split_sounds
from benchmarks.timing import measure_command
from recipe import category_patterns
from test_support.commands import build_cli_command
from test_support.synthetic_classes import CLASS_NAMES, write_class_directories, write_table

SAMPLE_RATE = 16000
SPECIFICITIES = ("auto", 20, 50, 80)
CAPTIONS = ("A {} is running.", "Someone is using a {}.", "A {} hums.", "Someone switches on a {}.", "A {} is working.")


def list_new_names(caption: Caption) -> list[str]:
    return [word for word in tokenize(caption.text) if word in CLASS_NAMES]


def has_repetition(caption: Caption) -> bool:
    """Return whether `caption` repeats a word or a phrase, or has two new names, which decoding does not ban."""
    return any(iter_repetitions(tokenize(caption.text), NGRAM_SIZES["en"])) or len(list_new_names(caption)) > 1


def describe_files(captioner: Captioner, files: Sequence[Path]) -> list[list[Caption]]:
    """Return the captions of `files` for each of `SPECIFICITIES`."""
    sounds = [captioner.hear(file) for file in files]
    return [[sound.describe(specificity) for sound in sounds] for specificity in SPECIFICITIES]


def detect_labels(captioner: Captioner, file: Path) -> set[str]:
    detector = captioner.create_detector(SAMPLE_RATE, CLASS_NAMES)
    return {event.source for event in detector.feed(load_audio(file, SAMPLE_RATE)) + detector.close()}


def print_test_results(captioner: Captioner, split: DataSplit) -> None:
    names, rows = [name for _, name in split.test], describe_files(captioner, [file for file, _ in split.test])
    for specificity, captions in zip(SPECIFICITIES, rows, strict=True):
        is_correct = [list_new_names(caption) == [name] for caption, name in zip(captions, names, strict=True)]
        confidences, nats = ([getattr(caption, key) for caption in captions] for key in ("confidence", "specificity"))
        print(
            f"{len(names)} test clips at {specificity}: {np.mean(is_correct):.1%} named, {np.mean(nats):.1f} nats, "
            f"confidence {np.mean(confidences):.2f}, calibration error "
            f"{compute_calibration_error(confidences, is_correct):.3f}, "
            f"{np.mean(list(map(has_repetition, captions))):.1%} with a repetition; {captions[0].text}"
        )
    if "labels" in captioner.model.metadata:
        is_best = [[source.name for source in c.sources[:1]] == [name] for c, name in zip(rows[0], names, strict=True)]
        events = [(detect_labels(captioner, file), name) for file, name in split.test]
        print(f"the label is the best source: {np.mean(is_best):.1%}")
        print(f"detect reports the label: {np.mean([name in labels for labels, name in events]):.1%}")
        print(f"detect reports another label: {np.mean([bool(labels - {name}) for labels, name in events]):.1%}")


def print_other_results(captioner: Captioner, clips: Sequence[category_patterns.CategoryClip]) -> None:
    files, bundled = [clip.file for clip in clips], Captioner()
    rows = zip(SPECIFICITIES, describe_files(captioner, files), describe_files(bundled, files), strict=True)
    for specificity, captions, bundled_captions in rows:
        is_correct = [
            bool(category_patterns.find_pattern(clip.pattern, c.text)) for clip, c in zip(clips, captions, strict=True)
        ]
        renamed_confidences = [caption.confidence for caption in captions if list_new_names(caption)]
        print(
            f"{len(clips)} other clips at {specificity}: {np.mean(is_correct):.1%} named (bundled model: "
            f"{category_patterns.compute_match_rate(clips, [caption.text for caption in bundled_captions]):.1%}), "
            f"{len(renamed_confidences) / len(clips):.1%} "
            f"given a new name at confidence {np.mean(renamed_confidences or 0):.2f}, "
            f"{np.mean(list(map(has_repetition, captions))):.1%} with a repetition, "
            f"calibration error {compute_calibration_error([c.confidence for c in captions], is_correct):.3f}"
        )
    if "labels" in captioner.model.metadata:
        print(f"detect reports a label: {np.mean([bool(detect_labels(captioner, file)) for file in files]):.1%}")
    noise = captioner.caption(np.random.default_rng(0).normal(0, 0.1, 3 * SAMPLE_RATE), SAMPLE_RATE)
    print(f"white noise: {noise.text} ({noise.confidence:.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--data", type=Path, required=True, help="the data directory, which contains esc50/ and sounds/"
    )
    parser.add_argument("--sounds", choices=SOUND_SETS, default="kitchen")
    parser.add_argument("--clips", type=int, default=10, help="for each class; `invented` has any number")
    parser.add_argument("--seed", type=int, default=0, help="of the split")
    parser.add_argument("--captions", action="store_true", help="train on captions instead of labels")
    parser.add_argument("--time-only", action="store_true", help="only train")
    parser.add_argument("--work", type=Path, help="a new directory in which to keep the run and the model")
    parser.add_argument("options", nargs="*", help="for audiocaption train")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        directory = args.work or Path(temporary)
        directory.mkdir(exist_ok=True)
        split = split_sounds(args.sounds, args.clips, args.seed, args.data, directory)
        if args.captions:
            rows = [(file, CAPTIONS[CLASS_NAMES.index(name)].format(name)) for file, name in split.training]
            data = write_table(directory / "captions.csv", rows)
        else:
            data = write_class_directories(directory / "classes", split.training)
        run, model = directory / "run", directory / "model.tflite"
        print("train:", measure_command(build_cli_command(None, "train", "--data", data, "--out", run, *args.options)))
        if not args.time_only:
            print("export:", measure_command(build_cli_command(None, "export", run, "--out", model)))
            print_test_results(Captioner(model), split)
            print_other_results(Captioner(model), split.other_clips)


if __name__ == "__main__":
    main()
