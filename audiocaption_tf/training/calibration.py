"""Fits a `Calibrator` on a trained model's captions of validation clips and of synthetic sounds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from audiocaption_tf.data.vocabulary import UNK, Vocabulary
from audiocaption_tf.models.confidence import Calibrator, match_keywords
from audiocaption_tf.models.label_head import whiten
from audiocaption_tf.training.batch_decoder import BatchDecoder, compute_latents
from audiocaption_tf.training.batches import CaptionedClip
from audiocaption_tf.training.classifier import fit_whitening
from audiocaption_tf.training.run import Run
from audiocaption_tf.training.synthetic import synthesize_sound

MAX_PROTOTYPES, MAX_VALIDATION_VARIANTS, MAX_VARIANTS_PER_CLIP = 512, 400, 4
KEYWORD_COUNT = 3
MAX_IDF = np.log(10)  # all words that occur in under a tenth of the clips are equally distinctive
PRIOR_MEANS = np.array([-5.0, 10.0, -4.0, 2.0])  # of `Calibrator.coefficients`
PRIOR_DEVIATIONS = np.array([5.0, 5.0, 3.0, 3.0])
SYNTHETIC_COUNT = 40
# The total weight of the synthetic sounds, where a validation clip has a weight of 1.
MIN_SYNTHETIC_WEIGHT, SYNTHETIC_WEIGHT_PER_CLIP = 5.0, 0.2

type ClipCaptions = Sequence[list[str]]


class CalibrationResult(NamedTuple):
    """The arrays have a row for each of the first `MAX_VALIDATION_VARIANTS` validation clips, captioned at `auto`."""

    calibrator: Calibrator
    words: np.ndarray  # (clips, max_words)
    is_correct: np.ndarray
    confidences: np.ndarray
    synthetic_confidence: float  # the mean


def find_keywords(
    clips: Iterable[ClipCaptions], corpus: Sequence[ClipCaptions], vocabulary: Vocabulary
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids and the weights `(clips, KEYWORD_COUNT)` of the words that distinguish each clip in `corpus`.

    A word's weight is its TF-IDF over a clip's captions, times its information. Each row of weights sums to 1.
    """

    def count_ids(captions: ClipCaptions) -> Counter[int]:
        return Counter(word_id for caption in captions for word_id in dict.fromkeys(vocabulary.encode(caption)))

    def compute_idf(word_id: int) -> float:
        return float(min(np.log((len(corpus) + 1) / max(1, clip_counts[word_id])), MAX_IDF))

    clip_counts = Counter(word_id for captions in corpus for word_id in count_ids(captions))
    rows, padding = [], [(UNK, 1e-6)] * KEYWORD_COUNT
    for captions in clips:
        keywords = [
            (word_id, count**2 * compute_idf(word_id) * (information + 1))
            for word_id, count in count_ids(captions).items()
            if (information := vocabulary.information[word_id]) and word_id != UNK
        ]
        rows.append([*sorted(keywords, key=lambda keyword: -keyword[1]), *padding][:KEYWORD_COUNT])
    ids, weights = np.moveaxis(np.array(rows, np.float32), -1, 0)
    return ids.astype(np.int32), weights / weights.sum(axis=-1, keepdims=True)


