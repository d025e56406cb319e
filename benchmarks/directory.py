"""The time of `audiocaption caption DIRECTORY` with one process and with two.

python -m benchmarks.directory [--files 2000]
"""

import os
import tempfile
from pathlib import Path

from benchmarks import timing
from test_support.audio_files import compose_scene, write_audio
from test_support.commands import build_cli_command

FORMATS = (
    ("wav", "pcm_s16le", 44100),
    ("flac", "flac", 48000),
    ("mp3", "libmp3lame", 44100),
    ("opus", "libopus", 48000),
)
DURATIONS_SECONDS = (2, 5, 10)


def main() -> None:
    parser = timing.build_parser(__doc__)
    parser.add_argument("--files", type=int, help="default: 2000, or 24 with --quick")
    args = parser.parse_args()
    file_count = args.files or (24 if args.quick else 2000)
    with tempfile.TemporaryDirectory() as clip_directory, tempfile.TemporaryDirectory() as input_directory:
        clips = [
            write_audio(
                Path(clip_directory, f"{seconds}.{suffix}"), compose_scene(seconds, rate, 0.2, seconds)[0], rate, codec
            )
            for seconds in DURATIONS_SECONDS
            for suffix, codec, rate in FORMATS
        ]
        for index in range(file_count):
            clip = clips[index % len(clips)]
            os.link(clip, Path(input_directory, f"{index:05}{clip.suffix}"))
        serial, parallel = (
            timing.measure_command(build_cli_command(args.model, "caption", input_directory, "--jobs", job_count))
            for job_count in (1, 2)
        )
    print(f"{file_count} files of 2 to 10 s, in WAV, FLAC, MP3 and Opus")
    print(f"1 process    {serial}, {file_count / serial.seconds:.0f} files a second")
    print(f"2 processes  {parallel}, {file_count / parallel.seconds:.0f} files a second")
    print(f"speed-up     {serial.seconds / parallel.seconds:.2f}")


if __name__ == "__main__":
    main()
