"""`audiocaption detect`: its inputs, `--exec`, and `--mqtt` against mosquitto on loopback."""

import getpass
import json
import os
import queue
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from datetime import datetime
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from audiocaption_tf import Captioner
from audiocaption_tf.alerts import command
from audiocaption_tf.alerts.alert import Alert
from audiocaption_tf.alerts.inputs import AudioInput, redact_url
from audiocaption_tf.alerts.monitor import iter_alerts
from audiocaption_tf.alerts.mqtt import format_identifier
from audiocaption_tf.cli import main
from audiocaption_tf.runtime.detector import EventTracker
from test_support import virtual_microphone
from test_support.clients import REPOSITORY_ROOT, write_wav
from test_support.commands import build_cli_command
from tests.event_scenes import RATE, detect_events, mix_clips
from tests.mock_camera import run_camera, run_server

BARK_SAMPLES = mix_clips(3, ("dog.wav", 2))
RAW_STDIN_OPTIONS = "--stdin", "--rate", RATE, "--for", "dog"
MOSQUITTO_PATH = shutil.which("mosquitto", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
pytestmark = pytest.mark.timeout(120)


@pytest.fixture
def run_command(capfd):
    def run_command(*arguments):
        status = main(["detect", *map(str, arguments)])
        stdout, stderr = capfd.readouterr()
        return status, [json.loads(line) for line in stdout.splitlines()], stderr

    return run_command


@pytest.fixture
def bark_path(tmp_path):
    return write_wav(tmp_path / "bark.wav", BARK_SAMPLES)


@contextmanager
def start_process(*arguments, env=None):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        build_cli_command(None, "detect", *arguments), cwd=REPOSITORY_ROOT, env=env, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def write_samples(process, samples):
    process.stdin.write(samples.tobytes())
    process.stdin.flush()


def read_until(process, kind):
    """Return the alerts up to and including the next one of `kind`."""
    alerts = []
    while not alerts or alerts[-1]["kind"] != kind:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        alerts.append(json.loads(line))
    return alerts


def get_kinds(alerts):
    return [alert["kind"] for alert in alerts]


def test_file_alerts_equal_detector_events(run_command, tmp_path):
    samples = mix_clips(12, ("dog.wav", 1), ("cat.wav", 4), ("rooster.wav", 8))
    status, alerts, stderr = run_command(
        write_wav(tmp_path / "a.wav", samples), "--for", "Dog, cat:0.6,", "--for", "siren"
    )
    expected = detect_events(samples, {"dog": None, "cat": 0.6})
    assert (status, stderr, len(alerts)) == (0, "", 4)
    assert [(alert["kind"], alert["source"], alert["time"], alert["text"]) for alert in alerts] == [
        (event.kind, event.source, event.time, event.text) for event in expected
    ]
    assert all(datetime.fromisoformat(alert["wall_time"]).tzinfo for alert in alerts)


def test_quoted_phrase_accepts_comma_and_threshold(run_command, bark_path):
    status, alerts, _ = run_command(bark_path, "--for", 'cat, "a dog barks, once":0.4,a phone is ringing')
    assert (status, [alert["source"] for alert in alerts]) == (0, 2 * ["a dog barks, once"])


def test_mqtt_identifiers_of_non_ascii_names_are_valid_and_distinct():
    identifiers = {format_identifier(name) for name in ("犬", "猫", "café", "caf")}
    assert len(identifiers) == 4 and all(text.isascii() and text.replace("_", "").isalnum() for text in identifiers)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.wav"], "no such file"),
        (["a.wav", "--for", "glas"], "nearest are: glass"),
        (["a.wav", "--for", "dog:70"], "below 1"),
        (["a.wav", "--stdin"], "one input"),
        (["a.wav", "--timeout", "0"], "--timeout"),
        (["a.wav", "rtsp://user:secret@127.0.0.1"], "one input"),
        (["rstp://user:secret@127.0.0.1"], "scheme"),
        (["user:secret@127.0.0.1/live"], "neither"),
        (["a.wav", "--mqtt", "user:secret@127.0.0.1"], "--mqtt must be"),
        (["a.wav", "--mqtt", "mqtt://user:secret/x@127.0.0.1"], "--mqtt must be"),
    ],
)
def test_invalid_argument_error_names_cause_without_password(run_command, arguments, message):
    status, alerts, stderr = run_command(*arguments)
    assert (status, alerts) == (1, [])
    assert message in stderr and "secret" not in stderr


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://user:se@cret@camera:554/live", "rtsp://camera:554"),
        ("rtsp://camera/user=admin_password=secret_channel=1", "rtsp://camera"),
        ("http://camera?password=secret", "http://camera"),
        ("rtsp://user:se/cret@camera/live", "rtsp://..."),
    ],
)
def test_redact_url_removes_credentials_path_and_query(url, expected):
    assert redact_url(url) == expected


