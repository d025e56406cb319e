"""`python -m recipe.prepare`, on small local repositories and files that replace the public origins."""

import hashlib
import io
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

from recipe.dataset import read_rows
from recipe.prepare import audioset, captions, labels, yamnet
from recipe.prepare.__main__ import main
from recipe.prepare.download import download_file
from recipe.prepare.manifest import read_manifest
from recipe.prepare.sounds import prepare_sounds, select_files

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

MANIFEST_HEADER = "repository,path_pattern,label_rule,licence,max_seconds,max_files_per_label,used_by\n"
MANIFEST = MANIFEST_HEADER + (
    "test/sounds,^cars/,car passing,CC0,1,2,encoder\n"
    "test/sounds,^(animals)/,{stem} {0},CC BY 4.0,0.5,,encoder; source head\n"
    "test/sounds,^youtube/,@audioset,research use,1,,encoder\n"
    "test/sounds,^urban/,@urbansound8k,CC BY-NC 3.0,1,,encoder\n"
    "test/sounds,^kitchen/,@kitchen20,CC0,1,,encoder\n"
    "test/sounds,^forest/,@fsc22,CC0,1,,encoder\n"
)
ESC50_CLIPS = [("1", "1001"), ("2", "5005"), ("4", "4004"), ("5", "5005")]  # fold, Freesound id
AUDIOCAPS = "audiocap_id,youtube_id,start_time,caption\n1,trainvideo1,30,{}\n2,dev-video-1,0,Excluded\n"


def encode_tone(frequency_hz, seconds=1.0, amplitude=0.25):
    """Return a stereo WAV file at 22,050 Hz, so that it needs downmixing and resampling."""
    samples = amplitude * np.sin(2 * np.pi * frequency_hz * np.arange(int(seconds * 22050)) / 22050)
    buffer = io.BytesIO()
    soundfile.write(buffer, np.stack([samples, samples], axis=1), 22050, format="WAV")
    return buffer.getvalue()


def encode_spreadsheet(rows):
    strings = [value for row in rows for value in row]
    sheet = "".join(
        "<row>"
        + "".join(
            f'<c r="{"ABC"[column]}{number}" t="s"><v>{strings.index(text)}</v></c>' for column, text in enumerate(row)
        )
        + "</row>"
        for number, row in enumerate(rows, 1)
    )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst>{''.join(f'<si><t>{text}</t></si>' for text in strings)}</sst>")
        archive.writestr("xl/worksheets/sheet1.xml", f'<worksheet xmlns="urn:test">{sheet}</worksheet>')
    return buffer.getvalue()


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def build_repositories():
    esc50 = {f"audio/{fold}-{source}-A-0.wav": encode_tone(440) for fold, source in ESC50_CLIPS}
    esc50["meta/esc50.csv"] = "filename,fold,category,src_file\n" + "".join(
        f"{fold}-{source}-A-0.wav,{fold},dog,{source}\n" for fold, source in ESC50_CLIPS
    )
    audio_paths = [
        *(f"cars/{index}.wav" for index in range(4)),
        *("animals/DogBark_02 [é].wav", "animals/4004__user__dog.wav", "animals/5005__user__dog.wav"),
        *("youtube/trainvideo1_30.wav", "youtube/dev-video-1_0.wav", "urban/77-8-0-0.wav", "urban/4004-3-0-0.wav"),
        *("kitchen/0-77-A-6.wav", "kitchen/0-5005-A-6.wav", "forest/1_1.wav", "forest/1_2.wav", "other/unlisted.wav"),
    ]
    sounds = {path: encode_tone(200 + 10 * index) for index, path in enumerate(audio_paths)} | {
        "animals/damaged.wav": b"not audio",
        "animals/silent.wav": encode_tone(440, amplitude=0),
        "animals/short.wav": encode_tone(440, seconds=0.1),
        "urban/78-8-0-0.wav": encode_tone(200 + 10 * audio_paths.index("urban/77-8-0-0.wav")),
        "kitchen20.csv": "category,target\nfrying-pan,6\n",
        labels.FSC22_METADATA_PATH: encode_spreadsheet(
            [
                ["Source File Name", "Dataset File Name", "Class Name"],
                ["77__A.wav", "1_1.wav", "TreeFalling"],
                ["4004__A.wav", "1_2.wav", "TreeFalling"],
            ]
        ),
    }
    return {
        "karolpiczak/ESC-50": esc50,
        "test/sounds": sounds,
        "audioset/ontology": {"ontology.json": "[]"},
        "cdjkim/audiocaps": {f"dataset/{split}.csv": AUDIOCAPS.format("A dog barks") for split in ("train", "val")},
        "sarulab-speech/ml-audiocaps": {"captions/ja/val.csv": AUDIOCAPS.format("犬が吠える")},
        "itsmusician/IR-Library": {"Rooms/Hall.wav": encode_tone(440, 2), "Springs/Coil.wav": encode_tone(440)},
    }


