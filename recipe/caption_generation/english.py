"""The English `Grammar`. In a clause, `*` marks each verb to inflect, as in `a dog *barks`."""

import re
from functools import cache, partial
from itertools import product

from recipe.caption_generation.content import PHRASES, AttributeValues, CaptionContent, Mention
from recipe.caption_generation.templates import (
    POSITION_TAGS,
    RANK_PENALTY,
    REDUNDANCY_PENALTY,
    UTILITY,
    Field,
    Template,
    build_attribute_field,
    build_field,
    build_length_fields,
    build_optional_field,
    build_timing_field,
    combine_fields,
    join_fields,
    make_optional,
)

SILENCE = "there is only silence"
# Each attribute that can end a sentence has phrases of several lengths, so that the decoder can meet any target.
COUNT = {name: [name, f"{name} in all"] for name in ("twice", "three times", "four times")}
COUNT |= {
    "once": ["once", "just once", "only once"],
    "many times": ["repeatedly", "several times", "again and again"],
}
PITCH = {"low": ["low-pitched"], "high": ["high-pitched"], "middle": ["medium-pitched"]}
GLIDE = {"rises": ["*rises in pitch"], "falls": ["*falls in pitch"]}
ENVELOPE = {"fades": ["*fades", "*fades away"], "grows": ["*grows louder", "gradually *grows louder"]}
STEADY = {"steady": ["steadily", "continuously", "at a steady level"]}
TIME_SPANS = {
    "second": ["a second", "about a second", "a second or so"],
    "couple": ["a couple of seconds", "about two seconds", "two seconds or so"],
    "few": ["a few seconds", "three to five seconds", "about three to five seconds"],
    "several": ["several seconds", "more than five seconds", "at least five seconds"],
}
CONTINUOUS_LENGTH = {
    name: [*(f"for {span}" for span in spans), f", lasting {spans[0]}"] for name, spans in TIME_SPANS.items()
}
CONTINUOUS_LENGTH["several"].insert(1, "for some time")
CONTINUOUS_LENGTH["moment"] = ["briefly", "for a moment", "very briefly", "for just a moment", "for less than a second"]
REPEATED_LENGTH = {name: [f"over {span}" for span in spans] for name, spans in TIME_SPANS.items()}
REPEATED_LENGTH |= {"moment": ["quickly", "in quick succession"], "second": ["in about a second", "in a second or so"]}
REPEATED_LENGTH["several"][1] = "for more than five seconds"
BACKGROUND = {
    "quiet": ["in a quiet place", "somewhere quiet", "against a quiet background", "in an otherwise quiet place"],
    "hiss": ["over background noise", "amid noise", "with noise in the background", "over a steady background noise"],
}
TIMBRE = {"metallic": ["with a metallic sound"], "tonal": ["with a clear tone"], "noisy": ["with a noisy sound"]}
PITCH_WITH_TIMBRE = {"": "{} sound", "metallic": "{} metallic sound", "tonal": "clear, {} tone", "noisy": "{} noise"}
TIMING = {
    "brief": (["briefly", "for a moment"], ["for an instant"], ["momentarily"]),
    "lasting": (["for a few seconds"], ["for some seconds"], ["for a while"]),
    "throughout": (["from start to finish", "throughout the recording"], ["the whole time"], ["all along"]),
    "early": (["at the start", "at the beginning"], ["early on"], ["near the beginning"]),
    "midway": (["midway", "around the middle"], ["around the middle"], ["halfway through"]),
    "late": (["late in the recording"], ["near the end"], ["at the end"]),
}
UNNAMED_NOUNS = {"": "sound", "metallic": "metallic sound", "tonal": "tone", "noisy": "noise"}
UNNAMED_CLAUSES = {
    "": ["sound is heard", "sound occurs", "sound can be heard"],
    "metallic": ["metallic sound rings", "metallic sound rings out"],
    "tonal": ["tone sounds", "tone is heard", "tone can be heard"],
    "noisy": ["noise is heard", "noise occurs", "noise can be heard"],
}
DOUBLED_CONSONANT_STEM = re.compile(
    "run|sip|sob|clap|trot|clop|clip-clop|drip|rev|skid|spin|hum|whir|cut|chop|pop|scrub|drop|flap|let|rap|slam|snap"
    "|snip|stir|tap|zip|occur"
)
IRREGULAR_STEMS = {"cries": "cry", "flies": "fly", "fries": "fry", "whinnies": "whinny", "goes": "go", "buzzes": "buzz"}
FRAGMENT_UTILITY = UTILITY["source"] - 1.5
PROGRESSIVE_PENALTY = 0.1

_build_timing_field = partial(build_timing_field, TIMING, "{1} {0}")


def _build_participle(verb: str) -> str:
    stem = IRREGULAR_STEMS.get(verb) or re.sub(r"(?<=sh|ss)es$|(?<!s)s$", "", verb)
    return (stem + stem[-1] if DOUBLED_CONSONANT_STEM.fullmatch(stem) else stem.removesuffix("e")) + "ing"


