"""Reversible caption tokenization: `detokenize(tokenize(text))` keeps the text's letter case, symbols and script."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from audiocaption_tf.errors import UsageError

LANGUAGES = ("en", "ja")
COMMA = {"en": ",", "ja": "、"}
FULL_STOP = {"en": ".", "ja": "。"}
JAPANESE_SPACE = "▁"  # the token for a space in Japanese text, whose other tokens are joined without one
JAPANESE_CHARACTER = re.compile(r"[\u3001-\u30ff\u4e00-\u9fff]")

_TERMINATORS = ".!?…。！？．।॥؟۔։።။។"
_PUNCTUATION = _TERMINATORS + ",;:、，،؛"  # written without a preceding space
_SENTENCE_END = re.compile(f"[{_TERMINATORS}][\"')\\]”’»」』）]*$")
_WHITESPACE = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u200b\ufeff]+")
_APOSTROPHE = re.compile(r"(?<=\w)’(?=\w)")
_UNSPACED_COMMA = re.compile(r",(?=[^\W\d])")
_RESERVED_TOKEN = re.compile(r"<(?:pad|bos|eos|unk)>", re.IGNORECASE)
_WIDTH_VARIANTS = re.compile(r"[０-９Ａ-Ｚａ-ｚ\uff61-\uff9f]+")
_JAPANESE_SEGMENT = re.compile(r"(?P<words>[^\W_]+(?:(?:['-]|(?<=\d)[.,](?=\d))[^\W_]+)*)|.")


def tokenize(text: str, language: str = "en") -> list[str]:
    """Split `text` into word and punctuation tokens in NFC. Text without a letter or digit has no tokens.

    The sentence-initial capital and the final full stop are removed, because `detokenize` restores them.

    >>> tokenize("A beep, then Dr. Tanaka's A/C at 50%.")
    ['a', 'beep', ',', 'then', 'Dr', '.', "Tanaka's", 'A/C', 'at', '50%']
    """
    if language not in LANGUAGES:
        raise UsageError(f"unknown language {language!r}: choose from {', '.join(LANGUAGES)}")
    text = _APOSTROPHE.sub("'", unicodedata.normalize("NFC", _WHITESPACE.sub(" ", text)))
    if not is_word(text):
        return []
    text = text.lstrip(" ,、").rstrip(" ,、;:")
    tokens = list(_split_japanese(text) if language == "ja" else _split_spaced(text))
    if tokens[-1] == FULL_STOP[language] and not is_sentence_end(tokens[-2]):
        tokens.pop()
    if language != "ja" and _capitalize_word(tokens[0].lower()) == tokens[0]:
        tokens[0] = tokens[0].lower()
    return tokens


def detokenize(tokens: Sequence[str], language: str = "en") -> str:
    """Join `tokens` into a sentence with an initial capital and final punctuation."""
    if not tokens:
        return ""
    text = "".join(spell_token(token, language, is_first=index == 0) for index, token in enumerate(tokens))
    return text if is_sentence_end(tokens[-1]) else text + FULL_STOP[language]


def spell_token(token: str, language: str, *, is_first: bool) -> str:
    """Return the text that `token` adds to a sentence, including any space before it."""
    if language == "ja":
        return " " if token == JAPANESE_SPACE else token
    if is_first:
        return _capitalize_word(token)
    return f" {token}" if token.strip(_PUNCTUATION) else token


def is_word(text: str) -> bool:
    """Return whether `text` contains a letter or a digit of any script."""
    return any(character.isalnum() for character in text)


def is_sentence_end(token: str) -> bool:
    """Return whether `token` ends in sentence-final punctuation, so that no full stop may follow it."""
    return bool(_SENTENCE_END.search(token))


def _capitalize_word(word: str) -> str:
    """Capitalize a lower-case word. Mixed case, as in "iPhone", is kept."""
    return word[0].title() + word[1:] if word == word.lower() else word


def _split_spaced(text: str) -> Iterator[str]:
    """Split at spaces, and separate each word from its trailing punctuation."""
    for chunk in _UNSPACED_COMMA.sub(", ", text).split():
        if word := chunk.rstrip(_PUNCTUATION):
            yield word.strip("<>") if _RESERVED_TOKEN.fullmatch(word) else word
        if punctuation := chunk[len(word) :]:
            yield punctuation


def _split_japanese(text: str) -> Iterator[str]:
    """Split into janome's morphemes and single symbols. A space between two Japanese characters is dropped."""
    text = _WIDTH_VARIANTS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    for match in _JAPANESE_SEGMENT.finditer(text):
        if match["words"]:
            yield from _load_janome().tokenize(match[0])
        elif match[0] != " ":
            yield match[0]
        elif not (JAPANESE_CHARACTER.match(text, match.start() - 1) and JAPANESE_CHARACTER.match(text, match.end())):
            yield JAPANESE_SPACE


@cache
def _load_janome() -> Any:
    from janome.tokenizer import Tokenizer

    return Tokenizer(wakati=True)
