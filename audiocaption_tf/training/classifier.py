"""Fits a classifier of labels, with probabilities and thresholds from cross-validation over recordings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from audiocaption_tf.models.label_head import ClassifierWeights, whiten

FOLD_COUNT = 5
L2_PENALTY = 0.02  # scikit-learn's alpha, where each label's examples have a total weight of 1
NEGATIVE_WEIGHT = 5.0  # the total of the bundled negatives; the `background` class has 1, as a label does
MAX_MISLABELED_FRACTION = 0.05  # of the negatives, for each label
MAX_THRESHOLD = 0.99
MAX_BACKGROUND_RATE = 0.03  # of false positives for each label; not 0, since `background` may contain the sound
PRIOR_SCALE, PRIOR_STRENGTH = 1.5, 0.5  # of the calibration; without held-out recordings, it equals the prior


class LabeledVectors(NamedTuple):
    """One row for each vector. The class index after the last label's is `background`."""

    vectors: np.ndarray  # (n, width)
    classes: np.ndarray  # (n,)
    recordings: np.ndarray  # (n,); rows with the same index are never in different folds

    @classmethod
    def from_recordings(cls, arrays: Sequence[np.ndarray], classes: np.ndarray) -> LabeledVectors:
        """Concatenate an array `(..., width)` for each recording. `classes` has each recording's class index."""
        rows = [array.reshape(-1, array.shape[-1]) for array in arrays]
        recordings = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        return cls(np.concatenate(rows), classes[recordings], recordings)


class OperatingPoint(NamedTuple):
    negative_odds: float  # the assumed ratio of other sounds to labeled ones
    min_threshold: float
    false_positive_rate: float  # over all labels, on held-out negatives
    min_label_rate: float  # the minimum false positive rate that one label is allowed


class FittedClassifier(NamedTuple):
    """Probabilities `(n, labels)` are cross-validated, and NaN for a label's only recording."""

    weights: ClassifierWeights
    example_probabilities: np.ndarray
    negative_probabilities: np.ndarray

    @property
    def false_positive_rate(self) -> float:
        """The fraction of the bundled negatives that get a label when they are held out."""
        thresholds = self.weights.thresholds
        return float(np.mean(predict_classes(self.negative_probabilities, thresholds) < len(thresholds)))


