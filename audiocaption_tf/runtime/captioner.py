"""The Python interface."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from audiocaption_tf.runtime.audio import Audio, iter_audio_chunks
from audiocaption_tf.runtime.caption import Caption
from audiocaption_tf.runtime.detector import Detector
from audiocaption_tf.runtime.embedding import embed_state, embed_texts
from audiocaption_tf.runtime.model import BlockBuffer, Model, Specificity, get_bundled_path
from audiocaption_tf.runtime.stream import SegmentCaptioner, Stream


@dataclass(frozen=True, eq=False)
class Sound:
    """Encoded audio, which can be described at any specificity without being encoded again."""

    model: Model = field(repr=False)
    state: np.ndarray = field(repr=False)
    duration: float

    @classmethod
    def from_chunks(cls, model: Model, chunks: Iterable[np.ndarray]) -> Sound:
        """Encode chunks of mono samples at the model's rate as one clip."""
        buffer, state = BlockBuffer(model.encode_size), model.initial_state
        for chunk in chunks:
            for samples in buffer.feed(chunk):
                state = model.encode(samples, state)
        for block in buffer.close(model.block_size):
            state = model.listen(block, state)["state"]
        return cls(model, state, buffer.sample_count / model.sample_rate)

    def describe(self, specificity: Specificity = "auto") -> Caption:
        """Return one sentence about the whole sound."""
        return self.model.describe(self.state, self.model.parse_specificity(specificity), 0.0, self.duration)


class Captioner:
    """Describes sounds with one `.tflite` model. Safe to share between threads.

    `audio` is a file's path, or an array of samples followed by its sample rate. `specificity` is `"auto"`,
    `"brief"`, `"normal"`, `"detailed"` or a number of nats. `track` is the number of a file's audio track, from 1;
    None selects the default one. Any part of a file that is skipped gives an `AudioWarning`.

        captioner = Captioner()
        print(captioner.caption("door.wav").text)

    Args:
        model: An exported file. `None` means the bundled model.
        language: Which bundled model to use, `"en"` or `"ja"`. An exported file has its own language.
        threads: How many threads one call may use.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None, language: str = "en", threads: int = 1) -> None:
        self.model = Model(get_bundled_path(language) if model is None else model, threads)

    def caption(
        self,
        audio: Audio,
        sample_rate: float | None = None,
        specificity: Specificity = "auto",
        *,
        track: int | None = None,
    ) -> Caption:
        """Return one sentence about all of the audio. For a long recording, use `timeline`."""
        self.model.parse_specificity(specificity)  # validate before encoding
        return self.hear(audio, sample_rate, track=track).describe(specificity)

    def hear(self, audio: Audio, sample_rate: float | None = None, *, track: int | None = None) -> Sound:
        """Encode the audio once, to describe it many times."""
        return Sound.from_chunks(self.model, iter_audio_chunks(audio, sample_rate, self.model.sample_rate, track))

    def embed_audio(self, audio: Audio, sample_rate: float | None = None, *, track: int | None = None) -> np.ndarray:
        """Return a unit vector `(512,)` for all of the audio."""
        return embed_state(self.model, self.hear(audio, sample_rate, track=track).state)

    def embed_text(self, texts: Sequence[str]) -> np.ndarray:
        """Return a unit vector `(len(texts), 512)` for each text, in the space of `embed_audio`."""
        return embed_texts(self.model, texts)

    def timeline(
        self,
        audio: Audio,
        sample_rate: float | None = None,
        specificity: Specificity = "auto",
        *,
        track: int | None = None,
    ) -> list[Caption]:
        """Return a timed caption for each sound in the audio, exactly as a stream of it would."""
        captioner = SegmentCaptioner(self.model, self.model.parse_specificity(specificity))
        return list(captioner.iter_captions(iter_audio_chunks(audio, sample_rate, self.model.sample_rate, track)))

    def stream(self, sample_rate: float, specificity: Specificity = "auto") -> Stream:
        """Start an independent stream of live audio."""
        return Stream(self.model, sample_rate, self.model.parse_specificity(specificity))

    def create_detector(
        self,
        sample_rate: float,
        sources: Iterable[str] | Mapping[str, float | None] | None = None,
        *,
        cooldown: float = 0.0,
    ) -> Detector:
        """Start an independent detector of sound events in live audio.

        Args:
            sample_rate: The rate in Hz of the chunks that `Detector.feed` gets.
            sources: The names to report, or a threshold from 0 to 1 for each. None selects every source.
            cooldown: The minimum number of seconds between two starts of one source.
        """
        return Detector(self.model, sample_rate, sources, cooldown)
