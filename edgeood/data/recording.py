"""Writing frames to a lossless video, so that a calibration sees the very pixels that a watch will."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from edgeood.data.rasters import as_image
from edgeood.data.video import Frame
from edgeood.errors import EdgeoodError

_TICK = Fraction(1, 1000)  # seconds; Matroska's own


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
