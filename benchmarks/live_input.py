"""The CPU load of live captioning, at 48 kHz stereo with a sound every few seconds.

python -m benchmarks.live_input

It times a stream fed at full speed and then, on Linux with PulseAudio, `audiocaption listen` in real time.
"""

import signal
import subprocess
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from audiocaption_tf import Captioner
from audiocaption_tf.runtime.microphone import CHUNK_SECONDS
from benchmarks import timing
from test_support import virtual_microphone
from test_support.audio_files import compose_scene
from test_support.commands import build_cli_command

SAMPLE_RATE = 48000


def read_cpu_seconds(pid: int) -> float:
    """Return the CPU time of a process's threads, which Linux counts in nanoseconds."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def main() -> None:
    args = timing.build_parser(__doc__).parse_args()
    seconds = 8 if args.quick else 120
    samples, spans = compose_scene(seconds, SAMPLE_RATE)
    chunks = np.array_split(np.stack([samples, samples], axis=1), round(seconds / CHUNK_SECONDS))
    stream = Captioner(args.model).stream(SAMPLE_RATE)
    start = time.thread_time()
    for chunk in chunks:
        stream.feed(chunk)
    print(f"Captioner.stream     {(time.thread_time() - start) / seconds:.2%} of a core")

    if not virtual_microphone.is_available():
        print("audiocaption listen  not timed: it needs PulseAudio and PortAudio")
        return
    command = build_cli_command(args.model, "listen", "--rate", SAMPLE_RATE)
    with (
        closing(virtual_microphone.VirtualMicrophone(SAMPLE_RATE)) as microphone,
        subprocess.Popen(command, env=microphone.env, stdout=subprocess.PIPE, text=True) as process,
    ):
        try:
            microphone.wait_for_recording(process)
            start, start_cpu_seconds = time.perf_counter(), read_cpu_seconds(process.pid)
            microphone.play_samples(samples)
            load = (read_cpu_seconds(process.pid) - start_cpu_seconds) / (time.perf_counter() - start)
        finally:
            process.send_signal(signal.SIGINT)
        caption_count = len(process.communicate()[0].splitlines())
    print(f"audiocaption listen  {load:.2%} of a core, {caption_count} captions of {len(spans)} sounds")


if __name__ == "__main__":
    main()
