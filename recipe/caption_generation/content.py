"""The content that a training caption may state about a latent: up to three sources, their timing, and attributes.

The thresholds here apply only to the decoder's targets. The decoder's input is the latent's continuous values.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from audiocaption_tf.models.latent import SLOT_COUNT, LatentLayout
from recipe import sources
from recipe.attributes import GROUPS, NAMES, NONE, classify_length
from recipe.dataset import read_rows

PHRASES = {row["name"]: row for row in read_rows(Path(__file__).with_name("phrases.csv"))}
LAYOUT = LatentLayout.from_sizes(512, len(NAMES))
MAX_MENTIONS = 3
# The score above which a source is mentioned, by its relation to the higher-scoring sources.
MIN_SCORES = {
    "best": 0.15,
    "separate": 0.22,  # no overlap in time
    "speech": 0.38,  # speech overlapping another sound
    "overlapping": 0.65,  # possibly a second name for the same sound
    "related": 0.75,  # overlapping, with the same general source
    "third": 0.45,
}
MIN_PROBABILITY, MIN_GLIDE_PROBABILITY = 0.5, 0.3
MAX_SILENCE_PROBABILITY = 0.1  # of a latent whose attributes may be exchanged with those of another

type AttributeValues = dict[str, str]  # for each of `GROUPS`, one of its values or `NONE`


class LatentSlot(NamedTuple):
    """One of the best-scoring sources of a latent."""

    source: str
    score: float
    start: float  # as a fraction of the clip
    end: float
    seconds: float

    @property
    def general_source(self) -> str:
        return sources.GENERAL.get(self.source, self.source)

    def is_after(self, other: Self) -> bool:
        """Return whether the central 70% of this span starts after that of `other` ends."""
        return self.start + 0.15 * (self.end - self.start) > other.end - 0.15 * (other.end - other.start)

    def get_min_score(self, higher: Self) -> float:
        """Return the score that this slot must exceed to be mentioned with the higher-scoring slot `higher`."""
        is_related = self.general_source == higher.general_source
        if is_related and self.general_source in (self.source, higher.source):
            return np.inf
        if self.is_after(higher) or higher.is_after(self):
            return MIN_SCORES["separate"]
        if (self.general_source == "speech") != (higher.general_source == "speech"):
            return MIN_SCORES["speech"]
        return MIN_SCORES["related" if is_related else "overlapping"]

    def classify_timing(self, clip_seconds: float) -> frozenset[str]:
        """Return the tags for the duration and the position of this span. A clip of up to 3 s has none."""
        center, fraction = (self.start + self.end) / 2, self.end - self.start
        conditions = {
            "brief": self.seconds < 1.1,
            "lasting": 2 < self.seconds < min(0.6 * clip_seconds, 5.5),
            "throughout": fraction > 0.85,
            "early": self.end < 0.45,
            "midway": abs(center - 0.5) < 0.12 and fraction < 0.5,
            "late": self.start > 0.55,
        }
        return frozenset(tag for tag, is_true in conditions.items() if is_true and clip_seconds > 3)


def parse_slots(latent: np.ndarray) -> list[LatentSlot]:
    """Return the slots of `latent` `(z,)`, in descending order of score."""
    rows = latent[LAYOUT.slots].reshape(SLOT_COUNT, -1).tolist()
    return [
        LatentSlot(sources.NAMES[int(index)], score, start, end, np.exp(log_seconds))
        for index, score, start, end, log_seconds in rows
    ]


class Mention(NamedTuple):
    """A source that a caption names."""

    source: str
    is_best: bool  # it has the highest score
    is_after_previous: bool = False  # it starts after the previous mention ends
    timing: frozenset[str] = frozenset()  # from `LatentSlot.classify_timing`

    @property
    def is_countable(self) -> bool:
        """Whether its verb takes a count: a dog barks twice, but rain only starts and stops twice."""
        return PHRASES[self.source]["repeats"] == "event"


@dataclass(frozen=True)
class CaptionContent:
    mentions: tuple[Mention, ...]  # in order of time if `is_sequence`, and otherwise usually of score
    attributes: AttributeValues

    @classmethod
    def from_latent(cls, latent: np.ndarray) -> Self:
        """Apply the thresholds to `latent` `(z,)`."""
        probabilities = dict(zip(NAMES, latent[LAYOUT.attributes].tolist(), strict=True))
        attributes = {}
        for group, names in GROUPS.items():
            best = max(names, key=probabilities.__getitem__)
            threshold = MIN_GLIDE_PROBABILITY if group == "glide" else MIN_PROBABILITY
            attributes[group] = best if probabilities[best] > threshold else NONE
        if attributes["silence"]:
            return cls((), attributes)
        selected: list[LatentSlot] = []
        for slot in parse_slots(latent):
            min_score = MIN_SCORES["third" if len(selected) > 1 else "best"]
            if slot.score > max([min_score, *map(slot.get_min_score, selected)]):
                selected.append(slot)
        ordered, seconds = selected[:MAX_MENTIONS], float(np.exp(latent[LAYOUT.log_seconds][0]))
        if any(slot.is_after(other) for slot in ordered for other in ordered):
            ordered.sort(key=lambda slot: slot.start + slot.end)
        mentions = tuple(
            Mention(
                slot.source,
                is_best=slot is selected[0],
                is_after_previous=index > 0 and slot.is_after(ordered[index - 1]),
                timing=slot.classify_timing(seconds),
            )
            for index, slot in enumerate(ordered)
        )
        # The attribute branch measures the loudest sound, so the length of a long scene comes from the time spans.
        if len(mentions) > 1 or any("throughout" in mention.timing for mention in mentions):
            fraction = min(1.0, max(slot.end for slot in ordered)) - max(0.0, min(slot.start for slot in ordered))
            attributes["length"] = classify_length(fraction * seconds)
        return cls(mentions, attributes)

    @property
    def is_sequence(self) -> bool:
        return any(mention.is_after_previous for mention in self.mentions)

    def filter_attributes(self) -> AttributeValues:
        """Return `attributes` with `NONE` for those that do not apply to the sources, such as a count for rain."""
        attributes, count, has_multiple = dict(self.attributes), self.attributes["count"], len(self.mentions) > 1
        repeat_types = {PHRASES[mention.source]["repeats"] for mention in self.mentions}
        if self.is_sequence or "no" in repeat_types:
            attributes["count"] = attributes["timbre"] = NONE
        if count in ("once", "many times") and (has_multiple or "long" in repeat_types):
            attributes["count"] = NONE
        if count == "once" and attributes["length"] == "several" and self.mentions:
            attributes["count"] = NONE
        can_be_steady = attributes["length"] != "moment" and not attributes["glide"] and not has_multiple
        if attributes["envelope"] == "steady" and not can_be_steady:
            attributes["envelope"] = NONE
        return attributes

    def filter_timing(self) -> tuple[Mention, ...]:
        """Return `mentions` without contradictory timing tags, such as `throughout` in a sequence."""
        omitted = {"throughout"} if self.is_sequence else set()
        if len(self.mentions) == 1 and self.attributes["length"] == "several":
            omitted |= {"early", "midway", "late"}
        return tuple(
            mention._replace(timing=mention.timing - omitted - ({"early"} if mention.is_after_previous else set()))
            for mention in self.mentions
        )
