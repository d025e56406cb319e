"""Unit vectors for audio and for text, in one space."""

import json
import threading
import unicodedata
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from audiocaption_tf.errors import ModelError, UsageError
from audiocaption_tf.runtime.model import AUTO, BUNDLED_DIRECTORY, Model

TEXT_ENCODER_PATH = BUNDLED_DIRECTORY / "search" / "text.tflite"
TEXT_FORMAT, TEXT_FORMAT_VERSION = "audiocaption-tf text encoder", 1
MAX_TEXT_BYTES = 512
EMBEDDING_SIZE = 512
MIN_KNOWN_PROBABILITY = 0.9  # the prior: nine in ten training texts have a known word


class EncodedText(NamedTuple):
    """`sources` holds the probability that the text names each source. Without a known word, both are meaningless."""

    embedding: np.ndarray
    sources: dict[str, float]
    has_known_word: bool


def normalize_text(text: str) -> str:
    """Return `text` in NFKC and lower case, as the text encoder takes it."""
    return unicodedata.normalize("NFKC", text).lower()


class TextModel:
    """Runs an exported text encoder. Safe to share between threads."""

    def __init__(self, path: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            self.source_names: list[str] = json.loads(archive.read("metadata.json"))["sources"]
        self._run = Interpreter(model_content=path.read_bytes(), num_threads=1).get_signature_runner("embed_text")
        self._lock = threading.Lock()

    def encode_text(self, text: str) -> EncodedText:
        content = normalize_text(text).encode(errors="replace")
        if len(content) > MAX_TEXT_BYTES:
            raise UsageError(f"a text may have at most {MAX_TEXT_BYTES} bytes of UTF-8, not {len(content)}")
        with self._lock:
            outputs = self._run(text=np.frombuffer(content.ljust(MAX_TEXT_BYTES), np.uint8))
        sources = dict(zip(self.source_names, outputs["sources"].tolist(), strict=True))
        return EncodedText(outputs["embedding"], sources, bool(outputs["known"][0] >= MIN_KNOWN_PROBABILITY))


@cache
def load_text_model() -> TextModel:
    """Return the bundled text encoder, which reads English and Japanese."""
    return TextModel(TEXT_ENCODER_PATH)


def has_embedding_output(model: Model) -> bool:
    """Return whether `describe` gives an embedding in the text encoder's space."""
    details = model.signatures["describe"].get_output_details().get("embedding")
    return details is not None and list(details["shape"]) == [EMBEDDING_SIZE]


def check_embedding_output(model: Model) -> None:
    """Raise `ModelError` unless `has_embedding_output(model)`."""
    if not has_embedding_output(model):
        raise ModelError(
            f"{model.path}: the model has no embedding output of size {EMBEDDING_SIZE}, because it is from an earlier "
            "release or was not fine-tuned from the bundled model; use the bundled model for embeddings and search"
        )


def describe_state(model: Model, state: np.ndarray) -> Mapping[str, np.ndarray]:
    """Return the outputs of `describe` at the specificity `auto`, which include `embedding`."""
    return model.run_signature("describe", state=state, specificity=np.array([AUTO], np.float32))


def embed_state(model: Model, state: np.ndarray) -> np.ndarray:
    """Return the unit vector `(512,)` of all the audio in `state`."""
    check_embedding_output(model)
    return describe_state(model, state)["embedding"]


def embed_texts(model: Model, texts: Sequence[str]) -> np.ndarray:
    """Return unit vectors `(len(texts), 512)` in the space of `model`. Warns of each text with no known word."""
    check_embedding_output(model)
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise UsageError('texts must be a list of strings, such as ["a door slams"]')
    embeddings = np.zeros((len(texts), EMBEDDING_SIZE), np.float32)
    for index, text in enumerate(texts):
        encoded = load_text_model().encode_text(text)
        if not encoded.has_known_word:
            warnings.warn(f"the text encoder knows no word of {text!r}, so its embedding is meaningless", stacklevel=3)
        embeddings[index] = encoded.embedding
    return embeddings
