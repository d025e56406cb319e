"""Caption augmentation by deleting and replacing words (section 4.1 of the paper, where it was done by hand).

Every edit deletes a modifier or a clause, or substitutes a synonym, so a true caption stays true. Edits are
regular expressions over the space-joined tokens, and match only where the rest of the sentence stays grammatical.
"""

import re
from collections.abc import Container, Sequence
from itertools import permutations

import numpy as np

STOP_PROBABILITY = 0.5  # after each edit; so two edits on average

_ADJECTIVES = (
    "loud|quiet|soft|faint|distant|gentle|heavy|large|big|small|tiny|short|long|brief|sharp|dull|deep|slow|fast|quick|"
    "rapid|steady|constant|continuous|sudden|strong|powerful|muffled|young|metallic|electronic|high-pitched|low-pitched"
)
_ADVERBS = (
    "loudly|quietly|softly|faintly|gently|heavily|lightly|briefly|sharply|slowly|quickly|rapidly|steadily|constantly|"
    "continuously|repeatedly|suddenly|gradually|rhythmically|intermittently|nearby|"
    "in the (?:background|distance|foreground)|(?:several|multiple|many|a few) times"
)
_CONJUNCTIONS = "and|or|but|then|yet|[,.;:!?&]"
_PREPOSITIONS = "in|on|at|of|to|with|by|from|for|as|while|when|before|after|than|enough"
_DEGREES = "very|more|less|most|quite|rather|fairly|too|so|as|really|somewhat|extremely|slightly|little|bit|first"
_DEPENDENT_NOUNS = "one|ones|time|distance|pitch|pitched|voice|tone|volume|speed|pace"  # these need their adjective
_COPULAS = "is|are|was|were|be|being"


def _build_negative_lookbehind(words: str) -> str:
    return "".join(f"(?<! {word} )" for word in words.split("|"))


def _build_synonym_rules(*groups: str) -> list[tuple[str, str]]:
    return [(f"(?<= ){old} ", f"{new} ") for group in groups for old, new in permutations(group.split("|"), 2)]


_RULES = {
    "en": [
        # "a loud bell" -> "a bell"
        (
            f"(?:(?<=^ )|(?<= a )|(?<= an )|(?<= the )|(?<= some ))(?:{_ADJECTIVES}) "
            f"(?!(?:{_CONJUNCTIONS}|{_PREPOSITIONS}|{_DEPENDENT_NOUNS}) |$)",
            "",
        ),
        # "barks loudly" -> "barks", but not in "loudly and clearly" or "very loudly"
        (
            f"(?<=\\S ){_build_negative_lookbehind(f'{_CONJUNCTIONS}|{_DEGREES}|{_COPULAS}|{_PREPOSITIONS}|a|an|the')}"
            f"(?:{_ADVERBS}) "
            "(?=$|(?:while|as|followed by|(?:, )?(?:and )?(?:then )?(?:a|an|the|someone)) )",
            "",
        ),
        # "a dog barks while a man talks" -> "a dog barks"
        (
            f"^( (?!(?:{_PREPOSITIONS}|first) )(?:\\S+ ){{2,}}?)"
            f"{_build_negative_lookbehind(f'{_CONJUNCTIONS}|{_COPULAS}|a|an|the|such|same')}"
            r"(?<!ly )(?:, )?(?:followed by|while|and then|as (?:a|an|someone|people)) .*",
            r"\1",
        ),
        (r"(?<= a )(?:man|woman) (?=(?:is )?(?:speak|talk|laugh|cough|sneez|snor|whistl|sing|shout|yell))", "person "),
        *_build_synonym_rules(
            "talks|speaks",
            "is talking|is speaking",
            "are talking|are speaking",
            "softly|quietly",
            "quickly|rapidly",
            "continuously|constantly",
            "a big|a large",
            "someone|somebody",
            "several times|multiple times",
        ),
    ],
    "ja": [
        (
            "(?:(?<=^ )|(?<= が )|(?<= を )|(?<= 、 ))"
            "(?:大きな|小さな|かすか な|かすか に|静か に|激しく|"
            "ゆっくり と|遠く で|近く で|背景 で|何 度 も|絶え間 なく) "
            "(?!声 で |音 で |音 を |なる |なっ |なり |、 |は |も |$)",
            "",
        ),
        *_build_synonym_rules(
            "男性|男 の 人",
            "女性|女 の 人",
            "音 が する|音 が 聞こえる",
            "声 が する|声 が 聞こえる",
        ),
    ],
}
_COMPILED_RULES = {
    language: [(re.compile(pattern), replacement) for pattern, replacement in rules]
    for language, rules in _RULES.items()
}
# Under a negation, deleting a modifier changes the meaning: "no loud music" is not "no music".
_NEGATION = re.compile(r"(?i)\b(?:no|not|never|without|nor|only|\w+n't|ない|なかっ|ず|ませ|だけ)\b(?!-)")


def list_edits(caption: Sequence[str], language: str = "en") -> list[list[str]]:
    """Return every caption that is one deletion or replacement away."""
    text = f" {' '.join(caption)} "
    if _NEGATION.search(text):
        return []
    return [
        _join_with_article_agreement(text[: match.start()] + match.expand(replacement), text[match.end() :])
        for pattern, replacement in _COMPILED_RULES[language]
        for match in pattern.finditer(text)
    ]


def augment_caption(
    caption: Sequence[str], language: str, known_words: Container[str], rng: np.random.Generator
) -> list[str]:
    """Return `caption` after a few random edits that use only `known_words`, or unchanged if there is no such edit."""
    while edits := [edit for edit in list_edits(caption, language) if all(word in known_words for word in edit)]:
        caption = edits[rng.integers(len(edits))]
        if rng.random() < STOP_PROBABILITY:
            break
    return list(caption)


def _join_with_article_agreement(prefix: str, suffix: str) -> list[str]:
    """Return the tokens of both texts. If `prefix` ends in "a" or "an", make that article agree with `suffix`."""
    head, tail = prefix.split(), suffix.split()
    if tail and head[-1:] in (["a"], ["an"]):
        head[-1] = "an" if re.match(r"(?!uni|use|usu|uk|eu|one)[aeiou]|hour|honest", tail[0].lower()) else "a"
    return head + tail
