"""The interface of a language's grammar, and the choice of templates that all languages share."""

from typing import Protocol

from recipe.caption_generation.content import AttributeValues, CaptionContent, Mention
from recipe.caption_generation.templates import Template


class Grammar(Protocol):
    """The modules `english` and `japanese` implement this."""

    SILENCE: str

    def build_unnamed_templates(self, attributes: AttributeValues) -> list[Template]:
        """Describe a sound whose source is unknown."""

    def build_single_templates(self, mention: Mention, attributes: AttributeValues) -> list[Template]:
        """Describe the only source."""

    def build_short_template(self, mentions: tuple[Mention, ...]) -> Template:
        """Name two or three sources, without details."""

    def build_detailed_template(self, mentions: tuple[Mention, ...], attributes: AttributeValues) -> Template:
        """Describe two or three sources. The fields have fewer phrases, which bounds the number of sentences."""

    def build_summary_templates(self, mention: Mention) -> list[Template]:
        """Name the best of several sources, without attributes."""

    def list_plain_captions(self, content: CaptionContent) -> list[str]:
        """Return captions for `auto` that name exactly the mentioned sources. `|` forces a token boundary."""


def build_templates(grammar: Grammar, content: CaptionContent) -> list[Template]:
    """Return the templates of all sentences that are true of `content`."""
    attributes, mentions = content.filter_attributes(), content.filter_timing()
    if attributes["silence"]:
        return [[{grammar.SILENCE: 0.0}]]
    if not mentions:
        return grammar.build_unnamed_templates(attributes)
    if len(mentions) == 1:
        return grammar.build_single_templates(mentions[0], attributes)
    templates = [grammar.build_short_template(mentions), grammar.build_detailed_template(mentions, attributes)]
    templates += grammar.build_summary_templates(next(mention for mention in mentions if mention.is_best))
    if len(mentions) == 3:  # for a low specificity, the best source and an adjacent one
        templates.append(grammar.build_short_template(mentions[1:] if mentions[2].is_best else mentions[:2]))
    return templates
