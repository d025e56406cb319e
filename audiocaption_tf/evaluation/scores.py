"""BLEU, CIDEr-D and ROUGE-L with their confidence intervals, for systems and for the references against each other."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics.bleu import BLEU

from audiocaption_tf.evaluation.metrics import MAX_ORDER, CiderScorer, Words, compute_rouge_l, interval


@dataclass(frozen=True)
class ClipScores:
    """The scores of one system.

    Attributes:
        bleu_counts: `(clips, 2 + 2 * MAX_ORDER)`. BLEU's sufficient statistics: the candidate length, the reference
            length, and the matching and total n-gram counts.
        cider_d: `(clips,)`, from 0 to 1000.
        rouge_l: `(clips,)`, from 0 to 100.
    """

    bleu_counts: NDArray[np.int64]
    cider_d: NDArray[np.float64]
    rouge_l: NDArray[np.float64]

    def compute_corpus_scores(self) -> dict[str, float | None]:
        """Return the three scores by name. CIDEr-D is None for one clip, where it is undefined."""
        return {
            "bleu": compute_bleu(self.bleu_counts),
            "cider_d": float(self.cider_d.mean()) if len(self.cider_d) > 1 else None,
            "rouge_l": float(self.rouge_l.mean()),
        }

    def compute_intervals(self) -> dict[str, tuple[float, float]]:
        """Return the 95% interval of each score, or an empty dict for one clip."""
        if len(self.cider_d) < 2:
            return {}
        return {
            "bleu": interval(self.bleu_counts, compute_bleu),
            "cider_d": interval(self.cider_d),
            "rouge_l": interval(self.rouge_l),
        }


def score_captions(candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> ClipScores:
    """Score one system. See `score_systems`."""
    return score_systems([candidates], references)[0]


def score_systems(systems: Iterable[Sequence[Words]], references: Sequence[Sequence[Words]]) -> list[ClipScores]:
    """Score several systems against one corpus.

    Args:
        systems: For each system, the words of one candidate for each clip.
        references: The words of one or more reference captions for each clip.
    """
    bleu, cider = BLEU(tokenize="none", effective_order=True), CiderScorer(references)

    def count_bleu_ngrams(candidate: Words, clip: Sequence[Words]) -> list[int]:
        result = bleu.sentence_score(" ".join(candidate), [" ".join(reference) for reference in clip])
        return [result.sys_len, result.ref_len, *result.counts, *result.totals]

    return [
        ClipScores(
            np.array(list(map(count_bleu_ngrams, candidates, references, strict=True)), np.int64),
            cider.score_candidates(candidates),
            compute_rouge_l(candidates, references),
        )
        for candidates in systems
    ]


def score_leave_one_out(references: Sequence[Sequence[Words]]) -> ClipScores | None:
    """Score each reference against the others of its clip, and aggregate by clip.

    Clips with one reference are excluded. Returns None if that leaves no clip.
    """
    clips = [list(clip) for clip in references if len(clip) > 1]
    if not clips:
        return None
    reference_counts = np.array([len(clip) for clip in clips])
    folds, masks = [], []
    for fold in range(reference_counts.max()):
        # A clip with too few references for this fold is masked, but stays in the corpus for CIDEr-D's weights.
        remaining = [clip.copy() for clip in clips]
        held_out = [clip.pop(fold % len(clip)) for clip in remaining]
        folds.append(score_captions(held_out, remaining))
        masks.append(fold < reference_counts)
    return ClipScores(
        np.einsum("fc,fck->ck", masks, [scores.bleu_counts for scores in folds]),
        np.einsum("fc,fc->c", masks, [scores.cider_d for scores in folds]) / reference_counts,
        np.einsum("fc,fc->c", masks, [scores.rouge_l for scores in folds]) / reference_counts,
    )


def compute_bleu(bleu_counts: NDArray[np.int64]) -> float:
    """Return sacrebleu's corpus BLEU of rows of `ClipScores.bleu_counts`."""
    length, reference_length, *ngram_counts = bleu_counts.sum(axis=0).tolist()
    return BLEU.compute_bleu(ngram_counts[:MAX_ORDER], ngram_counts[MAX_ORDER:], length, reference_length, "exp").score
