"""The paper's losses against values computed from its equations, and its two training steps."""

from dataclasses import replace
from math import log

import keras
import numpy as np
import pytest
import tensorflow as tf

from audiocaption_tf.data.vocabulary import EOS, PAD, Vocabulary
from audiocaption_tf.models.config import PRESETS
from audiocaption_tf.models.decoder import build_decoder
from audiocaption_tf.models.recurrent import HoistedLSTM
from audiocaption_tf.training import losses
from audiocaption_tf.training.adam import FusedAdam
from audiocaption_tf.training.batch_decoder import BatchDecoder
from audiocaption_tf.training.batches import BatchSampler, collate_features, load_batch
from audiocaption_tf.training.cache import CachedFeatures
from audiocaption_tf.training.options import DEFAULTS
from audiocaption_tf.training.run import Run
from audiocaption_tf.training.supervised import build_supervised_task
from audiocaption_tf.training.trainer import BUCKET_COUNT, CaptionBank, Trainer, pad_captions
from test_support.synthetic_classes import CLASS_NAMES, synthesize_recording

# Words 4 and 5 have 1 and 3 nats. The caption is "4 5 EOS", followed by one step of padding.
INFORMATION = tf.constant([0.0, 0.0, 0.0, 9.0, 1.0, 3.0])
TOKENS = tf.constant([[4, 5, EOS, PAD]])
PROBABILITIES = [[0, 0, 0, 0, 0.5, 0.5], [0, 0, 0.5, 0, 0.25, 0.25], [0, 0, 0.8, 0, 0, 0.2], [0, 0, 0, 1, 0, 0]]
LOGITS = tf.math.log(tf.constant([PROBABILITIES]) + 1e-12) + 7.0
CAPTIONS = [[6, EOS], [5, 7, 8, EOS], [9, 10, 11, 12, 13, EOS]]


def test_caption_specificity_matches_equation_2():
    assert losses.compute_caption_specificity(TOKENS, INFORMATION).numpy() == pytest.approx([1 + 3])


def test_generation_loss_matches_equations_4_and_5_and_ignores_padding():
    assert losses.compute_generation_loss(TOKENS, LOGITS).numpy() == pytest.approx([-log(0.5 * 0.25 * 0.8)])


def test_specificity_estimate_matches_equations_8_and_9():
    assert losses.compute_expected_information(LOGITS, INFORMATION).numpy()[0] == pytest.approx([2, 1, 0.6, 9])
    assert losses.estimate_specificity(TOKENS, LOGITS, INFORMATION).numpy() == pytest.approx([3.6])


def test_specificity_loss_and_gradient_match_equation_10():
    with tf.GradientTape() as tape:
        tape.watch(LOGITS)
        loss = losses.compute_specificity_loss(
            losses.estimate_specificity(TOKENS, LOGITS, INFORMATION), tf.constant([5.6])
        )
    assert loss.numpy() == pytest.approx([4], abs=1e-4)
    gradient = tape.gradient(loss, LOGITS).numpy()[0]
    assert gradient[0, 4:] == pytest.approx([2, -2], abs=1e-4)  # 2 (Î - c) p (I - E[I]) = 2 × -2 × 0.5 × ∓1
    assert not gradient[3].any()


def test_step_losses_match_equations_7_and_11():
    assert losses.compute_step_1_loss(10.0, 100.0) == pytest.approx(10 + 2)
    assert losses.compute_step_2_loss(10.0, 100.0) == pytest.approx(0.1 + 2)


def test_caption_bank_samples_nearest_caption_for_uniform_condition():
    captions, specificities = [[5, 5, 5, EOS], [4, EOS], [4, 4, 4, 4, EOS]], np.array([9, 1, 4])
    bank, all_conditions = CaptionBank(captions, INFORMATION, max_specificity=120), []
    for bucket in np.arange(BUCKET_COUNT, dtype=np.float32) / BUCKET_COUNT:
        conditions, tokens = bank.sample_captions(tf.constant(bucket), (tf.range(20.0) + 0.5) / 20)
        nearest = np.abs(conditions.numpy()[:, None] - specificities).argmin(axis=1)
        np.testing.assert_array_equal(tokens, pad_captions([captions[index] for index in nearest]))
        all_conditions += conditions.numpy().tolist()
    assert np.histogram(all_conditions, 4, (1, 9))[0].tolist() == [5 * BUCKET_COUNT] * 4


@pytest.fixture
def run(tiny_run):
    return tiny_run("paper", decoder_layers=1)


