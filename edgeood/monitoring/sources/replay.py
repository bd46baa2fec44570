"""Going through a video file or a folder of snapshots, with nothing dropped."""

import re
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from edgeood.data.datasets.folders import find_images, has_video_suffix
from edgeood.data.video.frames import Frame, decode
from edgeood.errors import EdgeoodError
from edgeood.monitoring.events import Event
from edgeood.monitoring.settings import SourceSettings
from edgeood.monitoring.sources.shots import Shot
from edgeood.monitoring.sources.stillness import Stillness


def video_shots(path: str, settings: SourceSettings) -> Iterator[Shot | Event]:
    stillness, wanted = Stillness(settings.frozen_after), 0
    with closing(decode(path, period=1 / settings.fps if settings.fps else 0)) as frames:
        for frame, decoded in frames:
            if decoded is None:
                yield Event("damaged", frame.number, reason=frame.error)
                continue
            is_frozen = stillness.add_frame(decoded, frame.time or 0)
            if frame.number >= wanted:
                wanted = frame.number - frame.number % settings.every + settings.every
                yield Shot(frame, decoded, is_frozen)


def find_snapshots(folder: Path) -> list[str]:
    """In the order of their names, in which 9 comes before 10."""
    paths = find_images(folder)
    if videos := list(filter(has_video_suffix, paths)):
        raise EdgeoodError(
            f"A folder is replayed as snapshots, and {videos[0]} is a video. Give it as a source itself."
        )
    return sorted(paths, key=_natural_order)


def snapshot_shots(paths: list[str], settings: SourceSettings) -> Iterator[Shot]:
    """They count as taken at `fps`, or a second apart. Copying a folder loses its files' times."""
    stillness = Stillness(settings.frozen_after)
    for number in range(0, len(paths), settings.every):
        time, is_frozen = round(number / (settings.fps or 1), 6), False
        with suppress(OSError):  # which shows again when it is scored
            if (path := Path(paths[number])).is_file():
                is_frozen = stillness.add(np.array(zlib.crc32(path.read_bytes())), time)
        yield Shot(Frame(paths[number], number, time), None, is_frozen)


def _natural_order(path: str) -> list[int | str]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", path))]
