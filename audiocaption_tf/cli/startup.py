"""Configure the native libraries that a command needs, before it imports them."""

import os
from contextlib import nullcontext

from audiocaption_tf.cli.options import mute_native_stderr


def disable_blas_threads() -> None:
    """Limit OpenBLAS to one thread, unless `OPENBLAS_NUM_THREADS` is set. Call before importing NumPy.

    Inference has no large matrix product in NumPy, and each idle thread spins at start-up, in every worker process.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def disable_onednn() -> None:
    """Select TensorFlow's own CPU kernels, unless `TF_ENABLE_ONEDNN_OPTS` is set. Call before importing TensorFlow.

    Without AVX-512, oneDNN selects a reference convolution for the encoder that is over 100 times slower.
    """
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def start_tensorflow() -> None:
    """Import TensorFlow with stderr muted, unless `TF_CPP_MIN_LOG_LEVEL` is set: no level hides its start-up log."""
    disable_onednn()
    with nullcontext() if "TF_CPP_MIN_LOG_LEVEL" in os.environ else mute_native_stderr():
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        import tensorflow as tf

        tf.config.list_physical_devices()
