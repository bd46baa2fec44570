import json
import queue
import re
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
import requests
import yaml
from jinja2 import Template
from networks import pictures
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from places import ROOT
from prometheus_client.parser import text_string_to_metric_families
from servers import PATIENCE, Camera, eventually, free_port, next_event, running, showing, web_server

from edgeood import EdgeoodError, Event
from edgeood.monitoring.events import State
from edgeood.monitoring.receivers import base
from edgeood.monitoring.receivers.metrics import Metrics
from edgeood.monitoring.receivers.mqtt import Mqtt
from edgeood.monitoring.receivers.webhook import Webhook

COVERED = np.random.default_rng(0).integers(6, 10, (50, *pictures(1)[0].shape[1:]), np.uint8)
PASSWORD = "hunter#2/@"


@pytest.fixture
def broker(tmp_path):
    """A real Mosquitto: its port, and a context in which it runs."""
    if not (program := shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")):
        pytest.skip("needs mosquitto")
    port, passwords = free_port(), tmp_path / "passwords"
    subprocess.run(["mosquitto_passwd", "-b", "-c", passwords, "me", PASSWORD], check=True)
    (tmp_path / "mosquitto.conf").write_text(f"listener {port} 127.0.0.1\npassword_file {passwords}\nuser root\n")

    def is_up():
        with socket.socket() as client:
            return not client.connect_ex(("127.0.0.1", port))

    @contextmanager
    def run():
        with subprocess.Popen([program, "-c", tmp_path / "mosquitto.conf"], stderr=subprocess.DEVNULL) as process:
            try:
                eventually(is_up)
                yield
            finally:
                process.kill()

    return port, run


@contextmanager
def listening(port):
    """The last message of each topic, and all of them in order."""
    client, latest, messages, ready = Client(CallbackAPIVersion.VERSION2), {}, [], threading.Event()

    def receive(_client, _data, message):
        messages.append((message.topic, message.payload.decode()))
        latest.update(messages[-1:])

    client.username_pw_set("me", PASSWORD)
    client.on_message, client.on_subscribe = receive, lambda *_: ready.set()
    client.connect("127.0.0.1", port)
    client.subscribe("#", 1)
    client.loop_start()
    try:
        assert ready.wait(PATIENCE)
        yield latest, messages
    finally:
        client.disconnect()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_mqtt_retains_the_state_and_tells_when_the_watch_is_gone(bundle, broker, monkeypatch, stop):
    port, run = broker
    monkeypatch.setenv("SECRET", PASSWORD)
    with run(), closing(Camera(showing(COVERED))) as camera:
        url, topic = (
            f"mqtt://me:${{SECRET}}@127.0.0.1:{port}/site",
            f"site/http_{camera.host.replace('.', '_').replace(':', '_')}",
        )
        with listening(port) as (early, _), running("watch", bundle, camera.url, "--mqtt", url) as (process, _):
            event = json.loads(eventually(lambda: early.get(f"{topic}/event")))
            eventually(lambda: "covered" in early.get(f"{topic}/state", ""))
            with listening(port) as (late, messages):
                eventually(lambda: len(late) == 5)
                retained = dict(late)
                process.send_signal(stop)
                eventually(lambda: late[f"{topic}/watch"] == "offline")
            printed = process.stderr.read()
    assert (event["event"], event["cause"], retained[f"{topic}/watch"]) == ("start", "covered", "online")
    assert json.loads(retained[f"{topic}/state"]).items() >= {"online": True, "problem": True}.items()
    assert not any(secret in str(messages) + printed for secret in ("hunter", "sesame", "abracadabra"))


def test_home_assistants_templates_read_the_state(broker):
    port, run = broker
    with (
        run(),
        listening(port) as (latest, _),
        closing(Mqtt(f"mqtt://me:hunter%232%2F%40@127.0.0.1:{port}", ["a+b", "a#b"])) as mqtt,
    ):
        mqtt.update([], [State("a+b", True, "moved", True), State("a#b")])
        eventually(lambda: sum(each.endswith("/state") for each in list(latest)) == 2)
        configs = [json.loads(text) for topic, text in list(latest.items()) if topic.startswith("homeassistant/")]
    shown = {
        (each["device"]["name"], each["name"]): Template(each["value_template"]).render(
            value_json=json.loads(latest[each["state_topic"]])
        )
        for each in configs
    }
    assert len({each["unique_id"] for each in configs}) == 6
    assert [shown[camera, name] for camera in ("a+b", "a#b") for name in ("Problem", "Online", "Cause")] == [
        *("ON", "ON", "moved"),
        *("OFF", "OFF", "none"),
    ]


@pytest.mark.sweep
def test_a_broker_that_was_down_gets_the_events_and_the_state_later(broker):
    (port, run), may_connect, connect = broker, threading.Event(), Client.reconnect
    with closing(Mqtt(f"mqtt://me:hunter%232%2F%40@127.0.0.1:{port}/site", ["a"])) as mqtt:
        mqtt._client.reconnect = lambda: may_connect.wait() and connect(mqtt._client)  # until someone listens
        mqtt.update([Event("start", number, camera="a") for number in range(5)], [State("a", True)])
        with run(), listening(port) as (latest, messages):
            may_connect.set()
            eventually(lambda: '"frame": 4' in latest.get("site/a/event", ""))
            assert [json.loads(text)["frame"] for topic, text in messages if topic == "site/a/event"] == [0, 1, 2, 3, 4]
        with run(), listening(port) as (latest, _):
            assert json.loads(eventually(lambda: latest.get("site/a/state")))["online"]


def test_a_webhook_that_hangs_stalls_nothing_and_gets_the_newest_events_later(monkeypatch, caplog):
    monkeypatch.setattr(base, "MOST_WAITING", 4)
    statuses, frames, asked, released = iter([503, 200, 400]), queue.Queue(), threading.Event(), threading.Event()

    def respond(_, body):
        asked.set()
        released.wait()
        if (status := next(statuses, 200)) == 200:
            frames.put(json.loads(body)["frame"])
        return status, b""

    with web_server(respond) as port, closing(Webhook(f"http://127.0.0.1:{port}/abracadabra")) as webhook:
        webhook.update([Event("start", 0)], [])
        assert asked.wait(PATIENCE)
        webhook.update([Event("start", number) for number in range(1, 10)], [])
        released.set()
        assert [frames.get(timeout=PATIENCE) for _ in range(3)] == [6, 8, 9]
    assert all(words in caplog.text for words in ("oldest are dropped", "status 503", "status 400"))
    assert "abracadabra" not in caplog.text


def test_a_webhook_that_is_down_is_named_without_its_token(monkeypatch, caplog):
    monkeypatch.setattr(base, "_LAST_CHANCE", 0)
    with closing(Webhook(f"http://me:hunter2@127.0.0.1:{free_port()}/abracadabra")) as webhook:
        webhook.update([Event("start")], [])
        eventually(lambda: "Cannot reach" in caplog.text)
    assert "1 events did not reach" in caplog.text
    assert not any(secret in caplog.text for secret in ("hunter2", "abracadabra"))


def test_a_watch_serves_the_metrics_that_the_example_rules_use_and_posts_its_last_event(bundle):
    port, posted = free_port(), []
    with (
        closing(Camera(showing(COVERED))) as camera,
        web_server(lambda _, body: (posted.append(body), (200, b""))[1]) as hook,
    ):
        options = "--metrics", port, "--webhook", f"http://127.0.0.1:{hook}", "--json", "--timeout", 100
        with running("watch", bundle, camera.url, *options) as (process, line):
            next_event(line, "start")
            text = requests.get(f"http://127.0.0.1:{port}/metrics", timeout=PATIENCE).text
            process.send_signal(signal.SIGTERM)
            assert process.wait() == 0
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    values = {(each.name, each.labels.get("cause")): each.value for each in samples}
    assert {each.labels["camera"] for each in samples} == {f"http://{camera.host}"}
    assert values["edgeood_flagged_frames_total", None] == values["edgeood_frames_total", None] >= 3
    assert (values["edgeood_cause", "covered"], values["edgeood_cause", "moved"]) == (1, 0)
    rules = yaml.safe_load((ROOT / "export/service/alerts.yaml").read_text())["groups"][0]["rules"]
    assert {name for each in rules for name in re.findall(r"edgeood_\w+", each["expr"])} <= {name for name, _ in values}
    assert [json.loads(each)["event"] for each in posted] == ["start", "end"]


def test_metrics_stay_on_loopback_unless_a_host_is_given():
    with closing(Metrics(str(port := free_port()))) as metrics:
        assert metrics._server.server_address[0] == "127.0.0.1"
        with pytest.raises(EdgeoodError, match="Cannot serve metrics"):
            Metrics(f"127.0.0.1:{port}")
    with pytest.raises(EdgeoodError, match="takes a port"):
        Metrics("http://127.0.0.1:1")
