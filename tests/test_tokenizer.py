"""Tokenization preserves captions in any script, in Python and in the exported graph."""

import random
import unicodedata

import pytest

from audiocaption_tf.data.tokenizer import detokenize, tokenize
from audiocaption_tf.data.vocabulary import EOS, PAD, Vocabulary
from audiocaption_tf.evaluation.metrics import words

SENTENCES = {
    "en": [
        "Dr. Tanaka's CNC lathe.",
        "A/C at 50%.",
        "iPhone alarm (approx. 3.5 s, 1,000 Hz) at 7:30.",
        'A man shouts "Stop!"',
        "A dog barks. Then a cat meows; is it hurt?",
        "R&D lab: 20 m², −5 °C, ½ load...",
        "Éclair wrapper rustles.",
        "İstanbul'da ezan.",
        "कुत्ता भौंकता है।",
        "สุนัขเห่า.",
        "كلب ينبح، ثم يتوقف.",
        "ძაღლი ყეფს.",
        "개가 짖는다.",
        "狗在叫，然后停了。",
        "A 🐕 barks.",
    ],
    "ja": [
        "犬が吠え、ドアが閉まる。",
        "Dr. TanakaのCNC旋盤が3.5秒、50%で回る。",
        "男性が「止まれ！」と叫ぶ。",
        "雷が鳴る！",
    ],
}
CASES = [(language, text) for language, texts in SENTENCES.items() for text in texts]


@pytest.mark.parametrize(("language", "text"), CASES)
def test_captions_round_trip_from_nfc_and_nfd(language, text):
    decomposed = unicodedata.normalize("NFD", text)
    assert detokenize(tokenize(text, language), language) == text
    assert tokenize(decomposed, language) == tokenize(text, language)
    assert words(decomposed, language) == words(text, language)


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", "A dog barks, then a high-pitched beep sounds.", "a dog barks , then a high-pitched beep sounds"),
        ("en", " It’s\xa0loud,then\x1b quiet , ", "it's loud , then quiet"),
        ("en", "An <unk> sound, <EOS>", "an unk sound , EOS"),
        ("en", "?!", ""),
        ("ja", "犬 が 吠え、ﾄﾞｱが３回閉まる。", "犬 が 吠え 、 ドア が 3 回 閉まる"),
    ],
)
def test_tokens_are_normalized(language, text, expected):
    assert tokenize(text, language) == expected.split()


@pytest.mark.parametrize("language", ["en", "ja"])
def test_round_trip_changes_only_spacing_first_letter_and_full_stop(language):
    rng = random.Random(0)
    for _ in range(500):
        text = f"X{''.join(rng.choices('abZé1 ,.-!_<"(%कुが犬。', k=rng.randrange(20)))}x"
        sentence = detokenize(tokenize(text, language), language)
        assert sentence[:-1].replace(" ", "") == text.replace(" ", "")
        assert detokenize(tokenize(sentence, language), language) == sentence


def test_metrics_ignore_case_and_punctuation_but_not_vowel_signs():
    assert words("Dr. Tanaka's CNC lathe!") == ["dr", "tanaka", "'s", "cnc", "lathe"]
    assert words("कुत्ता भौंकता है।") == ["कुत्ता", "भौंकता", "है"]
    assert words("「ＣＮＣ」 の音！", "ja") == ["cnc", "の", "音"]


@pytest.mark.parametrize("language", ["en", "ja"])
def test_graph_detokenizer_reproduces_captions(language):
    import tensorflow as tf

    from audiocaption_tf.exporting.detokenizer import ByteTable

    captions = [tokenize(text, language) for text in SENTENCES[language]]
    vocabulary = Vocabulary.build(captions)
    table = ByteTable(vocabulary, language)
    for caption, expected in zip(captions, SENTENCES[language], strict=True):
        for ending in ([], [EOS, PAD]):
            text, length = table.detokenize(tf.constant(vocabulary.encode(caption)[:-1] + ending))
            assert bytes(text[: length[0]].numpy()).decode() == expected
