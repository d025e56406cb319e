from dataclasses import replace

import keras
import librosa
import numpy as np
import pytest
import tensorflow as tf

from audiocaption_tf.data.vocabulary import BOS, EOS, UNK, Vocabulary
from audiocaption_tf.features.logmel import LogMel, convert_to_power
from audiocaption_tf.models.config import PRESETS
from audiocaption_tf.models.decoder import build_decoder, compute_condition
from audiocaption_tf.models.edge_v1.slot_selection import SLOT_FLAGS, SlotSelector
from audiocaption_tf.models.encoder import build_encoder
from audiocaption_tf.models.latent import SLOT_FIELDS
from audiocaption_tf.models.sampler import decode_greedy
from audiocaption_tf.models.source_head import SourceSlots
from audiocaption_tf.models.weights import get_named_weights, set_named_weights

SMALL_SIZES = {"encoder_units": 16, "decoder_units": 16, "word_units": 8, "channels": (4, 4, 4, 4), "max_words": 6}
SMALL_SIZES |= {"step_units": 16, "source_units": 8}
CONFIGS = {
    "paper": replace(PRESETS["paper"], **SMALL_SIZES),
    "sources": replace(
        PRESETS["edge"], **SMALL_SIZES, sources=tuple("abcdefgh"), attributes=(("silent",), ("low", "high"))
    ),
}
CONFIGS["factorized"] = replace(CONFIGS["sources"], conv_ranks=(0, 3, 2, 3, 2, 0, 3, 2))
CONFIGS["version 1"] = replace(
    CONFIGS["sources"], edge_version=1, tag_count=9, tag_cluster_count=7, budget_periods=(7.0, 24.0)
)


def test_log_mel_matches_librosa():
    front_end = LogMel()
    samples = np.random.default_rng(0).normal(0, 0.1, 8192).astype(np.float32)
    padded = np.pad(samples, (front_end.overlap_samples, 0))
    spectrum = np.abs(librosa.stft(padded, n_fft=512, hop_length=256, center=False)) ** 2
    power = convert_to_power(front_end.compute_features(samples)).numpy()
    np.testing.assert_allclose(power, spectrum.T @ front_end.filters, rtol=2e-3)
    assert power.sum(axis=1).mean() == pytest.approx(0.01, rel=0.15)
    assert not front_end.compute_features(np.zeros(100)).any()


@pytest.mark.parametrize("name", CONFIGS)
def test_encoder_ignores_padding_and_reloads(name, tmp_path):
    config, front_end = CONFIGS[name], CONFIGS[name].build_front_end()
    encoder, block = build_encoder(config), front_end.block_frames
    features = np.random.default_rng(0).uniform(0, 2, (1, 3 * block, front_end.feature_count)).astype(np.float32)
    mask = (np.arange(3 * block) < 2 * block).astype(np.float32)[None]
    expected = encoder({"features": features[:, : 2 * block], "mask": mask[:, : 2 * block]})
    encoder.save(tmp_path / "encoder.keras")
    padded = keras.saving.load_model(tmp_path / "encoder.keras")({"features": features, "mask": mask})
    for key in expected:
        np.testing.assert_allclose(padded[key], expected[key], atol=1e-4)


@pytest.mark.parametrize("name", CONFIGS)
def test_decode_greedy_matches_the_teacher_forced_argmax(name):
    keras.utils.set_random_seed(1)
    config, vocabulary = CONFIGS[name], Vocabulary.build([["a", "dog", "barks"], ["a", "cat"]])
    decoder = build_decoder(config, len(vocabulary))
    latent = np.random.default_rng(0).normal(size=(5, decoder.input["latent"].shape[1])).astype(np.float32)
    target_specificity = tf.constant([0.0, 5.0, 20.0, 50.0, 80.0])
    decoded = decode_greedy(decoder, config, vocabulary, latent, target_specificity)
    words = decoded.words.numpy()
    previous_words = np.pad(words, ((0, 0), (1, 0)), constant_values=BOS)[:, :-1]
    cumulative_information = np.cumsum(np.float32(vocabulary.information)[previous_words], axis=1)
    logits = decoder(
        {
            "latent": latent,
            "words": previous_words,
            "condition": compute_condition(config, target_specificity, cumulative_information).numpy(),
        }
    ).numpy()
    logits[..., [0, BOS, UNK]] = -np.inf
    assert (logits.argmax(-1) == words)[words > 0].all()
    assert not words[np.cumsum(previous_words == EOS, axis=1) > 0].any()
    expected = [vocabulary.compute_specificity(vocabulary.decode(row)) for row in words]
    np.testing.assert_allclose(decoded.specificity, expected, atol=1e-4)


