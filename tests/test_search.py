"""`audiocaption search`, its index, and the embeddings."""

import csv
import io
import json
import os
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing

import av
import numpy as np
import pytest

from audiocaption_tf import Captioner
from audiocaption_tf.cli import main
from audiocaption_tf.errors import ModelError, UsageError
from audiocaption_tf.runtime.audio import load_audio
from audiocaption_tf.runtime.directories import find_audio_files
from audiocaption_tf.runtime.embedding import TEXT_ENCODER_PATH
from audiocaption_tf.search import analysis, update
from audiocaption_tf.search.index import open_index
from audiocaption_tf.search.keywords import build_document, list_query_phrases
from audiocaption_tf.search.scan import scan_library
from test_support.audio_files import ASSETS, write_audio
from test_support.commands import build_cli_command

RATE = 16000
CLIPS = ("baby.mp3", "bell.wav", "cat.wav", "cough.wav", "crow.flac", "dog.wav", "rooster.wav", "water.mp3")
FILE_NAMES = {clip.partition(".")[0]: f"{number:04}.{clip.partition('.')[2]}" for number, clip in enumerate(CLIPS)}
LEGACY_MODEL = ASSETS.parent / "tests/formats/1/edge/model.tflite"


@pytest.fixture(scope="module")
def captioner():
    return Captioner()


@pytest.fixture
def library(tmp_path, monkeypatch):
    """The clips under meaningless names, in the working directory."""
    directory = tmp_path / "library"
    directory.mkdir()
    for clip, name in zip(CLIPS, FILE_NAMES.values(), strict=True):
        shutil.copy(ASSETS / clip, directory / name)
    monkeypatch.chdir(directory)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")
    return directory


@pytest.fixture
def run_search(library, capsys):
    def run_search(*arguments, directory="."):
        status = main(["search", str(directory), *map(str, arguments)])
        return status, *capsys.readouterr()

    return run_search


@pytest.fixture
def get_results(run_search):
    def get_results(*arguments, **options):
        status, output, stderr = run_search(*arguments, "--format", "json", **options)
        assert status == 0, stderr
        return [json.loads(line) for line in output.splitlines()]

    return get_results


@pytest.fixture
def decoded_files(monkeypatch):
    files, analyze_file = [], analysis.analyze_file
    monkeypatch.setattr(analysis, "analyze_file", lambda model, file: files.append(file) or analyze_file(model, file))
    return files


@pytest.mark.parametrize(
    ("clip", "queries"),
    [
        ("dog", ["a dog barks", "DOGS!", "barkng", "犬", "いぬが吠える", "ｄｏｇ"]),
        ("baby", ["an infant is crying", "babies", "赤ちゃんの泣き声"]),
        ("rooster", ["rooster", "roostr", "ニワトリ"]),
        ("cough", ["someone coughs", "咳"]),
    ],
)
def test_query_finds_clip_by_sound(get_results, clip, queries):
    assert {query: get_results(query)[0]["file"] for query in queries} == dict.fromkeys(queries, FILE_NAMES[clip])


def test_example_query_ranks_by_cosine(get_results, captioner):
    results = get_results("--like", ASSETS / "cat.wav", "--top", 3)
    assert len(results) == 3 and results[0]["file"] == FILE_NAMES["cat"]
    for result in results:
        assert list(result) == ["file", "start", "end", "score", "text"]
        cosine = captioner.embed_audio(result["file"]) @ captioner.embed_audio(ASSETS / "cat.wav")
        assert result["score"] == pytest.approx(cosine, abs=0.005)
        assert result["text"] == captioner.caption(result["file"]).text


def test_long_recording_gives_time_span(get_results, library):
    samples, rooster = np.zeros(60 * RATE, np.float32), load_audio(ASSETS / "rooster.wav", RATE)
    for start, clip in ((7, load_audio(ASSETS / "baby.mp3", RATE)), (22, rooster), (58, rooster)):
        samples[start * RATE :][: len(clip)] = clip
    write_audio(library / "long.wav", samples, RATE)
    assert [result["file"] for result in get_results("rooster")].count("long.wav") == 1
    results = [result for result in get_results("rooster", "--per-file", 2) if result["file"] == "long.wav"]
    spans = sorted((result["start"], result["end"]) for result in results)
    np.testing.assert_allclose(spans, [(22, 23.5), (58, 59.5)], atol=0.3)


def test_no_window_boundary_splits_a_short_sound(captioner):
    rng = np.random.default_rng(0)
    samples, starts = rng.normal(0, 1e-3, 40 * RATE).astype(np.float32), np.arange(0, 38, 1.7) + rng.uniform(0, 0.3, 23)
    for start in starts:
        samples[round(start * RATE) :][:RATE] *= 100
    segments = analysis.encode_segments(captioner.model, [samples])
    assert all(any(segment.start <= start and start + 1 <= segment.end for segment in segments) for start in starts)


