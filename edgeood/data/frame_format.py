"""A camera's frames, for a graph that resizes and crops them itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeood.arrays import Array
from edgeood.data.images.decoding import MAX_PIXELS
from edgeood.data.preprocessing import InputSpec, Preprocessing
from edgeood.data.rasters import size_of
from edgeood.data.video.frames import Frame
from edgeood.errors import EdgeoodError, require_choice
from edgeood.names import FRAME_ORDERS


@dataclass(frozen=True)
class FrameFormat:
    size: tuple[int, int]
    channels: str

    def __post_init__(self) -> None:
        require_choice("--frame-order", self.channels, FRAME_ORDERS)
        is_size = len(self.size) == 2 and all(isinstance(side, int) and side > 0 for side in self.size)
        if not (is_size and self.size[0] * self.size[1] <= MAX_PIXELS):
            raise EdgeoodError(
                f"--frame takes a height and a width, like 1080 1920, of at most {MAX_PIXELS:,} pixels, and not "
                f"{list(self.size)}."
            )

    @property
    def input(self) -> InputSpec:
        """What such a graph takes. Its preprocessing only puts a frame's channels in order."""
        depth = 1 if self.channels == "gray" else 3
        raw = (0.0,) * depth, (1 / 255,) * depth
        steps = Preprocessing(self.size, self.size, False, *raw, channels=self.channels, channels_last=True)
        return InputSpec(steps.shape, "uint8", steps)

    def fits(self, item: object) -> bool:
        """Whether it is a decoded picture of this size."""
        if isinstance(item, Frame):
            return item.error is not None or (item.picture is not None and size_of(item.picture) == self.size)
        return isinstance(item, np.ndarray) and item.dtype == np.uint8 and item.shape == self.input.shape

    def as_rgb(self, frame: Array) -> Array:
        """One of the graph's inputs as a picture."""
        return frame[..., ::-1] if self.channels == "bgr" else frame


def frame_format(size: Sequence[int] | None, channels: str | None) -> FrameFormat | None:
    """From the options."""
    if size is None and channels is not None:
        raise EdgeoodError("--frame-order describes the frames of --frame. Give that too.")
    return None if size is None else FrameFormat(tuple(np.ravel(size).tolist()), channels or "rgb")
