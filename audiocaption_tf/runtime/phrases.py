"""Events for free text: the cosine between a phrase's embedding and the embedding of the latest audio."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from audiocaption_tf.errors import UsageError
from audiocaption_tf.runtime.embedding import check_embedding_output, describe_state, load_text_model
from audiocaption_tf.runtime.model import Model

DEFAULT_PHRASE_THRESHOLD = 0.6  # a cosine, chosen on ESC-50's folds 1 to 3
WINDOW_BLOCKS = 3
PAUSE_BLOCKS = 4  # below the threshold, before an event ends; as long as the pause in the `detect` signature


class EventTransition(NamedTuple):
    """A start or an end, `age` seconds before the end of the latest block. `state` encodes the audio of a start."""

    kind: Literal["start", "end"]
    source: str
    score: float
    age: float
    state: np.ndarray


class PhraseMatcher:
    """Detects phrases, one block at a time.

    Args:
        model: Must have an embedding output.
        thresholds: The cosine above which each phrase matches. None selects `DEFAULT_PHRASE_THRESHOLD`.
        cooldown_seconds: The minimum time between two starts of one phrase.
    """

    def __init__(self, model: Model, thresholds: Mapping[str, float | None], cooldown_seconds: float) -> None:
        check_embedding_output(model)
        self._model, self._phrases, self._block_seconds = model, list(thresholds), model.block_size / model.sample_rate
        self._embeddings = np.stack([_embed_phrase(phrase) for phrase in thresholds])
        self._thresholds = [threshold or DEFAULT_PHRASE_THRESHOLD for threshold in thresholds.values()]
        self._cooldown_blocks, self._block_count = cooldown_seconds / self._block_seconds, 0
        self._states: list[np.ndarray] = []  # of the last 1, 2, ... blocks
        self._peak_scores: dict[str, float] = {}  # of the open events
        self._last_start_blocks = dict.fromkeys(thresholds, -math.inf)
        self._last_match_blocks: dict[str, int] = {}

    def process_block(self, block: np.ndarray) -> list[EventTransition]:
        """Return the starts and ends that `block`, `(block_size,)` mono samples, completes."""
        model, decisions = self._model, []
        previous_states = [model.initial_state, *self._states[: WINDOW_BLOCKS - 1]]
        self._states = [model.listen(block, state)["state"] for state in previous_states]
        self._block_count += 1
        scores = self._embeddings @ describe_state(model, self._states[-1])["embedding"]
        for phrase, score, threshold in zip(self._phrases, scores.tolist(), self._thresholds, strict=True):
            if score > threshold:
                self._last_match_blocks[phrase] = self._block_count
                if phrase in self._peak_scores:
                    self._peak_scores[phrase] = max(score, self._peak_scores[phrase])
                elif self._block_count - self._last_start_blocks[phrase] >= self._cooldown_blocks:
                    self._peak_scores[phrase], self._last_start_blocks[phrase] = score, self._block_count
                    decisions.append(EventTransition("start", phrase, score, self._block_seconds, self._states[-1]))
            elif phrase in self._peak_scores and self._block_count - self._last_match_blocks[phrase] >= PAUSE_BLOCKS:
                decisions.append(self._end_event(phrase))
        return decisions

    def flush(self) -> list[EventTransition]:
        """End every open event, and discard the window's audio."""
        self._states = []
        return [self._end_event(phrase) for phrase in list(self._peak_scores)]

    def _end_event(self, phrase: str) -> EventTransition:
        age = (self._block_count - self._last_match_blocks[phrase]) * self._block_seconds
        return EventTransition("end", phrase, self._peak_scores.pop(phrase), age, self._model.initial_state)


def _embed_phrase(phrase: str) -> np.ndarray:
    encoded = load_text_model().encode_text(phrase)
    if not encoded.has_known_word:
        raise UsageError(f"the text encoder knows no word of the phrase {phrase!r}")
    return encoded.embedding
