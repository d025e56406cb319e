"""Caption tables in the supported layouts and dialects."""

import csv
import json
import random
import unicodedata

import pytest

from audiocaption_tf.data.table import by_clip, read_table
from audiocaption_tf.errors import DataError

CLEAN = 'file,caption\ndog.wav,A dog barks\ndog.wav,"Barking, twice"\nsub/café.wav,A cup clinks\n'
EXPECTED = [("dog.wav", "A dog barks"), ("dog.wav", "Barking, twice"), ("sub/café.wav", "A cup clinks")]
VARIANTS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\nfile;caption\ndog.wav;A dog barks\ndog.wav;Barking, twice\nsub/café.wav;A cup clinks",
    "tabs": "file\tcaption\ndog.wav\tA dog barks\ndog.wav\tBarking, twice\nsub/café.wav\tA cup clinks\n",
    "header case": CLEAN.replace("file,caption", '"File Name","CAPTION "'),
    "title": "Field recordings, May\n,\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n,\n\n"),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "padding": 'file, caption\ndog.wav , A dog  barks \n dog.wav, "Barking, twice"\nsub/café.wav, A cup\xa0clinks\n',
    "other columns": CLEAN.replace("\n", ",x,1\n").replace("caption,x,1", "caption,text,id"),
    "line break": CLEAN.replace("Barking, ", "Barking,\n"),
    "joined files": CLEAN.replace("sub/", "file,caption\nsub/"),
    "fenced": f"```csv\n{CLEAN}```\n",
    "windows paths": CLEAN.replace("sub/", ".\\SUB\\").replace("dog.wav,A", "Dog.WAV,A"),
    "parent reference": CLEAN.replace("dog.wav,A", "sub/../dog.wav,A"),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "no suffixes": CLEAN.replace(".wav", ""),
    "predictions beside": CLEAN.replace("\n", ",A cat\n").replace("caption,A cat", "caption,prediction"),
    "some notes": CLEAN.replace("caption", "caption,notes").replace('twice"', 'twice", far away'),
    "padded notes": 'file, caption, notes\ndog.wav, A dog barks, far\ndog.wav, "Barking, twice",\n'
    "sub/café.wav, A cup clinks, near\n",
    "wide with a space": 'file,caption_2,caption_1\ndog.wav,"Barking, twice",A dog barks\n'
    "sub/café.wav,, A cup clinks\n",
    "wide": 'file_name,caption_2,caption_1\ndog.wav,"Barking, twice",A dog barks\nsub/café.wav,,A cup clinks\n',
}


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def write_table(directory, text, name="table.csv"):
    (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return directory / name


def get_pairs(rows, directory):
    return [(row.file.relative_to(directory).as_posix(), row.caption) for row in rows]


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_table_gives_same_rows_for_every_variant(tmp_path, variant):
    create_files(tmp_path, "dog.wav", "sub/café.wav")
    assert get_pairs(read_table(write_table(tmp_path, VARIANTS[variant])), tmp_path) == EXPECTED


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_read_table_round_trips_csv_writer_output(tmp_path, delimiter):
    rng = random.Random(0)
    rows = [["".join(rng.choices("ab音,;|\"'=", k=8)) for _ in "fc"] for _ in range(200)]
    with (tmp_path / "table.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([["file", "caption"], *rows])
    assert get_pairs(read_table(tmp_path / "table.csv"), tmp_path) == [tuple(row) for row in rows]


def test_read_table_separates_predictions_from_references(tmp_path):
    table = write_table(tmp_path, "file,prediction,text\na.wav,A cat,Cafe\u0301 noise\n")
    assert [row.caption for row in read_table(table)] == ["Café noise"]
    assert [row.caption for row in read_table(table, predictions=True)] == ["A cat"]


def test_read_table_keeps_line_numbers_of_invalid_rows(tmp_path):
    rows = read_table(write_table(tmp_path, 'Title\n\nfile,caption\na.wav,"Two\nlines"\n\nb.wav,\nc.wav\n'))
    assert [(row.line, row.file.name, row.caption) for row in rows] == [
        (4, "a.wav", "Two lines"),
        (7, "b.wav", ""),
        (8, "c.wav", ""),
    ]


def test_resolver_distinguishes_similar_existing_names(tmp_path):
    create_files(tmp_path, " a.wav", "a.wav", "b.wav", "b.mp3")
    rows = read_table(write_table(tmp_path, "file,caption\n a.wav,x\na.wav,y\nb,z\nb.flac,z\n"))
    assert [row.file.name for row in rows] == [" a.wav", "a.wav", "b", "b.flac"]


def test_read_table_reads_clotho_with_audio_directory(tmp_path):
    create_files(tmp_path, "development/Rain, far.wav")
    table = write_table(
        tmp_path, 'file_name,caption_1,caption_2,caption_3,caption_4,caption_5\n"Rain, far.wav",a,b,c,d,e\n'
    )
    assert get_pairs(read_table(table, tmp_path / "development"), tmp_path) == [
        ("development/Rain, far.wav", caption) for caption in "abcde"
    ]


@pytest.mark.parametrize(
    "name",
    [
        "-aB.wav",
        "Y-aB.wav",
        "-aB_30.flac",
        "x/Y-aB_30.000_40.000.wav",
        "-aB_30000_40000.ogg",
        "-aB_000030.wav",
        "8.wav",
    ],
)
def test_resolver_finds_each_audiocaps_filename_convention(tmp_path, name):
    create_files(tmp_path, name, "-ab_30.wav", "-aB_60.wav", "-aB_30.txt")
    table = write_table(tmp_path, "audiocap_id,youtube_id,start_time,caption\n7,-aB,30,a\n8,-aB,30,b\n9,missing,0,c\n")
    assert get_pairs(read_table(table, tmp_path), tmp_path) == [(name, "a"), (name, "b"), ("missing_0.wav", "c")]


def test_audiocaps_file_per_caption_is_one_clip(tmp_path):
    create_files(tmp_path, "7.wav", "8.wav")
    table = write_table(tmp_path, "audiocap_id,youtube_id,start_time,caption\n7,abc,30,a\n8,abc,30,b\n")
    assert list(by_clip(read_table(table))) == [tmp_path / "7.wav"]


def test_read_table_reads_hugging_face_directories(tmp_path):
    create_files(tmp_path, "train/dog.wav", "train/sub/café.wav")
    directory = tmp_path / "train"
    lines = [
        {"file_name": "dog.wav", "captions": ["A dog barks", "Barking, twice"]},
        {"file_name": "sub/café.wav", "text": "A cup clinks"},
    ]
    write_table(directory, "\n\n".join(map(json.dumps, lines)), "metadata.jsonl")
    assert get_pairs(read_table(directory), directory) == EXPECTED
    assert [row.line for row in read_table(directory)] == [1, 1, 3]
    with pytest.raises(DataError, match="name one of: .*train.metadata.jsonl"):
        read_table(tmp_path)
    write_table(directory, CLEAN.replace("file,", "file_name,"), "metadata.csv")
    with pytest.raises(DataError, match="no single table"):
        read_table(directory)
    (directory / "metadata.jsonl").unlink()
    assert get_pairs(read_table(directory), directory) == EXPECTED


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.csv", " \n", "is empty"),
        ("t.csv", "file,caption\n", "no rows"),
        ("t.csv", "a.wav,A dog\n", "no header row.*starts with 'a.wav,A dog'"),
        ("t.csv", "file,caption\na.wav,A dog, twice\n", "line 2: more cells"),
        ("t.csv", "file,caption,\na.wav,A dog, twice\n", "line 2: more cells"),
        ("t.csv", 'file,caption\na.wav,x\nb.wav,"A dog\nc.wav,A cat\n', "line 3: a double quote"),
        ("t.csv", "file,caption,notes\na.wav,A dog barks, then stops\n", "line 2: 'then stops' could be the end"),
        ("t.csv", 'file,caption,notes\na.wav,"A, b",\nb.wav,A lathe, CNC\n', "line 3: 'CNC' could be the end"),
        ("t.csv", "file,caption,notes\na.wav,A cat,\nb.wav,A dog,twice,\n", "line 3: 'twice' could be the end"),
        ("t.csv", "file, caption, notes\na.wav, A cat\nb.wav, A dog, twice\n", "line 3: 'twice' could be the end"),
        ("t.csv", "file;caption;notes\na.wav;A dog; twice\n", "line 2: 'twice' could be the end"),
        ("t.csv", "file,caption_1,caption_2\na.wav,A dog, twice\n", "line 2: 'twice' could be the end"),
        ("t.csv", "file,truth,prediction\na.wav,A dog,A cat\n", "only predictions"),
        ("t.csv", "file,caption\na.wav,x\n,y\n", "line 3: no file name"),
        ("t.csv", "file,file_name,caption\na.wav,b.wav,x\n", "line 2: names more than one file"),
        ("t.csv", "file,text,description\na.wav,x,y\n", "description or text"),
        ("t.csv", "youtube_id,start_time,caption\nabc,soon,x\n", "line 2: start_time is 'soon'"),
        ("t.csv", CLEAN.encode("cp1252"), "line 4: not UTF-8"),
        ("t.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("t.xlsx", b"PK\x03\x04", "workbook"),
        ("t.jsonl", '{"file": "a", "caption": "x"}\n[1]', "line 2: not JSON Lines"),
        ("t.jsonl", '{"file": "a", "notes": "x"}', "line 1: needs .* but has file, notes"),
    ],
)
def test_malformed_table_raises_data_error_with_cause(tmp_path, name, text, cause):
    with pytest.raises(DataError, match=cause):
        read_table(write_table(tmp_path, text, name))


def test_missing_paths_raise_data_error(tmp_path):
    with pytest.raises(DataError, match="cannot read"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="no metadata.csv"):
        read_table(tmp_path)
    with pytest.raises(DataError, match="not a directory"):
        read_table(write_table(tmp_path, CLEAN), tmp_path / "absent")
