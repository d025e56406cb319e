"""Statistics of listeners' answers: the paper's Table 5 and the values of its Figure 4."""

import random
import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from audiocaption_tf.evaluation.listening_files import POINTS, Answers, ListeningKey, Trial

VERDICTS = ("much better", "better", "neutral", "worse", "much worse")

type Votes = dict[str, int]  # points by listener id


def summarize_ratings(key: ListeningKey, listeners: Mapping[str, Answers]) -> dict[str, Any]:
    """Return the mean and SD of each system's points, and for an A/B test the percentage of each verdict.

    Args:
        key: The test's key.
        listeners: The answers by listener id, from `read_answers`.
    """
    votes: dict[str, dict[str, Votes]] = {}  # by clip, then by system
    for listener, answers in listeners.items():
        for trial, trial_points in _score_trials(key, listener, answers):
            for system in trial.systems:
                votes.setdefault(trial.clip, {}).setdefault(system, {})[listener] = trial_points
    clips = [{system: clip[system] for system in key.systems if system in clip} for clip in votes.values()]
    points = {name: [point for clip in clips for point in clip.get(name, {}).values()] for name in key.systems}
    if key.kind == "ab" and len(points) > 1:
        points["best c"] = [point for clip in clips for point in _select_best_votes(clip).values()]
        # The paper selects and scores with the same answers, which is biased upward. Leave-one-out is unbiased.
        held_out = (_select_best_votes(clip, listener).get(listener) for clip in clips for listener in listeners)
        points["best c, held out"] = [point for point in held_out if point is not None]

    rows = []
    for system, values in points.items():
        row: dict[str, Any] = {"system": system, "answers": len(values)}
        row["mean"] = statistics.fmean(values) if values else None
        row["sd"] = statistics.stdev(values) if len(values) > 1 else None
        if key.kind == "ab":
            percentages = [100 * values.count(point) / len(values) if values else None for point in POINTS["ab"]]
            row["percent"] = dict(zip(VERDICTS, percentages, strict=True))
        rows.append(row)
    return {"kind": key.kind, "baseline": key.baseline, "listeners": len(listeners), "systems": rows}


def _score_trials(key: ListeningKey, listener: str, answers: Answers) -> Iterator[tuple[Trial, int]]:
    """Yield the points of each answered trial, then 0 for the ties.

    A listener who answered a fraction of the trials gets that fraction of the ties; all of them would bias the mean.
    """
    for index, points in answers.items():
        yield key.trials[index], key.trials[index].sign * points
    for trial in random.Random(listener).sample(key.ties, round(len(key.ties) * len(answers) / len(key.trials))):
        yield trial, 0


def _select_best_votes(clip: Mapping[str, Votes], excluded_listener: str | None = None) -> Votes:
    """Return the votes of the system with the highest mean for one clip, ignoring `excluded_listener` in the mean."""
    means = {
        system: statistics.fmean(points)
        for system, votes in clip.items()
        if (points := [point for listener, point in votes.items() if listener != excluded_listener])
    }
    return clip[max(means, key=means.__getitem__)] if means else {}
