"""The bundled model's recipe: unit tests, and a run of every captioner stage at a tiny scale."""

import zipfile
import zlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import tensorflow as tf

from audiocaption_tf import Captioner
from audiocaption_tf.data.tokenizer import detokenize
from audiocaption_tf.exporting import event_head
from audiocaption_tf.models.latent import SLOT_COUNT
from audiocaption_tf.models.weights import set_named_weights
from audiocaption_tf.training import bundle
from recipe import attributes, effects, encoding, muon, scenes, sources, synthesis
from recipe.calibrate_events import choose_threshold
from recipe.caption_generation import english
from recipe.caption_generation.content import LAYOUT, PHRASES, CaptionContent
from recipe.caption_generation.generator import CaptionGenerator
from recipe.caption_generation.grammar import build_templates
from recipe.caption_generation.templates import SentenceSampler, has_repeated_phrase
from recipe.consensus import ConsensusSelector
from recipe.dataset import SAMPLE_RATE, read_rows, write_rows
from recipe.event_streams import CATEGORIES, StreamMixer
from recipe.factorize_encoder import factorize_kernel
from recipe.stages import Recipe, run_cached_stage
from recipe.weights import fold_batch_norm
from test_support.audio_files import ASSETS

TIME = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
CAPTIONS = ["A dog barks", "A dog barks loudly", "A dog barks and a man speaks", "A man speaks", "Rain falls"]


def synthesize_tone(frequency_hz):
    return np.sin(2 * np.pi * np.cumsum(frequency_hz + 0 * TIME) / SAMPLE_RATE)


def build_latent(slots, attribute_probabilities=0.0, seconds=5.0):
    """`slots` maps a source to its score, start and end."""
    latent, rows = np.zeros(LAYOUT.slots.stop, np.float32), np.zeros((SLOT_COUNT, 5), np.float32)
    for row, (source, (score, start, end)) in zip(rows, slots.items(), strict=False):
        row[:] = sources.INDICES[source], score, start, end, np.log((end - start) * seconds)
    latent[LAYOUT.attributes], latent[LAYOUT.log_seconds] = attribute_probabilities, np.log(seconds)
    latent[LAYOUT.slots] = rows.ravel()
    return latent


def draw_latent(rng, attribute_probabilities):
    names, starts = rng.choice(sources.NAMES, rng.integers(4), replace=False), rng.uniform(0, 0.7, 3)
    slots = {name: (0.9, start, start + 0.3) for name, start in zip(names, starts, strict=False)}
    return build_latent(slots, attribute_probabilities)


@pytest.fixture(scope="module", params=["en", "ja"])
def generator(request):
    rng = np.random.default_rng(0)
    targets = np.array([attributes.encode_votes(scenes.draw_synthetic_event(rng, 1).votes) for _ in range(30)])
    none_columns = np.cumsum([0, *(len(group) + 1 for group in attributes.GROUPS.values())])[:-1]
    probabilities = np.delete(targets, none_columns, axis=1)
    latents = np.stack([draw_latent(rng, row) for row in probabilities])
    return CaptionGenerator(request.param, latents, probabilities, Counter(), 200)


def test_phrase_table_has_a_row_for_every_source():
    assert tuple(PHRASES) == sources.NAMES


@pytest.mark.parametrize(
    ("samples", "group", "expected"),
    [
        (synthesize_tone(120), "pitch", "low"),
        (synthesize_tone(3000), "pitch", "high"),
        (synthesize_tone(400 * 2**TIME), "glide", "rises"),
        (synthesize_tone(2000 / 2**TIME), "glide", "falls"),
        (synthesize_tone(500) * np.exp(-2 * TIME), "envelope", "fades"),
        (synthesize_tone(500) * np.exp(2 * TIME), "envelope", "grows"),
        (synthesize_tone(500), "envelope", "steady"),
        (synthesize_tone(500) * (TIME % 0.7 < 0.2), "count", "three times"),
    ],
)
def test_measure_attributes_classifies_unambiguous_tones(samples, group, expected):
    assert set(attributes.measure_attributes(samples)[group]) == {expected}


def test_synthesizers_return_finite_samples_within_length():
    rng = np.random.default_rng(1)
    for synthesize in [*synthesis.SYNTHESIZERS.values()] * 5:
        samples = synthesize(rng, SAMPLE_RATE)
        assert 0 < len(samples) <= SAMPLE_RATE and np.isfinite(samples).all() and samples.any()


def test_draw_captions_meets_target_specificity_without_repeated_phrases(generator):
    rng = np.random.default_rng(1)
    pairs = [pair for _ in range(100) for pair in generator.draw_captions(rng, generator.draw_latent(rng))]
    assert np.mean([has_repeated_phrase(caption, generator.language) for caption, _ in pairs]) < 0.02
    errors = [
        generator.vocabulary.compute_specificity(caption) - target for caption, target in pairs if 22 < target < 50
    ]
    assert np.median(np.abs(errors)) < 1


