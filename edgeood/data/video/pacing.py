"""Decoding no more of a video than one picture in so many seconds takes."""

import math
from typing import Any

import av

_LEEWAY, _DRIFT = 0.1, 0.01  # of the period, for clocks that jitter and that run fast
_MOST_PENDING = 500  # packets


class Pacer:
    """Packets wait until a picture is due, and a key frame makes those before it needless.

    Where key frames come often enough, a picture that is due waits for the next one. With a `period` of 0, all is
    decoded as it comes.
    """

    def __init__(self, codec: av.VideoCodecContext, period: float) -> None:
        self.period, self._codec = period, codec
        self._pending: list[av.Packet[Any]] = []
        self._has_gap = False  # between what the decoder has seen and what is pending
        self._due = self._last_key = -math.inf
        self._key_interval = 0.0

    def decode(self, packet: "av.Packet[Any]", time: float, *, keys_only: bool = False) -> list[av.VideoFrame]:
        """The picture that is due, after any key frame that was decoded on the way. Mostly there is none."""
        if not packet.size:  # the end
            return [] if self._pending else self._codec.decode(packet)
        if packet.is_keyframe:
            self._has_gap |= bool(self._pending)
            self._pending, self._key_interval, self._last_key = [], time - self._last_key, time
        self._pending.append(packet)
        leeway, is_crowded = _LEEWAY * self.period, len(self._pending) > _MOST_PENDING
        awaits_key = keys_only or max(self._key_interval, time - self._last_key) < self.period + leeway
        is_due = time >= self._due - leeway if packet.is_keyframe else time >= self._due + leeway and not awaits_key
        if not (is_due or is_crowded):
            return []
        pending, self._pending = self._pending, []
        if self._has_gap:
            self._codec.flush_buffers()
        self._has_gap = False
        frames: list[av.VideoFrame] = []
        for each in pending:  # the decoder keeps as many buffers as were ever held at once
            if decoded := self._codec.decode(each):
                frames = [frame for frame in frames if frame.key_frame] + decoded
        if packet.is_keyframe and (self.period or keys_only) and not any(each.key_frame for each in frames):
            # A decoder holds frames back until later ones come. Once emptied, it needs this key frame again.
            self._pending, self._has_gap = [packet], True
            for frame in self._codec.decode(None):
                frame.time_base = packet.time_base  # before version 19, PyAV takes it from the packet that it is given
                frames.append(frame)
        if is_due and frames:  # the schedule follows the key frames, so that they keep falling due
            is_on_time = not packet.is_keyframe and time < self._due + self.period
            self._due = self.period + (self._due if is_on_time else max(time, self._due - _DRIFT * self.period))
        return frames if is_due else []
