"""Compares the exported file with the Keras model."""

import csv
import dataclasses
import io
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from audiocaption_tf import Captioner
from audiocaption_tf.cli import main
from audiocaption_tf.data.tokenizer import detokenize, tokenize
from audiocaption_tf.data.vocabulary import EOS, PAD, SPECIALS
from audiocaption_tf.errors import ModelError
from audiocaption_tf.exporting import flatbuffer, verification
from audiocaption_tf.exporting.detokenizer import ByteTable
from audiocaption_tf.exporting.export import export
from audiocaption_tf.exporting.quantization import quantize_weights
from audiocaption_tf.exporting.signatures import Signatures, resolve_specificity
from audiocaption_tf.models.sampler import decode_greedy
from audiocaption_tf.runtime.audio import load_audio

ROOT = Path(__file__).parents[1]
RECORDINGS = [ROOT / "assets" / name for name in ("dog.wav", "bell.wav", "water.mp3")]
Op = schema.BuiltinOperator


def encode_clip(run, clip):
    features = run.config.build_front_end().compute_features(clip)[None]
    return run.encoder({"features": features, "mask": np.ones(features.shape[:2], np.float32)})


def list_kernels(path):
    """Return the shape and type of each matrix product's and convolution's weights."""
    model = flatbuffer.parse_model(path.read_bytes())
    return {
        (tuple(graph.tensors[op.inputs[1]].shape), graph.tensors[op.inputs[1]].type)
        for graph in model.subgraphs
        for op in graph.operators
        if model.operatorCodes[op.opcodeIndex].builtinCode in (Op.FULLY_CONNECTED, Op.CONV_2D)
    }


@pytest.fixture(scope="module")
def paper(tiny_run, tmp_path_factory):
    """A Japanese run of the paper's preset, and its float export by the command."""
    run, directory = tiny_run("paper", "ja"), tmp_path_factory.mktemp("paper")
    run.save(directory / "run")
    assert main(["export", str(directory / "run"), "--out", str(directory / "new" / "paper.tflite"), "--float"]) == 0
    return run, directory / "new" / "paper.tflite"


@pytest.mark.parametrize("language", ["en", "ja"])
def test_byte_table_matches_detokenize(tiny_run, language):
    vocabulary, rng = tiny_run(language=language).vocabulary, np.random.default_rng(0)
    table = ByteTable(vocabulary, language)
    longest = max(range(len(SPECIALS), len(vocabulary)), key=lambda i: len(vocabulary.words[i].encode()))
    cases = [[*rng.integers(len(SPECIALS), 11, length), EOS, *[PAD] * 5][:5] for length in [*range(6)] * 8]
    for ids in [*cases, [longest] * 5]:
        text, length = table.detokenize(tf.constant(ids, tf.int32))
        expected = detokenize(vocabulary.decode(ids), language).encode()
        assert (bytes(text.numpy()), length[0]) == (expected.ljust(len(text), b"\0"), len(expected))


def test_a_float_export_gives_keras_tokens(edge_export, paper):
    assert edge_export.agreement["float"] == (edge_export.caption_count, 1.0)
    run, path = paper
    clips = verification.generate_test_signals(44100) + [load_audio(file, 44100) for file in RECORDINGS]
    expected = verification.caption_with_keras(run, clips)
    assert len(set(expected)) > 3
    assert verification.caption_with_tflite(path, clips) == expected


def test_streaming_equals_the_whole_clip(edge_run):
    signatures, clip = Signatures(edge_run), np.concatenate(verification.generate_test_signals(16000)[2:4])[:30000]
    state = tf.zeros(signatures.metadata["state_size"])
    for block in np.pad(clip, (0, -len(clip) % 8192)).reshape(-1, 8192):
        state = signatures.listen(tf.constant(block), state)["state"]
    actual, expected = signatures.describe(state, tf.zeros(1)), encode_clip(edge_run, clip)
    np.testing.assert_allclose(actual["sources"], expected["sources"][0], atol=1e-5)
    np.testing.assert_allclose(actual["confidence"], expected["confidence"][0], atol=1e-5)


def test_int8_stays_close_on_silence_noise_and_sine(edge_run, edge_export):
    captioner = Captioner(edge_export.path)
    for clip in verification.generate_test_signals(16000)[:3]:
        state = captioner.hear(clip, 16000).state
        expected = float(encode_clip(edge_run, clip)["confidence"][0, 0])
        assert captioner.model.describe(state, 0, 0, 0).confidence == pytest.approx(expected, abs=0.02)
    assert edge_export.agreement["int8"][1] > 0.8


def test_uncalibrated_confidence_is_the_mean_word_probability(paper):
    (run, path), clip = paper, verification.generate_test_signals(44100)[2]
    decoded = decode_greedy(
        run.decoder, run.config, run.vocabulary, encode_clip(run, clip)["latent"], tf.constant([25.0])
    )
    caption = Captioner(path).caption(clip, 44100, specificity=25)
    assert caption.confidence == pytest.approx(float(decoded.probability[0]), abs=1e-4)
    assert caption.sources == ()