@pytest.mark.parametrize("name", CONFIGS)
def test_streaming_gives_every_output_of_the_whole_clip(name):
    config, front_end = CONFIGS[name], CONFIGS[name].build_front_end()
    encoder, block_frames = build_encoder(config), front_end.block_frames
    features = np.random.default_rng(0).uniform(0, 2, (1, 5 * block_frames, front_end.feature_count)).astype(np.float32)
    block_encoder, pooling = encoder.get_layer("listen"), encoder.get_layer("summary")
    states = {key: np.zeros((1, *block_encoder.input[key].shape[1:]), np.float32) for key in block_encoder.output}
    for block in np.split(features, 5, axis=1):
        states = block_encoder(states | {"features": block, "mask": np.ones((1, block_frames), np.float32)})
        states = {key: state.numpy() for key, state in states.items()}
    actual = pooling({key: states[key] for key in pooling.input})
    for key, expected in encoder({"features": features, "mask": np.ones_like(features[..., 0])}).items():
        np.testing.assert_allclose(actual[key], expected, atol=1e-3, err_msg=key)


@pytest.mark.parametrize("name", ["sources", "factorized"])
def test_multi_block_encoder_gives_the_outputs_of_the_whole_clip(name):
    encoder, multi_block = build_encoder(CONFIGS[name]), build_encoder(CONFIGS[name], block_count=3)
    set_named_weights(multi_block, get_named_weights(encoder))
    features = np.random.default_rng(0).uniform(0, 2, (1, 3 * LogMel.block_frames, 64)).astype(np.float32)
    inputs = {"features": features, "mask": np.ones_like(features[..., 0])}
    actual = multi_block(inputs)
    for key, expected in encoder(inputs).items():
        np.testing.assert_allclose(actual[key], expected, atol=1e-3, err_msg=key)


def test_slots_have_the_top_sources_and_spans_and_prefer_specific_sources():
    probabilities, moments = np.zeros((1, 8), np.float32), np.zeros((1, 4, 8), np.float32)
    for source, (probability, start, end) in {0: (0.8, 6, 9), 1: (0.7, 6, 9), 5: (0.9, 0, 4)}.items():
        seconds = np.linspace(start, end, 200)
        probabilities[0, source], moments[0, :, source] = probability, (1, 1, seconds.mean(), np.mean(seconds**2))
    slots = SourceSlots([(1, 0)])(probabilities, moments, np.float32([[10]]))["slots"].numpy()[0]
    expected = [[5, 0.9, 0.0, 0.4], [1, 0.7, 0.6, 0.9], [0, 0.1, 0.6, 0.9]]
    np.testing.assert_allclose(slots[:3, : SLOT_FIELDS.index("log_seconds")], expected, atol=0.01)


def select_v1_slots(source_spans, is_silent=False, kinds=(), priors=None):
    """Return edge version 1's slots for sources given as {index: (score, start, end)} in a 10 s clip."""
    sums = np.zeros((1, 5, 6), np.float32)
    sums[0, 0], sums[0, 1] = 1, -9
    for source, (score, start, end) in source_spans.items():
        seconds = np.linspace(start, end, 50)
        sums[0, 1:, source] = np.log(score / (1 - score)), 1, seconds.mean(), np.mean(seconds**2)
    layer = SlotSelector([1], kinds, has_priors=True)
    layer.prior_weights.assign([0.4, 0.6, 3])
    outputs = layer(
        sums, np.float32([[0, 5 if is_silent else -5]]), np.float32([[10]]), *np.float32([[priors or [0] * 6]] * 2)
    )
    rows = [row for row in outputs["slots"][0].numpy() if row.any()]
    return [
        (row[:6].argmax(), {flag for flag, is_set in zip(SLOT_FLAGS, row[6:], strict=True) if is_set}) for row in rows
    ]


def test_v1_slots_are_ordered_by_time():
    assert select_v1_slots({4: (0.9, 6, 9), 1: (0.5, 0.2, 1)}) == [
        (1, {"brief", "early"}),
        (4, {"best", "follows", "lasting", "late"}),
    ]


def test_v1_slots_exclude_low_scores_and_silence():
    assert select_v1_slots({4: (0.9, 0, 10), 1: (0.5, 0, 10)}) == [(4, {"best", "throughout"})]
    assert select_v1_slots({4: (0.2, 0, 10)}) == []
    assert select_v1_slots({4: (0.9, 0, 10)}, is_silent=True) == []


def test_v1_priors_apply_only_to_uncertain_scores():
    priors = [0, 2, 0, 0, -2, 0]
    assert [source for source, _ in select_v1_slots({4: (0.6, 0, 10), 1: (0.3, 0, 10)}, priors=priors)] == [1]
    assert [source for source, _ in select_v1_slots({4: (0.999, 0, 10), 1: (0.3, 0, 10)}, priors=priors)] == [4]


def test_v1_ambiguous_kinds_select_the_general_source():
    kinds = [(1, 0), (2, 0), (3, 0)]
    assert [source for source, _ in select_v1_slots(dict.fromkeys([1, 2, 3], (0.2, 0, 10)), kinds=kinds)] == [0]
    assert [source for source, _ in select_v1_slots({0: (0.8, 0, 10), 1: (0.7, 0, 10)}, kinds=kinds)] == [1]