def test_stalled_pipe_reports_offline_then_online():
    with start_process(*RAW_STDIN_OPTIONS, "--timeout", 1) as process:
        write_samples(process, BARK_SAMPLES)
        read_until(process, "start")
        assert get_kinds(read_until(process, "offline")) == ["end", "offline"]
        write_samples(process, BARK_SAMPLES)
        online, start = read_until(process, "start")
        assert (online["kind"], start["time"]) == ("online", pytest.approx(5, abs=0.4))
        process.send_signal(signal.SIGTERM)
        read_until(process, "end")
        assert (process.wait(), process.stderr.read()) == (0, b"")


def test_rtsp_input_reconnects_without_printing_password():
    with (
        run_camera(BARK_SAMPLES, "user:secret") as port,
        start_process(f"rtsp://user:secret@127.0.0.1:{port}/live", "--for", "dog") as process,
    ):
        alerts = read_until(process, "online") + read_until(process, "start")
        assert get_kinds(alerts) == ["start", "end", "offline", "online", "start"]
        assert alerts[-1]["time"] == pytest.approx(5, abs=0.4)
        process.send_signal(signal.SIGINT)
        assert "secret" not in str((alerts, process.communicate()))
        assert process.returncode == 0


def test_rtsp_authentication_failure_reports_offline():
    with (
        run_camera(BARK_SAMPLES, "user:other") as port,
        start_process(f"rtsp://user:secret@127.0.0.1:{port}/live") as process,
    ):
        [alert] = read_until(process, "offline")
        assert "401" in alert["text"] and "secret" not in str(alert)


def test_http_file_is_read_once(run_command, bark_path):
    with run_server(
        HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=bark_path.parent))
    ) as port:
        status, alerts, _ = run_command(f"http://127.0.0.1:{port}/{bark_path.name}", "--for", "dog")
    assert (status, get_kinds(alerts)) == (0, ["start", "end"])


@pytest.mark.skipif(not virtual_microphone.is_available(), reason="needs PulseAudio and PortAudio")
def test_microphone_reports_events_then_offline_on_disconnect():
    with (
        closing(virtual_microphone.VirtualMicrophone(RATE)) as microphone,
        start_process("--for", "crow", env=microphone.env) as process,
    ):
        microphone.wait_for_recording(process)
        microphone.play_samples(mix_clips(3, ("crow.flac", 1.5)) / 32768)  # detected at any block alignment
        assert read_until(process, "start")[-1]["source"] == "crow"
        microphone.close()
        assert get_kinds(read_until(process, "offline")) == ["end", "offline"]
        assert process.poll() is None


def test_iter_alerts_closes_input_before_it_returns():
    stop_requested, is_closed = threading.Event(), threading.Event()

    def iter_chunks():
        try:
            yield BARK_SAMPLES[:, None], RATE
            stop_requested.set()
            time.sleep(0.5)  # a read that outlasts the poll interval
            yield np.zeros((1, 1)), RATE
        finally:
            is_closed.set()

    audio_input = AudioInput("microphone", "microphone", iter_chunks, reconnects=True, must_close=True)
    alerts = iter_alerts(audio_input, EventTracker(Captioner().model, ["dog"]), 60, stop_requested)
    assert [alert.kind for alert in alerts] == ["start", "end"]
    assert is_closed.is_set()


