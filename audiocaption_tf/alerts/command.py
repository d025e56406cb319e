"""Run the user's command for each alert, without blocking the detector."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

from audiocaption_tf.alerts.alert import Alert

WORKER_COUNT = 8
MAX_PENDING_COMMANDS = 10_000
TIMEOUT_SECONDS = 60


class CommandRunner:
    """Runs `command` unchanged in the shell. An alert's fields reach it only as `AUDIOCAPTION_*` variables.

    `warn` receives a message for each command that fails, times out or is skipped.
    """

    def __init__(self, command: str, warn: Callable[[str], None]) -> None:
        self._command, self._warn = command, warn
        self._executor = ThreadPoolExecutor(WORKER_COUNT)
        self._capacity = threading.Semaphore(MAX_PENDING_COMMANDS)
        self._processes: set[subprocess.Popen[bytes]] = set()

    def send(self, alert: Alert) -> None:
        """Queue the command for `alert`."""
        if self._capacity.acquire(blocking=False):
            self._executor.submit(self._run_command, alert).add_done_callback(lambda _: self._capacity.release())
        else:
            self._warn(f"--exec skipped an alert: {MAX_PENDING_COMMANDS} commands are pending")

    def close(self) -> None:
        """Wait for the queued commands. KeyboardInterrupt cancels them."""
        try:
            self._executor.shutdown()
        except KeyboardInterrupt:
            self._executor.shutdown(wait=False, cancel_futures=True)
            for process in self._processes.copy():
                _kill_process_group(process)
            raise

    def _run_command(self, alert: Alert) -> None:
        variables = {
            f"AUDIOCAPTION_{name.upper()}": "" if value is None else str(value) for name, value in asdict(alert).items()
        }
        try:
            # The command's stdout goes to stderr, so that the output of `detect` is only JSON.
            process = subprocess.Popen(
                self._command,
                shell=True,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
                stderr=sys.stderr,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            self._warn(f"--exec cannot start its command: {error}")
            return
        self._processes.add(process)
        try:
            if exit_status := process.wait(TIMEOUT_SECONDS):
                self._warn(f"--exec exited with status {exit_status}")
        except subprocess.TimeoutExpired:
            _kill_process_group(process)
            self._warn(f"--exec was killed after {TIMEOUT_SECONDS} s")
        finally:
            self._processes.discard(process)


def _kill_process_group(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        process.kill()
    elif process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
