"""Select the sound events that get a subtitle, and compute the times of their cues."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from audiocaption_tf.runtime.detector import SoundEvent

DETECTION_THRESHOLD = 0.15  # the detector's, for every source; it also sets how early the onset estimate is
MIN_SCORE = 0.68  # the peak score that a sound must reach, which is known only once it has ended
ONSET_LAG_SECONDS = 0.2  # the median delay of the detector's onset estimate
SAME_SOUND_SECONDS = 1.0  # onsets this close are alternative names of one sound
REFINEMENT_SECONDS = 3.0  # a subclass that starts this soon after its parent source names the same sound
BACKGROUND_PAUSE_SECONDS = 20.0  # a background is cued again only after this long an absence
MUSIC_SOURCE = "music"
MIN_CUE_SECONDS, MAX_CUE_SECONDS = 1.0, 7.0
PREFERRED_CUE_SECONDS, BACKGROUND_CUE_SECONDS = 1.5, 3.0
MAX_LINE_CHARACTERS, MAX_LINES = 42, 2


@dataclass(frozen=True)
class Occurrence:
    """One source from its start to its end, in seconds, with its peak score."""

    source: str
    start: float
    end: float
    score: float


@dataclass(frozen=True)
class Cue:
    """One subtitle. `start` and `end` are in seconds."""

    start: float
    end: float
    lines: tuple[str, ...]


def pair_events(events: Iterable[SoundEvent]) -> list[Occurrence]:
    """Return an occurrence for each start and its end."""
    starts: dict[str, float] = {}
    occurrences = []
    for event in events:
        if event.kind == "start":
            starts[event.source] = event.time
        else:
            occurrences.append(Occurrence(event.source, starts.pop(event.source), event.time, event.score))
    return occurrences


def _format_label(cue: str) -> str:
    """Return the line for one of the model's `cues`."""
    return f"[{textwrap.shorten(cue, MAX_LINE_CHARACTERS - 2, placeholder='')}]"


class CueBuilder:
    """Builds cues with the `sources`, `cues`, `backgrounds` and `kinds` of a model's metadata.

    `kinds` maps a subclass, such as `piano`, to its parent source, such as `music`.

    Attributes:
        labels: The line for each source that is cued. Speech has none.
    """

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        cues = zip(metadata["sources"], metadata["cues"], strict=True)
        self.labels: dict[str, str] = {source: _format_label(cue) for source, cue in cues if cue}
        self._backgrounds, self._parents = set(metadata["backgrounds"]), dict(metadata["kinds"])

    def _select_occurrences(self, occurrences: Iterable[Occurrence]) -> list[Occurrence]:
        """Return one occurrence for each distinct sound, in order of onset."""
        sorted_occurrences = sorted(
            (occurrence for occurrence in occurrences if occurrence.source in self.labels),
            key=attrgetter("start", "source"),
        )
        return self._merge_alternatives(self._drop_continuing_backgrounds(sorted_occurrences))

    def build_cues(self, occurrences: Iterable[Occurrence]) -> list[Cue]:
        """Return cues that never overlap, of `MIN_CUE_SECONDS` to `MAX_CUE_SECONDS` and at most `MAX_LINES` lines."""
        cues: list[Cue] = []
        for sound in self._select_occurrences(occurrences):
            duration = BACKGROUND_CUE_SECONDS if sound.source in self._backgrounds else sound.end - sound.start
            start = max(0.0, sound.start - ONSET_LAG_SECONDS)
            end = start + min(max(duration, PREFERRED_CUE_SECONDS), MAX_CUE_SECONDS)
            cue = Cue(start, end, (self.labels[sound.source],))
            if cues and cue.start - cues[-1].start < MIN_CUE_SECONDS:
                lines = tuple(dict.fromkeys(cues[-1].lines + cue.lines))[:MAX_LINES]
                end = min(max(end, cues[-1].end), cues[-1].start + MAX_CUE_SECONDS)
                cues[-1] = Cue(cues[-1].start, end, lines)
                continue
            if cues:
                cues[-1] = replace(cues[-1], end=min(cues[-1].end, cue.start))
            cues.append(cue)
        return cues

    def _drop_continuing_backgrounds(self, occurrences: Sequence[Occurrence]) -> list[Occurrence]:
        """Return the occurrences that reach `MIN_SCORE`, except those of a background that is already active."""
        active_backgrounds: dict[str, Occurrence] = {}  # by family, extended to the last time that it was detected
        selected = []
        for occurrence in occurrences:
            parent = self._parents.get(occurrence.source)
            is_background = occurrence.source in self._backgrounds or parent == MUSIC_SOURCE
            family = MUSIC_SOURCE if parent == MUSIC_SOURCE else occurrence.source
            active = active_backgrounds.get(family)
            if active and occurrence.start - active.end < BACKGROUND_PAUSE_SECONDS:
                active_backgrounds[family] = replace(active, end=max(active.end, occurrence.end))
                if active.source != parent or occurrence.start - active.start > REFINEMENT_SECONDS:
                    continue
            elif is_background and occurrence.score >= MIN_SCORE:
                active_backgrounds[family] = occurrence
            if occurrence.score >= MIN_SCORE:
                selected.append(occurrence)
        return selected

    def _merge_alternatives(self, occurrences: Sequence[Occurrence]) -> list[Occurrence]:
        """Give each sound its earliest onset, and its most specific or else its most probable name."""
        sounds: list[Occurrence] = []
        subclass_ends: dict[str, float] = {}  # by parent source
        for occurrence in occurrences:
            parent, previous = self._parents.get(occurrence.source), sounds[-1] if sounds else None
            if occurrence.start < subclass_ends.get(occurrence.source, -math.inf):
                continue
            if parent:
                subclass_ends[parent] = max(occurrence.end, subclass_ends.get(parent, 0.0))
            if previous is None:
                sounds.append(occurrence)
            elif previous.source == parent and occurrence.start - previous.start <= REFINEMENT_SECONDS:
                sounds[-1] = replace(occurrence, start=previous.start)
            elif occurrence.start - previous.start > SAME_SOUND_SECONDS or self._are_distinct(previous, occurrence):
                sounds.append(occurrence)
            elif occurrence.score > previous.score:
                sounds[-1] = replace(occurrence, start=previous.start)
        return sounds

    def _are_distinct(self, first: Occurrence, second: Occurrence) -> bool:
        """Return whether one is a background and the other an unrelated effect."""
        families = {self._parents.get(source, source) for source in (first.source, second.source)}
        return len(families) == 2 and (first.source in self._backgrounds) != (second.source in self._backgrounds)