def build_trainer(run, **options):
    trainer = Trainer(run.config, run.vocabulary, run.decoder, run.encoder, **options)
    trainer.compile(FusedAdam(1e-2))
    return trainer


def build_text_inputs(run, captions):
    specificities = [np.take(run.vocabulary.information, caption).sum() for caption in captions]
    weight = np.ones(len(captions), np.float32)
    return {"tokens": pad_captions(captions), "target_specificity": np.float32(specificities), "weight": weight}


def build_batch(run, seed=0):
    front_end = run.config.build_front_end()
    features = np.random.default_rng(seed).normal(size=(3, 8, front_end.feature_count)).astype(np.float32)
    return {"features": features, "mask": np.ones((3, 8), np.float32)} | build_text_inputs(run, CAPTIONS)


def serialize_weights(model):
    return [weight.tobytes() for weight in model.get_weights()]


def test_trainer_combines_losses_by_equation_7(run):
    """With an output layer of zeros, each of the V words has the probability 1 / V at every step."""
    output = run.decoder.get_layer("step").get_layer("word_logits")
    output.set_weights([np.zeros_like(weight) for weight in output.get_weights()])
    information, steps = np.array(run.vocabulary.information), np.array([2, 4, 6])
    generation = steps * log(len(information))
    specificity = (steps * information.mean() - [information[caption].sum() for caption in CAPTIONS]) ** 2
    batch = build_batch(run)
    batch["target_specificity"][1] = specificity[1] = 0  # no condition
    logs = build_trainer(run).test_step(batch)
    assert float(logs["generation"]) == pytest.approx(generation.mean(), rel=1e-5)
    assert float(logs["loss"]) == pytest.approx(np.mean(generation + 0.02 * specificity), rel=1e-5)


def test_trainer_ignores_padding_and_zero_weight_rows(run):
    batch, trainer = build_batch(run), build_trainer(run)
    expected_loss = float(trainer.test_step(batch)["loss"])
    padded = {
        name: np.pad(rows[[0, 1, 2, 2]], [(0, 0), (0, 4), (0, 0)][: rows.ndim]) for name, rows in batch.items()
    } | {"weight": np.float32([1, 1, 1, 0])}
    trainer.reset_metrics()
    assert float(trainer.test_step(padded)["loss"]) == pytest.approx(expected_loss, rel=1e-5)


def test_step_1_updates_both_networks_and_step_2_only_decoder(run):
    """Step 1 comes first, so that Adam has momentum for the encoder which step 2 must not apply."""
    trainer, batch = build_trainer(run, captions=CAPTIONS), build_batch(run)
    batch |= {f"extra_{name}": build_batch(run, 1)[name] for name in ("features", "mask")}
    weights = [(serialize_weights(run.encoder), serialize_weights(run.decoder))]
    latent = trainer.run_step_1(batch)
    weights.append((serialize_weights(run.encoder), serialize_weights(run.decoder)))
    trainer.run_step_2(latent, batch)
    assert all(old != new for old, new in zip(sum(weights[0], []), sum(weights[1], []), strict=True))
    assert serialize_weights(run.encoder) == weights[1][0]
    assert all(old != new for old, new in zip(weights[1][1], serialize_weights(run.decoder), strict=True))


def test_step_2_uses_extra_audio(run):
    batch, initial_weights, step_2_losses = build_batch(run), run.decoder.get_weights(), []
    for value in (0.0, 1.0):
        run.decoder.set_weights(initial_weights)
        trainer = build_trainer(run, captions=CAPTIONS)
        trainer.run_step_2(tf.zeros((3, 32)), batch | {"extra_latent": tf.fill((1, 32), value)})
        step_2_losses.append(float(trainer.mean_losses["step_2"].result()))
    assert step_2_losses[0] != step_2_losses[1]


def test_scg_has_no_specificity_loss_and_no_step_2(tiny_run):
    run = tiny_run("paper", decoder_layers=1, condition_dropout_rate=1.0)
    trainer = build_trainer(replace(run, encoder=None), captions=CAPTIONS)
    sampler = BatchSampler(run.vocabulary, "en", run.config.condition_dropout_rate, batch_size=1)
    [spec] = sampler.sample_training_batches([(CachedFeatures(np.zeros((1, 32))), ["a", "dog"])], 0, 0)
    logs = trainer.train_step(tf.nest.map_structure(tf.constant, load_batch(spec)))
    assert float(logs["specificity"]) == 0
    assert "step_2" not in logs
    assert int(trainer.optimizer.iterations) == 1


