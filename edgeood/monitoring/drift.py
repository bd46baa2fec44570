"""Telling when the share of flagged scenes has risen.

For independent scenes, of which a share x is flagged, the Shiryaev-Roberts statistic M <- (M + 1) L(x) takes at least A
scenes on average to reach A by chance. L is the likelihood ratio of a raised rate to the usual one. Frames are far from
independent, so they are gathered into scenes first.
"""

from collections import deque

import numpy as np

from edgeood.arrays import Array

SCENES_BETWEEN_FALSE_ALARMS = 100_000  # A
_RAISED_ODDS = np.array([2, 5, 20])  # times the usual odds of a flag
_ALL_CLEAR = 1000  # the same statistic the other way round, for the usual rate against twice its odds, ends an alarm

# Moves of the logits are squared distances, as shares of that between unrelated frames. These were chosen on the
# streams that benchmarks/monitor.py marks.
_NOISE = 0.2  # a smaller move adds nothing yet
_MOVES_A_SCENE = 2.0
_REMEMBERED = 32  # scenes, which show how far apart unrelated frames are
_LEAST_APART = 0.1, 1.0  # a share of the logits' squared length, plus so much; a still view has only noise to go by


class Scenes:
    """A scene ends once the logits have moved far enough, whether in steps or in jumps. A still view is one scene.

    Pixels may stand in for logits. Their size says nothing, so with `from_first` they count from the first frame's.
    """

    def __init__(self, *, from_first: bool = False) -> None:
        self._origin: Array | float | None = None if from_first else 0.0
        self._earlier: deque[Array] = deque(maxlen=_REMEMBERED)
        self._anchor: Array | None = None
        self._apart = self._moved = 0.0
        self._frames = self._flagged = 0

    def add(self, logits: Array, is_flagged: bool) -> float | None:
        """If this frame opens a new scene, the flagged share of the last one's frames."""
        share, self._origin = None, logits if self._origin is None else self._origin
        if self._has_moved_on(logits - self._origin):
            share = self._flagged / self._frames
            self._frames = self._flagged = 0
        self._frames, self._flagged = self._frames + 1, self._flagged + is_flagged
        return share

    def _has_moved_on(self, logits: Array) -> bool:
        if self._anchor is None:
            self._remember(logits)
            return False
        step = logits - self._anchor
        if (move := float(step @ step) / self._apart) > _NOISE:
            self._anchor, self._moved = logits.copy(), self._moved + min(move, 1)
        if self._moved < _MOVES_A_SCENE:
            return False
        self._remember(logits)
        return True

    def _remember(self, logits: Array) -> None:
        self._anchor, self._moved = logits.copy(), 0.0
        self._earlier.append(self._anchor)
        earlier = np.array(self._earlier)
        least = _LEAST_APART[0] * np.square(earlier).sum(axis=1).mean() + _LEAST_APART[1]
        self._apart = float(max(2 * earlier.var(axis=0).sum(), least))


class DriftAlarm:
    """`rate` is the highest share of flagged scenes that is still normal."""

    def __init__(self, rate: float) -> None:
        self.is_raised = False
        self.scenes, self.flagged = 0, 0.0  # since the share last was normal
        self._rate = rate
        self._raised = _RAISED_ODDS * rate / (1 + (_RAISED_ODDS - 1) * rate)
        self._evidence = np.zeros(len(_RAISED_ODDS))
        self._calm = 0.0

    def add(self, share: float) -> None:
        # Linear in the share, so that its mean is at most 1 whatever the frames of one scene have in common.
        ratios = share * self._raised / self._rate + (1 - share) * (1 - self._raised) / (1 - self._rate)
        if self.is_raised:
            self._calm = (self._calm + 1) / ratios[0]
            self.is_raised = bool(self._calm < _ALL_CLEAR)
            return
        if self.flagged <= self._rate * self.scenes or not self._evidence.any():
            self.scenes, self.flagged = 0, 0.0
        self.scenes, self.flagged = self.scenes + 1, self.flagged + share
        self._evidence = (self._evidence + 1) * ratios
        if self._evidence.mean() >= SCENES_BETWEEN_FALSE_ALARMS:
            self.is_raised, self._evidence, self._calm = True, np.zeros(len(_RAISED_ODDS)), 0.0
