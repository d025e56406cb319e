"""A private PulseAudio server whose only source is a loopback of its null sink.

On Debian it needs pulseaudio, pulseaudio-utils, libportaudio2 and libasound2-plugins.
"""

import ctypes.util
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np


def is_available() -> bool:
    """Return whether the packages for recording from a `VirtualMicrophone` are installed."""
    has_programs = all(shutil.which(name) for name in ("pulseaudio", "pacat"))
    has_plugin = any(Path("/usr/lib").glob("*/alsa-lib/libasound_module_pcm_pulse.so"))
    return has_programs and has_plugin and bool(ctypes.util.find_library("portaudio"))


class VirtualMicrophone:
    """A process that is started with `env` has this as its default microphone, and can reach no other server."""

    def __init__(self, rate: int) -> None:
        self._rate, self._directory = rate, tempfile.TemporaryDirectory()
        home = self._directory.name
        socket_path = Path(home, "socket")
        Path(home, ".asoundrc").write_text("pcm.!default { type pulse }\n")
        self.env = os.environ | dict.fromkeys(("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"), home)
        self.env |= {"PULSE_SERVER": f"unix:{socket_path}", "DBUS_SESSION_BUS_ADDRESS": "disabled:"}
        modules = [
            f"module-null-sink sink_name=loopback rate={rate} channels=2 norewinds=1",
            f"module-native-protocol-unix socket={socket_path} auth-anonymous=1",
        ]
        command = ["pulseaudio", "-n", "--exit-idle-time=-1", "--realtime=no", "--high-priority=no"]
        self._server = subprocess.Popen(
            [*command, *(f"--load={module}" for module in modules)], env=self.env, stderr=subprocess.DEVNULL
        )
        while not socket_path.exists():
            if self._server.poll() is not None:
                raise RuntimeError(f"pulseaudio exited with status {self._server.returncode}")
            time.sleep(0.05)

    def play_samples(self, samples: np.ndarray) -> None:
        """Play mono float `samples`, at the constructor's `rate` in Hz, in real time."""
        command = ["pacat", "--raw", "--format=float32le", "--channels=1", f"--rate={self._rate}"]
        subprocess.run(command, input=samples.astype("<f4").tobytes(), env=self.env, check=True)

    def wait_for_recording(self, listener: subprocess.Popen[str]) -> None:
        """Return once `listener` has been recording for longer than PortAudio takes to probe the device."""
        stream_lists: list[bytes] = []
        while len(stream_lists) < 3 or not stream_lists[-1] or stream_lists[-1] != stream_lists[-3]:
            if listener.poll() is not None:
                raise RuntimeError(f"listener exited with status {listener.returncode}: {listener.communicate()[1]}")
            time.sleep(0.25)
            stream_lists.append(subprocess.check_output(["pactl", "list", "short", "source-outputs"], env=self.env))

    def close(self) -> None:
        """Stop the server, which its clients see as a disconnected device."""
        self._server.terminate()
        self._server.wait()
        self._directory.cleanup()
