"""What a source gives: pictures, and events that tell why there are none."""

import time
from dataclasses import dataclass, field
from typing import Any

from edgeood.data.video.frames import Frame, with_picture


@dataclass(frozen=True)
class Shot:
    """A picture that is not converted yet, since most of a live source's are never scored."""

    frame: Frame
    decoded: Any  # a VideoFrame; or None for a snapshot's file, which is the frame's path
    is_frozen: bool = False
    taken: float = field(default_factory=time.monotonic)  # as far as the stream's own clock tells

    def image(self) -> Frame | str:
        return self.frame.path if self.decoded is None else with_picture(self.frame, self.decoded)
