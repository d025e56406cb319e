"""A model's weights by layer name. Keras's own order depends on the graph's shape, so it differs between builds."""

from collections.abc import Iterator, Mapping

import keras
import numpy as np


def iter_weighted_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """Yield each layer that has weights, including those of sub-models. Their names are unique in an encoder."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from iter_weighted_layers(layer)
        elif layer.weights:
            yield layer


def get_named_weights(model: keras.Model) -> dict[str, np.ndarray]:
    """Return each weight under the key `LAYER/INDEX`."""
    layers = iter_weighted_layers(model)
    return {f"{layer.name}/{index}": weight for layer in layers for index, weight in enumerate(layer.get_weights())}


def set_named_weights(model: keras.Model, weights: Mapping[str, np.ndarray]) -> None:
    """Assign `weights`, keyed as by `get_named_weights`. A missing key raises `KeyError`; extra keys are ignored."""
    for layer in iter_weighted_layers(model):
        layer.set_weights([weights[f"{layer.name}/{index}"] for index in range(len(layer.weights))])
