"""Fine-tuning the bundled model: its components, and the commands in docs/training.md."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from audiocaption_tf import Captioner
from audiocaption_tf.cli import main
from audiocaption_tf.data.tokenizer import detokenize
from audiocaption_tf.data.vocabulary import Vocabulary
from audiocaption_tf.runtime.audio import load_audio
from audiocaption_tf.runtime.directories import find_audio_files
from audiocaption_tf.training import bundle
from audiocaption_tf.training.batch_decoder import BatchDecoder
from audiocaption_tf.training.batches import collate_features
from audiocaption_tf.training.cache import CachedFeatures
from audiocaption_tf.training.fine_tuning import resize_vocabulary
from audiocaption_tf.training.replay import filter_similar_latents
from audiocaption_tf.training.run import Run
from test_support.audio_files import ASSETS, write_audio
from test_support.synthetic_classes import SAMPLE_RATE, synthesize_recording, write_table

MACHINES = {"lathe": "frabjet", "centrifuge": "zorble"}
GUIDE = (ASSETS.parent / "docs" / "training.md").read_text(encoding="utf-8")


def test_bundle_round_trips_in_half_precision(edge_run, tmp_path):
    bundle.save_bundle(edge_run, tmp_path)
    loaded = bundle.load_bundle("en", tmp_path)
    assert (loaded.vocabulary, loaded.levels, loaded.calibrated) == (edge_run.vocabulary, edge_run.levels, True)
    for actual, expected in zip(
        loaded.build_joint_model().get_weights(), edge_run.build_joint_model().get_weights(), strict=True
    ):
        np.testing.assert_array_equal(actual, expected.astype(np.float16))


def test_resize_vocabulary_preserves_logits_of_known_words(edge_run):
    known_count = len(edge_run.vocabulary)
    resized = resize_vocabulary(edge_run, edge_run.vocabulary.extend([["a", "zorble"]]))
    rng = np.random.default_rng(0)
    inputs = {name: rng.random((1, *(n or 3 for n in x.shape[1:])), "f4") for name, x in resized.decoder.input.items()}
    inputs["words"] = np.int32([[1, 5, 6]])
    logits = resized.decoder(inputs)
    assert logits.shape[-1] == known_count + 1
    np.testing.assert_allclose(logits[..., :known_count], edge_run.decoder(inputs), atol=1e-5)


@pytest.mark.parametrize(("similar_count", "dropped_count"), [(0, 0), (3, 3), (40, 5)])
def test_filter_similar_latents_drops_limited_fraction(similar_count, dropped_count):
    rng = np.random.default_rng(0)
    user_latent, latents = np.sign(rng.normal(size=(1, 64))), rng.normal(size=(100, 64))
    latents[:similar_count] = user_latent + 0.1 * latents[:similar_count]
    filtered = filter_similar_latents(latents, [CachedFeatures(user_latent)], 64)
    assert len(filtered) == 100 - dropped_count
    np.testing.assert_array_equal(filtered[similar_count - dropped_count :], latents[similar_count:])


def test_guide_documents_every_option(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    flags = r"--[a-z0-9-]*[a-z0-9]\b(?!-)"
    assert set(re.findall(flags, capsys.readouterr().out)) - {"--help"} <= set(re.findall(flags, GUIDE))


def write_recordings(directory, rng, count):
    for machine, name in MACHINES.items():
        Path(directory, machine).mkdir(parents=True)
        for index in range(count):
            write_audio(
                Path(directory, machine, f"{index}, recording.wav"), synthesize_recording(name, rng), SAMPLE_RATE
            )


def test_guide_commands_learn_labels_and_preserve_bundled_sources(tmp_path, monkeypatch, capsys):
    """Two synthetic classes replace the guide's machines, and training is limited to three epochs."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    write_recordings("recordings", rng, 5)
    write_recordings("other-recordings", rng, 2)
    for label, file in (("background", "cat.wav"), ("dog", "dog.wav")):
        Path("other-recordings", label).mkdir()
        shutil.copy(ASSETS / file, Path("other-recordings", label))
    write_audio(Path("new.wav"), np.pad(synthesize_recording("frabjet", rng), SAMPLE_RATE), SAMPLE_RATE)

    [commands], outputs = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL), {}
    for command in commands.splitlines():
        program, *arguments = shlex.split(command, comments=True)
        assert program == "audiocaption"
        assert main(arguments + ["--epochs", "3"] * (arguments[0] == "train")) == 0
        outputs[arguments[0]] = capsys.readouterr()
    phases = ["startup", "devices", "model", "features", "labels", "replay", "validation", "training", "report"]
    assert re.findall(rf"^({'|'.join(phases)}) ", outputs["train"].err, re.MULTILINE) == phases
    assert outputs["train"].out.startswith(Path("runs/shop/report.txt").read_text())
    for command, clip_count in (("train", 5), ("evaluate", 2)):
        assert re.search(rf"^lathe +{clip_count} +100.0% +100.0% +0\.\d\d$", outputs[command].out, re.MULTILINE)
    assert "Other sounds given a new name: 0.0% of 2 clips" in outputs["evaluate"].out
    assert "Bundled sounds named correctly: 100.0% of 1 clips" in outputs["evaluate"].out
    assert "The lathe can be heard" in outputs["caption"].out
    start = json.loads(outputs["detect"].out.splitlines()[0])
    assert (start["source"], start["time"]) == ("lathe", pytest.approx(1, abs=0.6))
    assert "lathe" in start["text"]
    assert main(["subtitle", "new.wav", "--model", "shop.tflite", "--out", "new.srt"]) == 0
    assert "[lathe]" in Path("new.srt").read_text()

    bundled, tuned = Captioner(), Captioner("shop.tflite")
    for machine, name in MACHINES.items():
        sound = tuned.hear(synthesize_recording(name, rng), SAMPLE_RATE)
        auto, medium, longest = (sound.describe(c) for c in ("auto", 55, 85))
        assert all(f"{machine} can be heard" in caption.text for caption in (auto, medium, longest))
        assert auto.specificity < medium.specificity < longest.specificity
        assert auto.sources[0] == (machine, pytest.approx(auto.confidence))
        assert auto.confidence > 0.8
    bundled_captions, tuned_captions = (
        [captioner.caption(file) for file in find_audio_files(ASSETS)] for captioner in (bundled, tuned)
    )
    assert not re.search("|".join(MACHINES), " ".join(caption.text for caption in tuned_captions))
    assert [c.sources[0].name for c in tuned_captions if c.sources] == [
        c.sources[0].name for c in bundled_captions if c.sources
    ]

    base, run = bundle.load_bundle(), Run.load("runs/shop")
    known_count = len(base.vocabulary)
    assert Vocabulary(run.vocabulary.words[:known_count], run.vocabulary.information[:known_count]) == base.vocabulary
    weights = (model.encoder.get_layer("listen").get_weights() for model in (run, base))
    assert all(map(np.array_equal, *weights, strict=True))


