"""Label classifiers, label captions and confidence calibration, on synthetic vectors and tiny networks."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from audiocaption_tf.data.repetition import iter_repetitions
from audiocaption_tf.data.tokenizer import detokenize, tokenize
from audiocaption_tf.data.vocabulary import PAD, Vocabulary
from audiocaption_tf.evaluation.classification import compute_calibration_error
from audiocaption_tf.models.confidence import match_keywords
from audiocaption_tf.models.label_head import LabelHead, compute_probabilities
from audiocaption_tf.models.latent import SLOT_COUNT
from audiocaption_tf.models.sampler import find_absent_label_words, find_repetitions
from audiocaption_tf.training.calibration import find_keywords
from audiocaption_tf.training.classifier import LabeledVectors, assign_folds, fit_classifier, predict_classes
from audiocaption_tf.training.clips import TrainingClip
from audiocaption_tf.training.label_cache import LabelCache
from audiocaption_tf.training.label_captions import replace_proxy
from audiocaption_tf.training.label_fit import CLIP_OPERATING_POINT
from test_support.audio_files import write_audio

WIDTH = 32


def draw_examples(rng, centers, recording_count, segment_count=3):
    """Return examples whose segments are much nearer to their own recording than to their class."""
    classes = np.repeat(np.arange(len(centers)), recording_count)
    recordings = np.repeat(np.arange(len(classes)), segment_count)
    vectors = (centers[classes] + rng.normal(size=(len(classes), WIDTH)))[recordings]
    return LabeledVectors(np.float32(vectors + rng.normal(0, 0.05, vectors.shape)), classes[recordings], recordings)


def fit_examples(examples, label_count, rng):
    return fit_classifier(
        examples, rng.normal(size=(600, WIDTH)).astype(np.float32), label_count, CLIP_OPERATING_POINT, 0
    )


def score_vectors(weights, vectors):
    return compute_probabilities(np.float32(vectors), weights).numpy()


@pytest.mark.parametrize("seed", range(10))
def test_folds_group_recordings_and_train_on_every_class(seed):
    rng = np.random.default_rng(seed)
    recordings = rng.integers(rng.integers(1, 30), size=60)
    classes = recordings % 4
    folds = assign_folds(classes, recordings, rng)
    assert len(set(zip(recordings, folds, strict=True))) == len(set(recordings))
    for fold in range(5):
        assert set(classes[folds != fold]) == set(classes)


def test_cross_validation_does_not_leak_recordings():
    rng = np.random.default_rng(0)
    examples = draw_examples(rng, np.zeros((2, WIDTH)), 10, segment_count=10)  # the classes do not differ
    fitted = fit_examples(examples, 2, rng)
    assert np.mean(fitted.example_probabilities.argmax(axis=-1) == examples.classes) < 0.7


@pytest.mark.parametrize("label_count", [1, 4])
def test_classifier_is_calibrated_and_rejects_negatives(label_count):
    rng = np.random.default_rng(0)
    centers = rng.normal(0, 0.9, (label_count, WIDTH))
    weights = fit_examples(draw_examples(rng, centers, 30), label_count, rng).weights
    test = draw_examples(rng, centers, 1000 // label_count, segment_count=1)
    probabilities = score_vectors(weights, np.r_[test.vectors, rng.normal(size=(500, WIDTH))])
    actual, expected = predict_classes(probabilities, weights.thresholds), np.r_[test.classes, [label_count] * 500]
    assert np.mean(actual[:1000] == test.classes) > 0.85
    assert np.mean(actual[1000:] < label_count) < 0.06
    is_named = actual < label_count
    assert compute_calibration_error(probabilities.max(axis=-1)[is_named], (actual == expected)[is_named]) < 0.08


def test_background_examples_suppress_similar_sound():
    rng = np.random.default_rng(0)
    centers = rng.normal(0, 1.5, WIDTH) + rng.normal(0, 0.7, (2, WIDTH))
    similar, rates = centers[1] + rng.normal(size=(300, WIDTH)), []
    for class_count in (1, 2):  # the second class is `background`
        weights = fit_examples(draw_examples(rng, centers[:class_count], 20), 1, rng).weights
        rates.append(np.mean(predict_classes(score_vectors(weights, similar), weights.thresholds) == 0))
    assert rates[0] > 0.9
    assert rates[1] < 0.15


def test_label_with_one_recording_is_fitted_but_not_validated():
    rng = np.random.default_rng(0)
    examples = draw_examples(rng, rng.normal(size=(2, WIDTH)), 1)
    fitted = fit_examples(examples, 2, rng)
    assert np.isnan(fitted.example_probabilities).all()
    actual = predict_classes(score_vectors(fitted.weights, examples.vectors), fitted.weights.thresholds)
    np.testing.assert_array_equal(actual, examples.classes)


def test_label_head_fills_first_slot_only_above_threshold(edge_run):
    config = dataclasses.replace(edge_run.config, labels=("new", "b"))
    head, layout = LabelHead(dataclasses.asdict(config)), config.latent_layout
    head.clip_classifier.whitening.assign(np.eye(WIDTH))
    head.clip_classifier.kernel.assign(10 * np.eye(WIDTH, 3))
    head.clip_classifier.thresholds.assign([0.5, 0.5])
    head.aliases.assign(np.eye(8)[[2, 1]])
    scores = np.float32([[0.1, 0.2, 0.9, 0.8, 0.3, 0.4, 0.0, 0.0]] * 3)
    slots = [[index, scores[0, index], index / 10, 1.0, 0.0] for index in (2, 3, 5, 4, 1, 0)]
    latents = np.zeros((3, layout.slots.stop), np.float32)
    latents[:, layout.embedding], latents[:, layout.slots] = np.eye(3, WIDTH), np.ravel(slots)
    outputs = head({"latent": latents, "sources": scores, "confidence": np.full((3, 1), 0.6, np.float32)})

    assert config.source_names == [*"abcdefgh", "new"]
    np.testing.assert_array_equal(np.argmax(outputs["sources"], axis=-1), [8, 1, 2])
    np.testing.assert_allclose(outputs["confidence"][:, 0], [1, 1, 0.6], atol=1e-3)
    new_slots = np.reshape(outputs["latent"][0, layout.slots], (SLOT_COUNT, -1))
    np.testing.assert_allclose(new_slots[0], [8, 1, 0.2, 1, 0], atol=1e-3)
    np.testing.assert_array_equal(new_slots[1:, 0], [3, 5, 4, 1, 0])  # without the alias, source 2
    np.testing.assert_array_equal(outputs["latent"][2], latents[2])
    np.testing.assert_allclose(outputs["sources"][2, :8], scores[2])


def test_label_bans_words_of_other_labels(edge_run):
    config = dataclasses.replace(edge_run.config, labels=("x", "y"), label_words=(["word0", "word1"], ["word1"]))
    latents = np.zeros((3, config.latent_layout.slots.stop), np.float32)
    latents[:, config.latent_layout.slots.start] = [8, 9, 7]
    is_banned = find_absent_label_words(tf.constant(latents), config, edge_run.vocabulary).numpy()
    assert [edge_run.vocabulary.decode(np.flatnonzero(row)) for row in is_banned] == [[], ["word0"], []]


def test_label_cache_drops_inactive_segments_except_in_background(edge_run, tmp_path):
    samples = np.random.default_rng(0).normal(size=20 * 16000) * np.repeat([0.1, 0.001, 0.001, 0.1], 5 * 16000)
    clip = TrainingClip(write_audio(tmp_path / "long.wav", samples, 16000), "0", 20.0, label="pump")
    cache = LabelCache(tmp_path, edge_run.encoder, edge_run.config, 2, False)
    recordings = cache.encode_recordings([clip, dataclasses.replace(clip, label="background")])
    assert [recording.latents.shape[:2] for recording in recordings] == [(2, 2), (4, 2)]
    np.testing.assert_array_equal(recordings[0].steps, recordings[1].steps[[0, 3]])


@pytest.mark.parametrize(
    ("language", "original", "expected"),
    [
        ("en", "A buzzer goes off twice as a dog barks.", "The pump can be heard twice as a dog barks."),
        ("en", "The sound of a buzzer sounding.", "The pump can be heard."),
        ("en", "A man speaks, then a buzzer is sounding.", "A man speaks, then the pump can be heard."),
        ("en", "A dog barks.", ""),
        ("en", "A buzzer sounds and a buzzer goes off.", ""),
        ("ja", "高いブザーの鳴る音が2回聞こえる。", "高いpumpの音が2回聞こえる。"),
    ],
)
def test_replace_proxy_substitutes_label(language, original, expected):
    assert detokenize(replace_proxy(tokenize(original, language), "pump", language) or [], language) == expected


@pytest.mark.parametrize("ngram_size", [3, 5])
def test_find_repetitions_matches_iter_repetitions(ngram_size):
    rng = np.random.default_rng(0)
    captions = [rng.integers(4, 7, rng.integers(15)).tolist() for _ in range(300)]
    history = np.int32([caption[::-1] + [PAD] * (15 - len(caption)) for caption in captions])
    is_banned = find_repetitions(tf.constant(history), ngram_size, 7).numpy()[:, 4:] > 0

    def count_repetitions(tokens):
        return len(list(iter_repetitions(tokens, ngram_size)))

    expected = [[count_repetitions([*c, word]) > count_repetitions(c) for word in range(4, 7)] for c in captions]
    np.testing.assert_array_equal(is_banned, expected)


def test_match_keywords_uses_distinctive_words():
    corpus = [[tokenize(text)] for text in ("A juicer is running.", "A fan is running.", "A dog is barking.")]
    vocabulary = Vocabulary.build(captions[0] for captions in corpus)
    words = np.int32([vocabulary.encode(tokenize(text)) for text in ("A juicer is barking.", "A cat is running.")])
    is_match = match_keywords(tf.constant(words), *find_keywords(corpus[:2], corpus, vocabulary))
    np.testing.assert_array_equal(is_match, [[1, 0], [0, 0]])
