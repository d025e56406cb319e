"""Segments a stream into sounds, from the raw samples and inside the graph.

Each block yields the power of five bands in 16 frames. There are two kinds of segment, which never overlap:

- Foreground. A band's noise floor is its quietest recent block. A segment starts at a frame far above the floor, lasts
  while frames are a little above it, and ends after a pause.
- Background. The floor adapts to any sustained sound, so between foreground segments the frames are also compared with
  absolute thresholds. The threshold is lower for a modulated sound, such as water, than for stationary noise.

Booleans are the floats 0 and 1, as in `models/tensor_ops.py`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.fft
import tensorflow as tf

from audiocaption_tf.models.tensor_ops import is_positive, select

SLICES_PER_BLOCK = 128  # about 4 ms each
FRAMES_PER_BLOCK = 16
SLICES_PER_FRAME = SLICES_PER_BLOCK // FRAMES_PER_BLOCK
BAND_EDGES_HZ = (60, 440, 940, 1940, 3940, 8000)
# Added to `steady_db` and `modulated_db`. Hum and rumble are less audible than their power suggests.
BAND_OFFSETS_DB = np.array([10, -2, -2, -2, 0], np.float32)
# A frame is modulated if it exceeds its block's mean by this many standard deviations of Gaussian noise.
MODULATION_DEVIATIONS = 5.0
# A sound that started in the foreground remains background sound down to this far below `steady_db`.
HYSTERESIS_DB = 6.0


@dataclass(frozen=True)
class Thresholds:
    """The detector's settings. Levels are those of one band, in dBFS."""

    onset_db: float = 11.0  # above the floor, to start a foreground segment
    sustain_db: float = 8.0  # above the floor, to extend it
    pause_seconds: float = 0.85  # this plus one block is the maximum latency of a foreground caption
    longest_seconds: float = 10.0  # the maximum segment duration; the floor's window is two blocks shorter
    lowest_floor_db: float = -90.0
    silence_floor_db: float = -70.0  # the floor assigned to digital silence
    first_floor_db: float = -55.0  # the initial maximum floor: a louder stream starts inside a segment
    highest_floor_db: float = -42.0  # a steady sound well above this stays in the foreground
    contrast_db: float = 15.0  # the initial maximum floor rises to this far below the loudest block
    steady_db: float = -50.0  # stationary noise above this is background sound
    modulated_db: float = -65.0  # a modulated sound above this is background sound
    background_seconds: float = 3.0  # the minimum duration of a background segment, and of the pause that ends one


class EndpointState(NamedTuple):
    """The detector's state, initially zeros. Shapes are (1, 1); an age is in seconds before the end of the block."""

    inverse_power: tf.Tensor  # (blocks, bands), oldest first
    reference_floor: tf.Tensor  # (1, bands): the noise floor when the current run of segments started
    max_floor: tf.Tensor
    in_foreground: tf.Tensor
    foreground_start_age: tf.Tensor
    foreground_end_age: tf.Tensor
    in_background: tf.Tensor
    background_start_age: tf.Tensor
    background_end_age: tf.Tensor
    is_continuation: tf.Tensor  # the background segment continues one that was reported with event 3
    encoder_has_background: tf.Tensor  # the encoder state holds background blocks, which an onset must discard


class EndpointDecision(NamedTuple):
    """The result for one block. Shapes are (1, 1) unless stated."""

    state: EndpointState  # for a whole clip, whose encoder state is never reset
    stream_state: EndpointState
    event: tf.Tensor  # 0: no segment; 1: a segment is open; 2: it has ended; 3: it has ended and the sound continues
    span: tf.Tensor  # (1, 2): the ages of the segment's start and end
    reset_before: tf.Tensor  # zero the encoder state before this block
    reset_after: tf.Tensor  # zero the stream's encoder state after this block
    excludes_block: tf.Tensor  # the segment is described from the encoder state before this block


class _SegmentUpdate(NamedTuple):
    """One layer's segment in the current block."""

    is_active: tf.Tensor
    has_ended: tf.Tensor
    is_full: tf.Tensor  # it has reached `longest_seconds` without ending
    start_age: tf.Tensor
    end_age: tf.Tensor


def _convert_db_to_power(db: float) -> float:
    return float(10 ** (db / 10))


