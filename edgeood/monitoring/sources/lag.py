"""How far the reading of a live stream is behind it."""

import math

_DRIFT = 0.005  # by which a camera's clock may run slow, and a good deal more
_RESET = 1.0  # seconds; a clock that goes back further has started again


class Lag:
    """By the stream's clock, against the packet that came soonest.

    A stream with no clock is behind for as long as its packets have been waiting to be read.
    """

    def __init__(self) -> None:
        self._offset, self._stamp, self._arrival = math.inf, -math.inf, 0.0

    def add(self, stamp: float | None, arrival: float, *, had_to_wait: bool) -> float:
        """In seconds."""
        if stamp is None:
            self._stamp = arrival if had_to_wait or self._stamp == -math.inf else self._stamp
            return arrival - self._stamp
        if stamp < self._stamp - _RESET:
            self._offset = math.inf
        self._offset = min(self._offset + _DRIFT * (arrival - self._arrival), arrival - stamp)
        self._stamp, self._arrival = stamp, arrival
        return arrival - stamp - self._offset
