"""A tiny run of the text encoder's training, and its export."""

import json
import random

import numpy as np
import tensorflow as tf

from audiocaption_tf.exporting.text_encoder import PieceLookup
from audiocaption_tf.models.text_encoder import PieceTokenizer
from audiocaption_tf.runtime.embedding import MAX_TEXT_BYTES, TextModel
from recipe import sources, text_examples, text_queries
from recipe.train_text_encoder import TextSampler, train_text_encoder

CAPTIONS = ["A dog barks", "Rain falls", "A bell rings"]
TABLES = {
    "text/ontology.json": json.dumps([{"name": "Bark, woof", "description": "The call of a dog. It is loud."}]),
    "text/clotho_metadata_development.csv": "keywords\nrain;roof\n",
    "text/audiocaps_val.csv": "audiocap_id,caption\n1,Rain falls\n",
    "text/audiocaps_val_ja.csv": "audiocap_id,caption\n1,雨が降る\n",
    "sounds/index.csv": "file,label,origin_repo\n0.wav,dog bark,a/b\n",
}


def embed_texts(texts):
    """Return embeddings with one axis for each of three keywords."""
    embeddings = np.array([[word in text.lower() for word in ("dog", "rain", "bell")] + [0.1] for text in texts])
    return (embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)).astype(np.float32)


def test_piece_lookup_matches_piece_tokenizer():
    pieces = [" a ", " ab", "ab", "b1 ", "犬", "犬あ", " " + "a" * 15]
    lookup, tokenizer, rng = PieceLookup(pieces), PieceTokenizer(pieces), random.Random(0)
    piece_ids = lookup.sort_table(np.arange(1, len(pieces) + 1))
    texts = ["".join(rng.choices("aab1 ,\0犬あ", k=rng.randrange(40))) for _ in range(20)]
    for text in [*texts, "a" * 20, "ab1".rjust(MAX_TEXT_BYTES)]:
        rows = lookup.find_rows(tf.constant(np.frombuffer(text.encode().ljust(MAX_TEXT_BYTES), np.uint8))).numpy()
        assert sorted(piece_ids[rows[rows > 0]] - 1) == sorted(tokenizer.tokenize(text))


def test_train_text_encoder_retrieves_in_both_languages(tmp_path, monkeypatch):
    for name, content in TABLES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content, encoding="utf-8")
    monkeypatch.setattr(text_queries, "COMBINATION_COUNT", 10)
    embeddings = embed_texts(CAPTIONS)
    pool = {"text": np.array(CAPTIONS), "embedding": embeddings, "offsets": sources.find_patterns("mentions", CAPTIONS)}
    queries = text_queries.build_query_pool(tmp_path, CAPTIONS, embed_texts)
    sampler = TextSampler(pool, queries, text_examples.read_japanese_pairs(tmp_path), np.repeat(embeddings, 4, axis=0))
    train_text_encoder(sampler, tmp_path / "checkpoints", 40, tmp_path / "text.tflite")
    model = TextModel(tmp_path / "text.tflite")
    for texts in (CAPTIONS, ["犬が吠える", "雨が降る", "ベルが鳴る"]):
        actual = np.stack([model.encode_text(text).embedding for text in texts])
        assert (actual @ embeddings.T).argmax(axis=1).tolist() == [0, 1, 2]
