"""Captions without audio, from AudioCaps, Clotho and the phrase table, and the sources that each names."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from recipe import sources
from recipe.caption_generation import english
from recipe.dataset import read_rows
from recipe.weights import Arrays

LENGTH_EXPONENT = 0.9  # upweights long captions, because the embedding favors those that name one sound


def read_captions(data_directory: Path) -> list[tuple[str, list[str]]]:
    """Return every caption with the AudioSet class ids of its clip, which only AudioCaps has."""
    captions = [
        (row["caption"].strip(), row["labels"].split())
        for split in ("train", "val")
        for row in read_rows(data_directory / f"text/audiocaps_{split}.csv")
    ]
    clotho = read_rows(data_directory / "text/clotho_captions_development.csv")
    captions += [(row[key].strip(), []) for row in clotho for key in row if re.match(r"caption_\d", key)]
    clauses = [clause for name in sources.NAMES for clause in english.get_clauses(name)]
    inflections = (english.inflect_simple, english.inflect_progressive)
    return captions + [(inflect(clause).capitalize(), []) for clause in clauses for inflect in inflections]


def build_caption_pool(data_directory: Path, embed_texts: Callable[[Sequence[str]], np.ndarray]) -> Arrays:
    """Return the distinct captions.

    Returns:
        `text`; `weight`; `embedding` `(n, 512)`; `offsets` `(n, sources)`, from `sources.find_patterns`; and
        `labels` `(n, sources)`, the sources that the caption names or that label its clip.
    """
    counts: Counter[str] = Counter()
    class_ids = defaultdict(set)
    for text, ids in read_captions(data_directory):
        counts[text] += 1
        class_ids[text].update(ids)
    texts, classes = sorted(counts), read_rows(data_directory / "text/class_labels_indices.csv")
    columns = {row["mid"]: column for column, row in enumerate(classes)}
    has_class = np.zeros((len(texts), len(classes)), bool)
    for row, text in enumerate(texts):
        has_class[row, [columns[class_id] for class_id in class_ids[text]]] = True
    offsets = sources.find_patterns("mentions", texts)
    labels = sources.map_classes(has_class, [row["display_name"] for row in classes]) | (offsets > 0)
    return {
        "text": np.array(texts),
        "weight": np.array([counts[text] * len(text.split()) ** LENGTH_EXPONENT for text in texts], np.float32),
        "embedding": embed_texts(texts).astype(np.float16),
        "offsets": offsets,
        "labels": sources.propagate_to_general(labels),
    }


def find_neighbors(queries: np.ndarray, embeddings: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the unsorted indices and cosines `(queries, count)` of the unit-length `embeddings` nearest each query."""
    embeddings, count, indices, cosines = embeddings.astype(np.float32), min(count, len(embeddings)), [], []
    for batch in np.array_split(queries.astype(np.float32), len(queries) // 256 + 1):
        similarity = batch @ embeddings.T
        indices.append(np.argpartition(similarity, -count)[:, -count:].astype(np.int32))
        cosines.append(np.take_along_axis(similarity, indices[-1], axis=1))
    return np.concatenate(indices), np.concatenate(cosines)


def fit_text_to_audio(text_embeddings: np.ndarray, audio_embeddings: np.ndarray) -> Arrays:
    """Map text embeddings `(n, d)` to the distribution of audio embeddings `(m, d)`, across the modality gap.

    Returns:
        Each text's `mean` audio embedding `(n, d)` by ridge regression, and the regression's `residuals` `(m, d)`.
    """
    text, audio = text_embeddings.astype(np.float32), audio_embeddings.astype(np.float32)
    paired_text = np.stack([text[rows].mean(axis=0) for rows in find_neighbors(audio, text, 20)[0]])
    inputs, targets = paired_text - paired_text.mean(0), audio - audio.mean(0)
    ridge = len(audio) / 1600 * np.eye(text.shape[1], dtype=np.float32)
    mapping = np.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ targets + ridge / 2)
    return {"mean": (text - paired_text.mean(0)) @ mapping + audio.mean(0), "residuals": targets - inputs @ mapping}


def draw_text_embeddings(rng: np.random.Generator, mapped_captions: Arrays, rows: np.ndarray) -> np.ndarray:
    """Sample a unit-length audio embedding for each caption in `rows`, from the result of `fit_text_to_audio`."""
    residuals = mapped_captions["residuals"]
    embeddings = mapped_captions["mean"][rows] + residuals[rng.integers(len(residuals), size=len(rows))]
    return np.asarray(embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True))
