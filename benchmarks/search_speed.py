"""The time of a query of a large, unchanged library, and of indexing.

python -m benchmarks.search_speed [--data DIR [--clap]]
"""

import hashlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

from audiocaption_tf import Captioner
from audiocaption_tf.runtime.audio import iter_audio_chunks, load_audio
from audiocaption_tf.runtime.directories import find_audio_files
from audiocaption_tf.runtime.model import Model
from audiocaption_tf.search.analysis import IndexedRecording, encode_segments
from audiocaption_tf.search.index import open_index
from audiocaption_tf.search.scan import scan_library
from audiocaption_tf.search.update import update_index
from benchmarks import timing
from test_support.audio_files import ASSETS, CLIPS
from test_support.commands import build_cli_command

QUERY = "a heavy door closes"
NAMES = ("door close", "heavy impact", "rain", "footsteps", "engine")
FILES_PER_DIRECTORY = 100
INDEXED_FILE_COUNT, CLAP_FILE_COUNT = 200, 20


def create_indexed_library(model: Model, directory: Path, index_path: Path, file_count: int) -> None:
    """Write empty files, and index each as a distinct recording with the segment of one of `CLIPS`."""
    clips = [encode_segments(model, iter_audio_chunks(ASSETS / name, None, model.sample_rate)) for name in CLIPS]
    for file_index, name in zip(range(file_count), cycle(NAMES)):
        path = directory / f"collection {file_index // FILES_PER_DIRECTORY:04}" / f"{name} {file_index:06}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    def analyze_files(files: list[str]) -> Iterator[IndexedRecording]:
        for file, segments in zip(files, cycle(clips)):
            yield IndexedRecording(hashlib.sha256(file.encode()).digest(), 0, "", segments)

    with open_index(index_path, directory, model) as index:
        update_index(index, scan_library(directory, print), analyze_files)


def measure_clap_seconds(data: Path, files: list[Path]) -> float:
    """Return CLAP's CPU seconds for each file on one thread, without loading the model."""
    import torch

    from recipe.dataset import SAMPLE_RATE
    from recipe.teachers import PretrainedTeachers

    torch.set_num_threads(1)
    teachers = PretrainedTeachers(data)
    teachers.embed_audio(load_audio(files[0], SAMPLE_RATE)[None])  # warm-up
    start = time.process_time()
    for file in files:
        teachers.embed_audio(load_audio(file, SAMPLE_RATE)[None])
    return (time.process_time() - start) / len(files)


def main() -> None:
    parser = timing.build_parser(__doc__)
    parser.add_argument("--data", type=Path, help="the recipe's data directory, to time indexing of ESC-50")
    parser.add_argument("--clap", action="store_true", help="compare indexing with CLAP; needs the recipe extra")
    args = parser.parse_args()
    model = Captioner(args.model).model
    for file_count in [500] if args.quick else [10_000, 100_000]:
        with tempfile.TemporaryDirectory() as directory:
            library, index_path = Path(directory, "library"), Path(directory, "index.sqlite")
            create_indexed_library(model, library, index_path, file_count)
            command = build_cli_command(args.model, "search", library, QUERY, "--index", index_path)
            usage = sorted(timing.measure_command(command) for _ in range(3))[1]
            print(f"query of {file_count:,} files: {usage}; index {index_path.stat().st_size / 1e6:.0f} MB")
    if args.data:
        files = find_audio_files(args.data / "esc50")[:INDEXED_FILE_COUNT]
        with tempfile.TemporaryDirectory() as directory:
            for file in files:
                shutil.copy(file, directory)
            options = ("--index", Path(directory, "index.sqlite"), "--jobs", 1)
            usage = timing.measure_command(build_cli_command(args.model, "search", directory, QUERY, *options))
        seconds = usage.cpu_seconds / len(files)
        print(f"indexing, with start-up: {1000 * seconds:.0f} ms of CPU a file")
        if args.clap:
            clap_seconds = measure_clap_seconds(args.data, files[:CLAP_FILE_COUNT])
            print(f"CLAP: {1000 * clap_seconds:.0f} ms, {clap_seconds / seconds:.1f} times as long")


if __name__ == "__main__":
    main()
