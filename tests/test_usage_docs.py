"""The examples in the user manual run, and the pages name every option."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from audiocaption_tf import Captioner
from audiocaption_tf.cli import main
from test_support.audio_files import ASSETS

DOCS_DIRECTORY = ASSETS.parent / "docs"


def read_examples(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (DOCS_DIRECTORY / page).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    return blocks


@pytest.fixture
def project_copy(tmp_path, monkeypatch):
    shutil.copytree(ASSETS, tmp_path / "assets")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("project_copy")
@pytest.mark.parametrize(
    ("page", "expected"),
    [("python.md", "missing.wav: no such file"), ("detect.md", "start fire alarm"), ("search.md", "a dog barks\n")],
)
def test_python_examples_print_expected_output(capsys, page, expected):
    exec("\n".join(read_examples(page, "python")), {})
    assert expected in capsys.readouterr().out


@pytest.mark.usefixtures("project_copy")
@pytest.mark.parametrize("example", read_examples("command-line.md", "sh"), ids=lambda block: block.split("\n")[0])
def test_shell_examples_exit_zero(example):
    """Examples that need a microphone are fenced as `console`, and tests/test_listen.py covers them."""
    for program in ("bash", "ffmpeg") if "ffmpeg" in example else ("bash",):
        if not shutil.which(program):
            pytest.skip(f"needs {program}")
    script = f'audiocaption() {{ {shlex.quote(sys.executable)} -m audiocaption_tf "$@"; }}\n{example}'
    env = os.environ | {"PYTHONPATH": str(ASSETS.parent)}
    result = subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.usefixtures("project_copy")
@pytest.mark.parametrize(
    ("page", "pattern"),
    [("detect.md", '"kind": "start"'), ("subtitle.md", "wrote 1 sound cue"), ("search.md", r"assets/(dog|baby|cat)")],
)
def test_command_examples_print_result(page, pattern, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")
    for line in "".join(read_examples(page, "sh")).splitlines():
        assert main(shlex.split(line)[1:]) == 0
        assert re.search(pattern, "".join(capfd.readouterr())), line


@pytest.mark.parametrize("command", ["caption", "listen", "detect", "subtitle", "search"])
def test_every_option_is_documented(capsys, command):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    page = DOCS_DIRECTORY / ("command-line.md" if command in ("caption", "listen") else f"{command}.md")
    options, documented = (
        set(re.findall(r"--[a-z-]+", text)) for text in (capsys.readouterr().out, page.read_text("utf-8"))
    )
    assert options - {"--help"} <= documented


@pytest.mark.usefixtures("project_copy")
def test_readme_example_runs_and_captions_match_model(capsys):
    exec("\n".join(read_examples("../README.md", "python")), {})
    assert "crow" in capsys.readouterr().out
    sound, readme = (
        Captioner().hear("assets/crow.flac"),
        (DOCS_DIRECTORY.parent / "README.md").read_text(encoding="utf-8"),
    )
    for level in ("brief", "auto"):  # longer ones can differ by a word between CPUs
        assert f"| {sound.describe(level).text} |" in readme


def test_relative_links_resolve():
    for page in [*DOCS_DIRECTORY.glob("*.md"), DOCS_DIRECTORY.parent / "README.md"]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
