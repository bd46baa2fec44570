"""Keeping some of a watch's flagged frames."""

import math

from edgeood.data.datasets.folders import has_image_suffix
from edgeood.data.datasets.saving import Saver
from edgeood.data.video.frames import Frame
from edgeood.options import StrPath
from edgeood.progress import log

_MOST_AN_EPISODE = 10  # frames; a covered lens must not use up the folder
_SECONDS_APART = 1.0  # since neighbouring frames show the same


class Keeper:
    """Saves a few of each episode's flagged frames, until the folder has `most` pictures. It removes nothing."""

    def __init__(self, folder: StrPath, most: int) -> None:
        self.saved = 0
        self._saver, self._most = Saver(folder), most
        self._episode = self._in_episode = 0
        self._last, self._is_full = -math.inf, False

    def offer(self, frame: Frame | str, time: float, episode: int, stem: str) -> None:
        if episode != self._episode:
            self._episode, self._in_episode, self._last = episode, 0, -math.inf
        if self._in_episode >= _MOST_AN_EPISODE or time < self._last + _SECONDS_APART:
            return
        self._in_episode, self._last = self._in_episode + 1, time
        try:
            self._save(frame, stem)
        except OSError as error:  # a full disk must not end the watch
            self._warn(f"Cannot save flagged frames in {self._saver.folder}: {error.strerror}.")

    def _save(self, frame: Frame | str, stem: str) -> None:
        # Counted anew each time, since the folder may be emptied while the watch goes on.
        if sum(has_image_suffix(each.name) for each in self._saver.folder.glob("*")) >= self._most:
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
