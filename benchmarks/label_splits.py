"""Sets of five sounds under invented names, split by recording into training clips and test clips."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from recipe import category_patterns
from recipe.dataset import read_rows
from test_support.synthetic_classes import CLASS_NAMES, write_recordings

COLLECTIONS = {
    "kitchen": ("marc-moreaux/kitchen20", ("juicer", "peel", "cutlery", "plates", "stove fan")),
    "appliances": ("marc-moreaux/kitchen20", ("juicer", "dishwasher", "stove fan", "microwave", "fridge")),
    "instruments": ("seth814/Audio-Classification", ("acoustic guitar", "cello", "flute", "saxophone", "hat")),
}
SOUND_SETS = (*COLLECTIONS, "invented", "renamed")
MIN_TEST_CLIPS = 6  # for each class

type LabeledFiles = list[tuple[Path, str]]


class DataSplit(NamedTuple):
    training: LabeledFiles
    test: LabeledFiles
    other_clips: list[category_patterns.CategoryClip]  # ESC-50's fold 4, without the trained categories


def split_sounds(
    sound_set: str, clip_count: int, seed: int, data_directory: Path, scratch_directory: Path
) -> DataSplit:
    """Return up to `clip_count` training clips for each class. The test clips depend only on `seed`."""
    rng, other_clips = np.random.default_rng(seed), category_patterns.list_clips(data_directory, validation=True)
    if sound_set == "invented":
        training = write_recordings(scratch_directory / f"training-{seed}-{clip_count}", clip_count, 2 * seed)
        return DataSplit(training, write_recordings(scratch_directory / f"test-{seed}", 10, 2 * seed + 1), other_clips)
    training, test = [], []
    if sound_set == "renamed":
        candidates = category_patterns.list_clips(data_directory, validation=False)
        categories = rng.choice(sorted({clip.category for clip in other_clips}), len(CLASS_NAMES), replace=False)
        for category, name in zip(categories, CLASS_NAMES, strict=True):
            files = [clip.file for clip in candidates if clip.category == category]
            training += [(files[index], name) for index in rng.permutation(len(files))[:clip_count]]
            test += [(clip.file, name) for clip in other_clips if clip.category == category]
        return DataSplit(training, test, [clip for clip in other_clips if clip.category not in categories])
    origin, labels = COLLECTIONS[sound_set]
    rows = [row for row in read_rows(data_directory / "sounds/index.csv") if row["origin_repo"] == origin]
    for label, name in zip(labels, CLASS_NAMES, strict=True):
        recordings: dict[str, LabeledFiles] = {}
        for row in (row for row in rows if row["label"] == label):
            # Kitchen20 names a clip FOLD-RECORDING-SEGMENT-CLASS.
            key = row["origin_path"].split("-")[1] if "kitchen20" in origin else row["origin_path"]
            recordings.setdefault(key, []).append((data_directory.absolute() / "sounds" / row["file"], name))
        keys, min_test_count = rng.permutation(sorted(recordings)).tolist(), len(test) + MIN_TEST_CLIPS
        while len(test) < min_test_count:
            test += recordings[keys.pop()]
        remaining = [clip for key in keys for clip in recordings[key]]
        training += [remaining[index] for index in rng.permutation(len(remaining))[:clip_count]]
    return DataSplit(training, test, other_clips)
