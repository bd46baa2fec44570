"""Watching many cameras in one process.

Each round takes what every camera has waiting, which for a live one is its newest picture. So all get the same share of
the network, and the pictures of one bundle share a batch.
"""

import queue
import re
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from edgeood.data.datasets.batches import BATCH_SIZE, Images
from edgeood.data.sharing import cores
from edgeood.data.video.frames import Frame
from edgeood.errors import EdgeoodError
from edgeood.monitoring.camera import Camera
from edgeood.monitoring.events import Event
from edgeood.monitoring.naming import plain_names, unused
from edgeood.monitoring.reloading import WatchedBundle
from edgeood.monitoring.settings import WatchSettings
from edgeood.monitoring.sources.feeds import Feed
from edgeood.monitoring.sources.shots import Shot
from edgeood.options import user_path
from edgeood.progress import printable
from edgeood.runtime.detector import Detector
from edgeood.runtime.result import Result

_BETWEEN_LOOKS = 1.0  # seconds, at the bundles' files


class Fleet:
    def __init__(self, settings: WatchSettings) -> None:
        self.cameras: list[Camera] = []
        self._arrived, self._stop = threading.Event(), threading.Event()
        self._reloads: queue.SimpleQueue[tuple[WatchedBundle, Detector | EdgeoodError]] = queue.SimpleQueue()
        self._bundles: dict[Path, WatchedBundle] = {}
        threads = max(cores() // len(settings.cameras), 1)
        for own in settings.cameras:
            if re.search(":/|@.*[:/]", own.bundle) and not Path(own.bundle).exists():  # it may hold a password
                raise EdgeoodError("The exported folder comes first: edgeood watch OUT SOURCE.")
            if (key := user_path(own.bundle).absolute()) not in self._bundles:
                self._bundles[key] = WatchedBundle(own.bundle, settings.runtime, settings.gpu)
            frame = self._bundles[key].detector.description.frame
            own = replace(own, camera_size=own.camera_size or (frame.size if frame else None))
            feed = Feed(own, self._arrived, threads)
            earlier = [each.name for each in self.cameras]
            name = unused(printable(own.name or feed.name), earlier)  # a recorder's channels all have its name
            if own.save_flagged is not None and len(settings.cameras) > 1:
                own = replace(own, save_flagged=str(user_path(own.save_flagged) / plain_names([*earlier, name])[name]))
            self.cameras.append(Camera(name, own, feed, self._bundles[key]))

    def rounds(self) -> Generator[list[Event], None, None]:
        """The events of each, until every source has ended. The caller ends the open episodes, with `finish`."""
        for camera in self.cameras:
            camera.feed.start()
        threading.Thread(target=self._reload, name="edgeood bundles", daemon=True).start()
        running = list(self.cameras)
        try:
            with ThreadPoolExecutor(cores()) as pool:
                while running:
                    self._arrived.wait(_BETWEEN_LOOKS)
                    self._arrived.clear()
                    yield list(self._take_up_bundles())
                    for bundle in self._bundles.values():
                        yield from _score([each for each in running if each.bundle is bundle], bundle.detector, pool)
                    for camera in [each for each in running if each.feed.has_ended]:
                        running.remove(camera)
                        yield camera.finish()
        finally:
            self._stop.set()
            for camera in self.cameras:
                camera.feed.stop()
            deadline = time.monotonic() + 1
            for camera in self.cameras:
                camera.feed.join(deadline - time.monotonic())

    def finish(self) -> list[Event]:
        return [event for camera in self.cameras for event in camera.finish()]

    def _reload(self) -> None:
        """In a thread, since loading may take seconds."""
        while not self._stop.wait(_BETWEEN_LOOKS):
            for bundle in self._bundles.values():
                if (outcome := bundle.reload()) is not None:
                    self._reloads.put((bundle, outcome))
                    self._arrived.set()

    def _take_up_bundles(self) -> Iterator[Event]:
        while not self._reloads.empty():
            bundle, outcome = self._reloads.get()
            for camera in (each for each in self.cameras if each.bundle is bundle):
                if isinstance(outcome, Detector):
                    bundle.detector = outcome
                    yield from camera.take_up_bundle()
                else:
                    yield from camera.note(Event("reload_failed", reason=str(outcome).splitlines()[0]))


def _score(cameras: Sequence[Camera], detector: Detector, pool: ThreadPoolExecutor) -> Iterator[list[Event]]:
    """A batch at a time, which bounds the pictures that are held in RGB."""
    arrivals = [(camera, each) for camera in cameras for each in camera.feed.take()]
    for first in range(0, len(arrivals), BATCH_SIZE):
        part, events = arrivals[first : first + BATCH_SIZE], []
        shots = [each for _, each in part if isinstance(each, Shot)]
        images = list((pool.map if len(shots) > 1 else map)(Shot.image, shots))
        scored = zip(images, _results(detector, images), strict=True)
        for camera, each in part:
            events += camera.score(each, *next(scored)) if isinstance(each, Shot) else camera.note(each)
        yield events


def _results(detector: Detector, images: Sequence[Frame | str]) -> list[Result]:
    """One camera of another size must not take the others' frames off an engine."""
    frame = detector.description.frame
    fits = [frame is None or frame.fits(each) for each in images]
    streams = {
        kind: detector.stream(Images([each for each, own in zip(images, fits, strict=True) if own == kind]))
        for kind in set(fits)
    }
    return [next(streams[each]) for each in fits]
