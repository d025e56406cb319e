"""`python train.py --data CSV --out RUN` is `audiocaption train`."""

import sys

from audiocaption_tf.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
