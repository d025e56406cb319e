"""Build the bundled model from random weights. Run it again to resume."""

import argparse
from pathlib import Path

from audiocaption_tf.cli.startup import disable_onednn
from audiocaption_tf.runtime.model import BUNDLED_DIRECTORY
from recipe.teachers import PretrainedTeachers


def main() -> None:
    parser = argparse.ArgumentParser("python -m recipe", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory that `python -m recipe.prepare` wrote")
    parser.add_argument("--work", type=Path, required=True, help="the directory for features and checkpoints")
    parser.add_argument(
        "--out", type=Path, default=BUNDLED_DIRECTORY, help="the bundle directory to write (default: the package's own)"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the amount of data and of training")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    disable_onednn()
    from recipe.stages import Recipe  # imports TensorFlow

    recipe = Recipe(options.data, options.work, PretrainedTeachers, scale=options.scale)
    recipe.write_captioner(options.out)
    recipe.write_text_encoder(options.out)


if __name__ == "__main__":
    main()
