"""The paper's model on 6 s of audio: the exported file beside librosa and Keras, each on one thread.

python -m benchmarks.paper_export [RUN]

Without a run it times random weights at Table 1's sizes, which generate 12 words.
"""

import argparse
import dataclasses
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import librosa
import numpy as np
import tensorflow as tf
from threadpoolctl import threadpool_limits

from audiocaption_tf import Captioner
from audiocaption_tf.data.vocabulary import SPECIALS, Vocabulary
from audiocaption_tf.exporting.export import export
from audiocaption_tf.exporting.signatures import resolve_specificity
from audiocaption_tf.features import mfcc
from audiocaption_tf.models.config import PRESETS
from audiocaption_tf.models.sampler import decode_greedy
from audiocaption_tf.runtime.audio import load_audio
from audiocaption_tf.training.run import Run

SAMPLE_RATE, CLIP_SECONDS, SPECIFICITY, ROUND_COUNT = mfcc.MfccF0.sample_rate, 6, 50.0, 15


def create_untrained_run() -> Run:
    vocabulary = Vocabulary.build([[f"word{i}" for i in range(1440 - len(SPECIALS))]])
    levels = {"brief": 20.0, "normal": 50.0, "detailed": 80.0}
    return Run.create(dataclasses.replace(PRESETS["paper"], max_words=12), vocabulary, levels, "en", [])


def build_keras_pipeline(run: Run) -> Callable[[np.ndarray], list[str]]:
    """Return the conventional pipeline in its fastest form: `yin`, not `pyin`, and one `tf.function`."""
    front_end = mfcc.MfccF0()

    @tf.function
    def run_networks(coefficients: tf.Tensor, f0: tf.Tensor) -> tf.Tensor:
        features = front_end.scale_features(coefficients, f0)[None]
        latent = run.encoder({"features": features, "mask": tf.ones(features.shape[:2])})["latent"]
        return decode_greedy(
            run.decoder, run.config, run.vocabulary, latent, resolve_specificity(run, tf.constant([SPECIFICITY]))
        ).words

    def caption_samples(samples: np.ndarray) -> list[str]:
        y, hop_samples = (
            np.pad(samples, (front_end.overlap_samples, -len(samples) % front_end.block_size)),
            front_end.hop_samples,
        )
        mel = librosa.feature.melspectrogram(y=y, sr=SAMPLE_RATE, hop_length=hop_samples, center=False)
        coefficients = librosa.feature.mfcc(S=librosa.power_to_db(mel, top_db=None), n_mfcc=mfcc.COEFFICIENT_COUNT)
        min_hz, max_hz = SAMPLE_RATE / (mfcc.MAX_PERIOD_SAMPLES - 0.5), SAMPLE_RATE / (mfcc.MIN_PERIOD_SAMPLES + 0.5)
        f0 = librosa.yin(y, sr=SAMPLE_RATE, fmin=min_hz, fmax=max_hz, hop_length=hop_samples, center=False)
        return run.vocabulary.decode(run_networks(coefficients.T, f0.astype(np.float32))[0].numpy())

    return caption_samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, nargs="?", help="a run of the paper preset")
    args = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    run = Run.load(args.run) if args.run else create_untrained_run()
    samples = np.resize(
        load_audio(Path(__file__).parents[1] / "assets" / "rooster.wav", SAMPLE_RATE), CLIP_SECONDS * SAMPLE_RATE
    )
    with tempfile.TemporaryDirectory() as directory:
        report = export(run, Path(directory, "paper.tflite"))
        captioner = Captioner(report.path)
    pipelines: dict[str, Callable[[np.ndarray], object]] = {
        "librosa + Keras": build_keras_pipeline(run),
        "int8 .tflite": lambda samples: captioner.caption(samples, SAMPLE_RATE, SPECIFICITY).text,
    }

    seconds: dict[str, list[float]] = {name: [] for name in pipelines}
    with threadpool_limits(1):
        for name, pipeline in pipelines.items():
            print(f"{name}: {pipeline(samples)}")
        for name, pipeline in [*pipelines.items()] * ROUND_COUNT:
            start = time.process_time()
            pipeline(samples)
            seconds[name].append(time.process_time() - start)
    keras_ms, tflite_ms = (float(np.median(times)) * 1e3 for times in seconds.values())
    print(f"CPU time for {CLIP_SECONDS} s: librosa + Keras {keras_ms:.1f} ms, int8 .tflite {tflite_ms:.1f} ms")
    print(f"The file is {keras_ms / tflite_ms:.1f} times as fast, and has {report.size:,} bytes")


if __name__ == "__main__":
    main()
