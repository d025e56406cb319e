"""The CPU time of an epoch of the paper's model, compared with a baseline of unsorted batches and stock Keras.

    python -m benchmarks.paper_epoch [--pairs 7200]

Both run the two steps at Table 1's sizes on one thread, with the same random features of 0.3 to 6 s and captions of
about 11 words.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import batched
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

from audiocaption_tf.data.vocabulary import Vocabulary
from audiocaption_tf.models.config import PRESETS
from audiocaption_tf.models.recurrent import HoistedLSTM
from audiocaption_tf.training import batches, trainer
from audiocaption_tf.training.adam import FusedAdam
from audiocaption_tf.training.cache import CachedFeatures
from audiocaption_tf.training.options import DEFAULTS
from audiocaption_tf.training.run import Run
from audiocaption_tf.training.steps import StepRunner

CONFIG, VOCABULARY_SIZE = PRESETS["paper"], 1436


def generate_pairs(count: int) -> list[batches.CaptionPair]:
    rng, front_end = np.random.default_rng(0), CONFIG.build_front_end()
    frequencies = 1 / np.arange(1, VOCABULARY_SIZE + 1)
    pairs = []
    for seconds, length in zip(rng.uniform(0.3, 6, count), rng.lognormal(2.3, 0.4, count).clip(2, 30), strict=True):
        frame_count = int(np.ceil(seconds * front_end.sample_rate / front_end.block_size)) * front_end.block_frames
        features = rng.normal(size=(1, frame_count, front_end.feature_count)).astype(np.float16)
        words = rng.choice(VOCABULARY_SIZE, round(length), p=frequencies / frequencies.sum())
        pairs.append((CachedFeatures(features, seconds), [f"word{word}" for word in words]))
    return pairs


def start_epoch(pairs: list[batches.CaptionPair], is_baseline: bool) -> Iterator[float]:
    """Return an iterator that runs one training step for each item. The step is already traced."""
    with ExitStack() as stack:
        if is_baseline:
            stack.enter_context(mock.patch.object(HoistedLSTM, "inner_loop", keras.layers.LSTM.inner_loop))
            stack.enter_context(mock.patch.object(batches, "bucket_by_length", side_effect=split_unsorted))
            stack.enter_context(mock.patch.object(trainer, "BUCKET_COUNT", 1))
        vocabulary = Vocabulary.build(caption for _, caption in pairs)
        run, captions = Run.create(CONFIG, vocabulary, {}, "en", []), [vocabulary.encode(c) for _, c in pairs]
        model = trainer.Trainer(CONFIG, vocabulary, run.decoder, run.encoder, captions=captions)
        model.compile(keras.optimizers.Adam() if is_baseline else FusedAdam())
        sampler = batches.BatchSampler(vocabulary, "en", 0.0, DEFAULTS["paper"]["batch_size"])
        plan = sampler.sample_training_batches(pairs, 0, 0)
        runner = StepRunner(tf.distribute.get_strategy(), model.train_step, batches.load_batch, plan[0])
        losses = runner([plan[0], *plan])
        next(losses)
    return losses


def split_unsorted(examples: list[batches.CaptionExample], size: int) -> list[tuple[batches.CaptionExample, ...]]:
    return list(batched(examples, size, strict=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=7200, help="the number of pairs of a clip and a caption")
    pair_count = parser.parse_args().pairs
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    pairs, seconds = generate_pairs(pair_count), np.zeros(2)
    epochs = [start_epoch(pairs, is_baseline) for is_baseline in (True, False)]
    for _ in range(0, pair_count, DEFAULTS["paper"]["batch_size"]):
        for index, losses in enumerate(epochs):
            start = time.process_time()
            next(losses)
            seconds[index] += time.process_time() - start
    print(f"CPU time for an epoch of {pair_count} pairs: baseline {seconds[0]:.1f} s, optimized {seconds[1]:.1f} s")
    print(f"{seconds[0] / seconds[1]:.2f} times as fast")


if __name__ == "__main__":
    main()
