"""The text encoder's pieces, and its training texts: English with omissions and typos, and Japanese.

Japanese comes from AudioCaps' translated captions, the phrase table, and word-for-word translation with the
model-written `caption_generation/glossary.csv`. The encoder ignores word order, so such a translation is sufficient.
"""

import random
import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import cast

from janome.tokenizer import Token, Tokenizer

from audiocaption_tf.models.text_encoder import MAX_PIECE_BYTES
from audiocaption_tf.runtime.embedding import normalize_text
from recipe.caption_generation.content import PHRASES
from recipe.dataset import read_rows
from recipe.text_queries import list_words

WORD_COUNT, PREFIX_COUNT, FRAGMENT_COUNT, JAPANESE_COUNT = 4700, 1200, 2900, 3400
STOP_WORDS = frozenset(
    list_words(
        "a an the and is are was be been being in by with of as then while on to it its at some there that this which "
        "from for or followed sound sounds heard occurs something"
    )
)
SUFFIXES = ["", "", "", "の", "が", "を", "と", "で"]
SUFFIXES += ["の音", "音", "する音", "の声", "の鳴き声", "している", "。", "、"]
TO_KATAKANA = {code: code + 0x60 for code in range(ord("ぁ"), ord("ゖ") + 1)}
TO_HIRAGANA = {katakana: hiragana for hiragana, katakana in TO_KATAKANA.items()}
TYPO_RATE, KANA_RATE = 0.06, 0.2
GLOSSARY_PATH = Path(__file__).parent / "caption_generation/glossary.csv"


@cache
def _load_glossary() -> dict[str, list[list[str]]]:
    """Map each inflection of an English word to its translations, each as written, in hiragana and in katakana."""
    glossary: dict[str, list[list[str]]] = {}
    tokenizer, base_forms = Tokenizer(), {}
    for row in read_rows(GLOSSARY_PATH):
        translations = []
        for text in row["japanese"].split("|"):
            tokens = cast("Iterable[Token]", tokenizer.tokenize(text))  # it yields `str` only with `wakati`
            reading = "".join(token.surface if token.reading == "*" else token.reading for token in tokens)
            translations.append([text, reading.translate(TO_HIRAGANA), reading.translate(TO_KATAKANA)])
        for word in row["english"].split("|"):
            base_forms[word] = translations
            for stem in (word, word.removesuffix("e"), word + word[-1]):
                glossary |= {stem + suffix: translations for suffix in ("s", "es", "ed", "ing", "ly", "er")}
    return glossary | base_forms


def read_japanese_pairs(data_directory: Path) -> list[tuple[str, str]]:
    """Return pairs of an English caption or source name and its Japanese translation."""
    english, japanese = (read_rows(data_directory / f"text/audiocaps_val{suffix}.csv") for suffix in ("", "_ja"))
    captions = {row["audiocap_id"]: row["caption"].strip() for row in english}
    pairs = [(captions[row["audiocap_id"]], row["caption"]) for row in japanese]
    for row in PHRASES.values():
        pairs += [(row["name"], text) for text in [*row["japanese"].split("|"), row["cue_ja"]] if text]
    return [(source, normalize_text(translation)) for source, translation in pairs]


def _list_ngrams(text: str, lengths: Iterable[int]) -> list[str]:
    return [text[start : start + length] for length in lengths for start in range(len(text) - length + 1)]


def select_pieces(english: Iterable[str], japanese: Iterable[str]) -> list[str]:
    """Return frequent words, their prefixes and fragments, and Japanese character n-grams. A space is a boundary."""
    words = Counter(f" {word} " for text in english for word in list_words(text))
    fragments = Counter(ngram for word in words for ngram in _list_ngrams(word, (2, 3, 4)) if ngram != word)
    prefixes: Counter[str] = Counter()
    for word, count in words.items():
        prefixes.update({word[:length]: count for length in (5, 6) if length < len(word)})
    ngrams = Counter(
        ngram
        for text in japanese
        for run in re.findall(r"[^\W\x00-\x7f]+", text)
        for ngram in _list_ngrams(run, (1, 2, 3))
    )
    for translations in {str(value): value for value in _load_glossary().values()}.values():
        for spelling, *readings in translations:  # the glossary's words take priority
            for ngram in [*spelling, spelling[:2], *(text[: MAX_PIECE_BYTES // 3] for text in (spelling, *readings))]:
                ngrams[ngram] += 20
    counts = ((words, WORD_COUNT), (prefixes, PREFIX_COUNT), (fragments, FRAGMENT_COUNT), (ngrams, JAPANESE_COUNT))
    pieces = (piece for counter, count in counts for piece, _ in counter.most_common(count))
    return sorted({piece[:MAX_PIECE_BYTES] for piece in pieces})


def draw_unknown_text(rng: random.Random, words: Sequence[str]) -> str:
    """Return a text with no known word: random characters, or fragments of `words`, and sometimes stop words."""

    def draw_word() -> str:
        alphabet = rng.choice([string.ascii_lowercase] * 4 + [string.digits, "".join(map(chr, TO_KATAKANA))])
        if rng.random() < 0.4:
            return "".join(rng.choices(alphabet, k=rng.randint(4, 9)))
        return "".join(rng.choice(_list_ngrams(word, (2, 3))) for word in rng.choices(words, k=rng.randint(3, 4)))

    stop_words = rng.choices([*sorted(STOP_WORDS), "音", "の音"], k=rng.choice([0, 0, 0, 1, 3]))
    return " ".join(stop_words + [draw_word() for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 3]))])


def _add_typo(rng: random.Random, word: str) -> str:
    """Delete, insert, replace or transpose a letter, or toggle the plural."""
    index, letter = rng.randrange(1, len(word) - 1), rng.choice(string.ascii_lowercase)
    head, tail = word[:index], word[index + 1 :]
    return rng.choice(
        [
            head + tail,
            head + word[index] * 2 + tail,
            head + letter + tail,
            head + tail[0] + word[index] + tail[1:],
            word[:-1] if word.endswith("s") else f"{word}s",
        ]
    )


def augment_english(rng: random.Random, words: list[str], typo_rate: float = TYPO_RATE) -> str:
    """Join `words`, sometimes without stop words. `typo_rate` is the probability of a typo in each long word."""
    if rng.random() < 0.25:
        words = [word for word in words if word not in STOP_WORDS] or words
    return " ".join(_add_typo(rng, word) if len(word) > 3 and rng.random() < typo_rate else word for word in words)


def translate_words(rng: random.Random, words: list[str]) -> str | None:
    """Return a word-for-word Japanese translation, or None if the glossary lacks over a third of the words."""
    glossary, content_words = _load_glossary(), [word for word in words if word not in STOP_WORDS]
    spellings = [rng.choice(glossary[word]) for word in content_words if word in glossary]
    if not spellings or 3 * len(spellings) < 2 * len(content_words):
        return None
    return " ".join(
        spelling[rng.randint(1, 2) if rng.random() < KANA_RATE else 0] + rng.choice(SUFFIXES) for spelling in spellings
    )