def inflect_simple(clause: str) -> str:
    """Convert `a dog *barks` to `a dog barks`."""
    return clause.replace("*", "")


def inflect_participial(clause: str) -> str:
    """Convert `a dog *barks` to `a dog barking`."""
    return re.sub(r"\*([\w-]+)", lambda match: _build_participle(match[1]), clause)


def inflect_progressive(clause: str) -> str:
    """Convert `a dog *barks` to `a dog is barking`."""

    def insert_auxiliary(match: re.Match[str]) -> str:
        return f" {'is' if match[1].endswith('s') else 'are'}{match[0]}"

    return inflect_participial(re.sub(r"(?<!\band)(?<!\bor) \*([\w-]+)", insert_auxiliary, clause))


@cache
def get_clauses(source: str) -> list[str]:
    """Return the clauses that name `source`, in order of preference."""
    return PHRASES[source]["english"].split("|")


def _format_field(pattern: str, field: Field, penalty: float = 0.0) -> Field:
    """Return `field` with the simple present of each phrase substituted for `{}` in `pattern`."""
    return {pattern.format(inflect_simple(phrase)): utility - penalty for phrase, utility in field.items()}


def _build_source_field(source: str, *, allow_progressive: bool) -> Field:
    clauses = build_field(get_clauses(source), UTILITY["source"])
    progressive = {inflect_progressive(clause): utility - PROGRESSIVE_PENALTY for clause, utility in clauses.items()}
    return _format_field("{}", clauses) | (progressive if allow_progressive else {})


def _build_change_field(attributes: AttributeValues) -> Field:
    glide = build_attribute_field(attributes, "glide", GLIDE)
    return _format_field(
        "{}", combine_fields(glide, build_attribute_field(attributes, "envelope", ENVELOPE), "{} and {}")
    )


def _build_quality_field(attributes: AttributeValues, *, is_voice: bool) -> Field:
    """Return a phrase such as `with a high-pitched sound that fades`, and each of its parts."""
    pitch = build_attribute_field(attributes, "pitch", PITCH)
    timbre, change = build_attribute_field(attributes, "timbre", TIMBRE), _build_change_field(attributes)
    quality = _format_field("in a {} voice" if is_voice else "with a {} sound", pitch)
    quality |= join_fields(pitch, timbre, f"with a {PITCH_WITH_TIMBRE[attributes['timbre']]}") | timbre
    return make_optional(
        quality
        | _format_field(", sounding {}", pitch, RANK_PENALTY)
        | _format_field(", and the sound is {}", pitch, RANK_PENALTY)
        | join_fields(quality, change, "{} that {}")
        | _format_field(", and the sound {}", change)
    )


def _build_adverbial_fields(
    attributes: AttributeValues, count_pattern: str = "{}", throughout: Field | None = None
) -> tuple[list[Field], list[Field]]:
    """Return the fields for repetition and length of a sentence that omits the count, and of one that states it."""
    uncounted, counted = build_length_fields(attributes, CONTINUOUS_LENGTH, REPEATED_LENGTH)
    if throughout and attributes["count"] in ("", "many times"):
        pairs = {
            f"{length}, {timing}": uncounted[length] + throughout[timing] - REDUNDANCY_PENALTY
            for length, timing in product(uncounted, throughout)
            if length and timing
        }
        counted, uncounted = counted | throughout, uncounted | throughout | pairs
    return (
        [build_optional_field(attributes, "envelope", STEADY), uncounted],
        [_format_field(count_pattern, build_attribute_field(attributes, "count", COUNT)), counted],
    )


def _build_fragment_templates(source: str) -> list[Template]:
    """Return forms such as `a dog barking`, which fill the gaps in specificity between the shortest sentences."""
    clauses = [clause for clause in get_clauses(source) if "*" in clause]
    single_verb_clauses = [clause for clause in clauses if clause.count("*") == 1]
    passives = [inflect_participial(clause.replace(" *", " can be heard *")) for clause in single_verb_clauses]
    passives += [
        re.sub(r" (is|are) ", r" \1 heard ", inflect_progressive(clause), count=1) for clause in single_verb_clauses
    ]
    participials = build_field([inflect_participial(clause) for clause in clauses], FRAGMENT_UTILITY)
    return [[build_field(["", "the sound of"]), participials], [build_field(passives, FRAGMENT_UTILITY)]]


def build_unnamed_templates(attributes: AttributeValues) -> list[Template]:
    timbre, change = attributes["timbre"], _build_change_field(attributes)
    prefix = [{"a": 0.0}, build_optional_field(attributes, "pitch", PITCH)]
    clause = build_field(UNNAMED_CLAUSES[timbre], 2 * bool(timbre))
    suffix = [
        build_optional_field(attributes, "background", BACKGROUND),
        make_optional(_format_field("and {}", change)),
    ]
    return [
        [*prefix, {UNNAMED_NOUNS[timbre]: 1.5 * bool(timbre)}, make_optional(change)],
        *([*prefix, clause, *adverbials, *suffix] for adverbials in _build_adverbial_fields(attributes)),
    ]


