"""Altered calibration images: warped for the threshold, retaken for the fit, and faulty for the self-test."""

import hashlib
import io
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from PIL import Image
from scipy import ndimage

from edgeood.arrays import Array
from edgeood.data.datasets.batches import BATCH_SIZE, Batch, Dataset, Images
from edgeood.data.preprocessing import InputSpec
from edgeood.graph.preprocess.pixels import PixelLayout

Change = Callable[[Array, np.random.RandomState], Array]  # on [height, width, channels] in 0..1

_VERSION = 3  # of the changes, for the cache of features
_WARP = 0.035  # of the side: the standard deviation of a knot's move
_KNOTS = 4  # a side
_SLIGHTEST_BLUR = 0.01  # of the side, that still spans two pixels of a small picture


def warped(pixels: Array, random: np.random.RandomState) -> Array:
    """Smoothly bent. It still shows the same thing, but training seldom does this, so it undoes memorisation."""
    height, width, _ = pixels.shape
    down, across = _spreading(height), _spreading(width)
    y, x = (
        np.rint(grid + down @ random.normal(0, _WARP * side, (_KNOTS, _KNOTS)) @ across.T).clip(0, side - 1).astype(int)
        for grid, side in zip(np.ogrid[:height, :width], (height, width), strict=True)
    )
    return np.asarray(pixels[y, x])  # the nearest pixel, since interpolating would blur


def _spreading(side: int) -> Array:
    """[side, knots]: each knot's share in each pixel's move."""
    return np.asarray(ndimage.zoom(np.eye(_KNOTS), (side / _KNOTS, 1), order=3, mode="nearest"))


def retaken(pixels: Array, random: np.random.RandomState) -> Array:
    """With a change that nobody would call a fault: a little sensor noise, other light or compression."""
    kind = random.randint(3)
    if kind == 0:
        return (pixels + random.normal(0, random.uniform(0.5, 2.5) / 255, pixels.shape)).clip(0, 1)
    if kind == 1:
        return (pixels * random.uniform(0.92, 1.08)).clip(0, 1)
    image = Image.fromarray(
        np.rint(255 * pixels.clip(0, 1)).astype(np.uint8).squeeze(2 if pixels.shape[2] == 1 else ())
    )
    image.save(compressed := io.BytesIO(), "JPEG", quality=random.randint(70, 96))
    return np.array(Image.open(compressed), np.float32).reshape(pixels.shape) / np.float32(255)


def blurred(pixels: Array, down: float, across: float) -> Array:
    """By these shares of the shorter side."""
    sides = [max(1 + (share >= _SLIGHTEST_BLUR), round(share * min(pixels.shape[:2]))) for share in (down, across)]
    for _ in range(2):  # two box filters come close to a Gaussian, at a fraction of its cost
        pixels = ndimage.uniform_filter(pixels, (*sides, 1))
    return pixels


def _covered(pixels: Array, random: np.random.RandomState) -> Array:
    return random.normal(random.uniform(0.01, 0.08), 0.005, pixels.shape)


def _partly_covered(pixels: Array, random: np.random.RandomState) -> Array:
    """From one side."""
    angle, (height, width, _) = random.uniform(0, 2 * np.pi), pixels.shape
    way = np.add.outer(np.linspace(0, np.cos(angle), height), np.linspace(0, np.sin(angle), width))
    is_covered = way < np.quantile(way[::4, ::4], random.uniform(0.4, 0.8))
    return np.where(is_covered[..., None], _covered(pixels, random), pixels)


def _misted(pixels: Array, random: np.random.RandomState) -> Array:
    """A wet or dirty lens, from slightly to badly."""
    veil = random.uniform(0, 0.6)
    softened = blurred(pixels, *[random.uniform(_SLIGHTEST_BLUR, 0.05)] * 2)
    return np.asarray((1 - veil) * softened + veil * pixels.mean() * random.uniform(1, 1.5))


def _moved(pixels: Array, random: np.random.RandomState) -> Array:
    angle, way = random.uniform(0, 2 * np.pi), random.uniform(0.08, 0.25)
    shift = np.rint(way * np.array([np.sin(angle), np.cos(angle), 0]) * pixels.shape)
    return np.asarray(ndimage.shift(pixels, shift, order=0, mode="reflect"))


MISTED, MOVED = "misted", "moved"  # the second is a fault of a fixed camera alone
FAULTS: dict[str, Change] = {
    "blurred": lambda pixels, random: blurred(pixels, 0.1, 0.1),
    "dark": lambda pixels, random: pixels * random.uniform(0.03, 0.1),
    "overexposed": lambda pixels, random: pixels * random.uniform(4, 6) + 0.1,
    "noisy": lambda pixels, random: pixels + random.normal(0, 0.15, pixels.shape),
    "covered": _covered,
    "blank": lambda pixels, random: np.full_like(pixels, random.uniform(0, 1)),
    "partly covered": _partly_covered,
    MISTED: _misted,
    MOVED: _moved,
}
CHANGES = {"warped": warped, "retaken": retaken, **FAULTS}


class Altered(Images):
    """Its items are (change, row of `source`). The same item always gives the same picture."""

    def __init__(self, source: Dataset, layout: PixelLayout, items: list[tuple[str, int]]) -> None:
        super().__init__(items)
        self._source, self._layout = source, layout

    def batches(self, spec: InputSpec, *, digests: bool = False, overlap: bool = False) -> Iterator[Batch]:
        originals = self._source.recall(spec, np.array([row for _, row in self.items], np.int64))
        for first in range(0, self.count, BATCH_SIZE):
            items = self.items[first : first + BATCH_SIZE]
            inputs = np.array([self._layout.changed(next(originals), partial(_changed, change)) for change, _ in items])
            yield Batch.of(inputs)

    def subset(self, indices: Array) -> "Altered":
        return Altered(self._source, self._layout, [self.items[index] for index in indices])

    def identity(self) -> str | None:
        source = self._source.identity()
        return source and hashlib.sha256(repr((_VERSION, source, self._layout, self.items)).encode()).hexdigest()


def _changed(change: str, pixels: Array) -> Array:
    # Seeded by the picture, so that neither the files' order nor an unreadable neighbour changes it.
    seed = int.from_bytes(hashlib.sha256(np.rint(pixels * 255).astype(np.int16).tobytes()).digest()[:4], "little")
    changed = CHANGES[change](pixels, np.random.RandomState(seed))
    return changed.clip(0, 1) if change in FAULTS else changed
