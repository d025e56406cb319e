"""`audiocaption train` with tiny networks, in the test's process or, as `python tests/tiny_training.py`, in its own."""

import os
import sys
from dataclasses import replace
from unittest import mock

from audiocaption_tf.cli import main
from audiocaption_tf.models.config import PRESETS
from audiocaption_tf.training import loop

SIZES = {"encoder_units": 16, "decoder_layers": 1, "decoder_units": 32, "word_units": 8, "channels": (2, 2, 4, 4)}
SIZES |= {"step_units": 16}


def run_training(*options):
    """Return the exit status. A checkpoint is written after every step."""
    presets = {name: replace(config, **SIZES) for name, config in PRESETS.items()}
    with mock.patch.dict(PRESETS, presets), mock.patch.object(loop, "CHECKPOINT_INTERVAL_SECONDS", 0):
        return main(["train", *map(str, options)])


def exit_during_checkpoint(checkpoint_number):
    """Exit without cleanup, as on SIGKILL, when the checkpoint `checkpoint_number` (from 1) is half written."""
    checkpoint_descriptors = []

    def fsync(descriptor):
        if os.pread(descriptor, 100, 0).count(b"arr_0.npy"):
            checkpoint_descriptors.append(descriptor)
            if len(checkpoint_descriptors) == checkpoint_number:
                os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
                os._exit(137)

    os.fsync = fsync


if __name__ == "__main__":
    exit_during_checkpoint(int(os.environ.get("EXIT_AT_CHECKPOINT", "0")))
    sys.exit(run_training(*sys.argv[1:]))
