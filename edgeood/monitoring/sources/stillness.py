"""Telling a source that repeats one picture from a quiet scene.

A quiet scene's frames may be equal too, since an encoder skips what hardly changed. But each key frame is coded afresh,
with the sensor's noise of that moment, so only a frozen source gives the same key frame twice.
"""

from typing import TYPE_CHECKING, cast

import numpy as np

from edgeood.arrays import Array

if TYPE_CHECKING:
    from av import VideoFrame

_SAMPLES_A_SIDE = 128
_REFINEMENT = 1.0  # levels on average, by which an encoder may still improve on a key frame


class Stillness:
    """`seconds` of one picture make a source frozen, and with 0 nothing does."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._since, self._has_repeated = seconds, 0.0, False
        self._key: Array | None = None

    def add_frame(self, frame: "VideoFrame", time: float) -> bool:
        plane = frame.planes[0]
        lines = np.frombuffer(cast(memoryview, plane), np.uint8).reshape(-1, abs(plane.line_size))
        values = lines[: plane.height, : abs(plane.line_size) // plane.width * plane.width]
        down, across = (side // _SAMPLES_A_SIDE | 1 for side in values.shape)  # odd, to meet every packed channel
        return self.add(values[::down, ::across].astype(np.int16), time, is_key=frame.key_frame)

    def add(self, values: Array, time: float, *, is_key: bool = True) -> bool:
        """Whether the source is frozen now."""
        if self._key is not None and self._key.shape == values.shape:
            is_same = np.array_equal(values, self._key) if is_key else np.abs(values - self._key).mean() < _REFINEMENT
        else:
            is_same = False
        if is_key:
            self._key = values
        self._since, self._has_repeated = (self._since, self._has_repeated or is_key) if is_same else (time, False)
        return self._has_repeated and 0 < self._seconds <= time - self._since