def fit_whitening(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of `vectors` `(n, width)`, and a whitening matrix with 50% shrinkage towards the identity."""
    center = vectors.mean(axis=0)
    variances, axes = np.linalg.eigh((vectors - center).T @ (vectors - center) / len(vectors))
    return center, (axes / np.sqrt(variances + variances.mean() + 1e-6)).astype(np.float32)


def assign_folds(classes: np.ndarray, recordings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each row's fold, stratified by class. The only recording of a class gets -1, and is never held out."""
    folds, offset = np.full(len(classes), -1), 0
    for index in np.unique(classes):
        unique, inverse = np.unique(recordings[classes == index], return_inverse=True)
        if len(unique) > 1:
            folds[classes == index] = (rng.permutation(len(unique))[inverse] + offset) % FOLD_COUNT
            offset += len(unique)
    return folds


# NumPy and SciPy each bundle a BLAS. L-BFGS alternates between them, and their idle threads spin against each other.
@threadpool_limits.wrap(1, "blas")
def fit_classifier(
    examples: LabeledVectors, negatives: np.ndarray, label_count: int, operating_point: OperatingPoint, seed: int
) -> FittedClassifier:
    """Fit a softmax classifier, and calibrate it by cross-validation.

    Args:
        negatives: `(n, width)`, of sounds without a label. Adjacent rows may be from one recording.
        label_count: The number of classes, without `background`.
        seed: Determines the folds.
    """
    center, whitening = fit_whitening(negatives)
    vectors = whiten(np.concatenate([examples.vectors, negatives]), center, whitening).numpy()
    is_negative = np.arange(len(vectors)) >= len(examples.vectors)
    classes = np.r_[examples.classes, np.full(len(negatives), label_count)]
    negative_folds = np.arange(len(negatives)) * FOLD_COUNT // len(negatives)
    folds = np.r_[assign_folds(examples.classes, examples.recordings, np.random.default_rng(seed)), negative_folds]
    is_used = ~is_negative
    is_used[is_negative] = ~_find_mislabeled_negatives(
        examples._replace(vectors=vectors[~is_negative]), vectors[is_negative], label_count
    )

    groups = classes + is_negative  # the bundled negatives are weighted separately from `background`

    def fit_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = np.where(is_negative[rows], NEGATIVE_WEIGHT, 1.0) / np.bincount(groups[rows])[groups[rows]]
        return _fit_softmax(vectors[rows], classes[rows], weights)

    logits = np.full((len(vectors), label_count + 1), np.nan)
    for fold in range(FOLD_COUNT):
        kernel, bias = fit_rows(is_used & (folds != fold))
        logits[folds == fold] = vectors[folds == fold] @ kernel + bias

    is_held_out = is_used & (folds >= 0)
    recording_count = len(np.unique(examples.recordings[is_held_out[~is_negative] & (examples.classes < label_count)]))
    scale, offsets = _calibrate_logits(
        logits[is_held_out], groups[is_held_out], recording_count, operating_point.negative_odds
    )
    probabilities = softmax(scale * logits + offsets, axis=-1)[:, :-1]
    thresholds = _choose_thresholds(
        probabilities, is_held_out & is_negative, is_held_out & (groups == label_count), operating_point
    )
    kernel, bias = fit_rows(is_used)
    arrays = (center, whitening, scale * kernel, scale * bias + offsets, thresholds)
    weights = ClassifierWeights(*(array.astype(np.float32) for array in arrays))
    return FittedClassifier(weights, probabilities[~is_negative], probabilities[is_negative])


def predict_classes(probabilities: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return each row's best label if it exceeds its threshold, and otherwise `len(thresholds)`."""
    best = probabilities.argmax(axis=-1)
    return np.where(probabilities.max(axis=-1) > thresholds[best], best, len(thresholds))


def _find_mislabeled_negatives(examples: LabeledVectors, negatives: np.ndarray, label_count: int) -> np.ndarray:
    """Return a mask of the `negatives` that are nearer to a label's mean than its median example is."""
    is_mislabeled = np.zeros(len(negatives), bool)
    for class_index in range(label_count):
        is_label = examples.classes == class_index
        vectors, inverse = examples.vectors[is_label], np.unique(examples.recordings[is_label], return_inverse=True)[1]
        recording_sums = np.zeros((inverse.max() + 1, vectors.shape[1]), np.float32)
        np.add.at(recording_sums, inverse, vectors)
        total = recording_sums.sum(axis=0)
        # Each example is compared with the sum over the other recordings, if there are any.
        reference_sums = (total - recording_sums * (len(recording_sums) > 1))[inverse]
        median = np.median(np.vecdot(vectors, reference_sums) / (np.linalg.norm(reference_sums, axis=-1) + 1e-9))
        similarities = negatives @ total / (np.linalg.norm(total) + 1e-9)
        is_mislabeled |= similarities > max(median, np.quantile(similarities, 1 - MAX_MISLABELED_FRACTION))
    return is_mislabeled


def _fit_softmax(vectors: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_binary = classes.max() == 1  # scikit-learn then fits the difference of the two columns
    model = LogisticRegression(alpha=L2_PENALTY / (1 + is_binary), max_iter=300).fit(vectors, classes, weights)
    signs = np.array([-0.5, 0.5] if is_binary else [1.0], np.float32)
    return model.coef_.T * signs, model.intercept_ * signs


def _calibrate_logits(
    logits: np.ndarray, groups: np.ndarray, recording_count: int, negative_odds: float
) -> tuple[float, np.ndarray]:
    """Return the scale and the offsets of held-out `logits` that minimize their cross-entropy."""
    label_count = logits.shape[1] - 1
    background_one_hot, is_labeled = np.eye(label_count + 1)[-1], groups < label_count
    if not recording_count:
        return PRIOR_SCALE, np.log(negative_odds) * background_one_hot
    weights = 1.0 / np.bincount(groups)[groups]
    weights *= np.where(is_labeled, 1 / weights[is_labeled].sum(), negative_odds / weights[~is_labeled].sum())
    classes = np.minimum(groups, label_count)

    def compute_loss(parameters: np.ndarray) -> float:
        scale, offset = parameters
        losses = -log_softmax(scale * logits + offset * background_one_hot, axis=-1)[np.arange(len(logits)), classes]
        prior = (scale - PRIOR_SCALE) ** 2 * 4 + (offset - np.log(negative_odds)) ** 2 / 4
        return float(recording_count * losses @ weights + PRIOR_STRENGTH * prior)

    scale, offset = minimize(compute_loss, np.array([PRIOR_SCALE, 0.0]), bounds=[(0.1, 10), (None, None)]).x.tolist()
    return scale, offset * background_one_hot


def _choose_thresholds(
    probabilities: np.ndarray, is_negative: np.ndarray, is_background: np.ndarray, operating_point: OperatingPoint
) -> np.ndarray:
    """Return the lowest thresholds that keep the bundled negatives and `background` to their false positive rates.

    All labels get the same quantile of the negatives: the largest at which their joint rate is within the limit.
    """
    negatives = probabilities[is_negative]
    label_rates = np.geomspace(operating_point.false_positive_rate, operating_point.min_label_rate, 30)
    for thresholds in np.quantile(negatives, 1 - label_rates, axis=0).clip(operating_point.min_threshold):
        if np.mean(predict_classes(negatives, thresholds) < len(thresholds)) <= operating_point.false_positive_rate:
            break
    if is_background.any():
        thresholds = np.maximum(thresholds, np.quantile(probabilities[is_background], 1 - MAX_BACKGROUND_RATE, axis=0))
    return np.asarray(thresholds.clip(max=MAX_THRESHOLD).round(3), np.float32)
