"""Turning a stream's verdicts into events."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from edgeood import names
from edgeood.errors import EdgeoodError
from edgeood.runtime.description import Description
from edgeood.runtime.detector import Detector
from edgeood.runtime.drift import DriftAlarm, Scenes
from edgeood.runtime.result import Result


@dataclass(frozen=True)
class Event:
    """What does not apply to its kind is None."""

    event: str  # start or end of an episode, drift or drift_end; from `edgeood watch` also lost, back or damaged
    frame: int | None = None  # an episode's first or last flagged one
    time: float | None = None
    reason: str | None = None  # an episode's commonest; or why a source was lost
    label: str | None = None  # the best guess at its highest score
    ood_score: float | None = None  # its highest
    frames: int | None = None  # that it flagged
    seconds: float | None = None
    share: float | None = None  # of a drift's scenes that were flagged
    scenes: int | None = None
    normal_share: float | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class _Episode:
    first: tuple[int, float | None]  # frame and time
    last: tuple[int, float | None]
    reasons: Counter[str] = field(default_factory=Counter)
    score: float = -math.inf
    label: str | None = None

    def event(self, kind: str) -> Event:
        began, ended = self.first[1], self.last[1]
        return Event(
            kind,
            *(self.first if kind == "start" else self.last),
            reason=self.reasons.most_common(1)[0][0],
            label=self.label,
            ood_score=self.score,
            frames=self.reasons.total(),
            seconds=None if began is None or ended is None else round(ended - began, 6),
        )


class Monitor:
    """Give it one camera's results in order. It keeps no frames, and its memory does not grow.

    An episode starts at `start_after` flagged frames in a row, and ends at `end_after` accepted ones. `rate` is the
    highest share of flagged scenes that is normal: by default, the top of any condition's false-alarm range.
    """

    def __init__(
        self,
        detector: Detector,
        *,
        start_after: int = names.START_AFTER,
        end_after: int = names.END_AFTER,
        rate: float | None = None,
    ) -> None:
        if min(start_after, end_after) < 1:
            raise EdgeoodError(f"start_after and end_after count frames from 1, not {min(start_after, end_after)}.")
        if rate is None and detector.threshold != detector.description.threshold:
            raise EdgeoodError(
                "This detector's threshold was changed, so its calibrated false-alarm rate does not hold.\n"
                "Give rate=, the highest share of normal scenes that it flags."
            )
        self.rate = _highest_rate(detector.description) if rate is None else rate
        if not 0 < self.rate < 1:
            raise EdgeoodError(f"The normal share of flagged scenes must lie between 0 and 1, not {self.rate}.")
        self.frames = self.flagged = self.scenes = self.episodes = 0
        self.in_episode = False
        self._start_after, self._end_after = start_after, end_after
        self._episode: _Episode | None = None  # it may not have started yet
        self._accepted = 0  # frames in a row
        self._scenes, self._alarm = Scenes(from_first=not detector.description.has_classes), DriftAlarm(self.rate)

    @property
    def drifting(self) -> bool:
        return self._alarm.is_raised

    def update(self, result: Result, *, frame: int | None = None, time: float | None = None) -> list[Event]:
        """The events that a frame's result brings about, or several frames' in order.

        `frame` and `time` default to the result's own. Without either number, frames are counted from 0.
        """
        many, events = result[:], []
        columns = many.frame, many.time, many.reason, many.label, many.ood_score.tolist(), many.is_valid
        for own_frame, own_time, reason, label, score, is_valid, row in zip(
            *columns, many.scene_vectors(), strict=True
        ):
            number = next(each for each in (frame, own_frame, self.frames) if each is not None)
            moment = number, own_time if time is None else time
            self.frames, self.flagged = self.frames + 1, self.flagged + (reason is not None)
            events += self._accept() if reason is None else self._flag(moment, reason, label, score)
            if is_valid and (share := self._scenes.add(row, reason is not None)) is not None:
                events += self._count_scene(moment, share)
        return events

    def finish(self) -> list[Event]:
        """End the open episode, if there is one, when the stream stops."""
        events = [self._episode.event("end")] if self._episode and self.in_episode else []
        self._episode, self.in_episode = None, False
        return events

    def _flag(self, moment: tuple[int, float | None], reason: str, label: str | None, score: float) -> list[Event]:
        episode = self._episode = self._episode or _Episode(moment, moment)
        episode.last, self._accepted = moment, 0
        episode.reasons[reason] += 1
        if score > episode.score:
            episode.score, episode.label = score, label
        if self.in_episode or episode.reasons.total() < self._start_after:
            return []
        self.in_episode, self.episodes = True, self.episodes + 1
        return [episode.event("start")]

    def _accept(self) -> list[Event]:
        self._accepted += 1
        return [] if self.in_episode and self._accepted < self._end_after else self.finish()

    def _count_scene(self, moment: tuple[int, float | None], share: float) -> list[Event]:
        alarm, was_raised = self._alarm, self._alarm.is_raised
        alarm.add(share)
        self.scenes += 1
        if alarm.is_raised == was_raised:
            return []
        if was_raised:
            return [Event("drift_end", *moment, normal_share=self.rate)]
        share = alarm.flagged / alarm.scenes
        return [Event("drift", *moment, share=share, scenes=alarm.scenes, normal_share=self.rate)]


def _highest_rate(description: Description) -> float:
    if description.false_alarm_range is not None:
        return max(
            description.false_alarm_range[1], *(each.false_alarm_range[1] for each in description.conditions), 0.0
        )
    # Version 1 states no range. This is Wilson's bound at two standard errors.
    rate, count = description.expected_false_alarm_rate, description.images
    return (rate + 2 / count + 2 * math.sqrt(rate * (1 - rate) / count + 1 / count**2)) / (1 + 4 / count)