def test_build_templates_states_only_attributes_of_the_latent():
    rng, all_stated = np.random.default_rng(2), set()
    values_by_phrase = {
        "twice": "twice",
        "high-pitched": "high",
        "rises in": "rises",
        "fades": "fades",
        "grows louder": "grows",
    }
    for _ in range(200):
        probabilities = rng.random(len(attributes.NAMES)) ** 4
        content = CaptionContent.from_latent(build_latent({"dog": (0.9, 0, 1)}, probabilities))
        templates = [template for template in build_templates(english, content) if all(template)]
        text = " ".join(phrase for template in templates for field in template for phrase in field)
        actual = {attribute for phrase, attribute in values_by_phrase.items() if phrase in text}
        assert actual <= set(content.attributes.values())
        all_stated |= actual
    assert all_stated == set(values_by_phrase.values())


def test_list_plain_captions_orders_sources_by_time():
    content = CaptionContent.from_latent(build_latent({"man speaking": (0.9, 0.5, 1), "dog": (0.8, 0, 0.4)}))
    assert detokenize(english.list_plain_captions(content)[0].split(), "en") == "A dog barks and then a man speaks."


def test_consensus_selector_rejects_absent_sources():
    texts = np.array(["A dog barks and a man speaks"] * 9 + ["A dog barks"] * 3)
    pool = {"text": texts, "weight": np.ones(12), "embedding": np.ones((12, 512))}
    selector = ConsensusSelector(pool | {"offsets": sources.find_patterns("mentions", texts)})
    slots = {"dog": (0.9, 0, 1)}, {"dog": (0.9, 0, 1), "man speaking": (0.9, 0, 1)}
    assert selector.select(np.stack([*map(build_latent, slots)])) == ["a dog barks", "a dog barks and a man speaks"]


def test_fold_batch_norm_preserves_outputs():
    rng, config = (
        np.random.default_rng(3),
        replace(encoding.CONFIG, channels=(2, 2, 4, 4), conv_ranks=(), step_units=16),
    )
    trained, folded = encoding.build_student(config, batch_norm=True), encoding.build_student(config)
    for weight in trained.weights:
        weight.assign(weight + rng.uniform(0, 0.05, weight.shape))
    set_named_weights(folded, fold_batch_norm(trained))
    inputs = {"features": rng.uniform(0, 2, (2, 64, 64)).astype(np.float32), "mask": np.ones((2, 64), np.float32)}
    np.testing.assert_allclose(folded(inputs)["tag_logits"], trained(inputs)["tag_logits"], atol=1e-3)


def test_factorize_kernel_is_exact_at_full_rank():
    rng = np.random.default_rng(5)
    kernel, inputs = rng.normal(size=(3, 3, 4, 5)), rng.normal(size=(200, 12)) * np.geomspace(1, 0.1, 12)
    frequency, time = factorize_kernel(kernel, inputs, rank=12)
    np.testing.assert_allclose(np.einsum("fir,tro->tfio", frequency[0], time[:, 0]), kernel, atol=1e-8)


def test_draw_sentence_keeps_the_prefix_of_the_offset_target_in_any_template():
    templates = [[{"a": 0.0, "b": 0.0}, {"c": 0.0, "d": 0.0}], [{"long": 0.0}, {"e": 0.0, "f": 0.0}]]
    sampler = SentenceSampler(templates, "en", lambda phrase: 5.0 * len(phrase))
    rng = np.random.default_rng(6)
    assert {sampler.draw_sentence(rng, 20.0, prefix_offset_nats=5.0)[0] for _ in range(10)} == {"long"}


@pytest.mark.parametrize("shape", [(40, 12), (12, 40)])
def test_orthogonalize_normalizes_singular_values_and_preserves_singular_vectors(shape):
    matrix = (np.random.default_rng(4).normal(size=shape) * np.geomspace(1, 0.1, shape[1])).astype(np.float32)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    values = left.T @ muon.orthogonalize(tf.constant(matrix)).numpy() @ right.T
    np.testing.assert_allclose(values, np.diag(np.diag(values)), atol=1e-3)
    assert np.diag(values).min() > 0.6 and np.diag(values).max() < 1.25


def test_apply_automatic_gain_releases_gradually_after_a_peak():
    samples = synthesize_tone(500) * np.where(TIME < 0.1, 1, 0.01)
    compressed = effects.apply_automatic_gain(np.random.default_rng(5), samples)
    gains = effects.compute_frame_power(compressed) / effects.compute_frame_power(samples)
    assert gains[2] == pytest.approx(1, abs=0.05) and gains[2] < gains[20] < gains[-2]


