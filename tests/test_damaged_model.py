"""A damaged model raises ModelError, whether the damage is found at load time or during inference."""

import io
import json
import zipfile

import numpy as np
import pytest

from audiocaption_tf import Captioner, ModelError
from audiocaption_tf.runtime.model import compute_graph_checksum, get_bundled_path, read_metadata

NOISE = np.random.default_rng(0).normal(0, 0.1, 4000)


def read_bundled_graph():
    with zipfile.ZipFile(get_bundled_path()) as archive:
        return get_bundled_path().read_bytes()[: min(entry.header_offset for entry in archive.infolist())]


def write_model(path, graph, metadata_changes):
    """Write `graph` with the bundled metadata, which has a checksum only if `metadata_changes` does."""
    metadata = {key: value for key, value in read_metadata(get_bundled_path()).items() if not key.startswith("graph_")}
    archive_bytes = io.BytesIO()
    with zipfile.ZipFile(archive_bytes, "w") as archive:
        archive.writestr("metadata.json", json.dumps(metadata | metadata_changes))
    path.write_bytes(graph + archive_bytes.getvalue())
    return path


def test_a_model_loads_with_a_matching_checksum_or_none(tmp_path):
    graph, expected = read_bundled_graph(), Captioner().caption(NOISE, 16000)
    for checksum in (compute_graph_checksum(graph), {}):
        assert Captioner(write_model(tmp_path / "a.tflite", graph, checksum)).caption(NOISE, 16000) == expected


def test_any_flipped_bit_in_the_graph_fails_the_checksum(tmp_path):
    graph, rng = read_bundled_graph(), np.random.default_rng(0)
    for index in [0, len(graph) - 1, *rng.integers(len(graph), size=10)]:
        corrupt_graph = bytearray(graph)
        corrupt_graph[index] ^= 1 << int(rng.integers(8))
        with pytest.raises(ModelError, match="a.tflite: the model is damaged .graph_crc32"):
            Captioner(write_model(tmp_path / "a.tflite", corrupt_graph, compute_graph_checksum(graph)))


@pytest.mark.parametrize(
    "changes",
    [
        {"block_size": 0},
        {"block_size": 77},
        {"encode_size": 77},
        {"state_size": 5},
        {"sample_rate": 0},
        {"levels": []},
        {"sources": 3},
    ],
    ids=str,
)
def test_metadata_that_contradicts_the_graph_raises(tmp_path, changes):
    write_model(tmp_path / "a.tflite", read_bundled_graph(), changes)
    with pytest.raises(ModelError, match="a.tflite: the model is damaged"):
        Captioner(tmp_path / "a.tflite")


@pytest.mark.parametrize(("offset", "value"), [(6, 99), (8, 1), (10, 8), (10, 99)])
def test_corrupt_zip_directory_raises(tmp_path, offset, value):
    """The fields at these offsets are the version, the flags (1: encrypted) and the compression method."""
    data = bytearray(get_bundled_path().read_bytes())
    data[data.rindex(b"metadata.json") - 46 + offset] = value
    (tmp_path / "a.tflite").write_bytes(data)
    with pytest.raises(ModelError, match="a.tflite: "):
        Captioner(tmp_path / "a.tflite")


@pytest.mark.parametrize("name", [b"stream_state", b"confidence", b"specificity", b"describe"])
def test_corrupt_signature_raises(tmp_path, name):
    write_model(tmp_path / "a.tflite", read_bundled_graph().replace(name + b"\0", name.upper() + b"\0"), {})
    with pytest.raises(ModelError, match="a.tflite: the model is damaged"):
        Captioner(tmp_path / "a.tflite").caption(NOISE, 16000)


def test_operator_failure_during_inference_raises():
    model = Captioner().model
    with pytest.raises(ModelError, match="the model is damaged"):
        model.listen(np.zeros(model.block_size, np.float32), model.initial_state[:3])
