"""Checks the tables of docs/tflite.md against the bundled files, and runs its code."""

import csv
import io
import json
import re
import zipfile

import pytest
from ai_edge_litert.interpreter import Interpreter

from audiocaption_tf import Captioner
from audiocaption_tf.runtime.model import get_bundled_path
from test_support.clients import REPOSITORY_ROOT, concatenate_assets
from tests.event_scenes import detect_events

DOCUMENT = (REPOSITORY_ROOT / "docs/tflite.md").read_text(encoding="utf-8")
pytestmark = pytest.mark.parametrize("language", ["en", "ja"])


def read_section(heading):
    return DOCUMENT.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def read_table_rows(heading):
    lines = [line.strip("|") for line in read_section(heading).splitlines() if line.startswith("|")]
    return [[cell.strip(" `") for cell in line.split("|")] for line in lines[2:]]


def read_bundled_metadata(language):
    with zipfile.ZipFile(get_bundled_path(language)) as archive:
        return json.loads(archive.read("metadata.json"))


def test_documented_signatures_match_the_file(language):
    model, metadata = Interpreter(str(get_bundled_path(language))), read_bundled_metadata(language)
    sizes = metadata | {"1": 1, "2": 2, "max(1, K)": max(1, len(metadata["sources"]))}
    sizes |= {"K": len(metadata["sources"]), "512": 512}
    sizes["max_bytes"] = model.get_signature_runner("describe").get_output_details()["text"]["shape"][0]
    assert set(model.get_signature_list()) == {"listen", "encode", "describe", "detect"}
    for signature in model.get_signature_list():
        runner = model.get_signature_runner(signature)
        actual = {
            (side, name): (tensor["dtype"].__name__, list(tensor["shape_signature"]))
            for side, tensors in [("in", runner.get_input_details()), ("out", runner.get_output_details())]
            for name, tensor in tensors.items()
        }
        documented = {
            (side, name): (dtype, [sizes[size]]) for side, name, dtype, size, _ in read_table_rows(f"`{signature}`")
        }
        assert documented == actual


def test_documented_metadata_matches_the_file(language):
    metadata, rows = read_bundled_metadata(language), read_table_rows("Metadata")
    assert {key for key, _, _ in rows} - {"labels"} == set(metadata)  # only fine-tuned models have labels
    for key, value, _ in rows:
        assert not value or json.loads(value) == metadata[key], key
    with zipfile.ZipFile(get_bundled_path(language)) as archive:
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}
        assert next(csv.reader(io.StringIO(archive.read("vocabulary.csv").decode()))) == ["word", "information"]


def test_documented_loops_match_captioner(language):
    samples, captioner = (
        (concatenate_assets("dog.wav", "rooster.wav") / 32768).astype("float32"),
        Captioner(language=language),
    )
    printed = []
    namespace = {"path": str(get_bundled_path(language)), "samples": samples, "print": lambda *row: printed.append(row)}
    exec("\n".join(re.findall(r"```python\n(.*?)```", read_section("The loop"), re.DOTALL)), namespace)
    clip_row, *timed_rows, encode_row = printed
    timeline = captioner.timeline(samples, 16000)
    assert clip_row == encode_row == (captioner.caption(samples, 16000).text,)
    assert len(timeline) >= 2
    assert timed_rows == [(pytest.approx(c.start, abs=0.01), pytest.approx(c.end, abs=0.01), c.text) for c in timeline]


def test_documented_event_loop_matches_detector(language):
    samples, printed = (concatenate_assets("crow.flac", "cough.wav", "baby.mp3") / 32768).astype("float32"), []
    namespace = {"path": str(get_bundled_path(language)), "samples": samples, "print": lambda *row: printed.append(row)}
    setup, event_loop = (
        re.findall(r"```python\n(.*?)```", read_section(name), re.DOTALL)[0] for name in ("The loop", "Events")
    )
    exec(setup + event_loop, namespace)
    expected = detect_events(samples, language=language)
    assert len(expected) >= 4
    assert printed == [(pytest.approx(event.time, abs=0.01), event.kind, event.source) for event in expected]
