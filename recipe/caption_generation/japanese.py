"""The Japanese `Grammar`."""

from functools import partial

from recipe.attributes import NONE
from recipe.caption_generation.content import PHRASES, AttributeValues, CaptionContent, Mention
from recipe.caption_generation.templates import (
    POSITION_TAGS,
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

SILENCE = "何も聞こえず、無音が続く"
COUNT = {
    "once": ["1回", "1回だけ"],
    "twice": ["2回"],
    "three times": ["3回"],
    "four times": ["4回"],
    "many times": ["繰り返し", "何度も"],
}
PITCH = {"low": ["低い", "低音の"], "high": ["甲高い", "高音の"], "middle": ["中音域の"]}
TIMBRE = {"metallic": ["金属的な"], "tonal": ["澄んだ"], "noisy": ["ざらついた"]}
STEADY = {"steady": ["ずっと", "一定の音量で"]}
GLIDE = {"rises": ["音程が上がる"], "falls": ["音程が下がる"]}
GLIDE_CONTINUATIVE = {"rises": ["音程が上がり"], "falls": ["音程が下がり"]}
ENVELOPE = {
    "fades": ["だんだん小さくなる", "消えていく", "だんだん小さくなって消えていく"],
    "grows": ["だんだん大きくなる", "大きくなる"],
}
CONTINUOUS_LENGTH = {
    "moment": ["一瞬", "ほんの一瞬"],
    "second": ["1秒ほど"],
    "couple": ["2秒ほど"],
    "few": ["数秒間", "数秒にわたって", "3秒から5秒ほど"],
    "several": ["しばらく", "5秒以上にわたって"],
}
REPEATED_LENGTH = {
    "moment": ["立て続けに"],
    "second": ["1秒ほどの間に"],
    "couple": ["2秒ほどの間に"],
    "few": ["数秒の間に"],
    "several": ["5秒以上にわたって"],
}
BACKGROUND = {"quiet": ["静かな中で、", "周りが静かな中で、"], "hiss": ["雑音の中で、", "背景に雑音がある中で、"]}
TIMING = {
    "brief": (["短く", "ほんの一瞬"], ["短く", "少しの間だけ"], ["一瞬"]),
    "lasting": (["数秒間"], ["数秒ほど"], ["しばらく"]),
    "throughout": (["最初から最後まで", "全体を通して"], ["絶え間なく"], ["終始"]),
    "early": (["始めに", "始めのほうで"], ["前半に"], ["序盤に"]),
    "midway": (["途中で", "中ほどで"], ["中ほどで"], ["中盤に"]),
    "late": (["後半に"], ["終わりのほうで"], ["最後に"]),
}
UNNAMED_NOUNS = {
    "": ["音", "物音"],
    "metallic": ["金属音", "金属的な音"],
    "tonal": ["音", "澄んだ音"],
    "noisy": ["雑音", "ざらついた音"],
}
SUBJECT_PARTICLE = {"が": 0.0}
MAIN_VERB = build_field(["聞こえる", "聞こえてくる"])

_build_timing_field = partial(build_timing_field, TIMING, "{0}{1}")


def _get_nouns(source: str) -> list[str]:
    return PHRASES[source]["japanese"].split("|")


def _build_source_field(source: str, max_phrases: int | None = None) -> Field:
    return build_field(_get_nouns(source)[:max_phrases], UTILITY["source"])


def _build_predicate_field(attributes: AttributeValues) -> Field:
    """Return the main verb, alone and followed by the glide, the envelope or both."""
    envelope = build_attribute_field(attributes, "envelope", ENVELOPE)
    changes = build_attribute_field(attributes, "glide", GLIDE) | envelope
    changes |= join_fields(build_attribute_field(attributes, "glide", GLIDE_CONTINUATIVE), envelope, "{}、{}")
    return MAIN_VERB | {f"聞こえ、{change}": utility for change, utility in changes.items()}


def _build_subject_templates(noun: Field, attributes: AttributeValues, timing: Field) -> list[Template]:
    """Return a noun phrase, a sentence that omits the count, and one that states it."""
    pitch = build_attribute_field(attributes, "pitch", PITCH)
    adjectives = make_optional(combine_fields(pitch, build_attribute_field(attributes, "timbre", TIMBRE), "{}、{}"))
    prefix = [build_optional_field(attributes, "background", BACKGROUND), adjectives, noun, SUBJECT_PARTICLE, timing]
    uncounted, counted = build_length_fields(attributes, CONTINUOUS_LENGTH, REPEATED_LENGTH)
    light_verbs = ["", "がする"] if all(phrase.endswith(("音", "声")) for phrase in noun) else [""]
    predicate = _build_predicate_field(attributes)
    return [
        [adjectives, noun, build_field(light_verbs, -0.3)],
        [*prefix, uncounted, build_optional_field(attributes, "envelope", STEADY), predicate],
        [*prefix, counted, build_attribute_field(attributes, "count", COUNT), predicate],
    ]


def build_unnamed_templates(attributes: AttributeValues) -> list[Template]:
    noun = build_field(UNNAMED_NOUNS[attributes["timbre"]])
    return _build_subject_templates(noun, attributes | {"timbre": NONE}, {"": 0.0})


def build_single_templates(mention: Mention, attributes: AttributeValues) -> list[Template]:
    tags = (*POSITION_TAGS, "throughout") if attributes["count"] in (NONE, "many times") else POSITION_TAGS
    timing = _build_timing_field(mention, 0, tags)
    return _build_subject_templates(_build_source_field(mention.source), attributes, timing)


def _list_conjunctions(mention: Mention, index: int) -> list[str]:
    """Return the phrases that join `mention`, at `index` 1 or 2, to the previous one."""
    if mention.is_after_previous:
        return ["、それに続いて、", "、続いて"] if index == 1 else ["、その後、"]
    return ["、同時に", "、それと並行して、"] if index == 1 else ["、さらに"]


def build_short_template(mentions: tuple[Mention, ...]) -> Template:
    template = [_build_source_field(mentions[0].source)]
    for index, mention in enumerate(mentions[1:], 1):
        conjunctions = _list_conjunctions(mention, index) if mention.is_after_previous else ["と"]
        template += [build_field(conjunctions), _build_source_field(mention.source)]
    return [*template, build_field(["が聞こえる", ""])]


def build_detailed_template(mentions: tuple[Mention, ...], attributes: AttributeValues) -> Template:
    max_phrases = 4 - len(mentions)
    length_table = {name: [f"{phrases[0]}、"] for name, phrases in REPEATED_LENGTH.items() if name != "moment"}
    template = [
        build_optional_field(attributes, "background", {name: phrases[-1:] for name, phrases in BACKGROUND.items()}),
        build_optional_field(attributes, "length", length_table),
    ]
    for index, mention in enumerate(mentions):
        if index:
            verb = "聞こえ" if index == 1 else "響き"
            template.append(build_field([verb + conjunction for conjunction in _list_conjunctions(mention, index)]))
        timing = _build_timing_field(mention, index, max_phrases=max_phrases)
        template += [_build_source_field(mention.source, max_phrases), SUBJECT_PARTICLE, timing]
    best_predicates = dict(sorted(_build_predicate_field(attributes).items(), key=lambda item: -item[1])[:2])
    return [*template, build_optional_field(attributes, "count", COUNT), {"聞こえる": 0.0} | best_predicates]


def build_summary_templates(mention: Mention) -> list[Template]:
    noun = _build_source_field(mention.source)
    return [[noun], [noun, SUBJECT_PARTICLE, _build_timing_field(mention, 0), MAIN_VERB]]


def list_plain_captions(content: CaptionContent) -> list[str]:
    attributes, mentions = content.filter_attributes(), content.mentions
    if attributes["silence"]:
        return [SILENCE]
    if not mentions:
        pitch = PITCH[attributes["pitch"]][0] if attributes["pitch"] in ("low", "high") else ""
        return [f"{pitch}|{UNNAMED_NOUNS[attributes['timbre']][0]}|が聞こえる"]
    text = _get_nouns(mentions[0].source)[0]
    for mention in mentions[1:]:
        sequential_conjunction = "、その後、" if "続いて" in text else "、それに続いて、"
        text += f"|{sequential_conjunction if mention.is_after_previous else 'と'}|{_get_nouns(mention.source)[0]}"
    return [f"{text}|が聞こえる"]
