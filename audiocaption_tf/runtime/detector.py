"""The start and end of each sound source, in audio that arrives a chunk at a time."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from audiocaption_tf.errors import ModelError, UsageError
from audiocaption_tf.runtime.live import LiveProcessor
from audiocaption_tf.runtime.model import AUTO, BlockBuffer, Model
from audiocaption_tf.runtime.phrases import EventTransition, PhraseMatcher

type SourceSelection = Iterable[str] | Mapping[str, float | None] | None

START_EVENT_CODE = 1  # in the `event` output of the `detect` signature; 2 is an end
DEFAULT_THRESHOLD, DISABLED_THRESHOLD = 0.0, 1.0  # in its `thresholds` input
MAX_COOLDOWN_SECONDS = 7 * 24 * 3600
NUMBER_TYPES = (int, float, np.integer, np.floating)
MAX_SUGGESTIONS = 5
MIN_PHRASE_WORDS = 3
MISSPELLING_RATIO = 0.85  # difflib's similarity to a source's name, from which an unquoted text is not a phrase


@dataclass(frozen=True, slots=True)
class SoundEvent:
    """The start or the end of one source's sound.

    `time` is the estimated onset or offset, in seconds into the stream. `score` is the source's highest score since the
    start, from 0 to 1. `text` is the caption of the audio at the start, which the end repeats.
    """

    kind: Literal["start", "end"]
    source: str
    score: float
    time: float
    text: str


class Detector(LiveProcessor[SoundEvent]):
    """Detects events in live audio. Created by `Captioner.create_detector`. After `close`, every start has an end."""

    def __init__(
        self, model: Model, sample_rate: float, sources: SourceSelection = None, cooldown: float = 0.0
    ) -> None:
        tracker = EventTracker(model, sources, cooldown)
        super().__init__(model, sample_rate, tracker.feed, tracker.flush)


class EventTracker:
    """Converts mono samples at the model's rate to events.

    Args:
        model: Must have the `detect` signature.
        sources: The names and phrases to report, or a threshold from 0 to 1 for each. None selects every source.
        cooldown: The minimum time between two starts of one source, in seconds.
        include_text: Whether to decode a caption for each start. Otherwise `text` is empty.

    Attributes:
        sources: The selected names in the model's order, then the phrases.
    """

    def __init__(
        self, model: Model, sources: SourceSelection = None, cooldown: float = 0.0, *, include_text: bool = True
    ) -> None:
        check_detector(model)
        if not isinstance(cooldown, NUMBER_TYPES) or not 0 <= cooldown <= MAX_COOLDOWN_SECONDS:
            raise UsageError(f"cooldown must be from 0 to {MAX_COOLDOWN_SECONDS} seconds, not {cooldown!r}")
        self.model, self._include_text = model, include_text
        selection = _resolve_selection(model.sources, sources)
        phrases = {name: threshold for name, threshold in selection.items() if name not in model.sources}
        self.sources: list[str] = [*(name for name in model.sources if name in selection), *phrases]
        self._thresholds = np.array(
            [selection.get(name, DISABLED_THRESHOLD) or DEFAULT_THRESHOLD for name in model.sources], np.float32
        )
        self._cooldown = np.array([cooldown], np.float32)
        self._phrase_matcher = PhraseMatcher(model, phrases, cooldown) if phrases else None
        self._blocks, self._block_end_samples = BlockBuffer(model.block_size), 0
        self._state = model.initial_state
        self._detector_state = np.zeros(
            model.signatures["detect"].get_input_details()["detector_state"]["shape"], np.float32
        )
        self._open_starts: dict[str, SoundEvent] = {}

    @property
    def duration(self) -> float:
        """The seconds of audio so far."""
        return self._blocks.sample_count / self.model.sample_rate

    def feed(self, samples: np.ndarray) -> list[SoundEvent]:
        """Return the events that float32 mono `(samples,)` complete."""
        return [event for block in self._blocks.feed(samples) for event in self._process_block(block)]

    def flush(self) -> list[SoundEvent]:
        """Process the buffered samples and end every open event. More samples may follow, as after a dropout."""
        events = [event for block in self._blocks.close() for event in self._process_block(block)]
        if self._phrase_matcher:
            events += self._build_events(self._phrase_matcher.flush())
        if self._open_starts:
            events += self._detect_events(self._state, np.full_like(self._thresholds, DISABLED_THRESHOLD))
        self._state, self._block_end_samples = self.model.initial_state, self._blocks.sample_count
        return events

    def _process_block(self, block: np.ndarray) -> list[SoundEvent]:
        events = self._detect_events(self.model.listen(block, self._state)["state"], self._thresholds)
        if self._phrase_matcher:
            events += self._build_events(self._phrase_matcher.process_block(block))
        return events

    def _detect_events(self, state: np.ndarray, thresholds: np.ndarray) -> list[SoundEvent]:
        model = self.model
        outputs = model.run_signature(
            "detect", state=state, detector_state=self._detector_state, thresholds=thresholds, cooldown=self._cooldown
        )
        self._state, self._detector_state = outputs["state"], outputs["detector_state"]
        self._block_end_samples += model.block_size
        codes, scores, ages = outputs["event"], outputs["score"], outputs["age"]
        return self._build_events(
            EventTransition(
                "start" if codes[index] == START_EVENT_CODE else "end",
                model.sources[index],
                float(scores[index]),
                float(ages[index]),
                state,
            )
            for index in codes.nonzero()[0]
        )

    def _build_events(self, decisions: Iterable[EventTransition]) -> list[SoundEvent]:
        """Convert `decisions`, whose starts all have the same `state`."""
        events, text = [], ""
        for kind, source, score, age, state in decisions:
            time = round(min(max(0.0, self._block_end_samples / self.model.sample_rate - age), self.duration), 3)
            if kind == "start":
                if self._include_text and not text:
                    text = self.model.describe(state, AUTO, 0, 0).text
                self._open_starts[source] = SoundEvent(kind, source, round(score, 3), time, text)
                events.append(self._open_starts[source])
            else:
                events.append(SoundEvent(kind, source, round(score, 3), time, self._open_starts.pop(source).text))
        return events


def check_detector(model: Model) -> None:
    """Raise `ModelError` unless `model` has the `detect` signature."""
    if "detect" in model.signatures:
        return
    cause = (
        "it was exported or trained by a release before 0.3.0"
        if model.sources
        else "it was trained from scratch, so it scores no sources"
    )
    raise ModelError(
        f"{model.path}: the model has no event detector: {cause}; use the bundled model, or one fine-tuned from it"
    )


def _resolve_selection(names: Sequence[str], sources: SourceSelection) -> dict[str, float | None]:
    """Return the threshold of each of `sources`, keyed by one of `names` or by a phrase. None is the default."""
    if sources is None:
        return dict.fromkeys(names)
    if not isinstance(sources, Mapping):
        sources = dict.fromkeys([sources] if isinstance(sources, str) else sources)
    if not sources:
        raise UsageError("sources is empty; None selects every source")
    selection = {_resolve_name(names, str(text)): threshold for text, threshold in sources.items()}
    for name, threshold in selection.items():
        if threshold is not None and not (isinstance(threshold, NUMBER_TYPES) and 0 < threshold < 1):
            raise UsageError(f"the threshold of {name} must be above 0 and below 1, not {threshold!r}")
    return selection


def _normalize_name(text: str) -> str:
    return re.sub(r"[\s_-]+", " ", text.casefold()).strip()


def _resolve_name(names: Sequence[str], text: str) -> str:
    """Return the one of `names` that `text` spells, ignoring case and treating `_` and `-` as spaces, or a phrase.

    A phrase is in double quotes, or has `MIN_PHRASE_WORDS` words and is not a misspelled name.
    """
    quoted = re.fullmatch(r'\s*"(.*)"\s*', text, re.DOTALL)
    content = (quoted[1] if quoted else text).strip()
    normalized, names_by_key = _normalize_name(content), {_normalize_name(name): name for name in names}
    if content in names or normalized in names_by_key:
        return content if content in names else names_by_key[normalized]
    words = normalized.split()
    if quoted or (
        len(words) >= MIN_PHRASE_WORDS and not difflib.get_close_matches(normalized, names_by_key, 1, MISSPELLING_RATIO)
    ):
        return content
    candidates = difflib.get_close_matches(normalized, names_by_key, MAX_SUGGESTIONS, cutoff=0.75)
    candidates += [key for key in names_by_key if set(words) & set(key.split())]
    candidates = candidates or difflib.get_close_matches(normalized, names_by_key, MAX_SUGGESTIONS, cutoff=0)
    suggestions = ", ".join([names_by_key[key] for key in dict.fromkeys(candidates)][:MAX_SUGGESTIONS])
    raise UsageError(
        f"there is no source {text!r}; the nearest are: {suggestions}; to match it as a phrase, give '\"{content}\"'"
    )
