"""The conditioned decoder, which predicts the next word from the latent z, the condition c and the previous words."""

import math

import keras
import tensorflow as tf
from keras import KerasTensor, layers, ops

from audiocaption_tf.models.config import ModelConfig
from audiocaption_tf.models.edge_v1 import encoder as edge_v1
from audiocaption_tf.models.latent import SLOT_COUNT, SLOT_FIELDS
from audiocaption_tf.models.recurrent import apply_lstm

BUDGET_SCALES = (2.0, 6.0, 15.0, 40.0)  # in nats: the last word needs a fine resolution, and the first a wide range
SLOT_UNITS = 64
# These give a slot's few fields, and the few attributes, a total weight like that of the embedding's many columns.
FIELD_GAIN, ATTRIBUTE_GAIN = 4.0, 8.0


def compute_condition(
    config: ModelConfig, target_specificity: tf.Tensor, cumulative_information: tf.Tensor
) -> tf.Tensor:
    """Return the decoder's input `condition` `(batch, n, width)`.

    Args:
        target_specificity: `(batch,)`: c in nats, or 0 for no condition.
        cumulative_information: `(batch, n)`: the information in nats of the words before each step.
    """
    c = target_specificity[:, None] + tf.zeros_like(cumulative_information)
    columns = [tf.ones_like(c), c * (2.0 / config.max_specificity)]
    if config.budget:
        columns += [tf.tanh((c - cumulative_information) / scale) * 2.0 for scale in BUDGET_SCALES]
    phases = [(c - cumulative_information) * (2 * math.pi / period) for period in config.budget_periods]
    columns += [wave(phase) for phase in phases for wave in (tf.sin, tf.cos)]
    return tf.stack(columns, axis=-1) * tf.cast(c > 0, tf.float32)[..., None]


def get_latent_size(config: ModelConfig) -> int:
    if not config.sources:
        return config.encoder_units
    return config.latent_layout.slots.stop if config.edge_version == 2 else edge_v1.get_latent_size(config)


def build_decoder(config: ModelConfig, vocabulary_size: int, *, streaming: bool = False) -> keras.Model:
    """Map `latent` `(batch, z)`, `words` `(batch, n)` and `condition` to logits `(batch, n, vocabulary_size)`.

    `words` are the previous words, starting with BOS. It consists of two sub-models:

    - `start`: maps the latent to the initial states.
    - `step`: maps `words`, `condition` and the states to `logits` and the states that change.

    `streaming` fixes the shapes at one word of one caption, for export. The weights are the same.
    """
    batch_size, step_count = (1, 1) if streaming else (None, None)
    condition_width = 2 + config.budget * len(BUDGET_SCALES) + 2 * len(config.budget_periods)

    def create_latent_input() -> KerasTensor:
        return keras.Input((get_latent_size(config),), batch_size, name="latent")

    def create_text_inputs() -> dict[str, KerasTensor]:
        return {
            "words": keras.Input((step_count,), batch_size, "int32", name="words"),
            "condition": keras.Input((step_count, condition_width), batch_size, name="condition"),
        }

    latent = create_latent_input()
    start = keras.Model(latent, _compute_initial_states(latent, config), name="start")
    inputs = create_text_inputs() | {
        name: keras.Input(state.shape[1:], batch_size, name=name) for name, state in start.output.items()
    }
    step = keras.Model(inputs, _compute_step(inputs, config, vocabulary_size), name="step")

    latent, text = create_latent_input(), create_text_inputs()
    return keras.Model({"latent": latent} | text, step(text | start(latent))["logits"], name="decoder")


def _project_latent(latent: KerasTensor, config: ModelConfig) -> tuple[KerasTensor, KerasTensor]:
    """Return the input of the initial states, and a vector for each slot, which is zero if its score is 0."""
    layout = config.latent_layout
    slots = ops.reshape(latent[:, layout.slots], (-1, SLOT_COUNT, len(SLOT_FIELDS)))
    initializer = keras.initializers.RandomNormal(stddev=0.5)
    source = layers.Embedding(len(config.sources) + len(config.labels), SLOT_UNITS, initializer, name="slot_source")
    vectors = source(ops.cast(slots[..., 0], "int32")) + layers.Dense(SLOT_UNITS, name="slot_fields")(slots[..., 1:])
    vectors *= slots[..., 1:2]
    parts = [
        latent[:, layout.embedding],
        latent[:, layout.attributes] * ATTRIBUTE_GAIN,
        latent[:, layout.log_seconds],
        layers.Flatten()(vectors),
        layers.Flatten()(slots[..., 1:]) * FIELD_GAIN,
    ]
    return layers.Dense(config.encoder_units, "relu", name="latent_hidden")(ops.concatenate(parts, axis=-1)), vectors


def _compute_initial_states(latent: KerasTensor, config: ModelConfig) -> dict[str, KerasTensor]:
    states = {}
    if config.sources:
        project = _project_latent if config.edge_version == 2 else edge_v1.project_latent
        latent, states["slots"] = project(latent, config)
    if config.context_units:
        latent = states["context"] = layers.Dense(config.context_units, name="context_input")(latent)
    for index in range(config.decoder_layers):
        states[f"h_{index}"] = layers.Dense(config.decoder_units, "tanh", name=f"initial_h_{index}")(latent)
        states[f"c_{index}"] = layers.Dense(config.decoder_units, name=f"initial_c_{index}")(latent)
    return states


def _compute_step(inputs: dict[str, KerasTensor], config: ModelConfig, vocabulary_size: int) -> dict[str, KerasTensor]:
    initializer = keras.initializers.RandomNormal(stddev=0.5)
    parts = [layers.Embedding(vocabulary_size, config.word_units, initializer, name="word")(inputs["words"])]
    if config.context_units:
        parts.append(ops.expand_dims(inputs["context"], 1) * ops.ones_like(inputs["condition"][..., :1]))
    x = ops.concatenate([*parts, inputs["condition"]], axis=-1)

    outputs = {}
    for index in range(config.decoder_layers):
        h, c = f"h_{index}", f"c_{index}"
        x, (outputs[h], outputs[c]) = apply_lstm(x, [inputs[h], inputs[c]], f"lstm_{index}")
    if config.sources:
        # Attention selects the slot to name next by its index, so that any source works in any slot.
        attended_slot = ops.matmul(
            layers.Dense(inputs["slots"].shape[1], "softmax", name="slot_attention")(x), inputs["slots"]
        )
        x = layers.Dense(192, "relu", name="output_hidden")(
            ops.concatenate([x, attended_slot, inputs["condition"]], axis=-1)
        )
    return outputs | {"logits": layers.Dense(vocabulary_size, name="word_logits")(x)}
