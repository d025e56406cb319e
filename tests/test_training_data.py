"""From a table to batches: checks, statistics, the split, the cache and batch sampling."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from audiocaption_tf.cli import main
from audiocaption_tf.data.audio_augmentation import apply_spec_augment
from audiocaption_tf.data.vocabulary import Vocabulary
from audiocaption_tf.features.logmel import LogMel
from audiocaption_tf.runtime.audio import load_audio
from audiocaption_tf.training.batch_decoder import compute_latents
from audiocaption_tf.training.batches import BatchSampler, load_batch
from audiocaption_tf.training.cache import CachedFeatures, FeatureCache, LatentCache
from audiocaption_tf.training.clips import TrainingClip
from audiocaption_tf.training.corpus import Corpus, split_clips
from audiocaption_tf.training.options import TrainingOptions
from test_support.audio_files import ASSETS, write_audio

ROWS = [("dog_0.wav", "A dog barks."), ("dog_0.wav", "A dog."), ("cat_0.wav", "A cat meows.")]
# N = 8, so the captions have log(8/3 × 8/2) = 2.4, log(8/3 × 8/2 × 8) = 4.4 and log(8/3 × 8 × 8) = 5.1 nats.
SUMMARY = """\
clips        2, of 1.0 to 8.0 s
captions     3
hours        0.003
vocabulary   5 words
specificity  2.4 / 2.6 / 3.4 / 4.4 / 4.8 / 5.1 / 5.1 nats (minimum, percentiles 5 / 25 / 50 / 75 / 95, maximum)
"""


def format_table(header, row, rows=ROWS):
    return header + "".join(row.format(file, caption, file[:-6]) for file, caption in rows)


TABLES = {
    "clean.csv": format_table("file,caption\n", "{},{}\n"),
    "excel.csv": format_table("\ufeffMy sounds;\r\n;\r\nFile Name;CAPTION\r\n", '{};"{}"\r\n;\r\n'),
    "tabs.tsv": format_table("caption\tfile\n", "{1}\t{0}\n"),
    "audiocaps.csv": format_table("audiocap_id,youtube_id,start_time,caption\n", "7,{2},0,{1}\n"),
    "clotho.csv": "file_name,caption_1,caption_2\ndog_0.wav,A dog barks.,A dog.\ncat_0.wav,A cat meows.,\n",
    "metadata.jsonl": "\n".join(json.dumps({"file_name": file, "text": caption}) for file, caption in ROWS),
}


def write_noise(path, seconds, seed=0):
    return write_audio(path, np.random.default_rng(seed).normal(0, 0.1, round(seconds * 16000)), 16000)


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_noise(tmp_path / "dog_0.wav", 1)
    write_noise(tmp_path / "cat_0.wav", 8)
    Path("clean.csv").write_text(TABLES["clean.csv"])
    return tmp_path


def run_dry_run(*options):
    return main(["train", "--dry-run", "--from-scratch", *options])


@pytest.mark.parametrize("name", TABLES)
def test_dry_run_prints_same_summary_for_every_table_format(data_directory, capsys, name):
    Path(name).write_bytes(TABLES[name].encode())
    before = sorted(data_directory.rglob("*"))
    assert run_dry_run("--data", "." if name.startswith("metadata") else name) == 0
    assert capsys.readouterr().out == SUMMARY
    assert sorted(data_directory.rglob("*")) == before


def test_dry_run_does_not_import_tensorflow():
    arguments = ["-X", "importtime", "train.py", "--data", "assets/captions.csv", "--dry-run"]
    result = subprocess.run([sys.executable, *arguments], cwd=ASSETS.parent, capture_output=True, text=True, check=True)
    assert "of them new to the model" in result.stdout
    assert "tensorflow" not in result.stderr


@pytest.mark.usefixtures("data_directory")
def test_train_lists_row_errors_and_skip_bad_excludes_them(capsys):
    Path("broken.wav").write_text("not a recording")
    bad_rows = [("missing.wav", "Rain."), ("broken.wav", "Wind."), ("dog_0.wav", ""), ("dog_0.wav", "犬がほえる")]
    Path("bad.csv").write_text(format_table("file,caption\n", "{},{}\n", ROWS + bad_rows), encoding="utf-8")
    assert main(["train", "--data", "bad.csv", "--from-scratch", "--out", "run"]) == 1
    *errors, hint = capsys.readouterr().err.splitlines()
    causes = ["missing.wav: no such file", "broken.wav: ", "the caption is empty", "--lang ja"]
    for line, (error, cause) in enumerate(zip(errors, causes, strict=True), 5):
        assert error.startswith(f"line {line}: ")
        assert cause in error
    assert "--skip-bad" in hint
    assert not Path("run").exists()
    assert run_dry_run("--data", "bad.csv", "--skip-bad") == 0
    assert capsys.readouterr().out == SUMMARY


@pytest.mark.usefixtures("data_directory")
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--data clean.csv", "--out"),
        ("--out run", "--data"),
        ("--out run --resume", "has no options.json"),
        ("--data clean.csv --out .", "not an empty directory"),
        ("--data clean.csv --out . --resume", "not an empty directory"),
        ("--data clean.csv --out clean.csv", "not an empty directory"),
        ("--data clean.csv --out run --no-budget", "--from-scratch"),
        ("--data clean.csv --out run --extra-audio . --no-step-2", "step 2"),
        ("--data clean.csv --dry-run --from-scratch --extra-audio missing-directory", "missing-directory"),
    ],
)
def test_invalid_options_print_one_error_line(capsys, options, cause):
    assert main(["train", *options.split()]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.usefixtures("data_directory")
def test_corpus_merges_files_with_identical_bytes():
    shutil.copy("dog_0.wav", "copy.wav")
    Path("copy.csv").write_text("file,caption\ndog_0.wav,A dog.\ncopy.wav,A hound.\n")
    [clip] = Corpus.read(TrainingOptions.from_arguments(data="copy.csv")).clips
    assert clip.captions == [["a", "dog"], ["a", "hound"]]


@pytest.mark.parametrize("seed", range(20))
def test_split_is_disjoint_and_keeps_new_words_in_training(seed):
    rng = np.random.default_rng(seed)
    clips = [
        TrainingClip(Path(), str(i), 1.0, [[f"word{rng.integers(9)}"], ["known"]]) for i in range(rng.integers(1, 49))
    ]
    training, validation = split_clips(clips, 0.2, {"known"}, seed)
    assert sorted(clip.digest for clip in training + validation) == sorted(clip.digest for clip in clips)
    assert {clip.captions[0][0] for clip in training} == {clip.captions[0][0] for clip in clips}
    assert len(clips) < 15 or len(validation) == round(len(clips) / 5)
    assert split_clips(clips, 0.2, {"known"}, seed) == (training, validation)


def cache_first_clip(cache):
    return cache.cache_clips(Corpus.read(TrainingOptions.from_arguments(data="clean.csv"), Path("cache")).clips)[0]


def test_feature_cache_is_reused_until_audio_changes(data_directory):
    cache = FeatureCache(data_directory / "cache", LogMel())
    features = cache_first_clip(cache)
    modified_ns = features.source.stat().st_mtime_ns
    assert cache_first_clip(cache).source.stat().st_mtime_ns == modified_ns
    write_noise(data_directory / "dog_0.wav", 1, seed=1)  # the same name and size
    changed = cache_first_clip(cache).load_variant(0)
    np.testing.assert_allclose(changed, LogMel().compute_features(load_audio("dog_0.wav", 16000)), atol=2e-3)
    assert not np.allclose(changed, features.load_variant(0), atol=0.1)


def test_latent_cache_key_depends_on_encoder_weights(data_directory, tiny_run):
    encoder = tiny_run().encoder
    before = cache_first_clip(LatentCache(data_directory, LogMel(), encoder, 2))
    assert not np.allclose(before.load_variant(0), before.load_variant(1))
    encoder.set_weights([-weight for weight in encoder.get_weights()])
    after = cache_first_clip(LatentCache(data_directory, LogMel(), encoder, 2))
    assert not np.allclose(after.load_variant(0), before.load_variant(0))


def test_latent_cache_accepts_paper_encoder(data_directory, tiny_run):
    run = tiny_run("paper", decoder_layers=1)
    front_end = run.config.build_front_end()
    features = cache_first_clip(LatentCache(data_directory, front_end, run.encoder, 1))
    [expected] = compute_latents(run, [front_end.compute_features(load_audio("dog_0.wav", front_end.sample_rate))])
    np.testing.assert_allclose(features.load_variant(0), expected, atol=1e-3)


def test_feature_cache_segments_long_recording(data_directory):
    write_audio(data_directory / "dog_0.wav", np.r_[np.zeros(69 * 16000), np.sin(np.arange(16000)) / 2], 16000)
    features = cache_first_clip(FeatureCache(data_directory, LogMel()))
    assert features.seconds == pytest.approx(70 / 3)
    assert [features.load_variant(index).max() > 1 for index in range(3)] == [False, False, True]


def generate_pairs(rng, count):
    lengths = rng.integers(1, 40, (count, 2))
    return [(CachedFeatures(np.full((1, n, 2), i + 1.0), n), ["word"] * k) for i, (n, k) in enumerate(lengths)]


VOCABULARY = Vocabulary.build([["word", "other"]])


@pytest.mark.parametrize("seed", range(10))
def test_epoch_contains_each_pair_once_across_replicas(seed):
    rng = np.random.default_rng(seed)
    pairs, replica_count = generate_pairs(rng, rng.integers(1, 120)), int(rng.integers(1, 5))
    plan = BatchSampler(VOCABULARY, "en", 0.25, int(rng.integers(1, 20))).sample_training_batches(pairs, seed, 0)
    clip_counts = Counter()
    for spec in plan:
        replica_batches = [load_batch(spec, replica, replica_count) for replica in range(replica_count)]
        assert len({len(batch["weight"]) for batch in replica_batches}) == 1
        clip_counts.update(int(x) for batch in replica_batches for x in batch["features"][batch["weight"] > 0, 0, 0])
    assert clip_counts == Counter(range(1, len(pairs) + 1))


def test_batches_minimize_padding_and_differ_by_epoch():
    pairs, sampler = generate_pairs(np.random.default_rng(0), 720), BatchSampler(VOCABULARY, "en", 0, 20)
    first, repeated, second = (
        [
            [(len(e.tokens), e.features.seconds) for e in spec.examples]
            for spec in sampler.sample_training_batches(pairs, 0, epoch)
        ]
        for epoch in (0, 0, 1)
    )
    assert first == repeated != second
    assert (np.sum(first, axis=(0, 1)) / (20 * np.max(first, axis=1).sum(axis=0)) > 0.8).all()  # at random: 0.55


def test_spec_augment_sets_one_band_and_one_time_span_to_the_column_means():
    features = np.random.default_rng(0).normal(size=(200, 64))
    outputs = np.array([apply_spec_augment(features, np.random.default_rng(seed)) for seed in range(100)])
    masks = outputs != features
    frequency_masks, time_masks = masks.all(axis=1), masks.all(axis=2)
    np.testing.assert_array_equal(masks, frequency_masks[:, None, :] | time_masks[:, :, None])
    np.testing.assert_array_equal(outputs, np.where(masks, features.mean(axis=0), features))
    for axis_masks, max_length in ((frequency_masks, 12), (time_masks, 25)):
        assert axis_masks.sum(axis=1).max() == max_length
        assert np.diff(axis_masks, prepend=False, append=False).sum(axis=1).max() == 2  # one interval
    np.testing.assert_array_equal(apply_spec_augment(features, np.random.default_rng(0)), outputs[0])


def test_spec_augment_accepts_a_single_frame():
    features = np.arange(64, dtype=np.float32)[None]
    np.testing.assert_array_equal(apply_spec_augment(features, np.random.default_rng(0)), features, strict=True)


def test_spec_augment_changes_only_the_augmented_latents(data_directory, tiny_run):
    encoder = tiny_run().encoder
    unmasked, masked = (
        cache_first_clip(LatentCache(data_directory, LogMel(), encoder, 2, enabled)) for enabled in (False, True)
    )
    np.testing.assert_array_equal(masked.load_variant(0), unmasked.load_variant(0))
    assert not np.allclose(masked.load_variant(1), unmasked.load_variant(1))
