"""Turns each source's per-step probability into start and end events, inside the graph.

A source starts when its probability exceeds its threshold. The start is backdated to the first of the
consecutive steps above a lower threshold, and the source ends after a pause below that one. Durations are counted in
steps, which float32 holds exactly. Booleans are the floats 0 and 1.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from audiocaption_tf.models.conv_encoder import STEP_SECONDS
from audiocaption_tf.models.tensor_ops import is_positive, select

SUSTAIN_RATIO = 0.4  # of the threshold; a step above this extends an event
PAUSE_STEPS = 8
MAX_BACKDATE_STEPS = 8
MAX_DESCRIBED_BLOCKS = 6  # bounds the audio that the sentence of a start covers


class EventState(NamedTuple):
    """The detector's state, initially zeros. Shapes are (sources,) unless stated."""

    peak_score: tf.Tensor  # since the start
    is_active: tf.Tensor
    sustained_steps: tf.Tensor  # consecutive steps above the sustain threshold
    pause_steps: tf.Tensor  # consecutive steps below it
    cooldown_steps: tf.Tensor  # until the next start is allowed; negative once it is
    pending_blocks: tf.Tensor  # (1,): consecutive blocks with `keeps_audio`


class EventDecision(NamedTuple):
    """The result for one block. Shapes are (sources,) unless stated."""

    state: EventState
    event: tf.Tensor  # 0: none; 1: start; 2: end
    score: tf.Tensor  # the peak since the start
    age: tf.Tensor  # of the start or the end, in seconds before the end of the block
    keeps_audio: tf.Tensor  # (1,): a source may be about to start, so the encoder must keep this block


def detect_events(
    probabilities: tf.Tensor,
    state: EventState,
    thresholds: tf.Tensor,
    default_thresholds: np.ndarray,
    cooldown_seconds: tf.Tensor,
) -> EventDecision:
    """Advance `state` by one block of `probabilities` `(steps, sources)`.

    A threshold of 0 selects the default. A threshold of 1 disables the source, and ends its event at once.
    """
    is_enabled = is_positive(1.0 - thresholds)
    thresholds = select(is_positive(thresholds), thresholds, default_thresholds)
    peak_score, was_active, sustained_steps, pause_steps, cooldown_steps, pending_blocks = state
    peak_score *= was_active
    has_started = onset_steps = tf.zeros_like(peak_score)
    for index in range(probabilities.shape[0]):
        score = probabilities[index]
        is_above = is_positive(score - thresholds) * is_enabled
        is_sustained = is_positive(score - SUSTAIN_RATIO * thresholds) * is_enabled
        sustained_steps = tf.minimum(sustained_steps + 1, MAX_BACKDATE_STEPS) * is_sustained
        pause_steps = tf.minimum(pause_steps + 1, 2 * PAUSE_STEPS) * (1 - is_sustained)
        cooldown_steps = tf.maximum(cooldown_steps - 1, -MAX_BACKDATE_STEPS)
        starts = is_above * is_positive(-cooldown_steps) * (1 - was_active - has_started)
        # A sound that crosses the sustain threshold started, on average, in the middle of that step.
        backdated_steps = tf.minimum(sustained_steps - 0.5, -cooldown_steps)
        cooldown_steps = select(starts, cooldown_seconds / STEP_SECONDS - backdated_steps, cooldown_steps)
        onset_steps += has_started + starts * backdated_steps
        has_started += starts
        peak_score = tf.maximum(peak_score, score * (was_active + has_started))

    has_ended = was_active * tf.maximum(is_positive(pause_steps - PAUSE_STEPS + 1), 1 - is_enabled)
    is_active = was_active + has_started - has_ended
    is_pending = is_sustained * (1 - is_active) * is_positive(1 - cooldown_steps)
    has_capacity = is_positive(MAX_DESCRIBED_BLOCKS - 1 - pending_blocks)
    keeps_audio = tf.reduce_max(is_pending, keepdims=True) * has_capacity
    pending_blocks = (pending_blocks + 1) * keeps_audio
    return EventDecision(
        state=EventState(peak_score, is_active, sustained_steps, pause_steps, cooldown_steps, pending_blocks),
        event=has_started + 2 * has_ended,
        score=peak_score,
        age=(onset_steps + has_ended * pause_steps) * STEP_SECONDS,
        keeps_audio=keeps_audio,
    )


def get_state_shapes(source_count: int) -> dict[str, tuple[int]]:
    """Return the shape of each field of `EventState`."""
    return dict.fromkeys(EventState._fields, (source_count,)) | {"pending_blocks": (1,)}
