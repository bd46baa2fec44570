"""Turning a stream's verdicts into events."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from edgeood import names
from edgeood.errors import EdgeoodError
from edgeood.monitoring.drift import DriftAlarm, Scenes
from edgeood.monitoring.events import Event
from edgeood.runtime.description import Description
from edgeood.runtime.detector import Detector
from edgeood.runtime.result import Result

_FROZEN_REASON = "the picture does not change"
_LATEST = 15  # flagged frames, which say what is wrong now


class _Moment(NamedTuple):
    frame: int
    time: float | None
    path: str | None


@dataclass
class _Episode:
    first: _Moment
    last: _Moment
    reasons: Counter[str] = field(default_factory=Counter)
    causes: Counter[str | None] = field(default_factory=Counter)
    latest_causes: deque[str | None] = field(default_factory=lambda: deque(maxlen=_LATEST))
    score: float = -math.inf
    label: str | None = None

    def add(self, moment: _Moment, reason: str, cause: str | None, label: str | None, score: float) -> None:
        self.last = moment
        self.reasons[reason] += 1
        self.causes[cause] += 1
        self.latest_causes.append(cause)
        if score > self.score:
            self.score, self.label = score, label

    def event(self, kind: str) -> Event:
        began, ended, moment = self.first.time, self.last.time, self.first if kind == "start" else self.last
        return Event(
            kind,
            **moment._asdict(),
            reason=self.reasons.most_common(1)[0][0],
            cause=self.causes.most_common(1)[0][0],
            label=self.label,
            ood_score=self.score,
            frames=self.reasons.total(),
            seconds=None if began is None or ended is None else round(ended - began, 6),
        )


class Monitor:
    """Give it one camera's results in order. It keeps no frames, and its memory does not grow.

    An episode starts at `start_after` flagged frames in a row, and ends at `end_after` accepted ones. With `after`,
    both take so many seconds instead. With `health_only`, a frame that is merely unfamiliar counts as accepted, and
    there is no drift. `rate` is the highest share of flagged scenes that is normal: by default, the top of any
    condition's false-alarm range.
    """

    def __init__(
        self,
        detector: Detector,
        *,
        start_after: int = names.START_AFTER,
        end_after: int = names.END_AFTER,
        after: float | None = None,
        health_only: bool = False,
        rate: float | None = None,
    ) -> None:
        if min(start_after, end_after) < 1:
            raise EdgeoodError(f"start_after and end_after count frames from 1, not {min(start_after, end_after)}.")
        if after is not None and not 0 <= after < math.inf:
            raise EdgeoodError(f"after is a number of seconds, and cannot be {after}.")
        self.frames = self.flagged = self.scenes = self.episodes = 0
        self.in_episode = False
        self._start_after, self._end_after, self._after, self._health_only = start_after, end_after, after, health_only
        self._episode: _Episode | None = None  # it may not have started yet
        self._accepted, self._first_accepted = 0, _Moment(0, None, None)  # in a row
        self.use(detector, rate)

    @property
    def drifting(self) -> bool:
        return self._alarm.is_raised

    @property
    def cause(self) -> str | None:
        """Of the open episode's latest frames."""
        return Counter(self._episode.latest_causes).most_common(1)[0][0] if self._episode and self.in_episode else None

    def use(self, detector: Detector, rate: float | None = None) -> None:
        """The next results come from this detector. An open episode goes on, and the drift alarm starts afresh."""
        if self._health_only:
            require_causes(detector.description)
        if rate is None and detector.threshold != detector.description.threshold:
            raise EdgeoodError(
                "This detector's threshold was changed, so its calibrated false-alarm rate does not hold.\n"
                "Give rate=, the highest share of normal scenes that it flags."
            )
        self.rate = _highest_rate(detector.description) if rate is None else rate
        if not 0 < self.rate < 1:
            raise EdgeoodError(f"The normal share of flagged scenes must lie between 0 and 1, not {self.rate}.")
        self._scenes, self._alarm = Scenes(from_first=not detector.description.has_classes), DriftAlarm(self.rate)

    def update(
        self, result: Result, *, frame: int | None = None, time: float | None = None, frozen: bool = False
    ) -> list[Event]:
        """The events that a frame's result brings about, or several frames' in order.

        `frame` and `time` default to the result's own. Without either number, frames are counted from 0. `frozen`
        says that the source repeats one picture.
        """
        many, events = result[:], []
        places = zip(many.frame, many.time, many.path, strict=True)
        verdicts = many.reason, many.cause, many.label, many.ood_score.tolist(), many.is_valid, many.scene_vectors()
        for (own_frame, own_time, path), reason, cause, label, score, is_valid, row in zip(
            places, *verdicts, strict=True
        ):
            number = next(each for each in (frame, own_frame, self.frames) if each is not None)
            moment = _Moment(number, own_time if time is None else time, path if own_frame is None else None)
            if self._after is not None and moment.time is None:
                raise EdgeoodError("With after=, each frame needs a time. Give update() time=, in seconds.")
            share = self._scenes.add(row, reason is not None) if is_valid and not self._health_only else None
            if frozen and cause in (None, names.UNFAMILIAR):  # a black picture repeats itself too
                reason, cause = _FROZEN_REASON, names.FROZEN
            elif self._health_only and cause == names.UNFAMILIAR and is_valid:
                reason = None
            self.frames, self.flagged = self.frames + 1, self.flagged + (reason is not None)
            if reason is None:
                events += self._accept(moment)
            else:
                self._episode, self._accepted = self._episode or _Episode(moment, moment), 0
                self._episode.add(moment, reason, cause, label, score)
                events += self._start_if_due(self._episode)
            events += [] if share is None else self._count_scene(moment, share)
        return events

    def finish(self) -> list[Event]:
        """End the open episode, if there is one, when the stream stops."""
        events = [self._episode.event("end")] if self._episode and self.in_episode else []
        self._episode, self.in_episode = None, False
        return events

    def _has_lasted(self, first: _Moment, last: _Moment, *, has_enough_frames: bool) -> bool:
        return has_enough_frames if self._after is None else (last.time or 0) - (first.time or 0) >= self._after - 1e-6

    def _start_if_due(self, episode: _Episode) -> list[Event]:
        is_enough = episode.reasons.total() >= self._start_after
        if self.in_episode or not self._has_lasted(episode.first, episode.last, has_enough_frames=is_enough):
            return []
        self.in_episode, self.episodes = True, self.episodes + 1
        return [episode.event("start")]

    def _accept(self, moment: _Moment) -> list[Event]:
        self._accepted, self._first_accepted = self._accepted + 1, self._first_accepted if self._accepted else moment
        is_over = self._has_lasted(self._first_accepted, moment, has_enough_frames=self._accepted >= self._end_after)
        return [] if self.in_episode and not is_over else self.finish()

    def _count_scene(self, moment: _Moment, share: float) -> list[Event]:
        alarm, was_raised = self._alarm, self._alarm.is_raised
        alarm.add(share)
        self.scenes += 1
        if alarm.is_raised == was_raised:
            return []
        if was_raised:
            return [Event("drift_end", **moment._asdict(), normal_share=self.rate)]
        share = alarm.flagged / alarm.scenes
        return [Event("drift", **moment._asdict(), share=share, scenes=alarm.scenes, normal_share=self.rate)]


def require_causes(description: Description) -> None:
    if not description.has_causes:
        raise EdgeoodError(
            "--health-only goes by each flag's cause, and this bundle gives none: it is from an earlier edgeood.\n"
            "Export it again, or give `edgeood update` some new normal images with --data."
        )


def _highest_rate(description: Description) -> float:
    if description.false_alarm_range is not None:
        return max(
            description.false_alarm_range[1], *(each.false_alarm_range[1] for each in description.conditions), 0.0
        )
    # Version 1 states no range. This is Wilson's bound at two standard errors.
    rate, count = description.expected_false_alarm_rate, description.images
    return (rate + 2 / count + 2 * math.sqrt(rate * (1 - rate) / count + 1 / count**2)) / (1 + 4 / count)
