"""Retrieval accuracy of `search` on the validation clips, which are indexed under uninformative file names.

python -m benchmarks.search_quality --data DIR [--clap]
"""

import random
import shutil
import string
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from audiocaption_tf import Captioner
from audiocaption_tf.runtime.audio import load_audio
from audiocaption_tf.runtime.embedding import load_text_model
from audiocaption_tf.runtime.model import Model
from audiocaption_tf.search.analysis import IndexedRecording, analyze_file, encode_segments
from audiocaption_tf.search.index import open_index
from audiocaption_tf.search.ranking import build_text_query, rank_segments
from audiocaption_tf.search.scan import scan_library
from audiocaption_tf.search.update import update_index
from benchmarks.arguments import build_data_parser
from recipe.dataset import list_esc50_clips, read_references

MAX_GAP_SECONDS, NOISE_RMS = 4, 1e-3

# Each query with the files that are relevant to it.
type Judgments = Sequence[tuple[str, set[Path]]]


def delete_letter(text: str) -> str:
    """Return `text` without the middle letter of its longest word."""
    word = max(text.split(), key=len)
    return text.replace(word, word[: len(word) // 2] + word[len(word) // 2 + 1 :], 1)


def measure_search(model: Model, files: Sequence[Path], query_sets: dict[str, Judgments], rank: int) -> np.ndarray:
    """Print the precision at `rank` of each set through the index, and return the embedding of each of `files`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        library_directory = Path(temporary_directory)
        copies = {
            str(shutil.copy(file, library_directory / f"{file_index:05}{file.suffix}")): file
            for file_index, file in enumerate(files)
        }
        recordings = {
            copy: event for copy in copies for event in analyze_file(model, copy) if isinstance(event, IndexedRecording)
        }
        with open_index(library_directory / "index.sqlite", library_directory, model) as index:
            update_index(index, scan_library(library_directory, print), lambda names: map(recordings.get, names))
            for name, judgments in query_sets.items():
                hit_count = sum(
                    copies[result.file] in relevant
                    for text, relevant in judgments
                    for result in rank_segments(index, build_text_query(model, text), rank)
                )
                print(f"{name}, search: {hit_count / rank / len(judgments):.1%}")
    return np.stack([recordings[copy].segments[0].embedding for copy in copies])


def measure_moment_recall(model: Model, categories: dict[str, set[Path]]) -> float:
    """Join one clip of each category into a long recording, for as many recordings as a category has clips.

    Return the fraction of category names whose best segment has its midpoint in the clip of that category.
    """
    rng, hits = np.random.default_rng(0), []
    for files in zip(*map(sorted, categories.values()), strict=False):
        parts = []
        for index in (order := rng.permutation(len(files))):
            gap = np.zeros(rng.integers(MAX_GAP_SECONDS * model.sample_rate), np.float32)
            clip = load_audio(files[index], model.sample_rate)
            parts += [gap, clip[: np.flatnonzero(np.abs(clip) > NOISE_RMS).max(initial=0) + 1]]
        spans = np.cumsum([len(part) for part in parts]).reshape(-1, 2) / model.sample_rate
        samples = np.concatenate(parts)
        segments = encode_segments(model, [samples + rng.normal(0, NOISE_RMS, len(samples)).astype(np.float32)])
        embeddings = np.stack([segment.embedding for segment in segments])
        sources = np.stack([segment.sources for segment in segments])
        for index, (start, end) in zip(order, spans, strict=True):
            best = segments[build_text_query(model, list(categories)[index]).score_audio(embeddings, sources).argmax()]
            hits.append(start <= (best.start + best.end) / 2 <= end)
    return float(np.mean(hits))


def main() -> None:
    parser = build_data_parser(__doc__)
    parser.add_argument("--clap", action="store_true", help="compare with CLAP's text tower; needs the recipe extra")
    options = parser.parse_args()
    captioner = Captioner(options.model)
    text_encoders = {"embed_text": captioner.embed_text}
    if options.clap:
        from recipe.teachers import PretrainedTeachers

        text_encoders["CLAP's text tower"] = PretrainedTeachers(options.data).embed_texts

    rng = random.Random(0)
    random_words = ["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(500)]
    for name, texts in (
        ("random words", random_words),
        ("misspelt sources", map(delete_letter, captioner.model.sources)),
    ):
        known_rate = np.mean([load_text_model().encode_text(text).has_known_word for text in texts])
        print(f"{name} classified as known: {known_rate:.1%}")

    tasks: dict[str, tuple[Judgments, int]] = {}
    for table in ("audiocaps_peer", "audiocaps_val_ja"):
        references = read_references(options.data, table)
        tasks[f"{table} recall@1"] = [(text, {file}) for file, texts in references.items() for text in texts], 1
    categories: dict[str, set[Path]] = {}
    for clip in list_esc50_clips(options.data, validation=True):
        categories.setdefault(clip.label.replace("_", " "), set()).add(clip.path)
    tasks["ESC-50 fold 4 precision@8"] = list(categories.items()), 8
    print(f"ESC-50 fold 4 in long recordings, recall@1: {measure_moment_recall(captioner.model, categories):.1%}")

    for name, (judgments, rank) in tasks.items():
        files = sorted({file for _, relevant in judgments for file in relevant})
        is_english, query_sets = not name.startswith("audiocaps_val_ja"), {name: judgments}
        if is_english:
            query_sets[f"{name} with a typo"] = [(delete_letter(text), relevant) for text, relevant in judgments]
        audio_embeddings = measure_search(captioner.model, files, query_sets, rank)
        is_relevant = np.array([[file in relevant for file in files] for _, relevant in judgments])
        for encoder_name, embed_texts in list(text_encoders.items())[: 1 + is_english]:
            best = np.argsort(-embed_texts([text for text, _ in judgments]) @ audio_embeddings.T)[:, :rank]
            print(f"{name}, cosine with {encoder_name}: {np.take_along_axis(is_relevant, best, 1).mean():.1%}")


if __name__ == "__main__":
    main()
