"""Each source is read by a thread of its own, so that none waits for another."""

import os
import re
import threading
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from edgeood.data.datasets.batches import BATCH_SIZE
from edgeood.errors import EdgeoodError
from edgeood.monitoring.addresses import from_environment, read_address
from edgeood.monitoring.events import Event
from edgeood.monitoring.settings import SourceSettings
from edgeood.monitoring.sources import network, replay
from edgeood.monitoring.sources.live import Follower, LiveSource
from edgeood.monitoring.sources.shots import Shot
from edgeood.monitoring.sources.v4l2 import Device
from edgeood.options import user_path

_MOST_THREADS = 4  # of a decoder; each delays the picture by a frame


class Feed:
    """Of a live source it holds the newest picture alone. A file's thread waits until there is room.

    `arrived` is set whenever there is something to take.
    """

    def __init__(self, settings: SourceSettings, arrived: threading.Event, threads: int) -> None:
        self._arrived, self._stop, self._room = arrived, threading.Event(), threading.Condition()
        self._waiting: deque[Shot | Event | Exception] = deque()
        self._is_read = False
        source = open_source(settings)
        self.name, self.is_live = (str(source), False) if isinstance(source, Path) else (source.name, True)
        arrivals: Iterable[Shot | Event]
        if not isinstance(source, Path):
            arrivals = Follower(source, settings, min(threads, _MOST_THREADS), self._stop)
        elif source.is_dir():
            arrivals = replay.snapshot_shots(replay.find_snapshots(source), settings)
        else:
            arrivals = replay.video_shots(str(source), settings)
        # A daemon, since a read may take its whole timeout.
        self._thread = threading.Thread(target=self._run, args=(arrivals,), name="edgeood camera", daemon=True)

    @property
    def has_ended(self) -> bool:
        return self._is_read and not self._waiting

    def start(self) -> None:
        self._thread.start()

    def take(self) -> list[Shot | Event]:
        with self._room:
            taken, self._waiting = self._waiting, deque()
            self._room.notify()
        if taken and isinstance(taken[-1], Exception):
            raise taken[-1]
        return [each for each in taken if not isinstance(each, Exception)]

    def stop(self) -> None:
        self._stop.set()
        with self._room:
            self._room.notify()

    def join(self, seconds: float) -> None:
        """It takes a moment to tell an RTSP server, which may take only so many clients."""
        if self._thread.is_alive():
            self._thread.join(max(seconds, 0))

    def _run(self, arrivals: Iterable[Shot | Event]) -> None:
        try:
            for each in arrivals:
                if self._stop.is_set():
                    break
                self._put(each)
        except Exception as error:
            self._put(error)
        self._is_read = True
        self._arrived.set()

    def _put(self, arrival: Shot | Event | Exception) -> None:
        with self._room:
            if self.is_live and isinstance(arrival, Shot) and self._waiting and isinstance(self._waiting[-1], Shot):
                self._waiting.pop()
            self._room.wait_for(lambda: len(self._waiting) < BATCH_SIZE or self._stop.is_set())
            self._waiting.append(arrival)
        self._arrived.set()


def open_source(settings: SourceSettings) -> LiveSource | Path:
    given = from_environment(settings.source)
    if address := read_address(given, "A stream", network.SCHEMES):
        return network.Stream(address, settings)
    path = Path(f"/dev/video{int(given)}") if given.isdecimal() else user_path(given)
    if not os.path.exists(path):  # noqa: PTH110 (Path's own error for a long name would spell it out)
        if re.match(r"/dev/(video\d|v4l/)", str(path)):  # it may be plugged in later
            return Device(path, settings)
        name = "The source" if re.search("[:@?]", given) else path  # it may be a mistyped URL
        raise EdgeoodError(
            f"{name} does not exist. Give a camera's number or device, an rtsp:// or other URL, a video or a folder."
        )
    if path.suffix.lower() == ".sdp":
        return network.DescribedStream(path, settings)
    return Device(path, settings) if path.is_char_device() else path
