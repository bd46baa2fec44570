"""Features on disk: one file each, with a checksum for every row.

A row counts only if its checksum holds, so an interrupted run resumes and a damaged file is mended by the same rule.
Each feature's checksum starts from that of the image's record, which ties it to the very pixels that it came from.
"""

import hashlib
import os
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from edgeood.arrays import Array
from edgeood.errors import EdgeoodError
from edgeood.scores.core.features import Feature

GOOD, UNREADABLE, NOT_FINITE = 0, 1, 2
RECORD = np.dtype([("group", np.int64), ("digest", np.int64), ("predicted", np.int64), ("status", np.int64)])
_CHECKSUM = np.dtype(np.uint32)
_BYTES_AT_ONCE = 1 << 22


class _Column:
    """Rows of one size in a file, and their checksums in another."""

    def __init__(self, path: Path, row_bytes: int, files: ExitStack) -> None:
        self.row_bytes = row_bytes
        self.values, self._checksums = (files.enter_context(_open(path.with_suffix(end))) for end in (".rows", ".crc"))

    def __len__(self) -> int:
        return os.fstat(self.values.fileno()).st_size // self.row_bytes

    def write(self, rows: Array, values: Array, seeds: Array) -> None:
        checksums = _checksums(values, seeds)
        for start, end in _runs(rows):
            _write_at(self.values, int(rows[start]) * self.row_bytes, values[start:end])
            _write_at(self._checksums, int(rows[start]) * _CHECKSUM.itemsize, checksums[start:end])

    def takes_any_proportions(self, seeds: Array) -> Array:
        """For each of the first rows, whether it is there and undamaged."""
        self._checksums.seek(0)
        stored = np.fromfile(self._checksums, _CHECKSUM, min(len(seeds), len(self)))
        whole, step = np.zeros(len(seeds), bool), max(1, _BYTES_AT_ONCE // self.row_bytes)
        self.values.seek(0)
        for first in range(0, len(stored), step):
            rows = slice(first, min(first + step, len(stored)))
            values = np.fromfile(self.values, np.uint8, len(stored[rows]) * self.row_bytes)
            whole[rows] = _checksums(values.reshape(-1, self.row_bytes), seeds[rows]) == stored[rows]
        return whole


class Store:
    """Row i of every file belongs to image i of the data set, whether or not that image was usable.

    The files stay open until it is closed, so reading needs no lock, and survives the folder's removal.
    """

    def __init__(self, folder: Path, features: Sequence[Feature]) -> None:
        self._folder = folder
        with ExitStack() as files:
            self._records = _Column(folder / "records", RECORD.itemsize, files)
            self._columns = {
                each: _Column(folder / hashlib.sha256(each.key.encode()).hexdigest()[:16], 4 * each.width, files)
                for each in features
            }
            self._files = files.pop_all()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: Any) -> None:
        self._files.close()

    def records(self) -> Array:
        self._records.values.seek(0)
        return np.fromfile(self._records.values, RECORD, len(self._records))

    def missing(self, count: int) -> tuple[Array, Array]:
        """Of `count` images, the rows that lack a whole record or feature, and those that could not be read."""
        records = np.zeros(count, RECORD)
        stored = self.records()[:count]
        records[: len(stored)] = stored
        takes_any_proportions = self._records.takes_any_proportions(np.arange(count))
        is_unreadable = takes_any_proportions & (records["status"] == UNREADABLE)
        if takes_any_proportions.any():
            seeds = _checksums(records, np.arange(count))
            for column in self._columns.values():
                takes_any_proportions &= column.takes_any_proportions(seeds)
        return np.flatnonzero(~takes_any_proportions & ~is_unreadable), np.flatnonzero(is_unreadable)

    def check_space(self, count: int) -> str:
        """Returns the space needed, in words."""
        columns = [self._records, *self._columns.values()]
        need = sum(max(count - len(each), 0) * (each.row_bytes + _CHECKSUM.itemsize) for each in columns)
        if need > (free := shutil.disk_usage(self._folder).free):
            raise EdgeoodError(
                f"The features need {_readable(need)}, and {self._folder.parent} has {_readable(free)} free.\n"
                "Free some space, use fewer images, or point EDGEOOD_CACHE at a larger disk."
            )
        return _readable(need)

    def write(self, rows: Array, values: Mapping[Feature, Array], records: Array) -> None:
        seeds = _checksums(records, rows)
        for feature, column in self._columns.items():
            column.write(rows, np.ascontiguousarray(values[feature], np.float32), seeds)
        self._records.write(rows, records, rows)

    def read(self, feature: Feature, rows: Array, columns: slice = slice(None)) -> Array:
        """Plain reads, since a memory map would keep every page that it touched in the process."""
        first, last, _ = columns.indices(feature.width)
        block, file = np.empty((len(rows), last - first), np.float32), self._columns[feature].values
        is_whole_rows = last - first == feature.width
        for start, end in _runs(rows) if is_whole_rows else ((row, row + 1) for row in range(len(rows))):
            file.seek(4 * (int(rows[start]) * feature.width + first))
            if file.readinto(block[start:end].data) != block[start:end].nbytes:  # type: ignore[attr-defined]
                raise EdgeoodError(f"The stored features in {self._folder} were cut short. Run the command again.")
        return block


def _open(path: Path) -> BinaryIO:
    path.touch()
    return path.open("r+b", buffering=0)


def _write_at(file: BinaryIO, offset: int, array: Array) -> None:
    file.seek(offset)
    unwritten = memoryview(array.tobytes())
    while unwritten:  # a disk that fills up takes a part, and fails only at the next write
        unwritten = unwritten[file.write(unwritten) :]


def _runs(rows: Array) -> Iterator[tuple[int, int]]:
    """The bounds, within `rows`, of each run of consecutive numbers."""
    starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
    return zip(starts, [*starts[1:], len(rows)], strict=False)


def _checksums(values: Array, seeds: Array) -> Array:
    rows: Any = values.view(np.uint8).reshape(len(values), -1)
    return np.fromiter(map(zlib.crc32, rows, seeds.tolist()), _CHECKSUM, len(rows))


def _readable(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
