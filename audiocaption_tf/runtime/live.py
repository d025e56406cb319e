"""The `feed` and `close` interface that `Stream` and `Detector` share."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from audiocaption_tf.errors import UsageError
from audiocaption_tf.runtime.audio import convert_to_frames
from audiocaption_tf.runtime.downmix import DownmixResampler
from audiocaption_tf.runtime.model import Model


class LiveProcessor[Result]:
    """Converts live audio to the input of `model`, and passes it on. Call each instance from one thread at a time.

    Args:
        model: Determines the sample rate and the block size of the converted samples.
        source_rate: The sample rate of the chunks that `feed` receives, in Hz.
        process_samples: Takes float32 mono `(samples,)`, and returns the results that they complete.
        flush_results: Returns the remaining results at the end of the input.
    """

    def __init__(
        self,
        model: Model,
        source_rate: float,
        process_samples: Callable[[np.ndarray], list[Result]],
        flush_results: Callable[[], list[Result]],
    ) -> None:
        self._resampler = DownmixResampler(source_rate, model.sample_rate, model.block_size)
        self._process_samples, self._flush_results = process_samples, flush_results
        self._is_closed = False

    def feed(self, chunk: ArrayLike) -> list[Result]:
        """Process `(frames,)` or `(frames, channels)` samples, and return the results that they complete."""
        if self._is_closed:
            raise UsageError(f"the {type(self).__name__.lower()} is closed")
        samples = self._resampler.feed(convert_to_frames(chunk))
        return self._process_samples(samples) if samples.size else []

    def close(self) -> list[Result]:
        """End the input, and return the remaining results."""
        if self._is_closed:
            return []
        self._is_closed = True
        return self._process_samples(self._resampler.close()) + self._flush_results()
