"""Builds the networks of a fine-tuning run from those of the bundled model."""

import dataclasses

import keras
import numpy as np

from audiocaption_tf.data.vocabulary import Vocabulary
from audiocaption_tf.models.decoder import build_decoder
from audiocaption_tf.models.encoder import build_encoder
from audiocaption_tf.models.sampler import BLOCKED_LOGIT
from audiocaption_tf.models.weights import get_named_weights, set_named_weights
from audiocaption_tf.training.run import Run

LABEL_EMBEDDING_GAIN = 2.0  # of the random part of a label's slot embedding, which must outweigh the audio's embedding


def resize_vocabulary(run: Run, vocabulary: Vocabulary, proxy_source: str = "") -> Run:
    """Return `run` with networks for `vocabulary` and for `run.config.labels`. Existing weights keep their values.

    Each label's slot embedding is initialized to that of `proxy_source` plus a random vector.
    """
    decoder = build_decoder(run.config, len(vocabulary))
    weights = decoder.get_weights()
    for new_weight, old_weight in zip(weights, run.decoder.get_weights(), strict=True):
        new_weight[tuple(map(slice, old_weight.shape))] = old_weight
    decoder.set_weights(weights)
    if not run.config.labels:
        return dataclasses.replace(run, vocabulary=vocabulary, decoder=decoder)
    slot_source, sources = decoder.get_layer("start").get_layer("slot_source"), run.config.sources
    [embeddings] = slot_source.get_weights()
    embeddings[len(sources) :] *= LABEL_EMBEDDING_GAIN
    embeddings[len(sources) :] += embeddings[sources.index(proxy_source)]
    slot_source.set_weights([embeddings])
    encoder = build_encoder(run.config)
    set_named_weights(encoder, get_named_weights(encoder) | get_named_weights(run.encoder))
    return dataclasses.replace(run, vocabulary=vocabulary, encoder=encoder, decoder=decoder)


def build_fallback_decoder(base: Run, run: Run) -> keras.Model:
    """Return the decoder of `base`, zero-padded to the shapes of that of `run`, with the new words blocked."""
    decoder = build_decoder(run.config, len(run.vocabulary))
    decoder.set_weights(
        [
            np.pad(base_weight, [(0, padding) for padding in np.subtract(weight.shape, base_weight.shape)])
            for weight, base_weight in zip(decoder.weights, base.decoder.get_weights(), strict=True)
        ]
    )
    bias = decoder.get_layer("step").get_layer("word_logits").bias
    bias.assign(np.where(np.arange(len(run.vocabulary)) < len(base.vocabulary), bias.numpy(), BLOCKED_LOGIT))
    return decoder
