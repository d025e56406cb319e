"""`audiocaption evaluate`."""

import csv
import json
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

from audiocaption_tf import Captioner
from audiocaption_tf.cli import clip_captions, main
from audiocaption_tf.data.table import by_clip, read_table
from test_support.audio_files import ASSETS
from tests.browser_fixtures import browser_fixture, page_fixture  # noqa: F401
from tests.page_layout import PHONE_VIEWPORT, has_horizontal_overflow, measure_min_contrast

TABLE = ASSETS / "captions.csv"
REFERENCES = {file.name: [row.caption for row in rows] for file, rows in by_clip(read_table(TABLE)).items()}
EXACT_PREDICTIONS = [(name, captions[-1]) for name, captions in REFERENCES.items()]
PREDICTION_HEADER = ("file", "caption", "prediction")
JAPANESE_ROWS = [("dog.wav", "犬が一度だけ吠える"), ("dog.wav", "犬の鳴き声がする"), ("bell.wav", "鐘がゆっくりと鳴る")]


def write_table(path, rows, header=("file", "caption")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


@pytest.fixture
def run_evaluate(capsys):
    """Run the command. Returns its JSON, or on failure its stderr."""

    def run_command(data, *options):
        status = main(["evaluate", "--format", "json", "--data", *map(str, (data, *options))])
        stdout, stderr = capsys.readouterr()
        return json.loads(stdout) if status == 0 else stderr

    return run_command


def test_evaluate_model_reports_each_condition_and_human_scores(run_evaluate):
    result = run_evaluate(TABLE)
    assert (result["clips"], result["references"], result["skipped"]) == (len(REFERENCES), 3 * len(REFERENCES), 0)
    assert [row["asked"] for row in result["conditions"]] == ["auto", 20, 50, 80, 110]
    assert result["bleu"] == result["conditions"][0]["bleu"]
    captioner = Captioner()
    actual = [captioner.caption(ASSETS / name, specificity=50).specificity for name in REFERENCES]
    assert result["conditions"][2]["specificity_mean"] == pytest.approx(statistics.mean(actual))
    assert result["conditions"][2]["specificity_sd"] == pytest.approx(statistics.pstdev(actual), abs=1e-6)
    assert result["human"]["specificity_mean"] > 0 and 0 < result["human"]["bleu"] < 100


@pytest.mark.parametrize(("output_format", "name"), [("csv", "predictions.csv"), ("json", "predictions.jsonl")])
def test_caption_output_scores_equal_model_scores(run_evaluate, capsys, tmp_path, monkeypatch, output_format, name):
    monkeypatch.chdir(ASSETS.parent)
    assert main(["caption", "assets", "--specificity", "normal", "--format", output_format]) == 0
    (tmp_path / name).write_text(capsys.readouterr().out, encoding="utf-8")
    predictions = [(row.file.name, row.caption) for row in read_table(tmp_path / name)]
    references = write_table(tmp_path / "references.csv", [*predictions[1:], *EXACT_PREDICTIONS])
    predicted = run_evaluate(references, "--audio", ASSETS, "--predictions", tmp_path / name)
    direct = run_evaluate(references, "--audio", ASSETS, "--specificity", "Normal", "--conditions", "normal")
    assert [row["asked"] for row in direct["conditions"]] == ["normal"]
    for key in ("bleu", "cider_d", "rouge_l", "intervals"):
        assert predicted[key] == direct[key] != 0


@pytest.mark.parametrize(
    "format_path", [str, "/elsewhere/assets/{}".format, "C:\\clips\\{}".format, lambda n: Path(n).stem]
)
def test_predictions_match_clips_for_any_path_format(run_evaluate, tmp_path, format_path):
    rows = [
        (format_path(name), text.upper().rstrip(".")) for name, text in [*EXACT_PREDICTIONS, ("other.wav", "Extra")]
    ]
    result = run_evaluate(
        TABLE, "--predictions", write_table(tmp_path / "p.csv", rows[::-1], ("file_name", "caption_predicted"))
    )
    assert (result["bleu"], result["rouge_l"]) == pytest.approx((100, 100))


def test_audiocaps_predictions_need_no_audio(run_evaluate, tmp_path):
    rows = [(1, "abc", 30, "A dog barks twice"), (2, "xyz", 0, "Rain falls on a roof")]
    data = write_table(tmp_path / "val.csv", rows, ("audiocap_id", "youtube_id", "start_time", "caption"))
    predictions = write_table(tmp_path / "p.csv", [(f"Y{video}.wav", text) for _, video, _, text in rows])
    assert run_evaluate(data, "--predictions", predictions)["cider_d"] == pytest.approx(1000)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (EXACT_PREDICTIONS[1:], f"no prediction for 1 of {len(REFERENCES)} clips: {EXACT_PREDICTIONS[0][0]}"),
        ([(EXACT_PREDICTIONS[0][0], ""), *EXACT_PREDICTIONS[1:]], "no prediction for 1 of"),
        ([*EXACT_PREDICTIONS, EXACT_PREDICTIONS[0]], "2 predictions for"),
        ([(name, "犬が吠える") for name in REFERENCES], "predictions are in ja and the references in en"),
    ],
)
def test_invalid_predictions_are_rejected(run_evaluate, tmp_path, rows, message):
    assert message in run_evaluate(TABLE, "--predictions", write_table(tmp_path / "p.csv", rows), "--skip-bad")


