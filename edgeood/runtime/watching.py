"""Scoring a camera, a stream or a file for a monitor, and keeping some of what is flagged."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from datetime import datetime, timezone
from pathlib import Path

from edgeood.data.datasets import Images
from edgeood.data.footage import in_batches
from edgeood.data.live import LiveSource, Lost, follow
from edgeood.data.saving import Saver
from edgeood.data.video import Frame
from edgeood.errors import UnreadableImageError
from edgeood.options import StrPath
from edgeood.progress import log
from edgeood.runtime.detector import Detector
from edgeood.runtime.monitor import Event, Monitor

_MOST_AN_EPISODE = 10  # frames; a covered lens must not use up the folder
_SECONDS_APART = 1.0  # since neighbouring frames show the same


class Keeper:
    """Saves a few of each episode's flagged frames, until the folder has `most` PNG files. It removes nothing."""

    def __init__(self, folder: StrPath, most: int) -> None:
        self.saved = 0
        self._saver, self._most = Saver(folder), most
        self._episode = self._in_episode = 0
        self._last, self._is_full = -math.inf, False

    def offer(self, frame: Frame, episode: int, stem: str) -> None:
        if episode != self._episode:
            self._episode, self._in_episode, self._last = episode, 0, -math.inf
        if self._in_episode >= _MOST_AN_EPISODE or (frame.time or 0) < self._last + _SECONDS_APART:
            return
        self._in_episode, self._last = self._in_episode + 1, frame.time or 0
        try:
            self._save(frame, stem)
        except OSError as error:  # a full disk must not end the watch
            self._warn(f"Cannot save flagged frames in {self._saver.folder}: {error.strerror}.")

    def _save(self, frame: Frame, stem: str) -> None:
        # Counted anew each time, since the folder may be emptied while the watch goes on.
        if sum(1 for _ in self._saver.folder.glob("*.png")) >= self._most:
            self._warn(
                f"{self._saver.folder} is full, at {self._most} frames. Move them away, or raise --save-at-most."
            )
            return
        self._saver.folder.mkdir(parents=True, exist_ok=True)
        self._saver.save(frame, stem)
        self.saved, self._is_full = self.saved + 1, False

    def _warn(self, message: str) -> None:
        if not self._is_full:
            log.warning("%s", message)
        self._is_full = True


def watch(
    detector: Detector, monitor: Monitor, source: LiveSource | str, every: int, timeout: float, keeper: Keeper | None
) -> Generator[Event, None, None]:
    """Events as they happen. A string is a file's path. The caller ends the last episode, with `monitor.finish`."""

    def score(frames: list[Frame]) -> Iterator[Event]:
        for frame, result in zip(frames, detector.stream(Images(frames)), strict=True):
            if frame.error is not None:
                if not monitor.frames and len(frames) == 1:  # the whole file
                    raise UnreadableImageError(frame.error)
                yield Event("damaged", frame.number, reason=frame.error)
                continue
            yield from monitor.update(result)
            if keeper and monitor.in_episode and result.is_ood:
                keeper.offer(frame, monitor.episodes, Path(source).stem if isinstance(source, str) else _now())

    if isinstance(source, str):
        for batch in in_batches(source, every):
            yield from score(batch)
        return
    is_lost = False
    with closing(follow(source, every, timeout)) as arrivals:
        for each in arrivals:
            if isinstance(each, Lost):
                yield from monitor.finish()  # nothing tells whether it goes on
                yield Event("lost", time=each.time, reason=each.reason)
            else:
                yield from [Event("back", each.number, each.time)] * is_lost
                yield from score([each])
            is_lost = isinstance(each, Lost)


def _now() -> str:
    return datetime.now(timezone.utc).strftime("%Y%m%dT%H%M%SZ")
