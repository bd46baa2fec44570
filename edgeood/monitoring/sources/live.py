"""Following a camera, a stream or a snapshot URL for ever, with word of it when it goes away or falls behind."""

import math
import threading
import time
from collections.abc import Generator, Iterator
from typing import Any, Protocol

import av
from av.container import InputContainer

from edgeood.data.images.decoding import MAX_PIXELS
from edgeood.data.video.files import is_of, video_stream
from edgeood.data.video.frames import Frame
from edgeood.data.video.pacing import Pacer
from edgeood.errors import raise_if_exhausted
from edgeood.monitoring.events import Event
from edgeood.monitoring.settings import SourceSettings
from edgeood.monitoring.sources.lag import Lag
from edgeood.monitoring.sources.shots import Shot
from edgeood.monitoring.sources.stillness import Stillness

_PAUSES = (0.25, 5.0)  # seconds before connecting again: at first, and at most
_BEHIND, _CAUGHT_UP = 2.0, 0.5  # seconds of lag
_BETWEEN_COMPLAINTS = 60.0
_A_WAIT = 0.002  # seconds of idling in a read, which show that nothing was waiting to be read
_WITHOUT_CLOCK = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc", "hls")  # theirs is made up, or runs in bursts


class LiveSource(Protocol):
    name: str  # safe to print

    def open(self) -> InputContainer: ...

    def packets(self, container: InputContainer) -> Iterator["av.Packet[Any] | None"]: ...

    def explain(self, reason: str) -> str:
        """Why it gave no frame, where more is known than FFmpeg says."""


class Follower:
    """Frames are counted, and timed, from the start. `threads` decode them."""

    def __init__(self, source: LiveSource, settings: SourceSettings, threads: int, stop: threading.Event) -> None:
        self._source, self._settings, self._threads, self._stop = source, settings, threads, stop
        self._began, self._count, self._wanted = time.monotonic(), 0, 0
        self._period, self._stillness = 1 / settings.fps if settings.fps else 0.0, Stillness(settings.frozen_after)
        self._complained, self._is_lost = -math.inf, False

    def __iter__(self) -> Iterator[Shot | Event]:
        pause, last_good = _PAUSES[0], -math.inf
        while not self._stop.is_set():
            asked, wanted = time.monotonic(), self._wanted
            reason = yield from self._visit()
            if has_frames := self._wanted > wanted:
                pause = _PAUSES[0]
            if reason is None:  # a snapshot, or a stream that is opened again to catch up
                last_good = time.monotonic()
                self._stop.wait(asked + (self._period or 1) - last_good)
                continue
            # One snapshot that fails is no loss, any more than one frame of a stream is.
            if not self._is_lost and (has_frames or time.monotonic() > last_good + self._settings.timeout):
                self._is_lost = True
                yield Event("lost", time=self._now(), reason=reason if has_frames else self._source.explain(reason))
            self._stop.wait(pause)
            pause = min(2 * pause, _PAUSES[1])

    def _visit(self) -> Generator[Shot | Event, None, str | None]:
        """Then why the source is gone, if it is."""
        try:
            with self._source.open() as container:
                return (yield from self._read(container))
        except av.ExitError:
            return self._silence
        except (av.FFmpegError, OSError) as error:
            raise_if_exhausted(error)
            return str(error.strerror or type(error).__name__)  # its full text has the URL
        except ValueError:
            return "it has no video that FFmpeg can decode"

    def _read(self, container: InputContainer) -> Generator[Shot | Event, None, str | None]:
        video, timeout, form = video_stream(container), self._settings.timeout, container.format.name
        codec = video.codec_context
        codec.options, codec.thread_type, codec.thread_count = {"max_pixels": str(MAX_PIXELS)}, "AUTO", self._threads
        pacer, clock, first = Pacer(codec, self._period), Lag(), self._count
        lag, behind_since, has_frames = 0.0, math.inf, False
        last_packet = last_frame = time.monotonic()
        # Of any stream, or one that sends only sound would never let go.
        for packet, had_to_wait in _with_waits(self._source.packets(container)):
            now = time.monotonic()
            if self._stop.is_set() or now > behind_since + timeout:  # then the delay is not on this side
                return None
            if now > min(last_packet, last_frame + 2 * self._period) + timeout:
                return self._silence
            if packet is None or not is_of(packet, video):
                continue
            last_packet, self._count = now, self._count + bool(packet.size)
            if form in _WITHOUT_CLOCK:
                lag = clock.add(None, now, had_to_wait=had_to_wait)
            elif packet.dts is not None:
                lag = clock.add(packet.dts * float(video.time_base or 0), now, had_to_wait=had_to_wait)
            behind_since = min(behind_since, now) if lag > _BEHIND else math.inf if lag < _CAUGHT_UP else behind_since
            if (is_behind := behind_since <= now) and now > self._complained + _BETWEEN_COMPLAINTS:
                self._complained = now
                yield Event("behind", self._count - 1, self._now(), seconds=round(lag, 3))
            pacer.period = max(self._period, 1.0 * is_behind)
            try:
                # By the stream's clock, or a key frame that a busy machine reads late would seem not to come.
                frames = pacer.decode(packet, now if is_behind else now - lag, keys_only=is_behind)
            except av.FFmpegError:  # usual until the first key frame; if it lasts, the source counts as lost
                continue
            last_frame, has_frames = now if frames or is_behind else last_frame, has_frames or bool(frames)
            yield from self._shots(frames, now - lag)
        is_snapshot = has_frames and self._count == first + 1
        return None if is_snapshot else "the stream ended"

    def _shots(self, frames: list[av.VideoFrame], taken: float) -> Iterator[Shot | Event]:
        number, now = self._count - 1, self._now()
        is_frozen = [self._stillness.add_frame(each, now) for each in frames]
        if frames and number >= self._wanted:
            yield from [Event("back", number, now)] * self._is_lost
            self._wanted, self._is_lost = number + self._settings.every, False
            yield Shot(Frame(self._source.name, number, now), frames[-1], is_frozen[-1], taken)

    def _now(self) -> float:
        return round(time.monotonic() - self._began, 3)

    @property
    def _silence(self) -> str:
        return f"no frame for {self._settings.timeout:g} s"


def _with_waits(packets: Iterator["av.Packet[Any] | None"]) -> Iterator[tuple["av.Packet[Any] | None", bool]]:
    idle = -math.inf
    for packet in packets:
        yield packet, time.monotonic() - time.thread_time() - idle > _A_WAIT
        idle = time.monotonic() - time.thread_time()
