"""Writing frames to a lossless video, so that a calibration sees the very pixels that a watch will."""

import threading
from collections.abc import Generator, Iterable
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from edgeood.data.rasters import as_image
from edgeood.data.video.frames import Frame
from edgeood.errors import EdgeoodError
from edgeood.monitoring.sources.feeds import Feed
from edgeood.monitoring.sources.shots import Shot
from edgeood.monitoring.watching import require_not_lost
from edgeood.progress import log

_TICK = Fraction(1, 1000)  # seconds; Matroska's own


def live_frames(feed: Feed, arrived: threading.Event) -> Generator[Frame, None, None]:
    """For ever. A source that gives no first frame is an error."""
    feed.start()
    has_begun = False
    try:
        while arrived.wait():
            arrived.clear()
            for each in feed.take():
                if isinstance(each, Shot):
                    if isinstance(frame := each.image(), Frame) and frame.error is None:
                        has_begun = True
                        yield frame
                elif not has_begun:
                    require_not_lost([replace(each, camera=feed.name)])
                elif each.event == "lost":
                    log.warning("Lost %s: %s. Connecting again.", feed.name, each.reason)
    finally:
        feed.stop()
        feed.join(1)


def write_recording(path: Path, frames: Iterable[Frame]) -> None:
    """FFV1 in Matroska. If the frames stop with an exception, such as Ctrl-C, those so far make a whole file."""
    with av.open(f"file:{path.absolute()}", "w", "matroska") as file:
        stream, stamp = file.add_stream("ffv1"), -1
        codec = stream.codec_context
        codec.pix_fmt, stream.time_base, codec.time_base = "bgr0", _TICK, _TICK
        codec.options = {"level": "3", "g": "1"}  # checksums, and every frame a key frame
        for frame in frames:
            assert frame.picture is not None
            picture = as_image(frame.picture)
            if stamp < 0:
                codec.width, codec.height = picture.size
            elif picture.size != (codec.width, codec.height):
                raise EdgeoodError("The size of the frames changed, which ends a recording. Record the rest apart.")
            raw = av.VideoFrame.from_ndarray(np.asarray(picture), "rgb24")
            stamp = max(round((frame.time or 0) / _TICK), stamp + 1)
            raw.pts, raw.time_base = stamp, _TICK
            file.mux(stream.encode(raw))
