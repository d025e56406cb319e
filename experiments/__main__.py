"""Train the paper's model on ESC-50, and test the paper's claims on it.

    python -m experiments --data DIR --out DIR [STAGE ...]

Folds 1 to 3 are the training data, and fold 4 is the validation data. The stages, all by default: `captions` writes the
caption tables, `train` runs train.py and the export, `measure` scores the int8 file, `compare` checks a float export
against Keras and scores it, and `ablate` trains and scores the variants' decoders.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from audiocaption_tf import Captioner
from audiocaption_tf.runtime.audio import load_audio
from experiments.esc50_captions import draw_captions
from experiments.validation import RUN_NAME, TABLE_HEADER, TRAINING_TABLE, VALIDATION_TABLE, ValidationSet
from recipe.dataset import SAMPLE_RATE, list_esc50_clips, write_rows

REPOSITORY_ROOT = Path(__file__).parents[1]
SPECIFICITIES = (20, 50, 80, 110)  # in nats
TRAINING_FLAGS = "--preset paper --batch-size 48 --step-2-batch 16 --validation 0.05 --patience 0 --resume"
CREDIT = "ESC-50 folds 1-3 (Piczak; CC BY-NC 3.0), with model-labelled captions"
EXAMPLE_STRIDE = 80  # in clips


def write_caption_tables(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    for name, validation in ((TRAINING_TABLE, False), (VALIDATION_TABLE, True)):
        rows = (
            {"file": str(clip.path), "caption": caption}
            for clip in list_esc50_clips(options.data, validation=validation)
            for caption in draw_captions(clip.label, load_audio(clip.path, SAMPLE_RATE), rng)
        )
        write_rows(options.out / name, ["file", "caption"], rows)


def train_model(options: argparse.Namespace) -> None:
    paths = ["--data", options.out / TRAINING_TABLE, "--out", options.out / RUN_NAME]
    _run_python("train.py", *paths, "--epochs", options.epochs, "--credit", CREDIT, *TRAINING_FLAGS.split())
    _run_python("-m", "export", options.out / RUN_NAME, "--out", options.out / "int8.tflite")


def measure_model(options: argparse.Namespace, file_name: str = "int8.tflite") -> None:
    validation_set, captioner = ValidationSet(options.data, options.out), Captioner(options.out / file_name)
    sounds = [captioner.hear(clip.file) for clip in validation_set.clips]
    captions = {target: [sound.describe(target) for sound in sounds] for target in SPECIFICITIES}
    print(TABLE_HEADER)
    for target in SPECIFICITIES:
        predictions = [(caption.text, caption.specificity) for caption in captions[target]]
        print(validation_set.format_row(file_name, target, [predictions]))
    for index in range(0, len(sounds), EXAMPLE_STRIDE):
        lines = (f"  {target}: {captions[target][index].text}" for target in SPECIFICITIES)
        print("", validation_set.clips[index].category, *lines, sep="\n")


def compare_float_export(options: argparse.Namespace) -> None:
    paths = [clip.path for clip in list_esc50_clips(options.data, validation=True)]
    output_path = options.out / "float.tflite"
    _run_python("-m", "export", options.out / RUN_NAME, "--out", output_path, "--float", "--check", *paths)
    measure_model(options, output_path.name)


def run_ablations(options: argparse.Namespace) -> None:
    from experiments.ablation import iter_ablations  # imports TensorFlow

    validation_set = ValidationSet(options.data, options.out)
    print(TABLE_HEADER)
    for name, target, runs in iter_ablations(options.out, SPECIFICITIES, options.ablation_epochs, options.seeds):
        print(validation_set.format_row(name, target, runs), flush=True)


def _run_python(*arguments: object) -> None:
    sys.stdout.flush()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, cwd=REPOSITORY_ROOT)


STAGES: dict[str, Callable[[argparse.Namespace], None]] = {
    "captions": write_caption_tables,
    "train": train_model,
    "measure": measure_model,
    "compare": compare_float_export,
    "ablate": run_ablations,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m experiments", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, help="the data directory, which must have esc50/")
    parser.add_argument("--out", type=Path, required=True, help="the directory for the tables, the run and the models")
    parser.add_argument("--epochs", type=int, default=16, help="of the full model (default: 16)")
    parser.add_argument("--ablation-epochs", type=int, default=12, help="of each variant (default: 12)")
    parser.add_argument("--seeds", type=int, default=3, help="the number of runs of each variant (default: 3)")
    parser.add_argument("stages", nargs="*", choices=STAGES, metavar="STAGE")
    options = parser.parse_args()
    options.data, options.out = options.data.absolute(), options.out.absolute()
    for stage in options.stages or STAGES:
        STAGES[stage](options)


if __name__ == "__main__":
    main()
