"""`python -m export RUN --out M.tflite` is `audiocaption export`."""

import sys

from audiocaption_tf.cli import main

sys.exit(main(["export", *sys.argv[1:]]))
