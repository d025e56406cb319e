"""Align decoded blocks with their playback times, with silence wherever the timestamps have a gap."""

from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from audiocaption_tf.runtime.damage import DamageLog
from audiocaption_tf.runtime.media_input import AudioChunk

if TYPE_CHECKING:
    from audiocaption_tf.runtime.packets import DecodedBlock, TrackDecoder

DRIFT_TOLERANCE_SECONDS = 0.03
LOOKAHEAD_SECONDS = 0.5  # a jump in the timestamps that is undone within this time is jitter
MAX_OVERLAP_SECONDS = 0.5  # a longer jump backward is a reset of the clock, as in concatenated files
MAX_GAP_SECONDS = 6 * 3600  # and so is a longer jump forward
PRIMING_SECONDS = 0.1  # fragmented MP4 puts the delay of a late start after the first packet
SILENCE_FRAMES = 1 << 15


class PlaybackClock:
    """`position` is the duration in seconds of all output so far, across the containers of an input."""

    def __init__(self, damage: DamageLog) -> None:
        self.position = 0.0
        self._damage = damage

    def align_blocks(self, decoder: TrackDecoder, block_samples: int) -> Iterator[AudioChunk]:
        """Yield the output of `decoder.iter_blocks(block_samples)` as contiguous chunks."""
        blocks = decoder.iter_blocks(block_samples)
        lookahead: deque[DecodedBlock] = deque()
        offset: float | None = None  # playback time minus timestamp
        previous_drift = decoded_seconds = 0.0
        while block := lookahead.popleft() if lookahead else next(blocks, None):
            if block.follows_damage and decoded_seconds:
                self._damage.add_interval(self.position, self.position)
            if block.timestamp is not None:
                if offset is None:
                    offset = self.position - (block.timestamp if decoder.start_time is None else decoder.start_time)
                drift = block.timestamp + offset - self.position
                if abs(drift) > DRIFT_TOLERANCE_SECONDS:
                    drift = _measure_persistent_drift(drift, block, lookahead, blocks)
                if DRIFT_TOLERANCE_SECONDS < drift <= MAX_GAP_SECONDS:
                    # Neither a late start nor the slow drift between two clocks means that audio was lost.
                    is_sudden = drift - previous_drift > DRIFT_TOLERANCE_SECONDS / 2
                    if block.follows_damage or (is_sudden and decoded_seconds > PRIMING_SECONDS):
                        self._damage.add_interval(self.position, self.position + drift)
                    yield from self._generate_silence(drift, block)
                    drift = 0.0
                elif decoder.has_video and -MAX_OVERLAP_SECONDS <= drift < -DRIFT_TOLERANCE_SECONDS:
                    # Drop the overlap, to stay synchronized with the video.
                    block = block._replace(samples=block.samples[round(-drift * block.sample_rate) :])
                    if not block.samples.size:
                        continue
                    drift = 0.0
                elif abs(drift) > DRIFT_TOLERANCE_SECONDS:
                    offset, drift = offset - drift, 0.0
                previous_drift = drift
            decoded_seconds += block.duration
            self.position += block.duration
            yield block.samples, block.sample_rate

    def _generate_silence(self, seconds: float, template: DecodedBlock) -> Iterator[AudioChunk]:
        frame_count = round(seconds * template.sample_rate)
        silence = np.zeros((SILENCE_FRAMES, template.samples.shape[1]), np.float32)
        for start in range(0, frame_count, SILENCE_FRAMES):
            samples = silence[: frame_count - start]
            self.position += len(samples) / template.sample_rate
            yield samples, template.sample_rate


def _measure_persistent_drift(
    drift: float, block: DecodedBlock, lookahead: deque[DecodedBlock], blocks: Iterator[DecodedBlock]
) -> float:
    """Return the part of `block`'s drift that persists in the next blocks. Moves those from `blocks` to `lookahead`."""
    assert block.timestamp is not None
    buffered_seconds = sum(next_block.duration for next_block in lookahead)
    while buffered_seconds < LOOKAHEAD_SECONDS and (next_block := next(blocks, None)):
        lookahead.append(next_block)
        buffered_seconds += next_block.duration
    drifts, expected_timestamp = [drift], block.timestamp + block.duration
    for next_block in lookahead:
        if next_block.timestamp is not None:
            drifts.append(drift + next_block.timestamp - expected_timestamp)
        expected_timestamp += next_block.duration
    return max(0.0, min(drifts)) if drift > 0 else min(0.0, max(drifts))
