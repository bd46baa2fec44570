"""One camera of a watch: its feed, its monitor and its state."""

import time
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from edgeood.data.rasters import size_of
from edgeood.data.video.frames import Frame
from edgeood.monitoring.events import Event, State
from edgeood.monitoring.keeping import Keeper
from edgeood.monitoring.monitor import Monitor, require_causes
from edgeood.monitoring.reloading import WatchedBundle
from edgeood.monitoring.settings import CameraSettings
from edgeood.monitoring.sources.feeds import Feed
from edgeood.monitoring.sources.shots import Shot
from edgeood.progress import log
from edgeood.runtime.result import Result


class Camera:
    def __init__(self, name: str, settings: CameraSettings, feed: Feed, bundle: WatchedBundle) -> None:
        self.name, self.feed, self.bundle, self.state = name, feed, bundle, State(name)
        lengths = {"start_after": settings.start_after, "end_after": settings.end_after}
        self.monitor = Monitor(bundle.detector, **lengths, after=settings.after, health_only=settings.health_only)
        if settings.health_only:
            bundle.requirements.append(lambda detector: require_causes(detector.description))
        self.keeper = None if settings.save_flagged is None else Keeper(settings.save_flagged, settings.save_at_most)
        self._asked_size, self._size = settings.camera_size, (0, 0)

    def score(self, shot: Shot, image: Frame | str, result: Result) -> list[Event]:
        frame, monitor = shot.frame, self.monitor
        if result.errors and not self.feed.is_live:
            return self.note(Event("damaged", frame.number, reason=result.errors[0]))
        if isinstance(image, Frame) and image.picture is not None:
            self._check_size(size_of(image.picture))
        flagged = monitor.flagged
        events = monitor.update(result, frame=frame.number, time=frame.time, frozen=shot.is_frozen)
        if self.keeper and monitor.in_episode and monitor.flagged > flagged and not result.errors:
            now = datetime.now(timezone.utc).strftime("%Y%m%dT%H%M%SZ")
            self.keeper.offer(
                image, frame.time or 0, monitor.episodes, now if self.feed.is_live else Path(frame.path).stem
            )
        lag = time.monotonic() - shot.taken
        self.state = replace(
            self.state, is_online=True, ood_score=result.ood_score, lag=lag, last_frame=time.time() - lag
        )
        return self._signed(events)

    def note(self, event: Event) -> list[Event]:
        """An event of its source. Nothing tells whether an episode goes on while that is lost."""
        return [*(self.finish() if event.event == "lost" else ()), *self._signed([event])]

    def take_up_bundle(self) -> list[Event]:
        ended = [Event("drift_end", normal_share=self.monitor.rate)] * self.monitor.drifting
        self.monitor.use(self.bundle.detector)
        return self._signed([*ended, Event("reloaded")])

    def finish(self) -> list[Event]:
        self.state = replace(self.state, is_online=False)
        return self._signed(self.monitor.finish())

    def _signed(self, events: list[Event]) -> list[Event]:
        monitor = self.monitor
        state = replace(self.state, cause=monitor.cause, in_episode=monitor.in_episode, is_drifting=monitor.drifting)
        self.state = replace(state, frames=monitor.frames, flagged=monitor.flagged, episodes=monitor.episodes)
        at = datetime.now().astimezone().isoformat(timespec="seconds") if events and self.feed.is_live else None
        return [replace(each, camera=self.name, at=at) for each in events]

    def _check_size(self, size: tuple[int, int]) -> None:
        detector, is_new, self._size = self.bundle.detector, size != self._size, size
        frame = detector.description.frame
        if is_new and frame and size != frame.size:
            log.warning(
                "%s gives frames of %d x %d, and its bundle is for %d x %d%s. Set the camera to that size, or export "
                "with --frame %d %d.",
                self.name,
                *size,
                *frame.size,
                "" if detector.runtime == "cpu" else f", so they run on the CPU and not on {detector.runtime}",
                *size,
            )
        elif is_new and self._asked_size not in (None, size):
            log.warning("%s gives frames of %d x %d, and not the size that it was asked for.", self.name, *size)
