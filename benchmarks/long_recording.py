"""The time and peak memory of `audiocaption caption` on 1 hour and on 10 hours of MP3.

python -m benchmarks.long_recording [--minutes 60 600]
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import timing
from test_support.audio_files import compose_scene, write_audio
from test_support.commands import build_cli_command

SAMPLE_RATE = 44100


def main() -> None:
    parser = timing.build_parser(__doc__)
    parser.add_argument("--minutes", type=int, nargs=2, help="default: 60 600, or 1 2 with --quick")
    args = parser.parse_args()
    short_minutes, long_minutes = args.minutes or ((1, 2) if args.quick else (60, 600))
    usages = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "long.mp3")
        stereo = compose_scene(60, SAMPLE_RATE)[0][:, None] * np.array([1, 0.7])
        minute_bytes = write_audio(
            path, stereo, SAMPLE_RATE, "libmp3lame", write_xing="0", id3v2_version="0"
        ).read_bytes()
        for minutes in (short_minutes, long_minutes):
            with path.open("wb") as file:
                file.writelines([minute_bytes] * minutes)  # bare MP3 frames can be concatenated
            usages.append(usage := timing.measure_command(build_cli_command(args.model, "caption", path)))
            print(f"{minutes:4} min, 44.1 kHz stereo  {usage}, {minutes * 60 / usage.seconds:.0f} times real time")
    first, second = usages
    print(
        f"{long_minutes / short_minutes:g} times the audio took "
        f"{second.cpu_seconds / first.cpu_seconds:.1f} times the CPU, and "
        f"{second.megabytes - first.megabytes:+.1f} MB"
    )


if __name__ == "__main__":
    main()
