"""Named weights, which the stages exchange."""

import keras
import numpy as np

from audiocaption_tf.models.weights import get_named_weights

Arrays = dict[str, np.ndarray]


def fold_batch_norm(model: keras.Model) -> Arrays:
    """Return the named weights of `model`, with each batch normalization `NAME_norm` folded into the layer `NAME`."""
    weights = get_named_weights(model)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            gamma, beta, mean, variance = (weights.pop(f"{layer.name}/{index}") for index in range(4))
            name, scale = layer.name.removesuffix("_norm"), gamma / np.sqrt(variance + layer.epsilon)
            weights |= {f"{name}/0": weights[f"{name}/0"] * scale, f"{name}/1": beta - mean * scale}
    return weights
