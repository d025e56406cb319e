"""Publish alerts to an MQTT broker, with Home Assistant's discovery messages."""

import json
import queue
import re
import threading
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from audiocaption_tf import __version__
from audiocaption_tf.alerts.alert import Alert
from audiocaption_tf.errors import UsageError

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
DEFAULT_TOPIC_PREFIX, DISCOVERY_PREFIX = "audiocaption", "homeassistant"
TIMEOUT_SECONDS = 10
MAX_RETRY_SECONDS = 8
MAX_QUEUED_MESSAGES = 20_000
INVALID_URL_MESSAGE = (
    "--mqtt must be mqtt[s]://[USER:PASSWORD@]HOST[:PORT][/PREFIX], with any /, ? or # in a password percent-encoded"
)


class MqttPublisher:
    """One device with a binary sensor for each of `sources`. The constructor connects; later, paho reconnects.

    Args:
        url: `mqtt[s]://[USER:PASSWORD@]HOST[:PORT][/PREFIX]`.
        device_name: The name in Home Assistant, from which the topics derive.
        sources: The names and phrases that alerts may have.
        warn: Receives a message for each disconnection and each dropped message.
        enable_sensors: Whether Home Assistant enables the sensors when it first discovers them.
    """

    def __init__(
        self, url: str, device_name: str, sources: Sequence[str], warn: Callable[[str], None], *, enable_sensors: bool
    ) -> None:
        try:
            parts = urlsplit(url)
            port = parts.port or DEFAULT_PORTS[parts.scheme]
        except KeyError, ValueError:
            raise UsageError(INVALID_URL_MESSAGE) from None
        if (
            parts.scheme not in DEFAULT_PORTS
            or not parts.hostname
            or re.search(r"[?#]", url)
            or re.search(r"[@+]", parts.path)
        ):
            raise UsageError(INVALID_URL_MESSAGE)
        self._device_name, self._device_id = device_name, format_identifier(device_name)
        if not self._device_id:
            raise UsageError(f"the MQTT device name {device_name!r} has no letter or digit; set one with --name")
        self._base_topic = f"{parts.path.strip('/') or DEFAULT_TOPIC_PREFIX}/{self._device_id}"
        self._broker_label = f"the MQTT broker {parts.hostname}:{port}"
        self._warn, self._enable_sensors = warn, enable_sensors
        self._lock = threading.Lock()
        self._retained_payloads = {"status": "online"} | {
            f"{format_identifier(source)}/state": "OFF" for source in sources
        }
        self._sources, self._is_connected = sources, False
        self._first_reply = queue.Queue[ReasonCode](1)

        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.on_connect, client.on_disconnect = self._handle_connect, self._handle_disconnect
        client.will_set(f"{self._base_topic}/status", "offline", qos=1, retain=True)
        client.max_queued_messages_set(MAX_QUEUED_MESSAGES)
        client.reconnect_delay_set(max_delay=MAX_RETRY_SECONDS)
        if parts.username:
            client.username_pw_set(unquote(parts.username), parts.password and unquote(parts.password))
        if parts.scheme == "mqtts":
            client.tls_set()
        self._connect_client(parts.hostname, port)

    def send(self, alert: Alert) -> None:
        """Publish `alert`, or queue it while the broker is unreachable."""
        if alert.source is None:
            subtopic, state = "status", str(alert.kind)
        else:
            subtopic, state = f"{format_identifier(alert.source)}/state", "ON" if alert.kind == "start" else "OFF"
        payload = json.dumps(asdict(alert))
        with self._lock:
            self._retained_payloads[subtopic] = state
            self._publish_message("event", payload, retain=False)
            if alert.source is not None:
                self._publish_message(f"{format_identifier(alert.source)}/attributes", payload)
            self._publish_message(subtopic, state)

    def close(self) -> None:
        """Deliver the queued messages, mark the device offline and disconnect."""
        with self._lock:
            self._retained_payloads["status"] = "offline"
            message = self._publish_message("status", "offline")
        if message.rc == MQTTErrorCode.MQTT_ERR_SUCCESS:
            message.wait_for_publish(TIMEOUT_SECONDS)
        if message.rc != MQTTErrorCode.MQTT_ERR_SUCCESS or not message.is_published():
            self._warn(f"some messages did not reach {self._broker_label}")
        self._is_connected = False
        self._client.disconnect()
        self._client.loop_stop()

    def _connect_client(self, host: str, port: int) -> None:
        try:
            self._client.connect(host, port)
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot connect to {self._broker_label}: {error}") from None
        self._client.loop_start()
        cause = f"no reply in {TIMEOUT_SECONDS} s"
        with suppress(queue.Empty):
            if not (reply := self._first_reply.get(timeout=TIMEOUT_SECONDS)).is_failure:
                return
            cause = str(reply).lower()
        self._client.disconnect()
        self._client.loop_stop()
        raise UsageError(f"cannot connect to {self._broker_label}: {cause}")

    def _handle_connect(self, client: Client, _data: Any, _flags: Any, reply: ReasonCode, _properties: Any) -> None:
        """Publish the retained messages on every connection, since a restarted broker may have lost them."""
        if not reply.is_failure:
            self._is_connected = True
            with self._lock:
                for source in self._sources:
                    sensor_path = f"audiocaption_{self._device_id}/{format_identifier(source)}"
                    topic = f"{DISCOVERY_PREFIX}/binary_sensor/{sensor_path}/config"
                    client.publish(topic, json.dumps(self._build_sensor_config(source)), qos=1, retain=True)
                for subtopic, state in self._retained_payloads.items():
                    self._publish_message(subtopic, state)
        with suppress(queue.Full):
            self._first_reply.put_nowait(reply)

    def _handle_disconnect(self, *_: Any) -> None:
        if self._is_connected:
            self._is_connected = False
            self._warn(f"lost the connection to {self._broker_label}; reconnecting")

    def _build_sensor_config(self, source: str) -> dict[str, Any]:
        source_id = format_identifier(source)
        return {
            "name": source.capitalize(),
            "unique_id": f"audiocaption_{self._device_id}_{source_id}",
            "device_class": "sound",
            "enabled_by_default": self._enable_sensors,
            "state_topic": f"{self._base_topic}/{source_id}/state",
            "json_attributes_topic": f"{self._base_topic}/{source_id}/attributes",
            "availability_topic": f"{self._base_topic}/status",
            "device": {
                "identifiers": [f"audiocaption_{self._device_id}"],
                "name": self._device_name,
                "sw_version": __version__,
            },
        }

    def _publish_message(self, subtopic: str, payload: str, *, retain: bool = True) -> MQTTMessageInfo:
        message = self._client.publish(f"{self._base_topic}/{subtopic}", payload, qos=1, retain=retain)
        if message.rc == MQTTErrorCode.MQTT_ERR_QUEUE_SIZE:
            self._warn(f"dropped a message: {MAX_QUEUED_MESSAGES} are queued for {self._broker_label}")
        return message


def format_identifier(name: str) -> str:
    """Return `name` in the characters that Home Assistant allows in a discovery topic.

    A checksum replaces non-ASCII characters, so that names in other scripts stay distinct.
    """
    checksum = "" if name.isascii() else f" {zlib.crc32(name.encode(errors='replace')):08x}"
    return re.sub(r"[^a-z0-9]+", "_", name.lower() + checksum).strip("_")
