"""The time of `audiocaption caption clip.wav` in a new process, beside that of only importing its libraries.

python -m benchmarks.cold_start
"""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import timing
from test_support.audio_files import compose_scene, write_audio
from test_support.commands import build_cli_command

IMPORTS = "import av, numpy, soxr, ai_edge_litert.interpreter"


def main() -> None:
    args = timing.build_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as directory:
        clip = write_audio(Path(directory, "clip.wav"), compose_scene(10, 44100, gap=0.5)[0], 44100)
        commands = [sys.executable, "-c", IMPORTS], build_cli_command(args.model, "caption", clip)
        rounds = [[timing.measure_command(command) for command in commands] for _ in range(1 if args.quick else 15)]
    imports, caption = (
        timing.ResourceUsage(*map(statistics.median, zip(*usages, strict=True))) for usages in zip(*rounds, strict=True)
    )
    print(f"imports alone  {imports}")
    print(f"a 10 s clip    {caption}")
    print(
        f"ratio          {caption.seconds / imports.seconds:.2f}, "
        f"or {caption.cpu_seconds / imports.cpu_seconds:.2f} in CPU time"
    )


if __name__ == "__main__":
    main()
