"""The in-graph event rule on synthetic probabilities, and the choice of the event head's weights."""

import numpy as np
import pytest
import tensorflow as tf

from audiocaption_tf import Captioner
from audiocaption_tf.exporting import event_head
from audiocaption_tf.exporting.events import MAX_DESCRIBED_BLOCKS, EventState, detect_events, get_state_shapes
from audiocaption_tf.models.conv_encoder import STEP_SECONDS
from audiocaption_tf.training.bundle import load_bundle

compiled_rule = tf.function(detect_events, autograph=False)


def iter_decisions(probabilities, threshold=0.0, cooldown_steps=0):
    probabilities = np.float32(probabilities).reshape(len(probabilities), -1)
    count = probabilities.shape[1]
    state = EventState(**{name: tf.zeros(shape) for name, shape in get_state_shapes(count).items()})
    settings = tf.fill([count], threshold), tf.fill([count], 0.6), tf.constant([cooldown_steps * STEP_SECONDS])
    for block in probabilities.reshape(-1, 2, count):
        decision = compiled_rule(tf.constant(block), state, *settings)
        state = decision.state
        yield decision


def run_rule(probabilities, source_index=0, **settings):
    """Return `(event, time in steps)` for one source."""
    return [
        (event, round(2 * count - float(decision.age[source_index]) / STEP_SECONDS, 2))
        for count, decision in enumerate(iter_decisions(probabilities, **settings), 1)
        if (event := int(decision.event[source_index]))
    ]


@pytest.mark.parametrize("offset", [4, 5])
def test_a_start_is_backdated_to_the_onset_and_an_end_to_the_offset(offset):
    probabilities = np.zeros(24)
    probabilities[offset : offset + 6] = [0.4, 0.4, 0.4, 1, 1, 1]
    assert run_rule(probabilities) == [(1, offset + 0.5), (2, offset + 6)]


def test_a_short_pause_does_not_split_an_event():
    assert run_rule([1, 1, *[0] * 6, 1, 1, *[0] * 10]) == [(1, 0.5), (2, 10)]


@pytest.mark.parametrize(("threshold", "event_count"), [(0.0, 0), (0.4, 2), (1.0, 0)])
def test_thresholds_select_the_default_override_it_or_disable_the_source(threshold, event_count):
    assert len(run_rule([0.5] * 6 + [0] * 10, threshold=threshold)) == event_count


def test_active_sound_starts_when_the_cooldown_expires():
    assert run_rule([1, 1, *[0] * 12, *[1] * 30], cooldown_steps=30) == [(1, 0.5), (2, 2), (1, 30.5)]


def test_the_encoder_keeps_a_bounded_amount_of_audio():
    flags = "".join(str(int(decision.keeps_audio[0])) for decision in iter_decisions([0.4] * 60))
    assert max(map(len, flags.split("0"))) == MAX_DESCRIBED_BLOCKS - 1


@pytest.mark.parametrize("cooldown_steps", [0, 7, 40])
def test_events_alternate_in_time_order_and_respect_the_cooldown(cooldown_steps):
    rng = np.random.default_rng(cooldown_steps)
    events = run_rule(np.repeat(rng.random(200) * (rng.random(200) < 0.4), 3), cooldown_steps=cooldown_steps)
    kinds, times = np.transpose(events)
    assert len(events) > 10
    assert kinds.tolist() == [1 + index % 2 for index in range(len(events))]
    assert (np.diff(times) > 0).all()
    assert np.diff(times[::2]).min() >= cooldown_steps - 0.01


def test_the_bundled_head_was_trained_for_the_bundled_encoder():
    run = load_bundle()
    head, listen = event_head.build_event_head(run.config, run.encoder), run.encoder.get_layer("listen")
    assert not np.array_equal(head.get_weights()[0], listen.get_layer(event_head.HEAD_LAYERS[0]).get_weights()[0])


def test_another_encoder_exports_its_own_step_classifier(edge_run, edge_export):
    head, listen = event_head.build_event_head(edge_run.config, edge_run.encoder), edge_run.encoder.get_layer("listen")
    np.testing.assert_array_equal(head.get_weights()[0], listen.get_layer(event_head.HEAD_LAYERS[0]).get_weights()[0])
    detector = Captioner(edge_export.path).create_detector(16000, {"c": 1e-9})
    events = detector.feed(np.random.default_rng(0).normal(0, 0.1, 32000)) + detector.close()
    assert [(event.kind, event.source) for event in events] == [("start", "c"), ("end", "c")]
