"""A video's frames: numbered, timed, upright and in RGB. PyAV is imported only when one is read."""

from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, cast

import numpy as np

from edgeood.arrays import Array
from edgeood.data.rasters import Planes
from edgeood.errors import EdgeoodError, UnreadableImageError, naming_what_to_install, raise_if_exhausted
from edgeood.progress import log

if TYPE_CHECKING:
    from av import VideoFrame

    from edgeood.data.video.files import Fault, VideoFile

# swscale's BILINEAR, FULL_CHR_H_INT and ACCURATE_RND, which PyAV 17 has no names for. Its default darkens by a level.
_EXACT = 0x2 | 0x2000 | 0x40000
_UNSPECIFIED, _RESERVED, _BT2020 = 2, 3, 9  # as H.273 numbers colour matrices
_KNOWN_MATRICES = (0, 1, _UNSPECIFIED, 4, 5, 6, 7, _BT2020)  # to swscale
_WORTH_A_SEEK = 100  # frames; a seek decodes again from the key frame before
_MOST_REORDERED = 1.0  # seconds; a clock that goes back further has started again

Decoded = Generator[tuple["Frame", "VideoFrame | None"], None, None]


@dataclass(frozen=True, slots=True)
class Frame:
    """A place in a video. With an `error`, it stands for a stretch that cannot be read."""

    path: str
    number: int  # from 0
    time: float | None  # seconds since the first frame
    stamp: int | None = None  # the container's own time, if a seek can find it
    error: str | None = None
    picture: Planes | None = None  # if it is at hand

    def __str__(self) -> str:
        return f"{self.path} frame {self.number}"

    def is_among(self, every: int) -> bool:
        """One frame in `every` is, and each damaged stretch."""
        return self.error is not None or self.number % every == 0


def require_every(every: int) -> None:
    if isinstance(every, bool) or not isinstance(every, int | np.integer) or every < 1:
        raise EdgeoodError(f"--every cannot be {every!r}. Give a whole number: 1 takes every frame, 10 one in ten.")


def upright(decoded: "VideoFrame") -> Planes:
    """In RGB by its own colour matrix and range, and turned and mirrored as a player would."""
    if decoded.colorspace not in _KNOWN_MATRICES:
        decoded.colorspace = _nearest_matrix(decoded.colorspace)
    decoded.color_trc = decoded.color_primaries = _UNSPECIFIED  # they change nothing here, and PyAV 17 refuses some
    # As planes, swscale gives the same values in under half the time.
    green, blue, red = (
        np.frombuffer(cast(memoryview, each), np.uint8).reshape(-1, each.line_size)[: each.height, : each.width]
        for each in decoded.reformat(format="gbrp", interpolation=_EXACT, threads=1).planes
    )
    return Planes(tuple(_as_displayed(each, decoded) for each in (red, green, blue)))


@cache
def _nearest_matrix(stated: int) -> int:
    if stated == _RESERVED:  # which some cameras write for none
        return _UNSPECIFIED
    log.warning("FFmpeg lacks a video's colour matrix, number %d of ITU-T H.273. It is read as BT.2020's.", stated)
    return _BT2020


def _as_displayed(pixels: Array, decoded: "VideoFrame") -> Array:
    from av.sidedata.sidedata import SideDataContainer

    try:
        # The frame's own `side_data` forms a cycle with it, which would keep its pixels until the next collection.
        matrix = SideDataContainer(decoded).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    except ValueError:  # PyAV 17, the last for Python 3.10, fails on a JPEG's EXIF data
        return np.rot90(pixels, round(decoded.rotation / 90))
    if matrix is None:
        return pixels
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    pixels, across, down = (pixels.swapaxes(0, 1), c, b) if abs(b) > abs(a) else (pixels, a, d)
    return pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]