def test_caption_table_learns_captions_and_calibrates_confidence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, texts = np.random.default_rng(0), {"lathe": "A lathe is cutting.", "centrifuge": "A centrifuge spins."}
    write_recordings(".", rng, 6)
    write_table(Path("table.csv"), [(file, texts[file.parent.name]) for file in sorted(Path().glob("*/*.wav"))])
    options = "--data table.csv --out run --epochs 3 --batch-size 32 --no-specificity --no-augment"
    assert main(["train", *options.split()]) == 0

    run = Run.load("run")
    clips = [synthesize_recording(name, rng) for name in MACHINES.values()] + [
        load_audio(ASSETS / "cat.wav", SAMPLE_RATE)
    ]
    outputs = run.encoder(collate_features(list(map(run.config.build_front_end().compute_features, clips))))
    latents = outputs["latent"].numpy()
    decoded = BatchDecoder(run).decode(latents, np.zeros(3))
    assert [detokenize(run.vocabulary.decode(ids)) for ids in decoded.words[:2]] == list(texts.values())
    assert "cat" in run.vocabulary.decode(decoded.words[2])
    assert run.compute_confidence(outputs, decoded).numpy().min() > 0.6
    decoded.words[2] = decoded.words[0]  # caption the cat as a lathe
    assert run.calibrator.compute_confidence(latents, decoded, np.ones(3, np.float32))[2] < 0.2
