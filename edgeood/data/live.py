"""Following a camera or a stream: always its newest frame, and word of it when it goes away."""

import re
import threading
import time
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import av

from edgeood.data.decoding import ANY_METADATA, is_of, video_stream
from edgeood.data.images import MAX_PIXELS
from edgeood.data.rasters import Planes
from edgeood.data.video import Frame, upright
from edgeood.errors import EdgeoodError, require_choice
from edgeood.options import user_path

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "tcp", "udp", "rtp")
_NETWORK = {
    "protocol_whitelist": ",".join([*SCHEMES, "tls", "srtp", "crypto", "httpproxy"]),  # a playlist gets no local file
    # Microseconds, and frames. By default FFmpeg studies a stream for five seconds before it gives the first frame.
    "analyzeduration": "500000",
    "fpsprobesize": "0",
}
_PAUSES = (0.25, 5.0)  # seconds before connecting again: at first, and at most
_URL = re.compile(r"([a-z][a-z0-9+.-]*)://(.*)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Lost:
    reason: str
    time: float


@dataclass(frozen=True, repr=False)
class LiveSource:
    name: str  # safe to print
    address: str  # may hold a password
    is_device: bool

    def open(self, timeout: float) -> av.container.InputContainer:
        form, options = ("v4l2", {}) if self.is_device else (None, dict(_NETWORK))
        if self.address.startswith("rtsp"):
            options["rtsp_flags"] = "prefer_tcp"  # lost UDP packets smear the picture, which would be flagged
        opened: av.container.InputContainer = av.open(
            self.address, "r", form, container_options=options, timeout=timeout, **ANY_METADATA
        )
        return opened


def live_source(given: str) -> LiveSource | None:
    """None for a file."""
    if url := _URL.fullmatch(given.strip()):
        scheme, rest = url[1].lower(), url[2]
        require_choice("A stream's scheme", scheme, SCHEMES)
        # A token may be anywhere after the host, and a careless password may hold the marks that end one.
        authority = re.split(r"[/?#;&\s]", rest)[0]
        host = authority.rpartition("@")[2] if rest.count("@") == authority.count("@") else "..."
        return LiveSource(f"{scheme}://{host}", f"{scheme}://{rest}", is_device=False)
    path = Path(f"/dev/video{int(given)}") if given.isdecimal() else user_path(given)
    if not _exists(path):
        name = "The source" if re.search("[:@?]", given) else path  # it may be a mistyped URL
        raise EdgeoodError(
            f"{name} does not exist. Give a camera's number or device, an rtsp:// or other URL, or a video."
        )
    return LiveSource(str(path), str(path.absolute()), is_device=True) if path.is_char_device() else None


def follow(source: LiveSource, every: int, timeout: float) -> Generator[Frame | Lost, None, None]:
    """For ever. Frames that came while the caller was busy are dropped, and at least `every` lie between two.

    Frames are counted, and timed, from the start. A source that gives none for `timeout` seconds is lost.
    """
    began, count, pause = time.monotonic(), 0, _PAUSES[0]
    is_lost = False
    while True:
        connection, wanted = _Connection(source, timeout), 0
        try:
            while not isinstance(newest := connection.wait_for(wanted), str):
                number, arrival, picture = newest
                yield Frame(source.name, count + number, round(arrival - began, 3), picture=picture)
                wanted, pause, is_lost = number + every, _PAUSES[0], False
        finally:
            connection.stop()
        if not (count := count + connection.count):
            raise EdgeoodError(f"Cannot read {source.name}: {newest}.\nCheck the address, and that the source is on.")
        if not is_lost:
            yield Lost(newest, round(time.monotonic() - began, 3))
        time.sleep(pause)
        pause, is_lost = min(2 * pause, _PAUSES[1]), True


class _Connection:
    """A thread decodes every frame, since each builds on the last, and keeps only the newest."""

    def __init__(self, source: LiveSource, timeout: float) -> None:
        self.count = 0
        self._source, self._timeout = source, timeout
        self._changed, self._is_stopped = threading.Condition(), False
        self._newest: av.VideoFrame | None = None
        self._arrival = time.monotonic()
        self._end: str | Exception | None = None
        # A daemon, since nothing can interrupt a read from a device that hangs.
        self._thread = threading.Thread(target=self._run, name="edgeood camera", daemon=True)
        self._thread.start()

    def wait_for(self, number: int) -> tuple[int, float, Planes] | str:
        """The newest frame's number, arrival and picture, once it is at least that one. Or why none will come."""
        with self._changed:
            while self.count <= number:
                if isinstance(self._end, Exception):
                    raise self._end
                if self._end is not None:
                    return self._end
                if (left := self._arrival + self._timeout - time.monotonic()) <= 0:
                    return self._silence
                self._changed.wait(left)
            number, arrival, newest = self.count - 1, self._arrival, self._newest
        assert newest is not None
        try:
            return number, arrival, upright(newest)
        except av.FFmpegError:
            raise EdgeoodError(f"FFmpeg cannot convert the colours of {self._source.name} to RGB.") from None

    def stop(self) -> None:
        self._is_stopped = True
        self._thread.join(1)  # time to tell an RTSP server, which may take only so many clients

    @property
    def _silence(self) -> str:
        return f"no frame for {self._timeout:g} s"

    def _run(self) -> None:
        end: str | Exception = "the stream ended"
        try:
            self._read()
        except av.ExitError:
            end = self._silence
        except av.FFmpegError as error:
            end = str(error.strerror)  # its full text has the URL
        except ValueError:
            end = "it has no video that FFmpeg can decode"
        except Exception as error:
            end = error
        with self._changed:
            self._end = end
            self._changed.notify()

    def _read(self) -> None:
        with self._source.open(self._timeout) as container:
            video = video_stream(container)
            video.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
            for packet in container.demux():  # of any stream, or one that sends only sound would never let go
                if self._is_stopped:
                    return
                if not is_of(packet, video):
                    continue
                try:
                    frames = video.decode(packet)
                except av.FFmpegError:  # usual until the first key frame; if it lasts, the source counts as lost
                    continue
                for frame in frames:
                    with self._changed:
                        self.count, self._newest, self._arrival = self.count + 1, frame, time.monotonic()
                        self._changed.notify()


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # such as a name that is too long, which its message would spell out
        return False
