"""Timed captions of audio that arrives a chunk at a time."""

from collections.abc import Iterable, Iterator
from enum import IntEnum

import numpy as np

from audiocaption_tf.runtime.caption import Caption
from audiocaption_tf.runtime.live import LiveProcessor
from audiocaption_tf.runtime.model import AUTO, BlockBuffer, Model

MIN_SEGMENT_SECONDS = 0.001


class EndpointEvent(IntEnum):
    """The `event` output of the `listen` signature."""

    QUIET = 0
    SOUNDING = 1
    ENDED = 2
    CONTINUES = 3


class Stream(LiveProcessor[Caption]):
    """Captions live audio. Created by `Captioner.stream`; call each instance from one thread at a time."""

    def __init__(self, model: Model, sample_rate: float, condition: float) -> None:
        captioner = SegmentCaptioner(model, condition)
        super().__init__(model, sample_rate, captioner.feed, captioner.close)


class SegmentCaptioner:
    """Converts mono samples at the model's rate to timed captions.

    The model splits a long sound into segments. Those that repeat the previous sentence are deferred, and merged into
    one caption when the sound changes or ends. timeline.js and caption.c implement the same rule.
    """

    def __init__(self, model: Model, condition: float) -> None:
        self._model, self._condition = model, condition
        self._blocks = BlockBuffer(model.block_size)
        self._block_count = 0
        self._state = model.initial_state
        self._open_segment: dict[str, np.ndarray] | None = None  # the last outputs of `listen`, if the event was 1
        self._last_text: str | None = None  # the previous sentence about the current sound
        self._repeats: tuple[np.ndarray, float, float] | None = None  # state, start and end of the deferred segments
        self._last_end = 0.0

    def iter_captions(self, chunks: Iterable[np.ndarray]) -> Iterator[Caption]:
        """Caption a whole recording."""
        for chunk in chunks:
            yield from self.feed(chunk)
        yield from self.close()

    def feed(self, samples: np.ndarray) -> list[Caption]:
        """Return the captions that `samples` complete."""
        return [caption for block in self._blocks.feed(samples) for caption in self._process_block(block)]

    def close(self) -> list[Caption]:
        """Return the remaining captions."""
        captions = [caption for block in self._blocks.close() for caption in self._process_block(block)]
        if self._open_segment:
            captions += self._add_segment(self._open_segment)
        return captions + self._flush_repeats()

    def _process_block(self, block: np.ndarray) -> list[Caption]:
        outputs = self._model.listen(block, self._state)
        self._state = outputs["stream_state"]
        self._block_count += 1
        event = int(outputs["event"][0])
        self._open_segment = outputs if event == EndpointEvent.SOUNDING else None
        captions = self._add_segment(outputs) if event in (EndpointEvent.ENDED, EndpointEvent.CONTINUES) else []
        if event in (EndpointEvent.QUIET, EndpointEvent.ENDED):
            captions += self._flush_repeats()
            self._last_text = None
        return captions

    def _add_segment(self, outputs: dict[str, np.ndarray]) -> list[Caption]:
        block_end = self._block_count * self._model.block_size / self._model.sample_rate
        start, end = (block_end - float(age) for age in outputs["span"])
        start, end = max(start, self._last_end), min(end, self._blocks.sample_count / self._model.sample_rate)
        if end - start < MIN_SEGMENT_SECONDS:  # the segment lies in the padding
            return []
        self._last_end = end
        caption = self._model.describe(outputs["state"], self._condition, start, end)
        if caption.text == self._last_text:
            self._repeats = outputs["state"], self._repeats[1] if self._repeats else start, end
            return []
        captions = [*self._flush_repeats(), caption]
        self._last_text = caption.text
        return captions

    def _flush_repeats(self) -> list[Caption]:
        """Caption the deferred segments. At `AUTO`, use the first level whose sentence differs from the previous."""
        if self._repeats is None:
            return []
        (state, start, end), self._repeats = self._repeats, None
        for condition in self._model.levels.values() if self._condition == AUTO else [self._condition]:
            caption = self._model.describe(state, condition, start, end)
            if caption.text != self._last_text:
                break
        return [caption]
