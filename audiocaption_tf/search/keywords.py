"""Words in paths, tags and queries, for SQLite's full-text index, which stems them."""

import re
import unicodedata

HIRAGANA, KATAKANA, KANJI = "ぁ-ゖ", "ァ-ヺー", "々一-龥"
JAPANESE_CHARACTER = re.compile(f"[{HIRAGANA}{KATAKANA}{KANJI}]")
# Inside DoorSlam, SFXDoor and door01.
WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\d)(?=\D)|(?<=\D)(?=\d)")
TERM = re.compile(rf"[{HIRAGANA}][{HIRAGANA}ー]*|[{KATAKANA}]+|[{KANJI}]+|[^\W_{HIRAGANA}{KATAKANA}{KANJI}]+")
STOP_WORDS = frozenset(
    "a an and are as at be by for from in into is it its of on or some someone something sound sounds "  # noqa: SIM905
    "the then there this to while with 音".split()
)


def _split_words(text: str) -> str:
    return WORD_BOUNDARY.sub(" ", unicodedata.normalize("NFKC", text)).lower()


def _separate_characters(text: str) -> str:
    """Make each Japanese character a token, so that a phrase query matches any substring."""
    return JAPANESE_CHARACTER.sub(r" \g<0> ", text)


def build_document(text: str) -> str:
    """Return the text to index. `DoorBell` is indexed both as two words and as one."""
    joined_words = [word for word in re.findall("[A-Za-z]+", text) if WORD_BOUNDARY.search(word)]
    return " ".join([_separate_characters(_split_words(text)), *joined_words])


def list_query_phrases(query: str) -> list[str]:
    """Return a quoted FTS5 phrase for each distinct keyword. Hiragana counts only in a query with nothing else."""
    terms = [term for term in TERM.findall(_split_words(query)) if term not in STOP_WORDS]
    keywords = [term for term in terms if not re.match(f"[{HIRAGANA}]", term)] or terms
    return [f'"{_separate_characters(keyword)}"' for keyword in dict.fromkeys(keywords)]
