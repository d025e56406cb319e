"""Run a detector on an input that may stall, fail and recover."""

import queue
import threading
import time
from collections.abc import Generator
from typing import Literal

import numpy as np

from audiocaption_tf.alerts.alert import Alert
from audiocaption_tf.alerts.inputs import AudioInput
from audiocaption_tf.errors import AudioError, MicrophoneError
from audiocaption_tf.runtime.audio import MonoConverter
from audiocaption_tf.runtime.detector import EventTracker, SoundEvent

POLL_SECONDS = 0.25
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.5, 8.0


def iter_alerts(
    audio_input: AudioInput, tracker: EventTracker, timeout_seconds: float, stop_requested: threading.Event
) -> Generator[Alert]:
    """Yield alerts until the input finishes or `stop_requested` is set. Open events end first, also before an error.

    The input is offline after `timeout_seconds` without samples, or after an error if it reconnects. Sets
    `stop_requested` on exit.
    """
    monitor = _InputMonitor(audio_input, tracker, stop_requested)
    # A daemon, because a read that is blocked in FFmpeg cannot be interrupted.
    reader = threading.Thread(target=monitor.run_reader, daemon=True)
    reader.start()
    try:
        while not stop_requested.is_set():
            try:
                alert = monitor.alerts.get(timeout=POLL_SECONDS)
            except queue.Empty:
                monitor.check_timeout(timeout_seconds)
                continue
            if alert is None:
                break
            yield alert
    finally:
        monitor.stop_reader()
        if audio_input.must_close:
            reader.join()
    while not monitor.alerts.empty():
        if alert := monitor.alerts.get():
            yield alert
    if monitor.error:
        raise monitor.error


class _InputMonitor:
    """Detects events in the reader thread, so that no samples pass between threads. A lock guards all its state.

    Attributes:
        alerts: The output. None marks the end of the reader thread.
        error: The exception that ended the reader thread, if any.
    """

    def __init__(self, audio_input: AudioInput, tracker: EventTracker, stop_requested: threading.Event) -> None:
        self.alerts = queue.SimpleQueue[Alert | None]()
        self.error: Exception | None = None
        self._input, self._tracker, self._stop_requested = audio_input, tracker, stop_requested
        self._converter = MonoConverter(tracker.model.sample_rate, tracker.model.block_size)
        self._lock = threading.Lock()
        self._is_online, self._last_chunk_time = True, time.monotonic()

    def run_reader(self) -> None:
        try:
            self._read_with_retries()
        except Exception as error:  # `iter_alerts` raises it
            self.error = error
        finally:
            self.alerts.put(None)

    def stop_reader(self) -> None:
        """Wait until the current chunk is processed, prevent any later one, and end the open events."""
        self._stop_requested.set()
        with self._lock:
            self._flush_events()

    def check_timeout(self, timeout_seconds: float) -> None:
        with self._lock:
            if time.monotonic() - self._last_chunk_time >= timeout_seconds:
                self._set_offline(f"no audio for {timeout_seconds:g} s")

    def _read_with_retries(self) -> None:
        """Process the input until it finishes, and reconnect with exponential backoff."""
        retry_seconds = MIN_RETRY_SECONDS
        while True:
            connect_time = time.monotonic()
            try:
                for frames, sample_rate in self._input.iter_chunks():
                    with self._lock:
                        if self._stop_requested.is_set():
                            return
                        self._process_chunk(frames, sample_rate)
                return
            except (AudioError, MicrophoneError) as error:
                if not self._input.reconnects:
                    raise
                with self._lock:
                    self._set_offline(str(error))
            if time.monotonic() - connect_time > MAX_RETRY_SECONDS:
                retry_seconds = MIN_RETRY_SECONDS
            if self._stop_requested.wait(retry_seconds):
                return
            retry_seconds = min(2 * retry_seconds, MAX_RETRY_SECONDS)

    def _process_chunk(self, frames: np.ndarray, sample_rate: float) -> None:
        if not self._is_online:
            self._report_status("online", "audio has resumed")
        if (samples := self._converter.feed(frames, sample_rate)).size:
            self._report_events(self._tracker.feed(samples))
        self._last_chunk_time = time.monotonic()

    def _set_offline(self, cause: str) -> None:
        if self._is_online and not self._stop_requested.is_set():
            self._flush_events()
            self._report_status("offline", cause)

    def _flush_events(self) -> None:
        self._report_events(self._tracker.feed(self._converter.flush()) + self._tracker.flush())

    def _report_events(self, events: list[SoundEvent]) -> None:
        for event in events:
            self.alerts.put(Alert(event.kind, event.source, event.score, event.time, event.text, self._input.name))

    def _report_status(self, kind: Literal["offline", "online"], text: str) -> None:
        self._is_online = kind == "online"
        self.alerts.put(Alert(kind, None, None, round(self._tracker.duration, 3), text, self._input.name))
