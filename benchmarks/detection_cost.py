"""The CPU time and memory of `audiocaption detect` over 10 hours, and of `audiocaption subtitle` on a two-hour film.

python -m benchmarks.detection_cost [--quick]
"""

import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import timing
from test_support.audio_files import compose_scene, write_audio
from test_support.commands import build_cli_command

SAMPLE_RATE, FILM_SAMPLE_RATE = 16000, 48000


def measure_detect(model: str | None, directory: Path, durations_minutes: tuple[int, int]) -> None:
    path = directory / "minute.pcm"
    (compose_scene(60, SAMPLE_RATE)[0] * 32767).astype("<i2").tofile(path)
    command = shlex.join(build_cli_command(model, "detect", "--stdin", "--rate", SAMPLE_RATE))
    for minutes in durations_minutes:
        usage = timing.measure_command(["sh", "-c", f"cat {shlex.join([str(path)] * minutes)} | {command}"])
        print(f"detect, {minutes} min from a pipe: {usage}; {usage.cpu_seconds / 60 / minutes:.2%} of a core")


def measure_subtitle(model: str | None, directory: Path, minutes: int) -> None:
    stereo = compose_scene(60, FILM_SAMPLE_RATE)[0][:, None] * np.array([1, 0.7])
    minute_path, film_path = (
        write_audio(directory / "minute.mp4", stereo, FILM_SAMPLE_RATE, "aac", video=True),
        directory / "film.mp4",
    )
    loop_command = ["ffmpeg", "-v", "error", "-stream_loop", str(minutes - 1), "-i", str(minute_path), "-c", "copy"]
    subprocess.run([*loop_command, str(film_path)], check=True)
    caption = timing.measure_command(build_cli_command(model, "caption", film_path))
    subtitle = timing.measure_command(build_cli_command(model, "subtitle", film_path, "--out", directory / "film.srt"))
    print(f"caption, {minutes} min of 48 kHz stereo AAC: {caption}")
    print(f"subtitle: {subtitle}; {subtitle.cpu_seconds / caption.cpu_seconds:.2f} times the CPU")


def main() -> None:
    args = timing.build_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as directory:
        measure_detect(args.model, Path(directory), (1, 2) if args.quick else (30, 600))
        measure_subtitle(args.model, Path(directory), 2 if args.quick else 120)


if __name__ == "__main__":
    main()
