"""Timing of calls and of whole commands, for the speed benchmarks."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

# A process inherits the peak memory of its parent, so a bare interpreter launches the command.
LAUNCHER = """
import json, os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
print(json.dumps([time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes]))
sys.exit(os.waitstatus_to_exitcode(status))
"""


class ResourceUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} s of CPU), peak {self.megabytes:.0f} MB"


def build_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="an exported model (default: the bundled one)")
    parser.add_argument("--quick", action="store_true", help="small inputs, to check that the benchmark runs")
    return parser


def measure_command(command: Sequence[str]) -> ResourceUsage:
    """Run a command, which must succeed."""
    return ResourceUsage(*json.loads(subprocess.check_output([sys.executable, "-S", "-c", LAUNCHER, *command])))


def measure_milliseconds(calls: Mapping[str, Callable[[], object]], round_count: int) -> dict[str, float]:
    """Return each call's median CPU time after a warm-up. The calls are interleaved, so all see the same load."""
    durations: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(round_count + 1):
        for name, call in calls.items():
            start = time.thread_time()
            call()
            durations[name].append(1000 * (time.thread_time() - start))
    return {name: statistics.median(values[1:]) for name, values in durations.items()}
