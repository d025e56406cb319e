"""Downloads of files, GitHub repositories and Debian packages into a cache directory."""

import hashlib
import re
import shutil
import subprocess
import urllib.request
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from audiocaption_tf.files import write_atomically

TIMEOUT_SECONDS = 60


def download_file(url: str, path: Path, sha256: str | None = None) -> Path:
    """Download `url` to `path` unless `path` exists, and return `path`. The content must match `sha256`, if given."""
    if not path.exists():
        with write_atomically(path) as partial_path:
            with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, partial_path.open("wb") as file:
                shutil.copyfileobj(response, file)
                if missing_byte_count := getattr(response, "length", 0):
                    raise ConnectionError(f"{url} ended {missing_byte_count} bytes before its Content-Length")
            if sha256 and (actual := hashlib.sha256(partial_path.read_bytes()).hexdigest()) != sha256:
                raise ValueError(f"{url} has SHA-256 {actual}, expected {sha256}")
    return path


class GitRepository:
    """A shallow clone of the GitHub repository `name` (`owner/repository`) that fetches files on request."""

    def __init__(self, name: str, cache_directory: Path) -> None:
        self.directory = cache_directory / name
        if not self.directory.exists():
            self.directory.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=self.directory.parent) as temporary_directory:
                command = ["git", "clone", "--quiet", "--depth=1", "--filter=blob:none", "--no-checkout"]
                subprocess.run([*command, f"https://github.com/{name}", "clone"], cwd=temporary_directory, check=True)
                Path(temporary_directory, "clone").rename(self.directory)

    def list_files(self) -> list[str]:
        return self._run_git("ls-tree", "-rz", "--name-only", "HEAD").split("\0")[:-1]

    def fetch_files(self, paths: Iterable[str]) -> None:
        """Make `paths` the only files in `directory`. A sparse checkout fetches their blobs in one request."""
        patterns = "".join("/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", path) + "\n" for path in paths)
        self._run_git("sparse-checkout", "set", "--no-cone", "--stdin", stdin=patterns)
        self._run_git("read-tree", "--reset", "-u", "HEAD")

    def fetch_file(self, path: str) -> Path:
        """Return the local copy of `path`, which exists until the next fetch."""
        self.fetch_files([path])
        return self.directory / path

    def _run_git(self, *arguments: str, stdin: str = "") -> str:
        return subprocess.check_output(["git", *arguments], cwd=self.directory, input=stdin, encoding="utf-8")


def download_debian_package(name: str, cache_directory: Path) -> Path:
    """Return a directory with the files of the Debian package `name`, which is extracted but not installed."""
    directory = (cache_directory / "debian" / name).absolute()
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=directory.parent) as temporary_directory:
            subprocess.run(["apt-get", "download", name], cwd=temporary_directory, check=True)
            [archive] = Path(temporary_directory).glob("*.deb")
            subprocess.run(["dpkg-deb", "--extract", archive, "files"], cwd=temporary_directory, check=True)
            Path(temporary_directory, "files").rename(directory)
    return directory