def fit_calibrator(
    run: Run,
    batch_decoder: BatchDecoder,
    training_clips: Sequence[CaptionedClip],
    validation_clips: Sequence[CaptionedClip],
    reference_latents: np.ndarray | None,
    first_new_word_id: int,
) -> CalibrationResult:
    """Fit the probability that a generated caption has the keywords of its clip's reference captions.

    Args:
        validation_clips: If empty, training clips are used with a total weight of 1, so the prior dominates.
        reference_latents: `(n, z)` of diverse sounds, which define the whitening. None uses the training clips.
        first_new_word_id: The size of the bundled vocabulary, or 0 for a run from scratch.
    """
    rng, width, front_end = np.random.default_rng(0), run.config.encoder_units, run.config.build_front_end()
    corpus = [clip.captions for clip in training_clips]

    prototype_clips = [training_clips[index] for index in rng.permutation(len(training_clips))[:MAX_PROTOTYPES]]
    prototype_latents, prototype_captions = _encode_variants(run, prototype_clips, MAX_PROTOTYPES)
    center, whitening = fit_whitening(
        (prototype_latents if reference_latents is None else reference_latents)[:, :width]
    )
    prototypes = whiten(prototype_latents[:, :width], center, whitening).numpy()
    keywords = find_keywords(prototype_captions, corpus, run.vocabulary)
    calibrator = Calibrator(center, whitening, prototypes, *keywords, np.array(first_new_word_id), PRIOR_MEANS)

    real_clips = (validation_clips or prototype_clips)[:MAX_VALIDATION_VARIANTS]
    real_latents, real_captions = _encode_variants(run, real_clips, MAX_VALIDATION_VARIANTS)
    synthetic_sounds = (synthesize_sound(front_end.sample_rate, rng) for _ in range(SYNTHETIC_COUNT))
    synthetic_latents = compute_latents(run, list(map(front_end.compute_features, synthetic_sounds)))
    latents = np.concatenate([real_latents, synthetic_latents])
    is_real = np.arange(len(latents)) < len(real_latents)
    results = [batch_decoder.decode(latents, np.full(len(latents), condition)) for condition in _list_conditions(run)]
    features = np.array([calibrator.compute_features(latents, result) for result in results], np.float64)
    real_keywords = find_keywords(real_captions, corpus, run.vocabulary)
    is_correct = np.zeros(features.shape[:2])
    is_correct[:, is_real] = [np.diagonal(match_keywords(result.words[is_real], *real_keywords)) for result in results]

    validation_count = len(real_clips) if validation_clips else 0
    real_weight = max(1, validation_count)
    synthetic_weight = max(MIN_SYNTHETIC_WEIGHT, SYNTHETIC_WEIGHT_PER_CLIP * real_weight)
    sample_weights = np.where(is_real, real_weight / len(real_latents), synthetic_weight / SYNTHETIC_COUNT)
    coefficients = _fit_logistic_regression(features, is_correct, sample_weights / len(results))
    confidences = expit(features[0] @ coefficients)
    return CalibrationResult(
        calibrator._replace(coefficients=coefficients.astype(np.float32)),
        results[0].words[:validation_count],
        is_correct[0, :validation_count],
        confidences[:validation_count],
        float(confidences[~is_real].mean()),
    )


def _encode_variants(run: Run, clips: Sequence[CaptionedClip], max_count: int) -> tuple[np.ndarray, list[ClipCaptions]]:
    """Return the latents and the captions of variant 0 of every clip, then of variant 1, up to `max_count`."""
    variants = [
        (clip.features.load_variant(index), clip.captions)
        for index in range(min(MAX_VARIANTS_PER_CLIP, max(1, max_count // len(clips))))
        for clip in clips
        if index < len(clip.features.load_variants())
    ]
    return compute_latents(run, [variant for variant, _ in variants]), [captions for _, captions in variants]


def _list_conditions(run: Run) -> list[float]:
    """Return the c of `auto` and, if the decoder is conditioned, that of `detailed`."""
    dropout_rate = run.config.condition_dropout_rate
    return [0.0 if dropout_rate else run.levels["normal"], *([run.levels["detailed"]] if dropout_rate < 1 else [])]


def _fit_logistic_regression(features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the maximum a posteriori coefficients. A nearer matching prototype never lowers the confidence."""

    def compute_loss(coefficients: np.ndarray) -> float:
        logits = features @ coefficients
        log_likelihood = np.sum(weights * (targets * log_expit(logits) + (1 - targets) * log_expit(-logits)))
        return float(np.sum(np.square((coefficients - PRIOR_MEANS) / PRIOR_DEVIATIONS)) / 2 - log_likelihood)

    return np.asarray(minimize(compute_loss, PRIOR_MEANS, bounds=[(None, None), (0, None), (None, 0), (0, None)]).x)
