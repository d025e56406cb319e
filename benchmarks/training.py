"""Time and peak memory of an epoch of training as the corpus grows, then of exporting and evaluating the result.

    python -m benchmarks.training [--hours 5 50] [-- TRAINING OPTIONS]

Training is from scratch, so features are read from the disk. An hour of audio needs 145 MB of temporary space.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import timing
from test_support.audio_files import write_audio
from test_support.commands import build_cli_command
from test_support.synthetic_classes import CLASS_NAMES, SAMPLE_RATE, synthesize_recording, write_table

CLIP_SECONDS = 10
EVALUATION_CLIP_COUNT = 200


def write_clips(directory: Path, count: int) -> Iterator[tuple[Path, str]]:
    """Yield each new file with its caption. All files differ, so none shares a cache entry with another."""
    rng = np.random.default_rng(0)
    recordings = [(name, synthesize_recording(name, rng, CLIP_SECONDS)) for name in CLASS_NAMES * 20]
    for index in range(count):
        name, samples = recordings[index % len(recordings)]
        file = write_audio(directory / f"{index}.wav", np.roll(samples, index) * rng.uniform(0.5, 1), SAMPLE_RATE)
        yield file, f"A {name} sounds{' again and again' * (index % 3)}."


def print_usage(title: str, *arguments: object) -> None:
    print(f"{title:<40} {timing.measure_command(build_cli_command(None, *arguments))}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hours", type=float, nargs="+", default=[5, 50])
    parser.add_argument("options", nargs="*", help="for audiocaption train")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        directory, model = Path(temporary), Path(temporary, "model.tflite")
        clip_counts = [round(hours * 3600 / CLIP_SECONDS) for hours in args.hours]
        rows = list(write_clips(directory, max(clip_counts)))
        for hours, clip_count in zip(args.hours, clip_counts, strict=True):
            table, run = write_table(directory / "training.csv", rows[:clip_count]), directory / f"{hours:g}" / "run"
            options = ("--data", table, "--out", run, "--from-scratch", "--epochs", 1, *args.options)
            print_usage(f"{hours:g} h: checks, features and an epoch", "train", *options)
        print_usage("export", "export", run, "--out", model)
        table = write_table(directory / "evaluation.csv", evaluation_rows := rows[:EVALUATION_CLIP_COUNT])
        print_usage(f"evaluate, {len(evaluation_rows)} clips", "evaluate", "--data", table, "--model", model)


if __name__ == "__main__":
    main()
