"""Word ids, word information and caption specificity."""

from math import log

import pytest

from audiocaption_tf.data.tokenizer import tokenize
from audiocaption_tf.data.vocabulary import BOS, EOS, PAD, UNK, Vocabulary
from audiocaption_tf.errors import DataError

CAPTIONS = [tokenize(text) for text in ("A dog barks.", "A dog, a cat.", "A")]  # a × 4, dog × 2, barks, cat: N = 8


def test_information_and_specificity_match_equations_1_and_2():
    vocabulary = Vocabulary.build(CAPTIONS)
    assert dict(zip(vocabulary.words, vocabulary.information, strict=True)) == pytest.approx(
        {"<pad>": 0, "<bos>": 0, "<eos>": 0, "<unk>": log(8), ",": 0}
        | {"a": log(2), "dog": log(4), "barks": log(8), "cat": log(8)}
    )
    assert vocabulary.compute_specificity(["a", "dog", ",", "barks"]) == pytest.approx(log(2 * 4 * 8))
    assert vocabulary.compute_specificity(["a", "yak"]) == pytest.approx(log(2 * 8))


def test_encode_appends_eos_and_decode_inverts_it():
    vocabulary = Vocabulary.build(CAPTIONS)
    assert vocabulary.encode(["a", "yak"]) == [4, UNK, EOS]
    assert vocabulary.decode([BOS, *vocabulary.encode(["a", "cat"]), 4, PAD]) == ["a", "cat"]


def test_extend_preserves_known_words():
    base = Vocabulary.build(CAPTIONS)
    extended = base.extend([["a", "yak"], ["yak", "dog"]])
    assert extended.words == (*base.words, "yak")
    assert extended.information == (*base.information, pytest.approx(log(8 / 2)))


def test_punctuation_has_no_information_and_letter_case_is_ignored():
    vocabulary = Vocabulary.build([tokenize("A dog barks. A cat; a CNC lathe!")])
    assert vocabulary.compute_specificity([".", ";", "!"]) == 0
    assert vocabulary.compute_specificity(["A"]) == vocabulary.compute_specificity(["a"]) == pytest.approx(log(8 / 3))
    assert vocabulary.encode(["Dog"]) == vocabulary.encode(["dog"])
    extended = vocabulary.extend([["Dog", "Dog"]])
    assert (extended.words[-1], extended.information[-1]) == ("Dog", pytest.approx(log(8)))


def test_build_rejects_captions_without_words():
    with pytest.raises(DataError, match="no words"):
        Vocabulary.build([[]])