class FrameReader:
    """Finds frames again. It is fastest when they are asked for in order."""

    def __init__(self) -> None:
        self._rest: Decoded | None = None
        self._last: Frame | None = None

    def picture(self, wanted: Frame) -> Planes:
        if wanted.error is not None:
            raise UnreadableImageError(wanted.error)
        if wanted.picture is not None:
            return wanted.picture
        ahead = wanted.number - self._last.number if self._last and self._last.path == wanted.path else 0
        if self._rest is None or ahead <= 0 or (ahead > _WORTH_A_SEEK and wanted.stamp is not None):
            self.close()
            self._rest = decode(wanted.path, wanted if wanted.number else None)
        self._last, decoded = next((each for each in self._rest if each[0].number >= wanted.number), (None, None))
        if self._last is None or self._last.number != wanted.number or decoded is None:
            raise UnreadableImageError(f"{wanted}: the video changed while it was being read")
        return self.picture(with_picture(wanted, decoded))

    def close(self) -> None:
        if self._rest is not None:
            self._rest.close()


def with_picture(frame: Frame, decoded: "VideoFrame | None") -> Frame:
    from av import FFmpegError

    try:
        return frame if decoded is None else replace(frame, picture=upright(decoded))
    except FFmpegError as error:
        raise_if_exhausted(error)
        return replace(frame, error=f"{frame}: FFmpeg cannot convert its colours to RGB")


def decode(path: str, start: Frame | None = None, *, period: float = 0) -> Decoded:
    """The frames from `start`, or from before it. An unreadable stretch comes as one, with no picture.

    With a `period` it gives one frame in so many seconds, and numbers them by their times.
    """
    with naming_what_to_install():
        from av import FFmpegError

    from edgeood.data.video.files import Fault, VideoFile

    try:
        file = VideoFile(path, period)
    except (OSError, ValueError) as error:
        raise_if_exhausted(error)
        yield Frame(path, 0, None, error=f"{path}: {getattr(error, 'strerror', error)}"), None
        return
    with closing(file):
        if start is None or start.stamp is None:
            yield from _numbered(Frame(path, 0, 0.0), file, file.frames(), period)
            return
        with suppress(FFmpegError):
            file.seek(start.stamp)
        frames = file.frames()
        first = next((each for each in frames if not isinstance(each, Fault) and (each.pts or 0) >= start.stamp), None)
        if first is not None and first.pts == start.stamp:
            yield from _numbered(start, file, chain([first], frames))
            return
    yield from decode(path)  # the seek missed


def _numbered(start: Frame, file: "VideoFile", frames: Iterable["VideoFrame | Fault"], period: float = 0) -> Decoded:
    """Frames that follow a damaged one are built on it, up to the next key frame, and so are damaged too."""
    from edgeood.data.video.files import Fault

    path, number, time = start.path, start.number, start.time or 0.0
    last, clock = number, None  # the last good frame's number, and its time in the file
    damaged = None  # where that stretch began
    for each in frames:
        if isinstance(each, Fault) or (damaged is not None and not each.key_frame):
            damaged = number if damaged is None else damaged
        else:
            if damaged is not None:
                yield _stretch(path, damaged, f"is damaged from frame {damaged} to {number - 1}")
            step, clock = _advance(clock, each.time, (number - last) * (period or file.period))
            number = max(number, round((time + step) / file.period)) if period else number
            time, last, damaged = time + step, number, None
            yield Frame(path, number, round(time, 6), each.pts if file.seeks_exactly else None), each
        number += 1
    if damaged is not None:
        yield _stretch(path, damaged, f"is cut short or damaged from frame {damaged} to its end")
    elif number == 0:
        yield _stretch(path, 0, "has no frames")


def _advance(clock: float | None, stated: float | None, usual: float) -> tuple[float, float | None]:
    """The seconds since the last frame, and the clock now. Raw streams have none, and joined recordings several."""
    if clock is None or stated is None or stated < clock - _MOST_REORDERED:
        return usual, stated
    return (stated - clock, stated) if stated > clock + usual / 100 else (usual, clock + usual)


def _stretch(path: str, first: int, problem: str) -> tuple[Frame, None]:
    return Frame(path, first, None, error=f"{path}: the video {problem}"), None