@pytest.fixture(scope="module")
def origin_directory(tmp_path_factory):
    """Redirect every origin to a local directory. Git may use only the file protocol."""
    root = tmp_path_factory.mktemp("origins")
    files = {
        "gitconfig": f'[url "{root.as_uri()}/"]\ninsteadOf = https://github.com/\n[uploadpack]\nallowFilter = true\n'
        "[user]\nname = Test\nemail = test@example.com\n",
        "collections.csv": MANIFEST,
        "yamnet.tflite": "weights",
        "class_labels_indices.csv": 'index,mid,display_name\n0,/m/dog,"Dog"\n1,/m/bark,"Bark"\n',
        "balanced_train_segments.csv": "# YTID, start_seconds, end_seconds, positive_labels\n",
        "unbalanced_train_segments.csv": 'trainvideo1, 30.000, 40.000, "/m/dog,/m/bark"\n',
        "eval_segments.csv": 'dev-video-1, 0.000, 10.000, "/m/dog"\n',
        "clotho_captions_development.csv": "file_name,caption_1\ncafé.wav,People talk\nrain 1.2.wav,Excluded\n",
        "clotho_metadata_development.csv": "file_name,keywords\ncafé.wav,talk\nrain 1.2.wav,rain\n".encode("latin-1"),
    }
    write_files(root, files)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("GIT_")]:
            patch.delenv(name)
        patch.setenv("GIT_CONFIG_GLOBAL", str(root / "gitconfig"))
        patch.setenv("GIT_ALLOW_PROTOCOL", "file")
        patch.setattr(audioset, "BASE_URL", root.as_uri())
        patch.setattr(captions, "CLOTHO_URL", root.as_uri())
        patch.setattr(yamnet, "URL", (root / "yamnet.tflite").as_uri())
        patch.setattr(yamnet, "SHA256", hashlib.sha256(b"weights").hexdigest())
        for name, repository_files in build_repositories().items():
            write_files(root / name, repository_files)
            for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add files"]):
                subprocess.run(["git", *arguments], cwd=root / name, check=True)
        yield root


