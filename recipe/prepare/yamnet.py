"""YAMNet, the teacher of the encoder's tags."""

import shutil
from pathlib import Path

from recipe.prepare.download import download_file

URL = "https://tfhub.dev/google/lite-model/yamnet/classification/tflite/1?lite-format=tflite"
SHA256 = "10c95ea3eb9a7bb4cb8bddf6feb023250381008177ac162ce169694d05c317de"


def prepare_yamnet(cache_directory: Path, output_directory: Path) -> None:
    """Write `yamnet.tflite`, which is also a zip archive of its class names."""
    output_directory.mkdir(parents=True, exist_ok=True)
    shutil.copy(download_file(URL, cache_directory / "yamnet.tflite", SHA256), output_directory)
