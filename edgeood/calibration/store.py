"""Features on disk: one append-only file each, so that an interrupted run resumes where the files end."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.errors import EdgeoodError
from edgeood.progress import log
from edgeood.scores.features import Feature

GOOD, UNREADABLE, NOT_FINITE = 0, 1, 2
RECORD = np.dtype([("group", np.int64), ("digest", np.int64), ("predicted", np.int64), ("status", np.int64)])


class Store:
    """Row i of every file belongs to image i of the data set, whether or not that image was usable."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._records = folder / "records"

    def missing(self, features: Sequence[Feature], count: int | None) -> tuple[list[Feature], int]:
        """The features that lack rows, and the first row that any of them lacks."""
        recorded = _size(self._records) // RECORD.itemsize
        have = {each: min(recorded, _size(self._file(each)) // (4 * each.width)) for each in features}
        lacking = [each for each in features if count is None or have[each] < count]
        return lacking, min((have[each] for each in lacking), default=recorded)

    def check_space(self, features: Sequence[Feature], rows: int) -> None:
        need, free = (
            rows * (4 * sum(each.width for each in features) + RECORD.itemsize),
            shutil.disk_usage(self._folder).free,
        )
        log.info("The features of %s images need %s of disk", f"{rows:,}", _readable(need))
        if need > free:
            raise EdgeoodError(
                f"The features need {_readable(need)}, and {self._folder.parent} has {_readable(free)} free.\n"
                "Free some space, use fewer images, or point EDGEOOD_CACHE at a larger disk."
            )

    @contextmanager
    def appending(self, features: Sequence[Feature], start: int) -> Iterator["Appender"]:
        with ExitStack() as stack:
            files = {each: stack.enter_context(self._file(each).open("ab")) for each in features}
            for feature, file in files.items():
                file.truncate(start * 4 * feature.width)
            self._records.touch()
            records = stack.enter_context(self._records.open("r+b"))
            records.seek(start * RECORD.itemsize)
            yield Appender(files, records)

    def records(self) -> Array:
        return np.fromfile(self._records, RECORD)

    def read(self, feature: Feature, rows: Array, columns: slice = slice(None)) -> Array:
        """Plain reads, since a memory map would keep every page that it touched in the process."""
        first, last, _ = columns.indices(feature.width)
        block = np.empty((len(rows), last - first), np.float32)
        whole = last - first == feature.width
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist() if whole else list(range(len(rows)))
        with self._file(feature).open("rb", buffering=0) as file:
            for start, end in zip(starts, [*starts[1:], len(rows)], strict=False):
                file.seek(4 * (int(rows[start]) * feature.width + first))
                if file.readinto(block[start:end].data) != block[start:end].nbytes:
                    raise EdgeoodError(f"The stored features in {self._folder} were cut short. Run the command again.")
        return block

    def _file(self, feature: Feature) -> Path:
        return self._folder / f"{hashlib.sha256(feature.key.encode()).hexdigest()[:16]}.float32"


class Appender:
    def __init__(self, files: Mapping[Feature, Any], records: Any) -> None:
        self._files = files
        self._records = records

    def append(self, values: Mapping[Feature, Array], records: Array) -> None:
        for feature, file in self._files.items():
            file.write(np.ascontiguousarray(values[feature], np.float32).data)
        self._records.write(records.tobytes())


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _readable(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
