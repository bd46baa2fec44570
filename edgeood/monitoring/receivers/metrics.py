"""Serving each camera's state to Prometheus."""

import re
from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edgeood import names
from edgeood.errors import EdgeoodError, explained
from edgeood.monitoring.events import Event, State

# Each metric's name, the field of the state that it shows, and its help.
_COUNTERS = [
    ("frames", "frames", "Frames that got a verdict"),
    ("flagged_frames", "flagged", "Frames that were flagged"),
    ("episodes", "episodes", "Episodes that started"),
]
_GAUGES = [
    ("camera_up", "is_online", "Whether the source gives frames"),
    ("in_episode", "in_episode", "Whether an episode is open"),
    ("drifting", "is_drifting", "Whether the drift alarm is raised"),
    ("ood_score", "ood_score", "The last frame's score"),
    ("lag_seconds", "lag", "How long the last verdict came after its picture"),
    ("last_frame_timestamp_seconds", "last_frame", "When the last scored picture was taken"),
]


class Metrics(Collector):
    def __init__(self, where: str) -> None:
        found = re.fullmatch(r"(?:\[?([\w.:%-]*)\]?:)?([0-9]{1,5})", where)
        if not found or not 0 < int(found[2]) < 65536:
            raise EdgeoodError("--metrics takes a port, or HOST:PORT, such as 9100 or 0.0.0.0:9100.")
        self._states: Sequence[State] = ()
        (registry := CollectorRegistry()).register(self)
        with explained(f"Cannot serve metrics on {where}", "Choose another port or host.", catching=OSError):
            self._server, _ = start_http_server(int(found[2]), found[1] or "127.0.0.1", registry)

    def update(self, events: Sequence[Event], states: Sequence[State]) -> None:
        self._states = states

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def collect(self) -> Iterator[Metric]:
        states = self._states
        for kind, listed in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, field, words in listed:
                family = kind(f"edgeood_{name}", words, labels=["camera"])
                for state in states:
                    if (value := getattr(state, field)) is not None:
                        family.add_metric([state.camera], float(value))
                yield family
        causes = GaugeMetricFamily("edgeood_cause", "1 for the cause of the open episode", labels=["camera", "cause"])
        for state in states:
            for cause in filter(None, (*names.CAUSES, names.FROZEN)):
                causes.add_metric([state.camera, cause], state.cause == cause)
        yield causes