@pytest.fixture(scope="module")
def data_directory(origin_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    dev_tables = {
        "dev/val.csv": "file,caption\ndev-video-1.opus,A\nrain 1.2.opus,B\n",
        "dev/sounds.csv": "sound\ndog\n",
    }
    write_files(directory, dev_tables)
    main(["--out", str(directory), "--manifest", str(origin_directory / "collections.csv")])
    return directory


def read_collections(directory, rows):
    write_files(directory, {"collections.csv": MANIFEST_HEADER + rows})
    return read_manifest(directory / "collections.csv")


def test_prepare_esc50_omits_fold_5_and_overlapping_training_clips(data_directory):
    assert read_rows(data_directory / "esc50/index.csv") == [
        {"file": "1-1001-A-0.flac", "fold": "1", "category": "dog"},
        {"file": "4-4004-A-0.flac", "fold": "4", "category": "dog"},
    ]
    assert not list(data_directory.rglob("5-5005*"))
    samples, rate = soundfile.read(data_directory / "esc50/1-1001-A-0.flac")
    assert (rate, samples.shape) == (16000, (16000,))
    assert np.abs(samples).max() == pytest.approx(0.25, abs=0.01)


def test_prepare_sounds_labels_limits_and_filters_files(data_directory):
    rows = read_rows(data_directory / "sounds/index.csv")
    assert sorted((row["label"], row["seconds"], row["licence"]) for row in rows) == [
        ("car passing", "1.00", "CC0"),
        ("car passing", "1.00", "CC0"),
        ("dog bark animals", "0.50", "CC BY 4.0"),
        ("dog; bark", "1.00", "research use"),
        ("frying pan", "1.00", "CC0"),
        ("siren", "1.00", "CC BY-NC 3.0"),
        ("tree falling", "1.00", "CC0"),
    ]
    assert {"kitchen/0-77-A-6.wav", "forest/1_1.wav", "youtube/trainvideo1_30.wav"} < {r["origin_path"] for r in rows}
    for row in rows:
        samples, rate = soundfile.read(data_directory / "sounds" / row["file"])
        assert (rate, samples.shape) == (16000, (float(row["seconds"]) * 16000,))
        assert np.abs(samples).max() == pytest.approx(0.89, abs=0.001)


def test_prepare_captions_adds_audioset_labels_and_omits_validation_clips(data_directory):
    text_directory = data_directory / "text"
    for name, caption in {"train": "A dog barks", "val": "A dog barks", "val_ja": "犬が吠える"}.items():
        rows = read_rows(text_directory / f"audiocaps_{name}.csv")
        assert [(row["caption"], row["labels"]) for row in rows] == [(caption, "/m/dog /m/bark")]
    for name, encoding in captions.CLOTHO_ENCODINGS.items():
        assert [row["file_name"] for row in read_rows(text_directory / name, encoding)] == ["café.wav"]


def test_main_writes_ontology_class_list_yamnet_and_impulse_responses(data_directory):
    assert (data_directory / "text/ontology.json").read_text() == "[]"
    assert len(read_rows(data_directory / "text/class_labels_indices.csv")) == 2
    assert (data_directory / "yamnet.tflite").read_text() == "weights"
    [response] = map(soundfile.info, (data_directory / "rooms").glob("*.opus"))
    assert (response.samplerate, response.channels) == (16000, 1)
    assert 0 < response.duration <= 1.5


def test_prepare_sounds_writes_the_same_index_from_the_cache(origin_directory, data_directory, tmp_path):
    collections = read_manifest(origin_directory / "collections.csv")
    prepare_sounds(data_directory / "cache", tmp_path, collections, {"4004", "5005", "dev-video-1"})
    assert read_rows(tmp_path / "sounds/index.csv") == read_rows(data_directory / "sounds/index.csv")


@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="needs dpkg-deb")
def test_prepare_sounds_extracts_a_debian_package(tmp_path, monkeypatch):
    files = {
        "package/DEBIAN/control": "Package: stamps\nVersion: 1\nArchitecture: all\nMaintainer: T\nDescription: T\n",
        "package/usr/share/cow.wav": encode_tone(440),
        "bin/apt-get": f'#!/bin/sh\ndpkg-deb --nocheck -Znone --build "{tmp_path}/package" "$2.deb"\n',
    }
    write_files(tmp_path, files)
    (tmp_path / "bin/apt-get").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    prepare_sounds(tmp_path / "cache", tmp_path, read_collections(tmp_path, "debian:stamps,.,{stem},GPL,1,,\n"), set())
    [row] = read_rows(tmp_path / "sounds/index.csv")
    assert (row["label"], row["origin_repo"], row["origin_path"]) == ("cow", "debian:stamps", "usr/share/cow.wav")


def test_download_file_discards_a_checksum_mismatch(tmp_path):
    write_files(tmp_path, {"origin": "unexpected"})
    with pytest.raises(ValueError, match="SHA-256"):
        download_file((tmp_path / "origin").as_uri(), tmp_path / "cache/file", "0" * 64)
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a/b,.,dog,,1,,encoder", "licence is empty"),
        ("a/b,.,dog,CC0,1,,decoder", "used_by is 'decoder'"),
        ("a/b,^moved/,dog,CC0,1,,encoder", "matches no audio in a/b"),
    ],
)
def test_manifest_rejects_an_invalid_row(tmp_path, row, message):
    with pytest.raises(ValueError, match=message):
        select_files(read_collections(tmp_path, row), ["dog.wav"], tmp_path, set())


def test_license_page_lists_each_collection_once():
    lines = (Path(__file__).parents[1] / "docs/data-licences.md").read_text(encoding="utf-8").splitlines()
    for collection in read_manifest():
        [line] = [line for line in lines if collection.repository in line]
        assert collection.license in line
        assert all(part in line for part in collection.used_by)