def test_fit_learns_content_and_specificity(run):
    audio_inputs = {name: build_batch(run)[name][[0, 0, 1, 1]] for name in ("features", "mask")}
    texts = [f"a {source}{suffix}".split() for source in ("dog", "cat") for suffix in ("", " calls twice far away")]
    run.vocabulary = Vocabulary.build(texts)
    run.config = replace(run.config, max_specificity=14.0, max_words=8)
    run.decoder = build_decoder(run.config, len(run.vocabulary))
    captions = list(map(run.vocabulary.encode, texts))
    data = tf.data.Dataset.from_tensors(audio_inputs | build_text_inputs(run, captions)).repeat(200)
    trainer = build_trainer(run, captions=captions)
    assert "step_2" in trainer.fit(data, verbose=0, shuffle=False).history
    assert int(trainer.optimizer.iterations) == 400
    target_specificities = np.array(list(map(run.vocabulary.compute_specificity, texts)))
    assert BatchDecoder(run)(run.encoder(audio_inputs)["latent"].numpy(), target_specificities) == captions


def test_edge_preset_learns_small_corpus_at_default_learning_rate():
    """The networks have their full size, since only the deep encoder collapses to one latent at too high a rate."""
    keras.utils.set_random_seed(0)
    rng, front_end, names = np.random.default_rng(0), PRESETS["edge"].build_front_end(), CLASS_NAMES * 3
    texts = [["the", name, "sounds"] for name in names]
    run = Run.create(replace(PRESETS["edge"], max_words=4), Vocabulary.build(texts), {}, "en", [])
    captions = list(map(run.vocabulary.encode, texts))
    audio_inputs = collate_features([front_end.compute_features(synthesize_recording(n, rng, 0.5)) for n in names])
    batch = audio_inputs | build_text_inputs(run, captions) | {"target_specificity": np.zeros(len(names), np.float32)}
    trainer = Trainer(run.config, run.vocabulary, run.decoder, run.encoder)
    trainer.compile(FusedAdam(DEFAULTS["edge"]["learning_rate"]))
    trainer.fit(tf.data.Dataset.from_tensors(batch).repeat(50), verbose=0, shuffle=False)
    assert BatchDecoder(run)(run.encoder(audio_inputs)["latent"].numpy(), np.zeros(len(names))) == captions


def test_supervised_trainer_leaves_unused_weights_unchanged():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
    kernel, bias = model.weights
    task = build_supervised_task(model, lambda _: tf.reduce_sum(kernel), lambda _: {}, keras.optimizers.SGD(0.5), 1)
    task.trainer.train_step({})
    assert (kernel.numpy().item(), bias.numpy().item()) == (0.5, 0.0)


@pytest.mark.parametrize("learning_rate", [0.1, keras.optimizers.schedules.InverseTimeDecay(0.1, 2, 0.5)])
def test_fused_adam_matches_keras_adam_in_all_checkpoint_variables(learning_rate):
    initial_values, *gradients = np.random.default_rng(0).normal(size=(6, 2, 4, 3)).astype(np.float32)
    results = []
    for optimizer in (keras.optimizers.Adam(learning_rate), FusedAdam(learning_rate)):
        weights = list(map(keras.Variable, initial_values))
        optimizer.build(weights)
        for step, gradient in enumerate(gradients):
            subset = slice(step % 2, None)  # as step 2 updates only the decoder
            optimizer.apply(tf.unstack(gradient[subset]), weights[subset])
        results.append([*weights, *optimizer.variables])
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), atol=1e-5, strict=True)


def test_hoisted_lstm_matches_keras_outputs_and_gradients():
    rng, results = np.random.default_rng(0), []
    inputs = [tf.constant(rng.normal(size=shape), tf.float32) for shape in ((2, 5, 3), (2, 4), (2, 4))]
    weights = [rng.normal(size=shape) for shape in ((3, 16), (4, 16), (16,))]
    for layer_class in (keras.layers.LSTM, HoistedLSTM):
        layer = layer_class(4, return_sequences=True, return_state=True)
        layer.build(inputs[0].shape)
        layer.set_weights(weights)
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = layer(inputs[0], initial_state=inputs[1:])
            loss = sum(tf.reduce_sum(tf.sin(output)) for output in outputs)
        results.append([*outputs, *tape.gradient(loss, inputs + layer.trainable_variables)])
    for expected, actual in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