def test_segments_do_not_depend_on_chunking(captioner):
    rng = np.random.default_rng(0)
    for seconds in (0.01, 12, 12.01, 17.3):
        samples = rng.normal(0, 0.1, round(seconds * RATE)).astype(np.float32)
        chunks = np.split(samples, np.sort(rng.integers(len(samples), size=9)))
        expected, actual = (analysis.encode_segments(captioner.model, parts) for parts in ([samples], chunks))
        assert [segment[:3] for segment in actual] == [segment[:3] for segment in expected]
        assert [0, *(segment.end for segment in actual)] == [*(segment.start for segment in actual), seconds]


@pytest.mark.parametrize(
    ("name", "query"),
    [
        ("Doors/a.wav", "door"),
        ("SFXMetalHit01.wav", "metal hits"),
        ("DoorBell.wav", "doorbell"),
        ("金属扉.wav", "扉の音"),
    ],
)
def test_path_keywords_add_to_score(get_results, library, name, query):
    (library / name).parent.mkdir(exist_ok=True)
    shutil.copy(FILE_NAMES["cat"], name)
    scores = {result["file"]: result["score"] for result in get_results(query)}
    assert scores[name] - scores[FILE_NAMES["cat"]] == pytest.approx(0.4, abs=0.002)


@pytest.mark.parametrize(("suffix", "codec"), [("wav", "pcm_s16le"), ("flac", "flac"), ("opus", "libopus")])
def test_tags_are_searched(get_results, suffix, codec):
    with av.open(f"tagged.{suffix}", "w") as container:
        container.metadata["comment"] = "Zqxv 9917"
        stream = container.add_stream(codec, rate=48000, layout="mono")
        frame = av.AudioFrame.from_ndarray(load_audio(ASSETS / "cat.wav", 48000)[None], "flt", "mono")
        frame.sample_rate = 48000
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert get_results("zqxv")[0]["file"] == f"tagged.{suffix}"


def test_any_query_gives_valid_fts_phrases():
    rng, characters = random.Random(0), "aB1 \"'*^:-_(){}+\0\ud800éｶ犬のーキ"
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE VIRTUAL TABLE keywords USING fts5 (document, tokenize = 'porter unicode61')")
        for row_id in range(200):
            text = "".join(rng.choices(characters, k=8))
            document = build_document(text.encode(errors="replace").decode())
            connection.execute("INSERT INTO keywords (rowid, document) VALUES (?, ?)", (row_id, document))
            for phrase in list_query_phrases(text):
                assert (row_id,) in connection.execute("SELECT rowid FROM keywords(?)", (phrase,)).fetchall()


def test_unknown_word_is_reported(run_search):
    status, output, stderr = run_search("xqzvk")
    assert (status, output) == (1, "") and "no word of 'xqzvk' is known" in stderr
    status, output, stderr = run_search("0002")
    assert status == 0 and "by path or tags only" in stderr
    assert [line.split()[1] for line in output.splitlines()] == [FILE_NAMES["cat"]]


def test_only_new_content_is_decoded(get_results, library, decoded_files):
    signatures = scan_library(library, pytest.fail)
    get_results("dog")
    assert len(decoded_files) == len(CLIPS) and scan_library(library, pytest.fail) == signatures
    assert len(list(library.iterdir())) == len(CLIPS)
    decoded_files.clear()
    (library / FILE_NAMES["dog"]).rename("renamed.wav")
    (library / FILE_NAMES["cat"]).unlink()
    (library / FILE_NAMES["bell"]).touch()
    write_audio(library / FILE_NAMES["cough"], load_audio(ASSETS / "baby.mp3", RATE), RATE)
    results = get_results("dog")
    assert decoded_files == [FILE_NAMES["cough"]] and results[0]["file"] == "renamed.wav"
    assert sorted(result["file"] for result in results) == sorted(path.name for path in library.iterdir())


def test_change_with_same_size_and_mtime_is_detected(get_results, library):
    for clip in ("baby.mp3", "rooster.wav"):
        write_audio(library / "a.wav", load_audio(ASSETS / clip, RATE)[:RATE], RATE)
        os.utime("a.wav", (0, 0))
        assert get_results("--like", "a.wav")[0]["score"] == pytest.approx(1, abs=0.002)


def test_other_model_rebuilds_index(get_results, tmp_path, decoded_files):
    texts = [get_results("dog", "--index", tmp_path / "index", "--lang", lang)[0]["text"] for lang in ("en", "ja")]
    assert len(decoded_files) == 2 * len(CLIPS) and [text.isascii() for text in texts] == [True, False]