@pytest.mark.parametrize(
    ("false_scores", "expected"), [([], 0.5), ([0.95], 0.5), ([0.95, 0.613, 0.6], 0.67), ([0.99, 0.98], 0.9)]
)
def test_choose_threshold_allows_one_false_alert_within_bounds(false_scores, expected):
    assert choose_threshold(false_scores, false_alert_limit=1) == expected


def test_run_cached_stage_skips_an_existing_result(tmp_path):
    run_cached_stage(tmp_path / "stage.npz", lambda: {"x": np.ones(1)})
    assert np.load(run_cached_stage(tmp_path / "stage.npz", lambda: {"x": np.zeros(1)}))["x"] == 1


class RandomTeachers:
    tag_names = ["Dog", "Speech", *map(str, range(encoding.TAG_COUNT - 2))]

    def __init__(self, data_directory):
        self.rng = np.random.default_rng(0)

    def embed_texts(self, texts):
        vectors = np.stack([np.random.default_rng(zlib.crc32(text.encode())).normal(size=512) for text in texts])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def embed_audio(self, clips):
        return self.embed_texts([str(clip.sum()) for clip in clips])

    def tag_window(self, window):
        return self.rng.random(len(self.tag_names)) ** 8


def write_table(path, columns, *rows):
    write_rows(path, columns, (dict(zip(columns, row, strict=True)) for row in rows))


def write_data_directory(directory):
    write_table(directory / "esc50/index.csv", ["file", "fold", "category"], ["0.wav", 1, "dog"], ["absent", 4, "dog"])
    sound_rows = (["0.wav", label, "a/b"] for label in ("speech", "street music"))
    write_table(directory / "sounds/index.csv", ["file", "label", "origin_repo"], *sound_rows)
    for name in ("audiocaps_train", "audiocaps_val"):
        write_table(directory / f"text/{name}.csv", ["caption", "labels"], *([text, "/m/1"] for text in CAPTIONS))
    write_table(directory / "text/clotho_captions_development.csv", ["caption_1"], CAPTIONS[:1])
    write_table(directory / "text/class_labels_indices.csv", ["mid", "display_name"], ["/m/1", "Dog"])
    (directory / "rooms").mkdir()
    for name, frequency_hz in (("esc50", 500), ("sounds", 150)):
        soundfile.write(directory / name / "0.wav", synthesize_tone(frequency_hz) * (TIME % 0.7 < 0.2) / 2, SAMPLE_RATE)
    soundfile.write(
        directory / "rooms/0.opus", synthesize_tone(900) * np.exp(-30 * TIME), SAMPLE_RATE, "OPUS", format="OGG"
    )
    with zipfile.ZipFile(directory / "yamnet.tflite", "w") as archive:
        archive.writestr("labels.txt", "\n".join(RandomTeachers.tag_names))


def test_mix_background_rejects_an_unknown_label(tmp_path):
    write_data_directory(tmp_path)
    with pytest.raises(ValueError, match="starts with 'rain'"):
        StreamMixer(tmp_path, seed=0).mix_background("rain")


def test_write_captioner_writes_a_complete_bundle(tmp_path):
    write_data_directory(tmp_path)
    sizes = {"channels": (2, 2, 4, 4), "step_units": 16, "source_units": 8, "decoder_units": 16, "max_words": 6}
    sizes["conv_ranks"] = (0, 2, 2, 2, 2, 2, 2, 2)
    recipe = Recipe(tmp_path, tmp_path, RandomTeachers, replace(encoding.CONFIG, **sizes), scale=0)
    bundle_directory = tmp_path / "bundle"
    recipe.write_captioner(bundle_directory, languages=["en"])

    for stage in ("backbone", "factorized", "attributes", "sources", "events", "decoder-en-1", "decoder-en-2"):
        assert all(np.isfinite(weight).all() for weight in np.load(tmp_path / f"{stage}.npz").values())
    captioner, run = Captioner(bundle_directory / "en.tflite"), bundle.load_bundle("en", bundle_directory)
    assert tuple(captioner.model.sources) == sources.NAMES
    assert 0 < captioner.caption(ASSETS / "dog.wav").confidence < 1
    assert bundle.load_replay(bundle_directory).shape[1] == LAYOUT.slots.stop
    assert bundle.load_negatives(run, bundle_directory).steps.shape == (9, sizes["step_units"])
    head = event_head.build_event_head(run.config, run.encoder, bundle_directory)
    for actual, expected in zip(head.get_weights(), recipe.event_weights.values(), strict=True):
        np.testing.assert_array_equal(actual, expected)
    rows = read_rows(bundle_directory / event_head.SETTINGS_FILE)
    thresholds = {row["source"]: float(row["threshold"]) for row in rows}
    assert {source: thresholds[source] for source in CATEGORIES} == recipe.calibrate_thresholds(run)
    assert captioner.model.metadata["thresholds"] == [thresholds[source] for source in sources.NAMES]