class EndpointDetector:
    """The detector, for blocks of about half a second."""

    def __init__(self, sample_rate: int, block_size: int, thresholds: Thresholds | None = None) -> None:
        self.thresholds = thresholds or Thresholds()
        self.block_seconds = block_size / sample_rate
        slice_samples = block_size // SLICES_PER_BLOCK
        # The first DCT coefficient is the slice's mean. It is in no band, so a DC offset has no effect.
        frequencies_hz = np.arange(0, BAND_EDGES_HZ[-1], sample_rate / 2 / slice_samples)
        self.dct_basis = scipy.fft.dct(np.eye(slice_samples), norm="ortho")[:, : len(frequencies_hz)].astype(np.float32)
        is_in_band = np.digitize(frequencies_hz, BAND_EDGES_HZ)[:, None] == np.arange(1, len(BAND_EDGES_HZ))
        self.band_weights = is_in_band.astype(np.float32) / slice_samples
        # The frame power of Gaussian noise is chi-squared, with one degree of freedom for each coefficient.
        relative_deviation = np.sqrt(2 / (SLICES_PER_FRAME * is_in_band.sum(axis=0)))
        self.modulation_ratios = (1 + MODULATION_DEVIATIONS * relative_deviation).astype(np.float32)
        self.history_blocks = int(self.thresholds.longest_seconds / self.block_seconds) - 2
        self.state_shapes = dict.fromkeys(EndpointState._fields, (1, 1))
        self.state_shapes["inverse_power"] = (self.history_blocks, is_in_band.shape[1])
        self.state_shapes["reference_floor"] = (1, is_in_band.shape[1])

    def __call__(self, audio: tf.Tensor, state: EndpointState) -> EndpointDecision:
        """Advance `state` by one block of `audio`."""
        frame_power, block_power, is_padded = self._measure_power(audio)
        inverse_power, max_floor, inverse_floor = self._update_floor(block_power, state)
        reference_floor = select(state.in_foreground + state.in_background, state.reference_floor, 1 / inverse_floor)
        audible_frames = self._find_audible_frames(frame_power, block_power, reference_floor)

        # A block has one event. In the last block, an onset joins the background rather than go unreported.
        had_background = state.encoder_has_background * self._is_reportable(
            state.background_start_age - state.background_end_age, state
        )
        contrast = tf.reduce_max(frame_power * inverse_floor, axis=1, keepdims=True)
        foreground = self._track_foreground(contrast * (1 - had_background * is_padded), state)
        background = self._track_background(audible_frames, foreground, state)

        foreground_closes = foreground.has_ended + foreground.is_full
        is_audible = tf.reduce_max(audible_frames, axis=0, keepdims=True)
        # A segment that ends only because the floor has adapted to it continues as background.
        has_adapted = is_positive(foreground.start_age - (self.history_blocks - 1) * self.block_seconds)
        foreground_continues = foreground.is_full + foreground.has_ended * has_adapted * is_audible
        foreground_event = foreground.is_active + foreground_closes + foreground_continues

        is_reportable = self._is_reportable(background.start_age - background.end_age, state)
        is_interrupted = foreground.is_active * had_background * (1 - foreground_closes)
        reports_background = is_interrupted + (1 - foreground.is_active) * background.is_active * is_reportable
        background_event = 1 + background.has_ended + 2 * background.is_full

        # A closed segment is followed by a background segment of zero length, which audible frames extend.
        restarts = tf.maximum(foreground_closes * is_audible, background.is_full)
        stays_open = background.is_active - background.has_ended - background.is_full
        restart_age = select(foreground.is_active, foreground.end_age, background.end_age)
        in_foreground = foreground.is_active - foreground_closes
        stream_state = EndpointState(
            inverse_power=inverse_power,
            reference_floor=reference_floor,
            max_floor=max_floor,
            in_foreground=in_foreground,
            foreground_start_age=foreground.start_age,
            foreground_end_age=foreground.end_age,
            in_background=stays_open + restarts,
            background_start_age=select(restarts, restart_age, background.start_age),
            background_end_age=select(restarts, restart_age, background.end_age),
            is_continuation=stays_open * state.is_continuation + foreground_continues + background.is_full,
            encoder_has_background=stays_open,
        )
        return EndpointDecision(
            state=stream_state._replace(encoder_has_background=tf.zeros((1, 1))),
            stream_state=stream_state,
            event=select(reports_background, background_event, foreground_event),
            span=select(reports_background, _concat_ages(background), _concat_ages(foreground)),
            reset_before=foreground.is_active * state.encoder_has_background,
            reset_after=1 - in_foreground - stays_open,
            excludes_block=is_interrupted,
        )

    def _measure_power(self, audio: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return the power `(frames, bands)` of each frame and `(1, bands)` of the block, and whether it is padded."""
        coefficients = tf.matmul(tf.reshape(audio, (SLICES_PER_BLOCK, -1)), self.dct_basis)
        power = tf.matmul(tf.square(coefficients), self.band_weights)
        # Padding and dropouts must not lower the floor, and the step down to them must not count as a click.
        is_valid = is_positive(tf.reduce_sum(power, axis=1, keepdims=True))
        neighbors = tf.concat([is_valid[:1], is_valid, is_valid[-1:]], axis=0)
        is_valid *= 1 - neighbors[:-2] * (1 - neighbors[2:])
        frame_power = tf.reduce_mean(tf.reshape(power * is_valid, (FRAMES_PER_BLOCK, SLICES_PER_FRAME, -1)), axis=1)
        valid_fraction = tf.reduce_mean(is_valid, axis=0, keepdims=True)
        silence_power = _convert_db_to_power(self.thresholds.silence_floor_db)
        mean_power = tf.reduce_mean(frame_power, axis=0, keepdims=True) + 1e-4 * silence_power
        block_power = mean_power / (valid_fraction + 1e-4) + _convert_db_to_power(self.thresholds.lowest_floor_db)
        return frame_power, block_power, 1 - is_valid[-1:]

    def _update_floor(self, block_power: tf.Tensor, state: EndpointState) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return the new `inverse_power` and `max_floor`, and the inverse `(1, bands)` of the noise floor."""
        thresholds = self.thresholds
        inverse_power = tf.concat([state.inverse_power[1:], 1 / block_power], axis=0)
        is_history_full = is_positive(state.inverse_power[1:2, :1])
        peak_power = tf.reduce_max(block_power, axis=1, keepdims=True)
        max_floor = tf.clip_by_value(
            tf.maximum(state.max_floor, peak_power * _convert_db_to_power(-thresholds.contrast_db) + is_history_full),
            _convert_db_to_power(thresholds.first_floor_db),
            _convert_db_to_power(thresholds.highest_floor_db),
        )
        return inverse_power, max_floor, tf.maximum(tf.reduce_max(inverse_power, axis=0, keepdims=True), 1 / max_floor)

    def _find_audible_frames(self, frame_power: tf.Tensor, block_power: tf.Tensor, floor: tf.Tensor) -> tf.Tensor:
        """Return whether each frame `(frames, 1)` is loud, modulated or above the reference `floor` in any band."""
        thresholds, offsets = self.thresholds, 10 ** (BAND_OFFSETS_DB / 10)
        steady = offsets * _convert_db_to_power(thresholds.steady_db)
        modulated = tf.maximum(
            block_power * self.modulation_ratios, offsets * _convert_db_to_power(thresholds.modulated_db)
        )
        sustained = tf.maximum(
            floor * _convert_db_to_power(thresholds.onset_db), steady * _convert_db_to_power(-HYSTERESIS_DB)
        )
        threshold = tf.minimum(tf.minimum(modulated, sustained), steady)
        return is_positive(tf.reduce_max(frame_power - threshold, axis=1, keepdims=True))

    def _track_foreground(self, contrast: tf.Tensor, state: EndpointState) -> _SegmentUpdate:
        """Update the foreground segment from each frame's power ratio `(frames, 1)` to the floor."""
        thresholds = self.thresholds
        has_onset = is_positive(
            tf.reduce_max(contrast, axis=0, keepdims=True) - _convert_db_to_power(thresholds.onset_db)
        )
        is_active = tf.maximum(state.in_foreground, has_onset)
        first_age, last_age = self._compute_ages(is_positive(contrast - _convert_db_to_power(thresholds.sustain_db)))
        start_age = tf.maximum((state.foreground_start_age + self.block_seconds) * state.in_foreground, first_age)
        end_age = tf.minimum(state.foreground_end_age + self.block_seconds, last_age) * is_active
        has_ended = is_positive(end_age - thresholds.pause_seconds)
        is_full = is_positive(start_age - thresholds.longest_seconds) * (1 - has_ended)
        return _SegmentUpdate(is_active, has_ended, is_full, start_age * is_active, end_age)

    def _track_background(
        self, audible_frames: tf.Tensor, foreground: _SegmentUpdate, state: EndpointState
    ) -> _SegmentUpdate:
        """Update the background segment, which a foreground onset ends."""
        thresholds = self.thresholds
        first_age, last_age = self._compute_ages(audible_frames)
        is_active = tf.maximum(state.in_background, is_positive(first_age) * (1 - foreground.is_active))
        start_age = tf.maximum((state.background_start_age + self.block_seconds) * state.in_background, first_age)
        previous_end_age = state.background_end_age + self.block_seconds
        had_paused = is_positive(state.background_end_age - self.block_seconds)
        interrupted_age = select(had_paused, previous_end_age, foreground.start_age)
        end_age = select(foreground.is_active, interrupted_age, tf.minimum(previous_end_age, last_age)) * is_active
        has_ended = tf.maximum(is_positive(end_age - thresholds.background_seconds), foreground.is_active * is_active)
        # A pause delays the limit, so that a segment is never split between its last frame and its end event.
        is_full = is_positive(start_age - thresholds.longest_seconds) * is_positive(first_age) * is_active
        return _SegmentUpdate(is_active, has_ended, is_full * (1 - has_ended), start_age * is_active, end_age)

    def _is_reportable(self, duration: tf.Tensor, state: EndpointState) -> tf.Tensor:
        """Return whether a background segment of `duration` seconds gets a caption."""
        half_frame = self.block_seconds / FRAMES_PER_BLOCK / 2
        return is_positive(duration - select(state.is_continuation, half_frame, self.thresholds.background_seconds))

    def _compute_ages(self, frame_mask: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the ages of the start of the first set frame and the end of the last; 0 and 1000 if none is set."""
        ages = np.linspace(self.block_seconds, 0, FRAMES_PER_BLOCK + 1, dtype=np.float32)[:, None]
        first_age = tf.reduce_max(frame_mask * ages[:-1], axis=0, keepdims=True)
        return first_age, -tf.reduce_max((frame_mask - 1) * 1e3 - ages[1:], axis=0, keepdims=True)


def _concat_ages(segment: _SegmentUpdate) -> tf.Tensor:
    return tf.concat([segment.start_age, segment.end_age], axis=1)
