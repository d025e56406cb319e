"""Caption augmentation by deleting and replacing words."""

import numpy as np
import pytest

from audiocaption_tf.data.caption_augmentation import augment_caption, list_edits
from audiocaption_tf.data.tokenizer import detokenize, tokenize


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", "A loud engine idles", {"An engine idles."}),
        ("en", "A dog barks while rain falls gently", {"A dog barks while rain falls.", "A dog barks."}),
        ("en", "A man talks", {"A person talks.", "A man speaks."}),
        ("en", "A bell rings very loudly", set()),
        ("en", "A bell rings loudly and clearly", set()),
        ("en", "Nobody hears a loud one", set()),
        ("en", "There is no music while a dog barks loudly", set()),
        ("en", "A loud bell rings. No dog barks", set()),
        ("en", "A loud & clear bell", set()),
        ("en", "A loud CNC lathe at 50%", {"A CNC lathe at 50%."}),
        ("ja", "遠くで男性が話す", {"男性が話す。", "遠くで男の人が話す。"}),
        ("ja", "蒸気機関車が走る", set()),
    ],
)
def test_list_edits_returns_true_grammatical_captions(language, text, expected):
    assert {detokenize(edit, language) for edit in list_edits(tokenize(text, language), language)} == expected


def test_augment_caption_is_seeded_varied_and_uses_known_words():
    caption = tokenize("A large dog barks loudly several times while a young man talks softly in the distance")
    known_words = {*caption, "speaks", "person"}

    def draw_edits():
        rng = np.random.default_rng(0)
        return [tuple(augment_caption(caption, "en", known_words, rng)) for _ in range(200)]

    edited = draw_edits()
    assert edited == draw_edits()
    assert len(set(edited)) >= 20
    assert all(set(words) <= known_words and {"dog", "barks"} <= set(words) for words in edited)
