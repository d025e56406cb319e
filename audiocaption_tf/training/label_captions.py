"""The decoder's training examples for labels. Their number depends on the label count, not on the clip count.

A label is inserted into the first slot of many latents, so that the decoder learns its words from that slot alone.
For a label without captions, the target is the bundled caption of `PROXY_SOURCE` in that slot, with the label's
words in place of the proxy's. It therefore has the bundled model's details at every specificity.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from audiocaption_tf.data.labels import build_label_caption, build_label_phrase
from audiocaption_tf.data.repetition import NGRAM_SIZES, iter_repetitions
from audiocaption_tf.data.vocabulary import EOS
from audiocaption_tf.models.label_head import get_label_head
from audiocaption_tf.models.latent import SLOT_SCORE_COLUMNS
from audiocaption_tf.training.batch_decoder import BatchDecoder
from audiocaption_tf.training.batches import CaptionExample
from audiocaption_tf.training.replay import draw_specificities
from audiocaption_tf.training.run import Run

PROXY_SOURCE = "buzzer"
# The bundled decoder's phrases for the proxy, as tokens joined by spaces.
PROXY_PATTERNS = {
    "en": r"(the sound of )?a buzzer (can be heard |is heard |is )?(sounds|sounding|goes off|going off)\b",
    "ja": r"ブザー (の 鳴る )?音(?!\S)",
}
MIN_EXAMPLES, EXAMPLES_PER_LABEL = 2400, 120
SHORT_FRACTION = 0.35  # of the examples: the label's own caption, at `auto` or at a c of at most its specificity
OWN_LATENT_FRACTION = 0.25  # of the examples; the others use replay latents of unrelated sounds
SINGLE_SOURCE_FRACTION = 0.8  # of those replay latents, whose own sources are suppressed
MIN_AUTO_FRACTION = 0.6  # of the short examples
MIN_LABEL_SCORE = 0.35


def insert_labels(
    run: Run, latents: np.ndarray, label_indices: np.ndarray | int, rng: np.random.Generator
) -> np.ndarray:
    """Return `latents` `(n, z)` with the labels `label_indices` `(n,)` in their first slots, at random scores."""
    scores = np.zeros((len(latents), len(run.config.labels)), np.float32)
    scores[np.arange(len(latents)), label_indices] = 1 - (1 - MIN_LABEL_SCORE) * rng.random(len(latents)) ** 2
    return np.asarray(get_label_head(run.encoder).insert_label(latents, scores))


def replace_proxy(caption: Sequence[str], label: str, language: str) -> list[str] | None:
    """Return `caption` with `label` in place of the proxy; None unless it names that once and repeats nothing."""
    text = " ".join(caption)
    if not (match := re.search(PROXY_PATTERNS[language], text)):
        return None
    prefix, suffix = text[: match.start()].split(), text[match.end() :].split()
    if {"buzzer", "ブザー"} & {*prefix, *suffix} or any(iter_repetitions(caption, NGRAM_SIZES[language])):
        return None
    # In Japanese the proxy is a noun phrase, and in English a clause.
    return [*prefix, *(build_label_phrase if language == "ja" else build_label_caption)(label, language), *suffix]


@dataclass(frozen=True)
class LabelExampleBuilder:
    """Generates the examples for `run.config.labels`.

    Attributes:
        label_latents: For each label, the latents `(n, z)` of its recordings.
        label_captions: For each label, the user's captions, if any.
        replay_latents: `(n, z)`, of unrelated sounds.
    """

    run: Run
    label_latents: Sequence[np.ndarray]
    label_captions: Sequence[Sequence[list[str]]]
    replay_latents: np.ndarray

    def build_examples(self, base: Run, base_decoder: BatchDecoder, rng: np.random.Generator) -> list[CaptionExample]:
        """`base` is the bundled model, and `base_decoder` runs its decoder."""
        config = self.run.config
        label_indices = np.arange(max(MIN_EXAMPLES, EXAMPLES_PER_LABEL * len(config.labels))) % len(config.labels)
        unlabeled_latents = np.stack([self._draw_latent(index, rng) for index in label_indices.tolist()])
        latents = insert_labels(self.run, unlabeled_latents, label_indices, rng)
        is_captioned = np.array([bool(captions) for captions in self.label_captions])[label_indices]
        is_short = is_captioned | (rng.random(len(latents)) < SHORT_FRACTION) | (config.condition_dropout_rate == 1)
        examples = [self._build_short_example(latents[i], label_indices[i], rng) for i in np.flatnonzero(is_short)]
        if not is_short.all():
            examples += self._build_detailed_examples(
                base, base_decoder, latents[~is_short], label_indices[~is_short], rng
            )
        return examples

    def _draw_latent(self, label_index: int, rng: np.random.Generator) -> np.ndarray:
        is_own, layout = rng.random() < OWN_LATENT_FRACTION, self.run.config.latent_layout
        latents = self.label_latents[label_index] if is_own else self.replay_latents
        latent = np.array(latents[rng.integers(len(latents))])
        latent[layout.attributes.start] = 0.0  # the probability of silence
        if not is_own and rng.random() < SINGLE_SOURCE_FRACTION:
            latent[layout.slots][SLOT_SCORE_COLUMNS] *= 0.2 * rng.random()
        return latent

    def _build_short_example(self, latent: np.ndarray, label_index: int, rng: np.random.Generator) -> CaptionExample:
        run, label = self.run, self.run.config.labels[label_index]
        captions = self.label_captions[label_index] or [build_label_caption(label, run.language)]
        caption = captions[int(rng.integers(len(captions)))]
        is_auto = rng.random() < max(MIN_AUTO_FRACTION, run.config.condition_dropout_rate)
        specificity = run.vocabulary.compute_specificity(caption) * (rng.uniform(0.1, 1) if len(captions) == 1 else 1)
        return CaptionExample.from_latent(latent, run.vocabulary.encode(caption), 0.0 if is_auto else specificity)

    def _build_detailed_examples(
        self,
        base: Run,
        base_decoder: BatchDecoder,
        latents: np.ndarray,
        label_indices: np.ndarray,
        rng: np.random.Generator,
    ) -> list[CaptionExample]:
        config, vocabulary = self.run.config, self.run.vocabulary
        proxy_latents = latents.copy()
        proxy_latents[:, config.latent_layout.slots.start] = config.sources.index(PROXY_SOURCE)
        conditions = draw_specificities(base, base.levels["brief"], len(latents), rng)
        proxy_ids, examples = base_decoder(proxy_latents, conditions), []
        for latent, label_index, condition, ids in zip(latents, label_indices, conditions, proxy_ids, strict=True):
            proxy_caption = vocabulary.decode(ids)
            caption = replace_proxy(proxy_caption, config.labels[label_index], self.run.language)
            if caption and ids[-1] == EOS and len(caption) < config.max_words:
                added_nats = vocabulary.compute_specificity(caption) - vocabulary.compute_specificity(proxy_caption)
                tokens = vocabulary.encode(caption)
                examples.append(CaptionExample.from_latent(latent, tokens, max(1.0, condition + added_nats)))
        return examples