def test_libraries_share_an_index(get_results, tmp_path, decoded_files):
    other = tmp_path / "other"
    other.mkdir()
    shutil.copy(ASSETS / "cat.wav", other)
    counts = [len(get_results("cat", "--index", tmp_path / "index", directory=path)) for path in (".", other, ".")]
    assert counts == [len(CLIPS), 1, len(CLIPS)] and len(decoded_files) == len(CLIPS)


def test_interrupted_update_resumes(captioner, get_results, library, tmp_path, decoded_files):
    def analyze_files(files):
        yield from (analysis.analyze_file(captioner.model, file)[-1] for file in files[:3])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), open_index(tmp_path / "index", library, captioner.model) as index:
        update.update_index(index, scan_library(library, pytest.fail), analyze_files)
    assert len(get_results("dog", "--index", tmp_path / "index")) == len(decoded_files) == len(CLIPS)


def test_concurrent_runs_agree(run_search, tmp_path):
    command = build_cli_command(None, "search", ".", "dog", "--index", tmp_path / "index", "--jobs")
    environment = os.environ | {"PYTHONPATH": str(ASSETS.parent)}
    processes = [subprocess.Popen([*command, jobs], stdout=subprocess.PIPE, env=environment) for jobs in "12"]
    assert [process.communicate()[0].decode() for process in processes] == 2 * [run_search("dog")[1]]


def test_undecodable_file_is_reported_once(run_search, library):
    (library / "broken.wav").write_text("not audio")
    status, output, stderr = run_search("dog")
    assert status == 0 and "broken.wav" in stderr and "broken" not in output
    assert run_search("dog") == (0, output, "")


def test_index_option_does_not_overwrite_other_files(run_search, tmp_path):
    shutil.copy(ASSETS / "captions.csv", tmp_path / "table")
    run_search("dog", "--index", tmp_path / "newer")
    for name, statement in (("newer", "PRAGMA user_version = 2"), ("other", "CREATE TABLE notes (text)")):
        with closing(sqlite3.connect(tmp_path / name, autocommit=True)) as connection:
            connection.execute(statement)
    for name, message in (("table", "not a search index"), ("other", "not a search index"), ("newer", "format 2")):
        content = (tmp_path / name).read_bytes()
        status, _, stderr = run_search("dog", "--index", tmp_path / name)
        assert status == 1 and message in stderr and (tmp_path / name).read_bytes() == content


def test_output_escapes_file_names(run_search, get_results, library):
    name = "=dog\x1b\n.wav"
    (library / FILE_NAMES["dog"]).rename(name)
    assert get_results("dog")[0]["file"] == name
    assert "=dog\\x1b\\n.wav" in run_search("dog")[1].splitlines()[0]
    assert next(csv.DictReader(io.StringIO(run_search("dog", "--format", "csv")[1])))["file"] == "./=dog\\x1b\n.wav"


def test_scan_matches_caption_command(library):
    for name in (".hidden/a.wav", "._a.wav", "b.wav/c.WAV", "notes.txt", "wav"):
        (library / name).parent.mkdir(exist_ok=True)
        (library / name).touch()
    (library / "loop").symlink_to(library)
    (library / "cycle").symlink_to("cycle")
    (library / "link.wav").symlink_to(FILE_NAMES["dog"])
    actual = sorted(library / os.fsdecode(path) for path in scan_library(library, pytest.fail))
    assert actual == find_audio_files(library, on_warning=lambda _: None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either a QUERY or --like"),
        (["dog", "--like", "0002.wav"], "either a QUERY or --like"),
        ([""], "has no keyword"),
        (["dog " * 200], "at most 512 bytes"),
        (["--like", "missing.wav"], "missing.wav: no such file"),
        (["dog", "--model", LEGACY_MODEL], "no embedding output"),
    ],
)
def test_invalid_argument_error_names_cause(run_search, arguments, message):
    status, output, stderr = run_search(*arguments)
    assert (status, output) == (1, "") and message in stderr


def test_embeddings_classify_clips(captioner):
    texts = captioner.embed_text(["a cat meows", "a dog barks", "a rooster crows"])
    audio = np.stack([captioner.embed_audio(ASSETS / f"{name}.wav") for name in ("cat", "dog", "rooster")])
    np.testing.assert_allclose(np.linalg.norm([*texts, *audio], axis=1), 1, atol=1e-4)
    assert (audio @ texts.T).argmax(axis=1).tolist() == [0, 1, 2]
    assert captioner.embed_text([]).shape == (0, 512) and TEXT_ENCODER_PATH.stat().st_size <= 2_000_000


def test_embedding_methods_reject_invalid_input(captioner):
    with pytest.raises(UsageError, match="list of strings"):
        captioner.embed_text("rain")
    with pytest.warns(UserWarning, match="knows no word"):
        captioner.embed_text(["xqzvk"])
    with pytest.raises(ModelError, match="earlier release"):
        Captioner(LEGACY_MODEL).embed_audio(ASSETS / "dog.wav")
