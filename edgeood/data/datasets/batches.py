"""Images in batches of network inputs, from data with random access or from a stream."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from edgeood.arrays import Array, Shape, spread
from edgeood.data.datasets.cutting import Cutter
from edgeood.data.images.decoding import highest_value, is_frame, read_sized
from edgeood.data.images.pixel_budget import PixelBudget
from edgeood.data.labels.boxes import Crop
from edgeood.data.preprocessing import InputSpec
from edgeood.data.rasters import interleaved
from edgeood.data.sharing import cores, work_alone
from edgeood.data.video.frames import Frame
from edgeood.errors import EdgeoodError, ForeignImageError, UnreadableImageError

BATCH_SIZE = 8  # larger ones gain little on a CPU, and cost memory
NO_GROUP = -1
_WINDOW_BYTES = 40_000_000  # of inputs decoded in one go
_MOST_BATCHES_A_WINDOW = 8  # so that the first results of small images still come soon
_MOST_KEPT, _KEPT_BYTES = 512, 200_000_000  # of a stream's inputs, for altered copies


@dataclass
class Batch:
    inputs: Array
    groups: Array  # each image's class folder or given label, or NO_GROUP
    digests: Array  # of each image's contents, if asked for
    paths: list[str | None]
    errors: dict[int, str] = field(default_factory=dict)  # rows that could not be read, and why; they hold zeros
    is_damaged: bool = False  # whether any of those is more than foreign
    moments: list[tuple[int, float | None] | None] | None = None  # each video frame's number and time
    sizes: dict[int, tuple[int, int]] = field(default_factory=dict)  # each picture's own height and width, by row

    @classmethod
    def of(cls, inputs: Array) -> "Batch":
        """Of inputs that came from no file."""
        return cls(inputs, np.full(len(inputs), NO_GROUP), np.zeros(len(inputs), np.int64), [None] * len(inputs))


class Dataset(ABC):
    count: int | None = None
    group_names: Sequence[str] | None = None  # without names, groups are class indices
    groups_are_indices = True  # whether a named group's number may also be its class index
    ready_frames = False  # whether uint8 arrays of the network's size skip the resize and crop, as for a uint8 graph

    @abstractmethod
    def batches(self, spec: InputSpec, *, digests: bool = False, overlap: bool = False) -> Iterator[Batch]:
        """With `overlap`, decoding goes on while the caller works. That suits a GPU, and slows a network on the CPU."""

    @abstractmethod
    def sample(self, spec: InputSpec, count: int) -> Array:
        """Up to `count` usable inputs from all over the data."""

    @abstractmethod
    def floats(self, count: int) -> list[Array]:
        """Up to `count` of the images that came already preprocessed."""

    @abstractmethod
    def highest_values(self, count: int) -> list[int]:
        """Of those among up to `count` images that have more than 8 bits."""

    @abstractmethod
    def has_frames(self, spec: InputSpec) -> bool:
        """Whether `ready_frames` makes a difference to any image. A stream knows once it has been read."""

    @abstractmethod
    def can_recall(self, rows: Array) -> Array:
        """Whether each of these can be read again, once all have been read."""

    @abstractmethod
    def recall(self, spec: InputSpec, rows: Array) -> Iterator[Array]:
        """The inputs of those rows."""

    def is_unseen(self, rows: Array) -> Array:
        """Whether each is in a folder of validation or test images."""
        return np.zeros(len(rows), bool)

    def identity(self) -> str | None:
        """A digest that changes whenever the data does, if there is a way to tell."""
        return None

    def path(self, index: int) -> str | None:
        return None

    def part(self, index: int) -> Frame | Crop | None:
        """Which part of its file it is, unless it is the whole. A stream knows once it has been read."""
        return None

    def name_of(self, index: int) -> str:
        """What a message calls that image."""
        return str(self.part(index) or self.path(index) or f"row {index}")


class Images(Dataset):
    """Data with random access.

    An item is a path, a file's bytes, a PIL image, integer pixels, a float input, a video's frame or a labelled box.
    """

    count: int

    def __init__(self, items: Any, groups: Array | None = None, group_names: Sequence[str] | None = None) -> None:
        self.items = items
        self.count = len(items)
        self.groups = np.full(self.count, NO_GROUP) if groups is None else groups
        self.group_names = group_names
        self.groups_are_indices = group_names is None
        self.unseen = np.zeros(self.count, bool)
        if self.groups.shape != (self.count,) or self.groups.dtype.kind not in "iu":
            raise EdgeoodError(
                f"Labels of shape {self.groups.shape} and type {self.groups.dtype} do not fit {self.count} images. "
                "Give one integer class index an image."
            )

    def batches(self, spec: InputSpec, *, digests: bool = False, overlap: bool = False) -> Iterator[Batch]:
        def load(batch: Batch, row: int, item: Any) -> None:
            try:
                if isinstance(item, UnreadableImageError):
                    raise item
                content, batch.sizes[row] = self._load(item, spec, batch.inputs[row], budget)
                batch.digests[row] = _digest(content) if digests else 0
            except UnreadableImageError as error:
                batch.inputs[row], batch.errors[row] = 0, str(error)
                if not isinstance(error, ForeignImageError):
                    batch.is_damaged = True

        def start(first: int, last: int, run: Callable[..., Iterator[None]]) -> tuple[list[Batch], Iterator[None]]:
            window = [self._blank_batch(each, spec) for each in range(first, last, BATCH_SIZE)]
            places = [(batch, row) for batch in window for row in range(len(batch.inputs))]
            return window, run(load, *zip(*places, strict=True), map(cutter.picture, self.items[first:last]))

        batch_bytes = 4 * prod(spec.shape) * BATCH_SIZE
        step = BATCH_SIZE * int(np.clip(_WINDOW_BYTES // batch_bytes, 1, _MOST_BATCHES_A_WINDOW))
        if isinstance(self.items, list) and any(isinstance(item, Frame) for item in self.items):
            step = BATCH_SIZE  # a window's frames are all held at their full size
        windows = [(first, min(first + step, self.count)) for first in range(0, self.count, step)]
        pool, cutter, budget = ThreadPoolExecutor(cores(), initializer=work_alone), Cutter(spec), PixelBudget(cores())
        # Threads would only slow down a camera's single frame, or floats, which need no decoding.
        run: Callable[..., Iterator[None]] = map if self.count == 1 or _is_float(self.items) else pool.map
        try:
            upcoming = None
            for index, bounds in enumerate(windows):
                window, jobs = upcoming or start(*bounds, run)
                list(jobs)
                upcoming = start(*windows[index + 1], run) if overlap and index + 1 < len(windows) else None
                yield from window
        finally:
            pool.shutdown(cancel_futures=True)
            cutter.close()

    def sample(self, spec: InputSpec, count: int) -> Array:
        return _usable(self.subset(spread(self.count, count)).batches(spec))

    def subset(self, indices: Array) -> "Images":
        # A list of views, since indexing a memory-mapped array would copy it.
        part = Images([self.items[index] for index in indices], self.groups[indices], self.group_names)
        part.ready_frames = self.ready_frames
        return part

    def can_recall(self, rows: Array) -> Array:
        return np.ones(len(rows), bool)

    def recall(self, spec: InputSpec, rows: Array) -> Iterator[Array]:
        starts = np.flatnonzero(np.diff(rows, prepend=-1))  # a row that is asked for again at once is read once
        inputs = (each for batch in self.subset(rows[starts]).batches(spec) for each in batch.inputs)
        for image, times in zip(inputs, np.diff(starts, append=len(rows)), strict=True):
            yield from [image] * times

    def is_unseen(self, rows: Array) -> Array:
        return np.asarray(self.unseen[rows])

    def floats(self, count: int) -> list[Array]:
        found = self.items if _is_float(self.items) else list(filter(_is_float, self.items))
        return [found[index] for index in spread(len(found), count)]

    def highest_values(self, count: int) -> list[int]:
        items = (self.items[index] for index in spread(self.count, count))
        pictures = [item.path if isinstance(item, Crop) else item for item in items if not isinstance(item, Frame)]
        found = (highest_value(Path(each) if isinstance(each, str) else each) for each in pictures)
        return [each for each in found if each is not None]

    def has_frames(self, spec: InputSpec) -> bool:
        steps = spec.preprocessing
        return steps is not None and steps.crops and any(is_frame(item, steps) for item in self.items)

    def identity(self) -> str | None:
        digest = hashlib.sha256(np.ascontiguousarray(self.groups, np.int64).data)
        for item in self.items:
            if isinstance(item, str):
                digest.update(_file_identity(item))
            elif isinstance(item, Frame | Crop):
                place = item.number if isinstance(item, Frame) else item.shares
                digest.update(_file_identity(item.path) + repr(place).encode())
            elif isinstance(item, bytes):
                digest.update(hashlib.sha256(item).digest())
            elif isinstance(item, np.ndarray):
                digest.update(f"{item.shape}{item.dtype}{self.ready_frames}".encode() + item.tobytes())
            else:
                return None
        return digest.hexdigest()

    def path(self, index: int) -> str | None:
        item = self.items[index]
        return item.path if isinstance(item, Frame | Crop) else item if isinstance(item, str) else None

    def part(self, index: int) -> Frame | Crop | None:
        item = self.items[index]
        return item if isinstance(item, Frame | Crop) else None

    def _blank_batch(self, first: int, spec: InputSpec) -> Batch:
        groups = self.groups[first : first + BATCH_SIZE]
        paths = [self.path(first + row) for row in range(len(groups))]
        parts = map(self.part, range(first, first + len(groups)))
        moments = [(each.number, each.time) if isinstance(each, Frame) else None for each in parts]
        inputs = np.empty((len(groups), *spec.shape), spec.dtype)
        return Batch(inputs, groups, np.zeros(len(groups), np.int64), paths, moments=moments)

    def _load(self, item: Any, spec: InputSpec, out: Array, budget: PixelBudget) -> tuple[Array, tuple[int, int]]:
        """Write one input into `out`. Return what identifies the image, and its size unless it came prepared."""
        if _is_float(item):
            if item.shape != spec.shape or spec.dtype != "float32":
                raise EdgeoodError(
                    f"Floats are taken as already preprocessed, but these have shape {['N', *item.shape]} and the "
                    f"model takes {spec.dtype} {['N', *spec.shape]}.\nPass that, or pictures as uint8 [N, H, W, 3]."
                )
            with np.errstate(over="ignore"):  # what float32 cannot hold becomes infinite, and is flagged
                out[...] = item
            return out, (0, 0)
        steps, ready = spec.require_preprocessing(), self.ready_frames or spec.dtype == "uint8"
        picture = Path(item) if isinstance(item, str) else item
        pixels, size = read_sized(picture, steps, ready_frames=ready, budget=budget)
        steps.normalise(pixels, out)
        return pixels, size


class Stream(Dataset):
    """Data that arrives in parts, such as a DataLoader's batches. It may be readable only once.

    `read` makes Images of one part, given the shape of the network's input if that is known yet.
    """

    def __init__(
        self,
        parts: Iterable[Any],
        read: Callable[[Any, Shape | None], Images],
        count: int | None = None,
        group_names: Sequence[str] | None = None,
    ) -> None:
        self._parts, self._read = parts, read
        self._is_repeatable = count is not None
        self._has_frames = False
        self._kept: dict[int, Array] = {}  # inputs by row
        self._parts_of_files: dict[int, Frame | Crop] = {}
        self.count = count
        self.group_names = group_names

    def batches(self, spec: InputSpec, *, digests: bool = False, overlap: bool = False) -> Iterator[Batch]:
        self._kept, read = {}, 0
        for part in self._parts:
            images = self._images(part, spec.shape)
            self._has_frames |= images.has_frames(spec)
            if digests:
                self._parts_of_files |= {read + row: each for row in range(images.count) if (each := images.part(row))}
            for batch in images.batches(spec, digests=digests, overlap=overlap):
                if digests:  # only calibration and evaluation ask for them; prediction stays in flat memory
                    self._keep_some(read, batch.inputs)
                read += len(batch.inputs)
                yield batch

    def can_recall(self, rows: Array) -> Array:
        return np.isin(rows, list(self._kept))

    def recall(self, spec: InputSpec, rows: Array) -> Iterator[Array]:
        return (self._kept[row] for row in rows.tolist())

    def sample(self, spec: InputSpec, count: int) -> Array:
        if self.count is None or count <= BATCH_SIZE:
            return _usable(batch for part in self._peek(count, spec.shape) for batch in part.batches(spec))[:count]
        # Loaders are often sorted by class, so their first batches would not do.
        wanted, seen = spread(self.count, count), 0
        batches: list[Batch] = []
        for images in (self._images(part, spec.shape) for part in self._parts):
            batches += images.subset(wanted[(wanted >= seen) & (wanted < seen + images.count)] - seen).batches(spec)
            seen += images.count
        return _usable(batches)

    def floats(self, count: int) -> list[Array]:
        return [each for part in self._peek(count, None) for each in part.floats(count)][:count]

    def highest_values(self, count: int) -> list[int]:
        parts = self._peek(1, None)
        # Only deep data is worth reading further ahead.
        parts = self._peek(count, None) if any(part.highest_values(1) for part in parts) else []
        return [each for part in parts for each in part.highest_values(count)]

    def has_frames(self, spec: InputSpec) -> bool:
        return self._has_frames

    def part(self, index: int) -> Frame | Crop | None:
        return self._parts_of_files.get(index)

    def _keep_some(self, first: int, inputs: Array) -> None:
        """A bounded sample that stays even over the stream, however long that turns out to be."""
        most = int(np.clip(_KEPT_BYTES // inputs[0].nbytes, BATCH_SIZE, _MOST_KEPT))
        for row, image in enumerate(inputs, start=first):
            place = row if row < most else _random_below(row)
            if place < most:
                if row >= most:
                    del self._kept[list(self._kept)[place]]
                self._kept[row] = image.copy()

    def _images(self, part: Any, shape: Shape | None) -> Images:
        images = self._read(part, shape)
        images.ready_frames = self.ready_frames
        return images

    def _peek(self, count: int, shape: Shape | None) -> list[Images]:
        """The first parts, with at least `count` images if there are so many. None of them is lost."""
        rest, taken, found = iter(self._parts), [], []
        for part in rest:
            taken.append(part)
            found.append(self._images(part, shape))
            if sum(each.count for each in found) >= count:
                break
        if not self._is_repeatable:
            self._parts = chain(taken, rest)
        return found


def _random_below(row: int) -> int:
    """From 0 to `row`, and always the same for it."""
    return _digest(np.array([row])) % (row + 1)


def _is_float(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind == "f"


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
    array = interleaved(array) if array.ndim == 3 else array
    return int.from_bytes(hashlib.sha256(np.ascontiguousarray(array).data).digest()[:8], "little", signed=True)


def _file_identity(name: str) -> bytes:
    path = Path(name).absolute()
    try:
        status = path.stat()
    except OSError:
        return os.fsencode(path)
    # The change time also moves when a tool replaces a file and restores its modification time.
    return os.fsencode(f"{path}\0{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}\0{status.st_ino}\0")
