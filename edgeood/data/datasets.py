"""The three kinds of data (pictures, preprocessed arrays, loaders) behind one interface."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.data.images import read_pixels
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import EdgeoodError, UnreadableImageError

BATCH_SIZE = 8
NO_GROUP = -1
_WINDOW_BYTES = 40_000_000  # of inputs decoded in one go


@dataclass
class Batch:
    inputs: Array
    groups: Array  # each image's class folder or given label, or NO_GROUP
    digests: Array  # of each image's contents, if asked for
    errors: dict[int, str] = field(default_factory=dict)  # rows that could not be read, and why; they hold zeros


class Dataset(ABC):
    count: int | None = None
    group_names: Sequence[str] | None = None  # without names, groups are class indices
    groups_are_indices = True  # whether a named group's number may also be its class index
    ready_frames = False  # whether uint8 arrays of the network's size skip the resize and crop, as for a uint8 graph

    @abstractmethod
    def batches(
        self, spec: InputSpec, *, start: int = 0, digests: bool = False, overlap: bool = False
    ) -> Iterator[Batch]:
        """With `overlap`, decoding goes on while the caller works. That suits a GPU, and slows a network on the CPU."""

    @abstractmethod
    def sample(self, spec: InputSpec, count: int) -> Array:
        """Up to `count` usable inputs from all over the data."""

    def identity(self) -> str | None:
        """A digest that changes whenever the data does, if there is a way to tell."""
        return None

    def ready_shape(self) -> tuple[int, ...] | None:
        """The shape of one input, if the data is already preprocessed."""
        return None

    def path(self, index: int) -> str | None:
        return None


class Indexed(Dataset):
    """Data with random access: a list of pictures, or an array."""

    count: int

    def __init__(self, items: Any, groups: Array | None = None, group_names: Sequence[str] | None = None) -> None:
        self.items = items
        self.count = len(items)
        self.groups = np.full(self.count, NO_GROUP) if groups is None else groups
        self.group_names = group_names
        self.groups_are_indices = group_names is None
        if self.groups.shape != (self.count,) or self.groups.dtype.kind not in "iu":
            raise EdgeoodError(
                f"Labels of shape {self.groups.shape} and type {self.groups.dtype} do not fit {self.count} images. "
                "Give one integer class index an image."
            )

    def sample(self, spec: InputSpec, count: int) -> Array:
        return _usable(self.subset(spread(self.count, count)).batches(spec))

    def subset(self, indices: Array) -> "Indexed":
        items = self.items[indices] if isinstance(self.items, np.ndarray) else [self.items[i] for i in indices]
        part = type(self)(items, self.groups[indices], self.group_names)
        part.ready_frames = self.ready_frames
        return part

    def identity(self) -> str | None:
        digest = hashlib.sha256(np.ascontiguousarray(self.groups, np.int64).data)
        for item in self.items:
            if isinstance(item, str):
                digest.update(_file_identity(item))
            elif isinstance(item, np.ndarray):
                digest.update(f"{item.shape}{item.dtype}{self.ready_frames}".encode() + item.tobytes())
            else:
                return None
        return digest.hexdigest()


class Pictures(Indexed):
    """Paths, PIL images and integer arrays. They are decoded on all cores, several batches at a time."""

    def batches(
        self, spec: InputSpec, *, start: int = 0, digests: bool = False, overlap: bool = False
    ) -> Iterator[Batch]:
        preprocessing, ready = spec.require_preprocessing(), self.ready_frames or spec.dtype == "uint8"

        def load(batch: Batch, row: int, item: Any) -> None:
            try:
                pixels = read_pixels(Path(item) if isinstance(item, str) else item, preprocessing, ready_frames=ready)
            except UnreadableImageError as error:
                batch.errors[row] = str(error)
                return
            preprocessing.normalise(pixels, batch.inputs[row])
            if digests:
                batch.digests[row] = _digest(pixels)

        def blank(first: int) -> Batch:
            groups = self.groups[first : first + BATCH_SIZE]
            return Batch(np.zeros((len(groups), *spec.shape), spec.dtype), groups, np.zeros(len(groups), np.int64))

        if self.count - start == 1:  # a camera loop should not pay for threads
            load(batch := blank(start), 0, self.items[start])
            yield batch
            return
        step = BATCH_SIZE * max(1, min(_WINDOW_BYTES // (4 * prod(spec.shape) * BATCH_SIZE), 8))
        pool = ThreadPoolExecutor(cores())

        def submit(begin: int) -> tuple[list[Batch], Iterator[None]]:
            window = [blank(first) for first in range(begin, min(begin + step, self.count), BATCH_SIZE)]
            places = [(batch, row) for batch in window for row in range(len(batch.inputs))]
            return window, pool.map(load, *zip(*places, strict=True), self.items[begin : begin + step])

        try:
            upcoming = None
            for begin in range(start, self.count, step):
                window, jobs = upcoming or submit(begin)
                list(jobs)
                upcoming = submit(begin + step) if overlap and begin + step < self.count else None
                yield from window
        finally:
            pool.shutdown(cancel_futures=True)

    def path(self, index: int) -> str | None:
        item = self.items[index]
        return item if isinstance(item, str) else None


class Inputs(Indexed):
    """A float array that is already preprocessed."""

    def batches(
        self, spec: InputSpec, *, start: int = 0, digests: bool = False, overlap: bool = False
    ) -> Iterator[Batch]:
        if self.items.shape[1:] != spec.shape or spec.dtype != "float32":
            raise EdgeoodError(
                f"A float array is taken as already preprocessed, but this one has shape {list(self.items.shape)} and "
                f"the model takes {spec.dtype} {['N', *spec.shape]}.\nPass that, or pictures as uint8 [N, H, W, 3]."
            )
        for first in range(start, self.count, BATCH_SIZE):
            with np.errstate(over="ignore"):  # what float32 cannot hold becomes infinite, and is flagged
                inputs = np.ascontiguousarray(self.items[first : first + BATCH_SIZE], np.float32)
            hashes = [_digest(row) if digests else 0 for row in inputs]
            yield Batch(inputs, self.groups[first : first + BATCH_SIZE], np.array(hashes, np.int64))

    def ready_shape(self) -> tuple[int, ...] | None:
        return tuple(self.items.shape[1:])


class Stream(Dataset):
    """Data that arrives in parts, such as a DataLoader's batches. It may be readable only once."""

    def __init__(self, parts: Iterable[Indexed], count: int | None, group_names: Sequence[str] | None) -> None:
        self._parts = parts
        self._repeatable = isinstance(parts, Sized)
        self.count = count
        self.group_names = group_names

    def batches(
        self, spec: InputSpec, *, start: int = 0, digests: bool = False, overlap: bool = False
    ) -> Iterator[Batch]:
        assert start == 0, "a stream has no identity, so nothing of it is ever stored to resume from"
        for part in self._parts:
            part.ready_frames = self.ready_frames
            yield from part.batches(spec, digests=digests, overlap=overlap)

    def sample(self, spec: InputSpec, count: int) -> Array:
        if self._repeatable and self.count and count > BATCH_SIZE:
            # Loaders are often sorted by class, so their first batches would not do.
            wanted, seen = spread(self.count, count), 0
            rows: list[Batch] = []
            for part in self._parts:
                here = wanted[(wanted >= seen) & (wanted < seen + part.count)] - seen
                rows.extend(part.subset(here).batches(spec))
                seen += part.count
            return _usable(rows)
        return _usable(batch for part in self._peek(count) for batch in part.batches(spec))[:count]

    def ready_shape(self) -> tuple[int, ...] | None:
        return next((part.ready_shape() for part in self._peek(1)), None)

    def _peek(self, count: int) -> list[Indexed]:
        parts = iter(self._parts)
        first: list[Indexed] = []
        while sum(part.count for part in first) < count and (more := list(islice(parts, 1))):
            first += more
        if not self._repeatable:
            self._parts = chain(first, parts)
        return first


def spread(total: int, count: int) -> Array:
    """Up to `count` indices below `total`, evenly spaced."""
    return np.linspace(0, total - 1, min(count, total)).round().astype(np.int64)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _usable(batches: Iterable[Batch]) -> Array:
    rows = [
        row
        for batch in batches
        for index, row in enumerate(batch.inputs)
        if index not in batch.errors and np.isfinite(row).all()
    ]
    if not rows:
        raise EdgeoodError("None of the images tried is readable and finite. Check the data.")
    return np.stack(rows)


def _digest(array: Array) -> int:
    return int.from_bytes(hashlib.sha256(np.ascontiguousarray(array).data).digest()[:8], "little", signed=True)


def _file_identity(name: str) -> bytes:
    path = Path(name).absolute()
    if not path.exists():
        return os.fsencode(path)
    # The change time also moves when a tool replaces a file and restores its modification time.
    status = path.stat()
    return os.fsencode(f"{path}\0{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}\0{status.st_ino}\0")
