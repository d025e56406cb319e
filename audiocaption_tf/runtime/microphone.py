"""Record from a microphone through PortAudio, as float32 `(frames, channels)` chunks."""

import importlib
import queue
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np

from audiocaption_tf.errors import MicrophoneError
from audiocaption_tf.runtime.audio import convert_to_frames
from audiocaption_tf.runtime.media_input import AudioChunk

CHUNK_SECONDS = 0.128
BACKLOG_SECONDS = 60
READ_TIMEOUT_SECONDS = 3
MAX_PHYSICAL_CHANNELS = 8  # sound servers advertise 32 or more, whatever is plugged in


def list_devices() -> list[str]:
    """Return a line for each input device, with `*` before the default one."""
    portaudio = _import_portaudio()
    default_index = portaudio.default.device[0]
    lines = [
        f"{'*' if device['index'] == default_index else ' '} {device['index']:2}  {device['name']} "
        f"({portaudio.query_hostapis(device['hostapi'])['name']}, {device['default_samplerate']:g} Hz)"
        for device in portaudio.query_devices()
        if device["max_input_channels"]
    ]
    if not lines:
        raise MicrophoneError("no microphone was found; connect one, or pipe audio to --stdin")
    return lines


class Microphone:
    """An input device.

    Args:
        device: An index or part of a name. None selects the system's default.
        sample_rate: In Hz. None selects the device's own rate, because many devices reject 16 kHz.
        channel_count: None selects all physical channels.
        warn: Receives a message whenever audio was dropped.
    """

    def __init__(
        self, device: str | None, sample_rate: int | None, channel_count: int | None, warn: Callable[[str], None]
    ) -> None:
        list_devices()
        self._portaudio, self._warn = _import_portaudio(), warn
        try:
            info = self._portaudio.query_devices(int(device) if device and device.isdecimal() else device, "input")
        except (ValueError, OverflowError, self._portaudio.PortAudioError) as error:
            cause = " ".join(str(error).split())
            raise MicrophoneError(f"cannot use the microphone: {cause}; see --list-devices") from error
        self.name, self._index = info["name"], info["index"]
        self.sample_rate: int = sample_rate or round(info["default_samplerate"])
        max_channels = info["max_input_channels"]
        self._channel_count: int = channel_count or (max_channels if max_channels <= MAX_PHYSICAL_CHANNELS else 2)

    def rescan_devices(self) -> None:
        """Find this device again by name. PortAudio lists devices only when it starts, so it is restarted."""
        try:
            with suppress(self._portaudio.PortAudioError):  # it is not running if the previous restart failed
                self._portaudio._terminate()
            self._portaudio._initialize()
            self._index = self._portaudio.query_devices(self.name, "input")["index"]
        except (ValueError, self._portaudio.PortAudioError) as error:
            raise MicrophoneError(f"cannot find the microphone {self.name!r} again") from error

    def iter_chunks(self) -> Iterator[AudioChunk]:
        """Record until the iterator is closed. Audio that is dropped because the consumer blocks becomes silence."""
        backlog = queue.SimpleQueue[tuple[bytes, int, bool]]()
        dropped_count, shape = 0, (round(self.sample_rate * CHUNK_SECONDS), self._channel_count)

        def enqueue_chunk(buffer: Any, _frame_count: int, _time: Any, status: Any) -> None:
            nonlocal dropped_count
            if backlog.qsize() * CHUNK_SECONDS >= BACKLOG_SECONDS:
                dropped_count += 1
            else:
                backlog.put((bytes(buffer), dropped_count, status.input_overflow))
                dropped_count = 0

        try:
            with self._portaudio.RawInputStream(
                self.sample_rate, shape[0], self._index, shape[1], "float32", "high", callback=enqueue_chunk
            ):
                while True:
                    data, missing_count, has_overflowed = backlog.get(timeout=READ_TIMEOUT_SECONDS)
                    if has_overflowed:
                        self._warn("the microphone dropped some audio, so later times may be early")
                    if missing_count:
                        self._warn(f"dropped {missing_count * CHUNK_SECONDS:.1f} s of audio while output was blocked")
                        yield from [(np.zeros(shape, np.float32), self.sample_rate)] * missing_count
                    yield convert_to_frames(np.ndarray(shape, np.float32, data)), self.sample_rate
        except queue.Empty:
            raise MicrophoneError(f"the microphone {self.name!r} has stopped; was it unplugged?") from None
        except self._portaudio.PortAudioError as error:
            raise MicrophoneError(f"cannot record from {self.name!r}: {error.args[0]}") from error


def _import_portaudio() -> ModuleType:
    try:
        return importlib.import_module("sounddevice")
    except OSError as error:
        raise MicrophoneError("PortAudio is missing; install it (apt install libportaudio2), or use --stdin") from error
    except Exception as error:  # PortAudioError is defined in the module that failed to import
        raise MicrophoneError(f"PortAudio cannot start: {error}") from error