def test_predictions_do_not_match_a_clip_in_another_directory(run_evaluate, tmp_path):
    data = write_table(tmp_path / "data.csv", [("a/1.wav", "A dog"), ("b/1.wav", "A cat")])
    assert "matches both a/1.wav and b/1.wav" in run_evaluate(
        data, "--predictions", write_table(tmp_path / "p.csv", [("1.wav", "x")])
    )
    other = write_table(tmp_path / "p.csv", [("a/1.wav", "A dog"), ("c/1.wav", "A cat")])
    assert "no prediction for 1 of 2 clips: b/1.wav" in run_evaluate(data, "--predictions", other)


def test_invalid_rows_are_reported_or_skipped(run_evaluate, tmp_path):
    (tmp_path / "broken.wav").write_text("not audio")
    rows = [(ASSETS / "dog.wav", "A dog"), ("missing.wav", "x"), (ASSETS / "cat.wav", "..."), ("broken.wav", "y")]
    data = write_table(tmp_path / "data.csv", rows)
    message = run_evaluate(data)
    assert "line 3" in message and "line 4: empty caption" in message and "--skip-bad" in message
    result = run_evaluate(data, "--skip-bad")
    assert (result["clips"], result["skipped"], result["cider_d"], result["human"]) == (1, 3, None, None)
    assert "line 2" in run_evaluate(write_table(tmp_path / "data.csv", rows[::-3]))


