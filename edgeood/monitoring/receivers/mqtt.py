"""Publishing events and each camera's state over MQTT, with what Home Assistant needs to discover them."""

import json
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edgeood import names
from edgeood.errors import EdgeoodError
from edgeood.monitoring.addresses import require_address
from edgeood.monitoring.events import Event, State
from edgeood.monitoring.naming import plain_name, plain_names
from edgeood.monitoring.receivers.base import NotDeliveredError, Outbox

_KEEPALIVE = 30  # seconds; a broker publishes the last will after one and a half of them in silence
_WAIT = 2.0
# Home Assistant's kind of entity, its name, and its settings.
_ENTITIES = [
    (
        "binary_sensor",
        "Problem",
        {"device_class": "problem", "value_template": "{{ 'ON' if value_json.problem else 'OFF' }}"},
    ),
    (
        "binary_sensor",
        "Online",
        {"device_class": "connectivity", "value_template": "{{ 'ON' if value_json.online else 'OFF' }}"},
    ),
    ("sensor", "Cause", {"value_template": "{{ value_json.cause or 'none' }}"}),
]


class Mqtt:
    def __init__(self, url: str, cameras: Sequence[str]) -> None:
        address = require_address(url, "--mqtt", ("mqtt", "mqtts"))
        parts = address.parts
        self._prefix = unquote(parts.path).strip("/") or f"edgeood/{plain_name(socket.gethostname())}"
        if set(self._prefix) & set("+#\0"):
            raise EdgeoodError("The path of --mqtt starts each topic, so it cannot hold + or #.")
        self._topics = {name: f"{self._prefix}/{plain}" for name, plain in plain_names(cameras).items()}
        # Several watches may share a machine, but none of their cameras.
        self._status = f"{self._topics[cameras[0]]}/watch"
        self._states: dict[str, str] = {}
        self._lock, self._connected, self._problem = threading.Lock(), threading.Event(), "no connection"

        self._client = client = Client(CallbackAPIVersion.VERSION2)
        if parts.username:
            client.username_pw_set(unquote(parts.username), parts.password and unquote(parts.password))
        if parts.scheme == "mqtts":
            client.tls_set()
        client.will_set(self._status, "offline", qos=1, retain=True)
        client.reconnect_delay_set(1, 10)
        client.on_connect, client.on_disconnect = self._on_connect, lambda *_: self._connected.clear()
        client.connect_async(*address.host_and_port, _KEEPALIVE)
        client.loop_start()
        self._outbox = Outbox(address.name, self._send)

    def update(self, events: Sequence[Event], states: Sequence[State]) -> None:
        self._outbox.put(events)
        with self._lock:
            for state in states:
                shown = {"online": state.is_online, "problem": state.in_episode, "cause": state.cause}
                text = json.dumps({"camera": state.camera, **shown, "drift": state.is_drifting})
                if self._states.get(state.camera) != text:
                    self._states[state.camera] = text
                    if self._connected.is_set():
                        self._retain(f"{self._topics[state.camera]}/state", text)

    def close(self) -> None:
        self._outbox.close()
        if self._connected.is_set():
            with suppress(RuntimeError):  # it has gone meanwhile, and the last will says the same
                self._retain(self._status, "offline").wait_for_publish(_WAIT)
        self._client.disconnect()

    def _on_connect(self, _client: Client, _data: Any, _flags: Any, outcome: Any, _properties: Any) -> None:
        if outcome.is_failure:
            self._problem = str(outcome).lower()
            return
        with self._lock:  # a broker that has restarted may have lost what it retained
            for topic, config in self._discovery():
                self._retain(topic, json.dumps(config))
            for camera, text in self._states.items():
                self._retain(f"{self._topics[camera]}/state", text)
            self._retain(self._status, "online")
            self._problem = "no connection"
            self._connected.set()

    def _retain(self, topic: str, text: str) -> Any:
        return self._client.publish(topic, text, qos=1, retain=True)

    def _send(self, event: Event) -> None:
        if not self._connected.wait(_WAIT):
            raise NotDeliveredError(self._problem)
        sent = self._client.publish(f"{self._topics[str(event.camera)]}/event", json.dumps(event.to_dict()), qos=1)
        try:
            sent.wait_for_publish()  # the client sends it again itself, if the connection breaks
        except (RuntimeError, ValueError):
            raise NotDeliveredError(self._problem) from None

    def _discovery(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for camera, topic in self._topics.items():
            identity = plain_name(topic)
            shared = {
                "state_topic": f"{topic}/state",
                "availability_topic": self._status,
                "device": {"identifiers": [identity], "name": camera, "model": "edgeood", "sw_version": names.VERSION},
            }
            for kind, name, own in _ENTITIES:
                config = {"name": name, "unique_id": f"{identity}_{name.lower()}", **own, **shared}
                yield f"homeassistant/{kind}/{identity}/{name.lower()}/config", config
