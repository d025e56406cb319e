"""The hyperparameters of a model, and the two presets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from audiocaption_tf.features.front_end import FrontEnd
from audiocaption_tf.features.logmel import LogMel
from audiocaption_tf.features.mfcc import MfccF0
from audiocaption_tf.models.latent import LatentLayout


@dataclass(frozen=True)
class ModelConfig:
    """Everything needed to rebuild the networks. All fields are JSON values, and `run.json` stores them by name."""

    preset: Literal["edge", "paper"]  # selects the front end and the encoder
    encoder_units: int  # the width of the encoder's last layers and of the embedding
    decoder_layers: int
    decoder_units: int
    word_units: int  # the width of a word embedding
    context_units: int  # the width of the latent as an input of every step; with 0, it only sets the initial state
    budget: bool  # whether the decoder's input includes c minus the information generated so far
    condition_dropout_rate: float  # the fraction of captions trained without c: 1 in the paper's SCG, 0 in its CSCG
    max_specificity: float = 120.0  # the corpus maximum in nats, at which the scaled c is 2.0
    budget_periods: Sequence[float] = ()  # in nats, of the sinusoidal encoding of the remaining budget
    max_words: int = 48
    edge_version: int = 2  # 1 is the edge encoder of run formats 1 and 2
    channels: Sequence[int] = (32, 64, 128, 192)  # of the edge encoder's four strided convolutions
    conv_ranks: Sequence[int] = ()  # of each of its eight convolutions; 0, which the first must be, is not factorized
    step_units: int = 320  # the width of the edge encoder's step vectors; a multiple of 8
    source_units: int = 256  # the width of the source head's hidden layers
    sources: Sequence[str] = ()  # the classes of the source head, which only the bundled encoder has
    kinds: Sequence[Sequence[int]] = ()  # pairs of a source's index and that of a more general source
    attributes: Sequence[Sequence[str]] = ()  # groups of mutually exclusive attributes; the first is silence
    labels: Sequence[str] = ()  # the classes that fine-tuning added
    has_fallback: bool = False  # whether the bundled decoder is kept, for the sounds that fine-tuning did not learn
    label_words: Sequence[Sequence[str]] = ()  # for each label, words that the captions of other labels may not use
    no_repeat_ngram_size: int = 0  # above 0, greedy decoding blocks what `iter_repetitions` finds
    repeatable_words: Sequence[str] = ()  # are exempt from that
    speech_source_count: int = 0  # edge version 1: how many of the first sources are speech
    tag_count: int = 0  # edge version 1: how many of its teacher's classes it scores
    tag_cluster_count: int = 0  # edge version 1: the width of the hidden layer of the tag prior

    @property
    def source_names(self) -> list[str]:
        """The names of the encoder's output `sources`: the bundled ones, then the labels that are not among them."""
        return list(dict.fromkeys([*self.sources, *self.labels]))

    @property
    def latent_layout(self) -> LatentLayout:
        return LatentLayout.from_sizes(self.encoder_units, sum(map(len, self.attributes)))

    def build_front_end(self) -> FrontEnd:
        return MfccF0() if self.preset == "paper" else LogMel()


PRESETS = {
    "paper": ModelConfig(
        "paper",
        encoder_units=256,
        decoder_layers=3,
        decoder_units=512,
        word_units=128,
        context_units=0,
        budget=False,
        condition_dropout_rate=0.0,
    ),
    "edge": ModelConfig(
        "edge",
        encoder_units=512,
        decoder_layers=1,
        decoder_units=288,
        word_units=64,
        context_units=128,
        budget=True,
        condition_dropout_rate=0.25,
    ),
}
# With these, the edge preset is the one that an unfinished run of format 1 or 2 resumes with.
EDGE_V1_SIZES: dict[str, Any] = {"edge_version": 1, "encoder_units": 384}