def build_single_templates(mention: Mention, attributes: AttributeValues) -> list[Template]:
    count_pattern = "{}" if mention.is_countable else ", starting and stopping {}"
    throughout = _build_timing_field(mention, 0, ["throughout"])
    uncounted, counted = _build_adverbial_fields(attributes, count_pattern, throughout)
    suffix = [
        _build_timing_field(mention, 0, POSITION_TAGS),
        build_optional_field(attributes, "background", BACKGROUND),
        _build_quality_field(attributes, is_voice=mention.source.endswith("speaking")),
    ]
    return [
        [_build_source_field(mention.source, allow_progressive=True), *uncounted, *suffix],
        [_build_source_field(mention.source, allow_progressive=False), *counted, *suffix],
        *_build_fragment_templates(mention.source),
    ]


def _list_conjunctions(mention: Mention, index: int) -> list[str]:
    """Return the phrases that join `mention`, at `index` 1 or 2, to the previous one."""
    if mention.is_after_previous:
        return [", then", "and then", ", and after that"] if index == 1 else ["and then", ", and finally"]
    return ["as", "while", ", and at the same time"] if index == 1 else ["and"]


def _build_conjunct_field(mention: Mention, mention_count: int) -> Field:
    """Return the clauses of `mention` that contain no conjunction."""
    clauses = _build_source_field(mention.source, allow_progressive=mention_count == 2)
    return {clause: utility for clause, utility in clauses.items() if " and " not in clause}


def build_short_template(mentions: tuple[Mention, ...]) -> Template:
    template = [_build_conjunct_field(mentions[0], len(mentions))]
    for index, mention in enumerate(mentions[1:], 1):
        template += [build_field(_list_conjunctions(mention, index)[:2]), _build_conjunct_field(mention, len(mentions))]
    return template


def build_detailed_template(mentions: tuple[Mention, ...], attributes: AttributeValues) -> Template:
    max_phrases = 4 - len(mentions)
    allow_first = mentions[1].is_after_previous and "early" not in mentions[0].timing
    template = [build_field(["", "first"] if allow_first else [""])]
    for index, mention in enumerate(mentions):
        if index:
            template.append(build_field(_list_conjunctions(mention, index)[:: 2 if index == 1 else 1]))
        clauses = _build_conjunct_field(mention, len(mentions))
        preferred = map(inflect_simple, get_clauses(mention.source)[:max_phrases])
        template.append({clause: clauses[clause] for clause in preferred if clause in clauses})
        template.append(_build_timing_field(mention, index, max_phrases=max_phrases))
    count_table = {name: [f", {phrases[1]}"] for name, phrases in COUNT.items()}
    length_table = {name: [f", over {spans[0]} in all", f", over {spans[0]}"] for name, spans in TIME_SPANS.items()}
    count = build_attribute_field(attributes, "count", count_table)
    pitch = _format_field("is {}", build_attribute_field(attributes, "pitch", PITCH))
    quality = combine_fields(pitch, _build_change_field(attributes), "{} and {}")
    return [
        *template,
        make_optional(count or build_attribute_field(attributes, "length", length_table)),
        build_optional_field(attributes, "background", {name: phrases[:3] for name, phrases in BACKGROUND.items()}),
        make_optional(_format_field(", and the overall sound {}", quality)),
    ]


def build_summary_templates(mention: Mention) -> list[Template]:
    clause = _build_source_field(mention.source, allow_progressive=True)
    return [[clause, _build_timing_field(mention, 0)], *_build_fragment_templates(mention.source)]


def list_plain_captions(content: CaptionContent) -> list[str]:
    attributes, mentions = content.filter_attributes(), content.mentions
    if attributes["silence"]:
        return [SILENCE]
    if not mentions:
        pitch = PITCH[attributes["pitch"]][0] if attributes["pitch"] in ("low", "high") else ""
        count = "several times" if attributes["count"] == "many times" else attributes["count"]
        return [f"a {pitch} {UNNAMED_CLAUSES[attributes['timbre']][0]} {count}"]
    if len(mentions) == 1:
        clauses = get_clauses(mentions[0].source)
        return [inflect(clause) for clause in clauses for inflect in (inflect_simple, inflect_progressive)]
    conjunctions = ["", *("and then" if mention.is_after_previous else "and" for mention in mentions[1:])]
    if len(mentions) == 3 and conjunctions[1] == conjunctions[2]:
        conjunctions[1] = ", then" if content.is_sequence else "as"
    alternatives = [
        [f"{conjunction} {inflect_simple(clause)}" for clause in get_clauses(mention.source) if " and " not in clause]
        for conjunction, mention in zip(conjunctions, mentions, strict=True)
    ]
    return [" ".join(parts).strip() for parts in product(*(parts[: 5 - len(mentions)] for parts in alternatives))]
