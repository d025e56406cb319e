"""The contents of the sdist and of the wheel built from it. `.ci/package` installs them, which needs the network."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from audiocaption_tf import Captioner, __version__
from test_support.clients import REPOSITORY_ROOT


@pytest.fixture(scope="module")
def build_directory(tmp_path_factory):
    pytest.importorskip("build")
    directory = tmp_path_factory.mktemp("package")
    # A copy, because setuptools adds to an sdist whatever an old egg-info lists.
    ignored = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "dist", "runs", "node_modules")
    source = shutil.copytree(REPOSITORY_ROOT, directory / "source", ignore=ignored)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, source], check=True)
    with zipfile.ZipFile(next(directory.glob("*.whl"))) as wheel:
        wheel.extractall(directory / "site")
    return directory


def list_files(directory):
    return {path.relative_to(directory) for path in directory.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def test_wheel_contains_exactly_the_package(build_directory):
    assert sorted(path.name for path in (build_directory / "site").iterdir()) == [
        "audiocaption_tf",
        f"audiocaption_tf-{__version__}.dist-info",
    ]
    assert list_files(build_directory / "site/audiocaption_tf") == list_files(
        build_directory / "source/audiocaption_tf"
    )
    assert (build_directory / "site/audiocaption_tf/py.typed").exists()


def test_sdist_contains_clients_and_examples(build_directory):
    with tarfile.open(next(build_directory.glob("*.tar.gz"))) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert {"train.py", "export/minimal.py", "export/c/caption.c", "export/c/Makefile", "assets/dog.wav"} <= names


def test_wheel_captions_outside_checkout(build_directory):
    clip = REPOSITORY_ROOT / "assets/dog.wav"
    code = "import sys, audiocaption_tf as a; print(a.__file__, a.Captioner().caption(sys.argv[1]).text, sep='\\n')"
    environment = os.environ | {"PYTHONPATH": str(build_directory / "site")}
    output = subprocess.check_output(
        [sys.executable, "-c", code, clip], cwd=build_directory, env=environment, text=True
    )
    assert output.splitlines() == [
        str(build_directory / "site/audiocaption_tf/__init__.py"),
        Captioner().caption(clip).text,
    ]
