"""`audiocaption listen`, from a pipe and through a virtual microphone."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from audiocaption_tf import Captioner, MicrophoneError
from audiocaption_tf.cli import main
from audiocaption_tf.runtime import microphone
from audiocaption_tf.runtime.audio import load_audio
from test_support import virtual_microphone
from test_support.audio_files import ASSETS, compose_scene, write_audio
from test_support.commands import build_cli_command

RATE = 16000
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
needs_pulseaudio = pytest.mark.skipif(not virtual_microphone.is_available(), reason="needs PulseAudio and PortAudio")


@pytest.fixture
def run_listen(monkeypatch, capsys, tmp_path):
    def run_listen(data, *arguments):
        (tmp_path / "stdin").write_bytes(data)
        with (tmp_path / "stdin").open() as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            status = main(["listen", "--format", "json", *map(str, arguments)])
        stdout, stderr = capsys.readouterr()
        return status, [(row["start"], row["end"], row["text"]) for row in map(json.loads, stdout.splitlines())], stderr

    return run_listen


def compute_timeline(*audio):
    return [(caption.start, caption.end, caption.text) for caption in Captioner().timeline(*audio)]


def generate_two_sounds(rate):
    """A crow, a pause that ends its segment, and a rooster up to the last sample."""
    crow, rooster = (0.5 * load_audio(ASSETS / name, rate) for name in ("crow.flac", "rooster.wav"))
    return np.concatenate([np.zeros(rate // 2), crow, np.zeros(2 * rate), rooster]).astype(np.float32)


def test_stdin_captions_equal_timeline(run_listen, tmp_path):
    samples = (compose_scene(12, 48000)[0][:, None] * [32767, 0, 9000]).astype("<i2")
    expected = compute_timeline(samples, 48000)
    raw_options = "--stdin", "--rate", 48000, "--channels", 3
    assert len(expected) == 3
    assert run_listen(samples.tobytes(), *raw_options) == (0, expected, "")
    float_data = (samples / 32768).astype("<f4").tobytes()
    assert run_listen(float_data, *raw_options, "--encoding", "f32le") == (0, expected, "")
    wav = write_audio(tmp_path / "a.wav", generate_two_sounds(8000), 8000, "pcm_u8")
    assert run_listen(wav.read_bytes(), "--stdin") == (0, compute_timeline(wav), "")


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.wav", "pcm_s24le", {}),
        ("a.wav", "pcm_f32le", {}),
        ("a.wav", "pcm_s24le", {"rf64": "always"}),
        ("a.mp3", "libmp3lame", {}),
        ("a.m4a", "aac", {}),
    ],
)
def test_stdin_header_overrides_raw_pcm_options(run_listen, tmp_path, name, codec, options):
    path = write_audio(tmp_path / name, generate_two_sounds(RATE), RATE, codec, **options)
    expected = compute_timeline(path)
    assert len(expected) >= 2
    assert run_listen(path.read_bytes(), "--stdin", "--rate", 48000) == (0, expected, "")


@pytest.mark.parametrize(
    ("data", "arguments", "cause"),
    [
        (bytes(100), (), "--rate"),
        (b"", ("--rate", RATE), "no samples"),
        (b"RIFF", (), "not audio"),
        (b"\xff" * 400, ("--rate", RATE, "--encoding", "f32le"), "NaN"),
    ],
)
def test_invalid_stdin_gives_one_line_error(run_listen, data, arguments, cause):
    status, _, stderr = run_listen(data, "--stdin", *arguments)
    assert status == 1 and stderr.count("\n") == 1 and cause in stderr


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal and signals")
def test_terminal_shows_level_meter_and_sigint_flushes_caption():
    controller, terminal = os.openpty()
    command = build_cli_command(None, "listen", "--stdin", "--rate", RATE, "--encoding", "f32le")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        # The pipe stays open, and its buffer is smaller than this sound, so the write blocks until reading starts.
        process.stdin.write(np.tile(load_audio(ASSETS / "rooster.wav", RATE), 3).tobytes())
        process.stdin.flush()
        output = b""
        while b" dB" not in output:
            output += os.read(controller, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        assert process.stdout.read().startswith(b"[00:00:00.")
    os.close(controller)
    assert b"Listening to stdin" in output and b"[####" in output


@needs_pulseaudio
@pytest.mark.parametrize(("rate", "stop_cause"), [(44100, "Ctrl-C"), (48000, "unplugged")])
def test_microphone_captions_are_flushed_on_sigint_or_disconnect(rate, stop_cause):
    command = build_cli_command(None, "listen", "--rate", rate, "--format", "json")
    with (
        closing(virtual_microphone.VirtualMicrophone(rate)) as device,
        subprocess.Popen(command, env=device.env, **PIPES) as process,
    ):
        try:
            device.wait_for_recording(process)
            device.play_samples(generate_two_sounds(rate))
            process.send_signal(signal.SIGINT) if stop_cause == "Ctrl-C" else device.close()
            stdout, stderr = process.communicate(timeout=60)
        finally:
            process.kill()
    captions = list(map(json.loads, stdout.splitlines()))
    assert len(captions) >= 2 and all(caption["text"] for caption in captions)
    errors = [line for line in stderr.splitlines() if "dropped" not in line]
    assert (process.returncode, len(errors)) == ((0, 0) if stop_cause == "Ctrl-C" else (1, 1)), stderr
    assert all("unplugged" in line for line in errors)


@needs_pulseaudio
def test_devices_are_listed_and_unknown_device_gives_one_line_error():
    with closing(virtual_microphone.VirtualMicrophone(48000)) as device:
        list_result = subprocess.run(build_cli_command(None, "listen", "--list-devices"), env=device.env, **PIPES)
        unknown = subprocess.run(
            build_cli_command(None, "listen", "--device", "no such thing"), env=device.env, **PIPES
        )
    assert any(line.startswith("*") and "default" in line for line in list_result.stdout.splitlines())
    assert (unknown.returncode, unknown.stderr.count("\n")) == (1, 1) and "--list-devices" in unknown.stderr


def test_missing_portaudio_or_microphone_gives_one_line_error(run_listen, monkeypatch, tmp_path):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "sounddevice", raising=False)
    status, _, stderr = run_listen(b"")
    assert status == 1 and stderr.count("\n") == 1 and "libportaudio2" in stderr
    monkeypatch.setitem(
        sys.modules, "sounddevice", SimpleNamespace(query_devices=list, default=SimpleNamespace(device=[-1]))
    )
    status, _, stderr = run_listen(b"")
    assert status == 1 and stderr.count("\n") == 1 and "no microphone" in stderr


def test_microphone_replaces_dropped_chunks_with_silence_and_warns(monkeypatch):
    callbacks, warnings, frame_count = [], [], round(RATE * microphone.CHUNK_SECONDS)

    def deliver_chunks(count, overflow=False):
        for _ in range(count):
            callbacks[0](
                np.ones(frame_count, np.float32).data, frame_count, None, SimpleNamespace(input_overflow=overflow)
            )

    def open_stream(*_, callback):
        callbacks.append(callback)
        deliver_chunks(5)  # three more than the backlog limit
        return nullcontext()

    device = {"name": "fake", "index": 0, "default_samplerate": RATE, "max_input_channels": 1}
    monkeypatch.setitem(
        sys.modules, "sounddevice", SimpleNamespace(query_devices=lambda *_: device, RawInputStream=open_stream)
    )
    monkeypatch.setattr(microphone, "list_devices", list)
    monkeypatch.setattr(microphone, "BACKLOG_SECONDS", 2 * microphone.CHUNK_SECONDS)
    monkeypatch.setattr(microphone, "READ_TIMEOUT_SECONDS", 0)
    chunks = microphone.Microphone(None, None, None, warnings.append).iter_chunks()
    received = [next(chunks), next(chunks)]
    deliver_chunks(1, overflow=True)
    with pytest.raises(MicrophoneError, match="unplugged"):
        received.extend(chunks)
    assert [frames.max() for frames, _ in received] == [1, 1, 0, 0, 0, 1]
    assert len(warnings) == 2 and "dropped 0.4 s" in warnings[1]
