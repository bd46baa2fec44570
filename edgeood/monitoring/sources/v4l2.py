"""Opening a camera of this machine through Video4Linux, around three traps in FFmpeg's v4l2.c."""

import ctypes
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from edgeood.data.video.files import ANY_METADATA
from edgeood.errors import require_choice
from edgeood.monitoring.settings import SourceSettings

# Video4Linux's four-character codes, and FFmpeg's names.
FORMATS = {
    b"MJPG": "mjpeg",
    b"JPEG": "mjpeg",
    b"H264": "h264",
    b"HEVC": "hevc",
    b"YUYV": "yuyv422",
    b"UYVY": "uyvy422",
    b"NV12": "nv12",
    b"YU12": "yuv420p",
    b"GREY": "gray",
    b"Y16 ": "gray16le",
    b"RGB3": "rgb24",
    b"BGR3": "bgr24",
}
_NONBLOCK = 4  # AVFMT_FLAG_NONBLOCK, for which the option has no name
_POLL = 0.005  # seconds


class _Format(ctypes.Structure):
    """struct v4l2_format, whose union of 200 bytes is aligned as a pointer is."""

    _fields_ = (
        ("type", ctypes.c_uint32),
        ("alignment", ctypes.c_void_p * 0),
        ("width", ctypes.c_uint32),
        ("height", ctypes.c_uint32),
        ("code", ctypes.c_char * 4),
        ("rest", ctypes.c_char * 188),
    )


_VIDEO_CAPTURE, _GET_FORMAT = 1, 3 << 30 | ctypes.sizeof(_Format) << 16 | ord("V") << 8 | 4


class Device:
    def __init__(self, path: Path, settings: SourceSettings) -> None:
        if settings.camera_format is not None:
            require_choice("--camera-format", settings.camera_format, dict.fromkeys(FORMATS.values()))
        self.name, self._path, self._timeout = str(path), path.absolute(), settings.timeout
        size = settings.camera_size and "{1}x{0}".format(*settings.camera_size)
        given = {"input_format": settings.camera_format, "video_size": size, "framerate": settings.camera_rate}
        self._asked = {name: str(value) for name, value in given.items() if value}
        self._as_found: dict[str, str] = {}  # kept, since a camera that is plugged in again has forgotten it

    def open(self) -> InputContainer:
        # Unless it is told one, FFmpeg sets the first format of its own list that the camera has.
        self._as_found = self._as_found or _current_format(self._path)
        # A blocking read ignores the timeout, and would keep a stalled device for ever.
        options = self._as_found | self._asked | {"fflags": f"+{_NONBLOCK}"}
        opened: InputContainer = av.open(
            str(self._path), "r", "v4l2", container_options=options, timeout=self._timeout, **ANY_METADATA
        )
        return opened

    def packets(self, container: InputContainer) -> Iterator["av.Packet[Any] | None"]:
        """None while there is none."""
        while True:
            try:
                copy = _copy(next(container.demux()))
            except av.error.BlockingIOError:
                time.sleep(_POLL)
                copy = None
            yield copy

    def explain(self, reason: str) -> str:
        return f"{reason}, when asked for {', '.join(self._asked.values())}" if self._asked else reason


def _copy(packet: "av.Packet[Any]") -> "av.Packet[Any] | None":
    """A packet, and a raw frame that is decoded from it, point into the driver's buffer, which closing unmaps."""
    if not packet.size:  # the driver found it damaged
        return None
    copy: av.Packet[Any] = av.Packet(packet.size)
    copy.update(packet)
    copy.stream, copy.pts, copy.dts, copy.is_keyframe = packet.stream, packet.pts, packet.dts, packet.is_keyframe
    return copy


def _current_format(path: Path) -> dict[str, str]:
    import fcntl  # which Windows lacks

    found, device = _Format(_VIDEO_CAPTURE), os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        fcntl.ioctl(device, _GET_FORMAT, found)
    finally:
        os.close(device)
    size = {"video_size": f"{found.width}x{found.height}"}
    return size | ({"input_format": FORMATS[found.code]} if found.code in FORMATS else {})
