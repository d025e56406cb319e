"""The metrics, compared with sacrebleu and pycocoevalcap."""

import random

import numpy as np
import pytest
import sacrebleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from audiocaption_tf.evaluation.metrics import cider_d, interval, words
from audiocaption_tf.evaluation.scores import score_captions, score_leave_one_out


def generate_corpus(seed, clip_count=25, reference_range=(1, 5)):
    """Return candidates and references of 1 to 12 words. The vocabulary is small, so that long n-grams match."""
    rng = random.Random(seed)

    def generate_sentence():
        return rng.choices("abcdefg", weights=[8, 6, 4, 2, 1, 1, 1], k=rng.randint(1, 12))

    return [generate_sentence() for _ in range(clip_count)], [
        [generate_sentence() for _ in range(rng.randint(*reference_range))] for _ in range(clip_count)
    ]


def compute_coco_scores(scorer, candidates, references):
    ground_truth = {index: [" ".join(text) for text in clip] for index, clip in enumerate(references)}
    return (
        100 * scorer.compute_score(ground_truth, {index: [" ".join(text)] for index, text in enumerate(candidates)})[1]
    )


def compute_corpus_bleu(candidates, references):
    streams = [[" ".join(clip[index]) if index < len(clip) else None for clip in references] for index in range(5)]
    return sacrebleu.corpus_bleu([" ".join(text) for text in candidates], streams).score


@pytest.mark.parametrize("seed", range(8))
def test_scores_equal_sacrebleu_and_pycocoevalcap(seed):
    candidates, references = generate_corpus(seed, clip_count=2 + 6 * seed)
    candidates[0] = []
    scores = score_captions(candidates, references)
    np.testing.assert_allclose(scores.cider_d, compute_coco_scores(Cider(), candidates, references), atol=1e-9)
    np.testing.assert_array_equal(scores.cider_d, cider_d(candidates, references))
    np.testing.assert_allclose(scores.rouge_l, compute_coco_scores(Rouge(), candidates, references), atol=1e-9)
    assert scores.compute_corpus_scores()["bleu"] == pytest.approx(compute_corpus_bleu(candidates, references))


def test_leave_one_out_scores_each_reference_against_the_others():
    _, references = generate_corpus(0, reference_range=(3, 3))
    folds = [
        ([clip[index] for clip in references], [clip[:index] + clip[index + 1 :] for clip in references])
        for index in range(3)
    ]
    human = score_leave_one_out([*references, [["alone"]]]).compute_corpus_scores()
    assert human["cider_d"] == pytest.approx(np.mean([compute_coco_scores(Cider(), *fold) for fold in folds]))
    assert human["bleu"] == pytest.approx(compute_corpus_bleu(*(sum(part, []) for part in zip(*folds, strict=True))))


def test_leave_one_out_counts_each_reference_once_for_uneven_clips():
    _, references = generate_corpus(1, reference_range=(2, 5))
    pairs = [[(clip[index], clip[:index] + clip[index + 1 :]) for index in range(len(clip))] for clip in references]
    human = score_leave_one_out(references)
    np.testing.assert_allclose(
        human.rouge_l, [compute_coco_scores(Rouge(), *zip(*clip, strict=True)).mean() for clip in pairs]
    )
    assert human.compute_corpus_scores()["bleu"] == pytest.approx(
        compute_corpus_bleu(*zip(*sum(pairs, []), strict=True))
    )
    assert score_leave_one_out([[["a"]], [["b"]]]) is None


@pytest.mark.parametrize(
    ("text", "expected"),  # as the Stanford tokenizer in pycocoevalcap splits them
    [
        ("A high-pitched Beep, then silence...", "a high-pitched beep then silence"),
        ("A man's dog doesn't bark; it cannot!", "a man 's dog does n't bark it can not"),
        ('"Hello" and/or 2.5 dings -- the dogs\' bowls', "hello and/or 2.5 dings the dogs bowls"),
    ],
)
def test_words_matches_the_stanford_tokenizer(text, expected):
    assert words(text) == expected.split()


def test_words_tokenizes_japanese():
    assert words("犬が吠える。犬、雨が降る", "ja") == ["犬", "が", "吠える", "犬", "雨", "が", "降る"]


def test_interval_of_mean_matches_normal_approximation():
    values = np.random.default_rng(1).normal(50, 10, 400)
    margin = 1.96 * values.std() / 20
    assert interval(values) == pytest.approx((values.mean() - margin, values.mean() + margin), abs=0.15 * margin)
    assert interval(values) == interval(values) == pytest.approx(interval(values, np.mean))


def test_intervals_contain_scores_and_are_empty_for_one_clip():
    scores = score_captions(*generate_corpus(2))
    assert all(
        low < scores.compute_corpus_scores()[name] < high for name, (low, high) in scores.compute_intervals().items()
    )
    assert len(scores.compute_intervals()) == 3
    single_clip = score_captions([list("abcd")], [[list("abcd")]])
    assert single_clip.compute_corpus_scores() == {"bleu": pytest.approx(100), "cider_d": None, "rouge_l": 100}
    assert single_clip.compute_intervals() == {}
