"""The source head's targets: each recording's labels, and the encoder's own tags where it has none."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, softmax

from recipe import sources, synthesis
from recipe.caption_pool import find_neighbors
from recipe.dataset import AudioDataset
from recipe.weights import Arrays

NEIGHBOR_COUNT, NEIGHBOR_TEMPERATURE = 100, 0.03
# The weight of a tag in a recording with another label. It is higher for sounds that are common in the background.
UNLABELED_TAG_WEIGHT, SUBTYPE_TAG_WEIGHT = 0.15, 0.7
BACKGROUND_TAG_WEIGHTS = {"speech": 0.9, "music": 0.4, "birds": 0.5, "wind": 0.4}
SPEECH_INDEX = sources.INDICES["speech"]
VOICE_INDICES = [sources.INDICES[name] for name in sources.VOICES]


def label_recordings(dataset: AudioDataset) -> np.ndarray:
    """Return `(recordings, sources)`, True where a recording's label names a source."""
    labels = [recording.label for recording in dataset.recordings]
    by_category = np.array(labels)[:, None] == np.array([row["esc50"] for row in sources.ROWS])
    return np.where(dataset.is_esc50[:, None], by_category, sources.find_patterns("labels", labels) > 0)


def _estimate_from_neighbors(embeddings: np.ndarray, pool: Arrays) -> np.ndarray:
    """Return `(embeddings, sources)`: the weighted fraction of the nearest captions that have each source."""
    indices, cosines = find_neighbors(embeddings, pool["embedding"], NEIGHBOR_COUNT)
    weights, labels = softmax(cosines / NEIGHBOR_TEMPERATURE, axis=1), pool["labels"]
    return np.stack([weight @ labels[row] for row, weight in zip(indices, weights, strict=True)])


def build_tracks(dataset: AudioDataset, encoded: Arrays, pool: Arrays, tag_names: Sequence[str]) -> Arrays:
    """Return the probability of each source at each step of each recording, and then of each synthesizer.

    Args:
        encoded: From `encode_recordings`.
        pool: From `build_caption_pool`.
        tag_names: The AudioSet class of each tag.

    Returns:
        The concatenated `tracks` `(steps, sources)`, and their `edges`. The synthesizers are in reverse order, so that
        a negative `origin` of `encode_mixtures` indexes them.
    """
    all_tags = sources.map_classes(expit(1.5 * (encoded["tag_logits"].astype(np.float32) + 1.0)), tag_names)
    tags_by_recording = np.split(sources.propagate_to_general(all_tags), np.cumsum(encoded["step_count"])[:-1])
    weights = np.array([BACKGROUND_TAG_WEIGHTS.get(name, UNLABELED_TAG_WEIGHT) for name in sources.NAMES], np.float32)
    estimates, tracks = _estimate_from_neighbors(encoded["embedding"], pool), []
    for labels, tags, estimate in zip(label_recordings(dataset), tags_by_recording, estimates, strict=True):
        activity = np.minimum(1, (tags + 0.02) / (0.7 * tags.max(axis=0) + 0.02))
        track = np.maximum(0.75 * tags, (tags + estimate * activity) / 2)
        if labels.any():
            # A single label applies to every step. The tags determine the subtype of a general label.
            subtypes = [subtype for subtype, general in sources.KINDS if labels[general]]
            track = track * np.where(np.isin(range(len(labels)), subtypes), SUBTYPE_TAG_WEIGHT, weights)
            track = np.maximum(track, labels * (activity if labels.sum() > 1 else 1))
        voice_weights = estimate[VOICE_INDICES] ** 2 + 1e-6
        track[:, VOICE_INDICES] = track[:, [SPEECH_INDEX]] * voice_weights / voice_weights.sum()
        tracks.append(track)
    tracks += [np.equal(sources.NAMES, name)[None] for name in reversed(synthesis.SYNTHESIZERS)]
    return {
        "tracks": sources.propagate_to_general(np.concatenate(tracks)).astype(np.float16),
        "edges": np.cumsum([0, *map(len, tracks)]),
    }


def compute_step_targets(shard: Arrays, tracks: Arrays) -> np.ndarray:
    """Return `(mixtures, steps, sources)` for a shard of `encode_mixtures`, from the result of `build_tracks`."""
    starts, stops = tracks["edges"][:-1][shard["origin"]], tracks["edges"][1:][shard["origin"]]
    indices = np.minimum(starts[..., None] + shard["origin_steps"], stops[..., None] - 1)
    targets = np.zeros((*shard["steps"].shape[:2], len(sources.NAMES)), np.float32)
    for row, layer in np.argwhere(shard["activity"].any(axis=2)):
        activity = shard["activity"][row, layer, :, None].astype(np.float32)
        np.maximum(targets[row], tracks["tracks"][indices[row, layer]] * activity, out=targets[row])
    return targets.astype(np.float16)


def stack_step_examples(shards: Sequence[Arrays]) -> Arrays:
    """Return the `steps` `(n, step_units)` and the `targets` `(n, sources)` of all mixtures in `shards`."""
    return {name: np.concatenate([row for shard in shards for row in shard[name]]) for name in ("steps", "targets")}