@pytest.mark.parametrize(
    ("dropout_rate", "expected"), [(0.25, [0, 0, 30, 120]), (0, [40, 40, 30, 120]), (1, [0, 0, 0, 0])]
)
def test_resolve_specificity_follows_the_condition_dropout_rate(edge_run, dropout_rate, expected):
    run = dataclasses.replace(
        edge_run, config=dataclasses.replace(edge_run.config, condition_dropout_rate=dropout_rate)
    )
    assert resolve_specificity(run, tf.constant([0.0, -1.0, 30.0, 500.0])).numpy().tolist() == expected


def test_graph_has_only_builtin_ops_and_browser_dtypes(edge_export, paper):
    types = schema.TensorType
    for path, extra_keys in (edge_export.path, {b"encode", b"detect"}), (paper[1], set()):
        model = flatbuffer.parse_model(path.read_bytes())
        assert Op.CUSTOM not in {code.builtinCode for code in model.operatorCodes}
        assert {signature.signatureKey for signature in model.signatureDefs} == {b"listen", b"describe", *extra_keys}
        for signature in model.signatureDefs:
            indices = [entry.tensorIndex for entry in signature.inputs + signature.outputs]
            assert len(set(indices)) == len(indices)
            for tensor in (model.subgraphs[signature.subgraphIndex].tensors[index] for index in indices):
                assert tensor.type in (types.FLOAT32, types.INT32, types.UINT8)
                assert tensor.shapeSignature is None and tensor.buffer == 0


def test_weights_are_int8_and_the_front_end_is_not(edge_export, paper):
    actual, int8, float32 = list_kernels(edge_export.path), schema.TensorType.INT8, schema.TensorType.FLOAT32
    assert {((32, 3, 3, 32), int8), ((256, 64), int8)} <= actual
    assert {dtype for shape, dtype in actual if shape[0] == 64 and shape[1] > 256} == {float32}  # the mel filters
    assert {dtype for _, dtype in list_kernels(paper[1])} == {float32}


def test_int8_error_is_relative_to_each_output():
    rng, scales = np.random.default_rng(0), np.geomspace(1e-3, 1, 128, dtype=np.float32)
    kernel, bias, x = (rng.normal(size=shape).astype(np.float32) for shape in [(96, 128), 128, (2, 96)])
    dense = tf.function(lambda x: tf.nn.relu(x @ (kernel * scales) + bias * scales))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([dense.get_concrete_function(x)], dense)
    model = flatbuffer.parse_model(float_content := converter.convert())
    quantize_weights(model)
    assert len(content := flatbuffer.serialize_model(model)) < len(float_content) / 3
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    [expected_code], [actual_code] = flatbuffer.parse_model(converter.convert()).operatorCodes, model.operatorCodes
    assert (actual_code.builtinCode, actual_code.version) == (Op.FULLY_CONNECTED, expected_code.version)
    interpreter = Interpreter(model_content=content)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    actual = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    np.testing.assert_allclose(actual / scales, dense(x) / scales, atol=0.35)  # the outputs' standard deviation is 10


def test_archived_vocabulary_reproduces_specificity(edge_export):
    captioner = Captioner(edge_export.path)
    with zipfile.ZipFile(edge_export.path) as archive:
        assert {entry.compress_type for entry in archive.infolist()} == {zipfile.ZIP_STORED}
        rows = csv.DictReader(io.StringIO(archive.read("vocabulary.csv").decode()))
    information = {row["word"]: float(row["information"]) for row in rows}
    caption = captioner.caption(RECORDINGS[0])
    assert 0 < caption.specificity == pytest.approx(sum(map(information.get, tokenize(caption.text))), abs=1e-3)
    assert captioner.model.metadata["data"] == ["Nothing; CC0"]


def test_failed_verification_keeps_the_existing_file(paper, tmp_path, monkeypatch):
    existing_path = tmp_path / "model.tflite"
    existing_path.write_bytes(paper[1].read_bytes() + b"old")
    monkeypatch.setattr(Signatures, "convert", lambda _: paper[1].read_bytes())
    monkeypatch.setattr(verification, "caption_with_keras", lambda *_: ["違う。"] * 24)
    with pytest.raises(ModelError, match="0 of Keras's 24"):
        export(paper[0], existing_path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [paper[1].read_bytes() + b"old"]


def test_diverged_run_raises(tiny_run, tmp_path):
    run = tiny_run()
    run.decoder.weights[0].assign(run.decoder.weights[0] * np.nan)
    with pytest.raises(ModelError, match="diverged"):
        export(run, tmp_path / "model.tflite")


def test_invalid_arguments_print_one_line(tmp_path, capsys):
    assert main(["export", str(tmp_path), "--out", str(tmp_path / "model.tflite")]) == 1
    assert "contains no trained model" in capsys.readouterr().err
    command = [sys.executable, "-m", "export", tmp_path, "--out", "model.keras"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "audiocaption: --out must name a .tflite file, not model.keras\n")
