"""Runs a frozen edge encoder with its step vectors as an additional output."""

import keras
import numpy as np
import tensorflow as tf


class StepEncoder:
    """Computes a clip's latent and its step vectors in one forward pass."""

    def __init__(self, encoder: keras.Model) -> None:
        listen, summary = encoder.get_layer("listen"), encoder.get_layer("summary")
        listen_with_steps = keras.Model(listen.input, listen.output | {"steps": listen.get_layer("output_norm").output})

        def encode_clip(features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            initial_states = {name: tf.zeros((1, *listen.input[name].shape[1:])) for name in listen.output}
            states = listen_with_steps(
                initial_states | {"features": features[None], "mask": tf.ones_like(features[None, :, 0])}
            )
            return summary({name: states[name] for name in summary.input})["latent"][0], states["steps"][0]

        signature = [tf.TensorSpec(encoder.input["features"].shape[1:])]
        self._encode_clip = tf.function(encode_clip, input_signature=signature, autograph=False)

    def encode(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Map features `(n * STEP_FRAMES, bands)` to the latent `(z,)` and the step vectors `(n, step_units)`."""
        latent, steps = self._encode_clip(features)
        return latent.numpy(), steps.numpy()