def test_process_pool_gives_the_results_and_diagnostics_of_threads(tmp_path, monkeypatch, capsys):
    (tmp_path / "broken.wav").write_text("not audio")
    content = (ASSETS / "crow.flac").read_bytes()
    (tmp_path / "damaged.flac").write_bytes(
        content[: len(content) // 2] + bytes(99) + content[len(content) // 2 + 99 :]
    )
    rows = [(ASSETS / "dog.wav", "A dog barks"), ("broken.wav", "Rain"), ("damaged.flac", "A crow caws")]
    arguments = ["evaluate", "--data", str(write_table(tmp_path / "data.csv", rows)), "--skip-bad"]
    assert main(arguments) == 0
    expected = capsys.readouterr()
    assert "damaged.flac: skipped audio" in expected.err and "line 3" in expected.err

    def process_in_two_workers(*arguments):
        pool_calls.append(arguments)
        return process_files(*arguments[:-1], 2)

    pool_calls, process_files = [], clip_captions.process_files
    monkeypatch.setattr(clip_captions, "MIN_PROCESS_POOL_CLIPS", len(rows))
    monkeypatch.setattr(clip_captions, "process_files", process_in_two_workers)
    assert main(arguments) == 0
    assert pool_calls and capsys.readouterr() == expected


def test_language_is_detected_by_script(run_evaluate, tmp_path):
    data = write_table(tmp_path / "ja.csv", JAPANESE_ROWS)
    predictions = write_table(tmp_path / "p.csv", [("dog.wav", "犬が一度だけ吠える。"), ("bell.wav", "鐘が鳴る。")])
    result = run_evaluate(data, "--predictions", predictions)
    assert result["language"] == "ja" and 50 < result["bleu"] < 100 and result["human"]["clips"] == 1
    assert run_evaluate(data, "--audio", ASSETS, "--conditions", "auto")["system"] == "ja.tflite"
    assert "has the language en, but the references are in ja" in run_evaluate(
        data, "--audio", ASSETS, "--model", Captioner().model.path
    )


def test_invalid_options_are_rejected(run_evaluate, capsys):
    assert "specificity must be" in run_evaluate(TABLE, "--conditions", "-5")
    assert "runs no model" in run_evaluate(TABLE, "--predictions", TABLE, "--specificity", "50")
    with pytest.raises(SystemExit):
        run_evaluate(TABLE, "--report", "captions.csv")
    assert "must end in .html" in capsys.readouterr().err


def test_text_output_does_not_import_tensorflow():
    code = (
        "import sys; sys.modules.update(tensorflow=None, keras=None, librosa=None); "
        "from audiocaption_tf.cli import main; sys.exit(main())"
    )
    process = subprocess.run([sys.executable, "-c", code, "evaluate", "--data", TABLE], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    for start in ("BLEU", "CIDEr-D", "ROUGE-L", "c = 110", "Human (leave-one-out)"):
        assert f"\n{start}  " in process.stdout


def test_report_shows_chart_and_plays_audio_offline(run_evaluate, tmp_path, page):
    run_evaluate(TABLE, "--report", tmp_path / "new" / "report.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "new" / "report.html").as_uri())
    assert page.locator("img").evaluate("image => image.naturalWidth") > 100
    assert page.locator("article audio").count() == len(REFERENCES)
    dog = page.locator("article", has_text="dog.wav")
    captioner = Captioner()
    for text in [*REFERENCES["dog.wav"], captioner.caption(ASSETS / "dog.wav", specificity=80).text]:
        assert text in dog.text_content()
    page.click("h1")  # a user gesture permits playback
    seconds = dog.locator("audio").evaluate("audio => audio.play().then(() => audio.duration)")
    assert seconds == pytest.approx(captioner.hear(ASSETS / "dog.wav").duration, abs=0.1)
    assert all(url == page.url or url.startswith("data:") for url in requests)

    players = page.locator("audio")
    players.evaluate_all("players => players.forEach((player) => (player.loop = true))")
    for index in (0, 1):
        players.nth(index).evaluate("player => player.play()")
    assert players.evaluate_all("players => players.flatMap((player, index) => (player.paused ? [] : index))") == [1]
    page.set_viewport_size(PHONE_VIEWPORT)
    assert not has_horizontal_overflow(page)
    assert measure_min_contrast(page, "dt") >= 4.5


def test_report_sorts_by_score_and_escapes_markup(run_evaluate, tmp_path, page):
    markup = '</dd><img src="x"><b>bold & loud'
    shutil.copy(ASSETS / "dog.wav", tmp_path / "good.wav")
    (tmp_path / "fair.wav").write_text("not audio")
    data = write_table(
        tmp_path / "data.csv", [("good.wav", "A dog barks"), ("<i>.wav", "Rain falls"), ("fair.wav", markup)]
    )
    predictions = [("good.wav", "A dog barks"), ("<i>.wav", markup), ("fair.wav", "bold")]
    run_evaluate(
        data, "--predictions", write_table(tmp_path / "<u>.csv", predictions), "--report", tmp_path / "report.html"
    )
    page.goto((tmp_path / "report.html").as_uri())
    assert [title.split()[0] for title in page.locator("h3").all_text_contents()] == ["<i>.wav", "fair.wav", "good.wav"]
    assert page.locator("dd").all_text_contents().count(markup) == 2
    assert (page.locator("img, b, i, u").count(), page.locator("audio").count()) == (0, 1)
    reasons = page.locator("article p").all_text_contents()
    assert "not found" in reasons[0] and "could not be decoded" in reasons[1]


def test_report_contains_no_directory_names(run_evaluate, tmp_path):
    directory = tmp_path / "private-project"
    directory.mkdir()
    shutil.copy(ASSETS / "dog.wav", directory)
    names = [directory / "dog.wav", "../private-project/absent.wav", "C:\\private-project\\cat.wav"]
    data = write_table(directory / "data.csv", [(name, "A dog", "A cat") for name in names], PREDICTION_HEADER)
    run_evaluate(data, "--predictions", data, "--report", tmp_path / "report.html")
    document = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "private-project" not in document and tmp_path.name not in document
    assert all(name in document for name in ("dog.wav", "absent.wav", "cat.wav"))


def test_prediction_column_is_not_read_as_reference(run_evaluate, tmp_path, capsys):
    rows = [("a.wav", "A dog barks very loudly", "Rain falls on roofs"), ("b.wav", "A cat meows", "Wind blows")]
    data = write_table(tmp_path / "data.csv", rows, PREDICTION_HEADER)
    assert run_evaluate(data, "--predictions", data)["bleu"] == 0
    write_table(data, rows, ("file", "caption", "output"))
    assert main(["evaluate", "--data", str(data), "--predictions", str(data)]) == 0
    assert "every prediction equals a reference" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["tables", "evaluation", "listening-tests"])
def test_documented_examples_run(name, tmp_path, monkeypatch, capsys):
    text = (ASSETS.parent / "docs" / f"{name}.md").read_text(encoding="utf-8")
    shutil.copytree(ASSETS, tmp_path / "assets")
    monkeypatch.chdir(tmp_path)
    outputs = []
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, {})
            outputs.append(capsys.readouterr().out)
            continue
        for line in code.splitlines():
            command, _, target = line.partition(" > ")
            assert main(command.split()[1:]) == 0
            outputs.append(capsys.readouterr().out)
            if target:
                Path(target).write_text(outputs[-1], encoding="utf-8")
    assert outputs and all(outputs)