def test_exec_receives_environment_variables_and_writes_to_stderr(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = write_wav(tmp_path / "$(touch created); 'a'.wav", BARK_SAMPLES).name
    script = 'echo "$AUDIOCAPTION_KIND $AUDIOCAPTION_SOURCE $AUDIOCAPTION_INPUT" >> log; echo output; exit 3'
    status, alerts, stderr = run_command(name, "--for", "dog", "--exec", script)
    assert (status, get_kinds(alerts)) == (0, ["start", "end"])
    assert sorted((tmp_path / "log").read_text().splitlines()) == [f"end dog {name}", f"start dog {name}"]
    assert "output" in stderr and "status 3" in stderr
    assert not (tmp_path / "created").exists()


def test_exec_does_not_block_detection(tmp_path):
    release_path = tmp_path / "release"
    with start_process(*RAW_STDIN_OPTIONS, "--exec", f"until test -e '{release_path}'; do sleep 0.1; done") as process:
        try:
            write_samples(process, mix_clips(9, ("dog.wav", 1), ("dog.wav", 7)))
            assert get_kinds(read_until(process, "end") + read_until(process, "start")) == ["start", "end", "start"]
        finally:
            release_path.touch()
        process.stdin.close()
        assert (process.wait(), process.stderr.read()) == (0, b"")


def test_exec_kills_command_after_timeout(monkeypatch):
    monkeypatch.setattr(command, "TIMEOUT_SECONDS", 0.1)
    messages = []
    with closing(command.CommandRunner("sleep 600", messages.append)) as runner:
        runner.send(Alert("offline", None, None, 0, "", "stdin"))
    assert messages == ["--exec was killed after 0.1 s"]


class MosquittoBroker:
    """A mosquitto without persistence, whose only account is `user` with the password `se/cret`."""

    def __init__(self, directory):
        with socket.create_server(("127.0.0.1", 0)) as placeholder:
            self.port = placeholder.getsockname()[1]
        self.url = f"mqtt://user:se%2Fcret@127.0.0.1:{self.port}"
        self._config_path, password_path = directory / "mosquitto.conf", directory / "passwords"
        subprocess.run(["mosquitto_passwd", "-c", "-b", password_path, "user", "se/cret"], check=True)
        self._config_path.write_text(
            f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\npassword_file {password_path}\n"
        )
        self.start_server()

    def start_server(self):
        self._process = subprocess.Popen([MOSQUITTO_PATH, "-c", self._config_path], stderr=subprocess.DEVNULL)
        while True:
            assert self._process.poll() is None
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", self.port)):
                    return
            time.sleep(0.05)

    def close(self):
        self._process.terminate()
        self._process.wait()

    @contextmanager
    def subscribe_all(self):
        """Yield `wait_for_message(topic, payload=None)`, which returns the latest payload of every topic so far."""
        messages, latest, client = queue.Queue(), {}, Client(CallbackAPIVersion.VERSION2)
        client.on_message = lambda _client, _data, message: messages.put((message.topic, message.payload.decode()))
        client.username_pw_set("user", "se/cret")
        client.connect("127.0.0.1", self.port)
        client.subscribe("#", qos=1)
        client.loop_start()

        def wait_for_message(topic, payload=None):
            while topic not in latest or payload not in (None, latest[topic]):
                latest.update([messages.get(timeout=60)])
            return latest

        try:
            yield wait_for_message
        finally:
            client.disconnect()
            client.loop_stop()


@pytest.fixture
def broker(tmp_path):
    if not MOSQUITTO_PATH:
        pytest.skip("needs mosquitto: run .ci/system")
    with closing(MosquittoBroker(tmp_path)) as broker:
        yield broker


def test_mqtt_publishes_discovery_and_reconnects_after_broker_restart(broker):
    config_topic = "homeassistant/binary_sensor/audiocaption_front_door/dog/config"
    with start_process(*RAW_STDIN_OPTIONS, "--mqtt", broker.url, "--name", "Front door", "--timeout", 600) as process:
        with broker.subscribe_all() as wait_for_message:
            config = json.loads(wait_for_message(config_topic)[config_topic])
            wait_for_message(config["availability_topic"], "online")
            wait_for_message(config["state_topic"], "OFF")
            write_samples(process, BARK_SAMPLES)
            latest = wait_for_message(config["state_topic"], "ON")
            assert [json.loads(latest["audiocaption/front_door/event"])] == read_until(process, "start")
        broker.close()
        write_samples(process, mix_clips(4))
        [end] = read_until(process, "end")
        broker.start_server()
        with broker.subscribe_all() as wait_for_message:
            wait_for_message(config_topic)
            wait_for_message(config["json_attributes_topic"], json.dumps(end))
            wait_for_message(config["state_topic"], "OFF")
            process.kill()
            wait_for_message(config["availability_topic"], "offline")  # the last will


def test_mqtt_flushes_queued_messages_before_exit(run_command, broker, bark_path):
    status, alerts, stderr = run_command(bark_path, "--mqtt", f"{broker.url}/house")
    assert (status, stderr) == (0, "")
    with broker.subscribe_all() as wait_for_message:
        wait_for_message("house/bark/status", "offline")
        last_alert = [alert for alert in alerts if alert["source"] == "dog"][-1]
        wait_for_message("house/bark/dog/attributes", json.dumps(last_alert))


def test_mqtt_reports_authentication_failure(run_command, broker, bark_path):
    status, alerts, stderr = run_command(bark_path, "--mqtt", f"mqtt://user:secret@127.0.0.1:{broker.port}")
    assert (status, alerts) == (1, [])
    assert "not authorized" in stderr and "secret" not in stderr
