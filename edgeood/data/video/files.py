"""Opening a video file with FFmpeg, and noticing the damage that it would pass over in silence."""

import stat
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from edgeood.data.images.decoding import MAX_PIXELS
from edgeood.data.video.pacing import Pacer
from edgeood.errors import raise_if_exhausted

# FFmpeg goes by a file's content, whatever its name. None of these formats can name another file or a URL.
_FORMATS = "mov,matroska,avi,flv,asf,mpegts,mpeg,mpegvideo,m4v,h264,hevc,mjpeg,jpeg_pipe,ogg,yuv4mpegpipe"
_FORMATS += ",dhav,ifv,dv,ivf,mxf,nut"
_STATE_THEIR_LENGTH = ("mov", "matroska", "avi", "flv", "asf")  # of the others, it is estimated from what is there
_SKIP_DAMAGE = ("matroska", "flv")  # their readers look for the next whole part, and raise nothing
_LONGEST_HEADER = 256  # bytes between two packets
_MAY_BE_MISSING = 0.2  # seconds, besides a frame; writers round the length, and count the sound's padding
# Before version 19, PyAV refuses a file whose title is not UTF-8 unless it is told otherwise.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


class Fault(Enum):
    DAMAGED = auto()
    CUT_SHORT = auto()


class _Joins:
    """MPEG-TS counts its packets, and FFmpeg flags a break in the count up to two pictures early.

    Where a key frame starts there, one segment was joined to another, and nothing is missing that a picture needs.
    """

    def __init__(self) -> None:
        self._since_break: int | None = None

    def follows_a_loss(self, packet: "av.Packet[Any]") -> bool:
        since = None if self._since_break is None else self._since_break + 1
        is_loss = since == 2 and not packet.is_keyframe
        self._since_break = 0 if packet.is_corrupt and since != 1 else since
        return is_loss


class VideoFile:
    """Raises ValueError or OSError, with the reason alone, if it cannot be opened."""

    def __init__(self, path: str, period: float = 0) -> None:
        """With a `period`, it gives one frame in so many seconds."""
        if not stat.S_ISREG(Path(path).stat().st_mode):  # opening a pipe would hang
            raise ValueError("not a regular file")
        options = {"protocol_whitelist": "file", "format_whitelist": _FORMATS}
        try:
            # Without the prefix, a name like "tcp:camera.mp4" would be a URL.
            self._container = av.open(f"file:{Path(path).absolute()}", "r", container_options=options, **ANY_METADATA)
        except av.FFmpegError as error:
            raise_if_exhausted(error)
            if isinstance(error, PermissionError):
                raise
            raise ValueError("not a video that FFmpeg can read, or one that is cut short") from error
        self._video = video_stream(self._container)
        # By default a decoder paints over damage.
        self._video.codec_context.options = {"err_detect": "crccheck+explode", "max_pixels": str(MAX_PIXELS)}
        self._format = self._container.format.name.partition(",")[0]
        self.period = 1 / float(self._video.guessed_rate or 25)  # seconds from frame to frame
        self._pacer = Pacer(self._video.codec_context, period) if period else None
        self._packets = 0
        self.seeks_exactly = self._format in ("mov", "matroska")

    def close(self) -> None:
        self._container.close()

    def seek(self, stamp: int) -> None:
        """To the key frame before it."""
        self._container.seek(stamp, stream=self._video)

    def frames(self) -> Iterator[av.VideoFrame | Fault]:
        """Each frame, or what is wrong in its place."""
        end = video_end = 0.0  # seconds
        place, has_skipped, has_begun, joins = None, False, False, _Joins()
        try:
            for packet in self._container.demux():  # the sound too, since the stated length may be the sound's
                stamp, unit = packet.dts if packet.pts is None else packet.pts, float(packet.time_base or 0)
                start, stop = (stamp or 0) * unit, ((stamp or 0) + (packet.duration or 0)) * unit
                end = max(end, stop)
                if self._format in _SKIP_DAMAGE and packet.pos is not None:
                    has_skipped |= place is not None and packet.pos - place > _LONGEST_HEADER
                    place = max(place or 0, packet.pos) + packet.size
                if not is_of(packet, self._video) or (not packet.size and stamp is not None):
                    continue
                has_begun |= packet.is_keyframe
                if not has_begun:  # a recording may start between key frames, with pictures that cannot be made
                    self._packets += 1
                    continue
                is_lost = self._format == "mpegts" and joins.follows_a_loss(packet)
                # Time alone may jump, at a varying rate.
                if is_lost or (has_skipped and start > video_end + self.period):
                    yield Fault.DAMAGED
                video_end, has_skipped = max(video_end, stop), False
                yield from self._decode(packet)
        except av.FFmpegError as error:
            raise_if_exhausted(error)
            yield Fault.CUT_SHORT
        else:
            if end + self.period + _MAY_BE_MISSING < self._stated_length():
                yield Fault.CUT_SHORT

    def _decode(self, packet: "av.Packet[Any]") -> list[av.VideoFrame | Fault]:
        try:
            self._packets += 1  # they make a clock that never starts again, as the file's may
            frames = self._paced(self._pacer, packet) if self._pacer else self._video.decode(packet)
        except av.FFmpegError as error:
            raise_if_exhausted(error)
            return [Fault.DAMAGED]
        if packet.is_corrupt and self._format != "mpegts":
            return [Fault.DAMAGED] * max(len(frames), 1)
        return [Fault.DAMAGED if each.is_corrupt else each for each in frames]

    def _paced(self, pacer: Pacer, packet: "av.Packet[Any]") -> list[av.VideoFrame]:
        return pacer.decode(packet, self._packets * self.period)[-1:] if packet.size else []

    def _stated_length(self) -> float:
        if self._format == "avi":  # FFmpeg shortens its duration to fit the file
            return float(self._video.frames * (self._video.time_base or 0))
        return (self._container.duration or 0) / av.time_base if self._format in _STATE_THEIR_LENGTH else 0


def is_of(packet: "av.Packet[Any]", stream: av.VideoStream) -> bool:
    """In PyAV 17 the empty packets that end a file all have a `stream_index` of 0."""
    return packet.stream is not None and packet.stream.index == stream.index


def video_stream(container: InputContainer) -> av.VideoStream:
    """Closes the container if it has none."""
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or not stream.codec_context:
        container.close()
        raise ValueError("holds no video that FFmpeg can decode")
    return stream
