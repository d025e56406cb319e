"""Starts the clients, for their tests and for benchmarks/clients.py. `.ci/system` installs their dependencies."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from scipy.io import wavfile

from audiocaption_tf.runtime.audio import load_audio
from test_support.audio_files import ASSETS

REPOSITORY_ROOT = Path(__file__).parent.parent
TOOLS = Path(os.environ.get("AUDIOCAPTION_TOOLS") or Path.home() / ".cache/audiocaption-tf")
WEB_RUNTIME = TOOLS / "web"
ARM_PYTHON = TOOLS / "arm/python"


def build_c_client(directory: Path) -> Path:
    """Compile export/c/caption.c into `directory`, and return the path of the executable."""
    program = directory / "caption"
    options = [f"PYTHON={sys.executable}", f"OUT={program}", "CFLAGS=-O2 -Wall -Wextra -Werror"]
    subprocess.run(["make", "-s", "-C", REPOSITORY_ROOT / "export/c", *options], check=True)
    return program


@contextmanager
def run_server(*options: str | Path) -> Iterator[str]:
    """Run `audiocaption serve` on a free port, and yield its URL."""
    command = [sys.executable, "-m", "audiocaption_tf", "serve", "--port", "0", "--no-browser"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True, cwd=REPOSITORY_ROOT) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def load_pcm(path: Path, rate: int = 16000) -> np.ndarray:
    """Load a recording as 16-bit samples, so that every client gets identical input."""
    samples: np.ndarray = np.clip(np.round(load_audio(path, rate) * 32768), -32768, 32767)
    return samples.astype("<i2")


def concatenate_assets(*names: str, rate: int = 16000) -> np.ndarray:
    """Concatenate files from assets/, each after 2 s of silence. The last is truncated to half its length."""
    *leading_clips, last_clip = (load_pcm(ASSETS / name, rate) for name in names)
    silence = np.zeros(2 * rate, "<i2")
    clips = *leading_clips, last_clip[: len(last_clip) // 2]
    return np.concatenate([part for clip in clips for part in (silence, clip)])


def write_wav(path: Path, samples: np.ndarray, rate: int = 16000) -> Path:
    """Store 16-bit samples as floats, which all decoders read identically. Chromium scales 16-bit files differently."""
    wavfile.write(path, rate, samples / np.float32(32768))
    return path
