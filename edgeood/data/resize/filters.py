"""Which pixels along one axis make each resized pixel, and by how much."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgeood.arrays import Array


class Axis(NamedTuple):
    """`source` pixels become `resized`, of which `kept` are wanted, from `first` on."""

    source: int
    resized: int
    first: int
    kept: int

    @property
    def step(self) -> float:
        return self.source / self.resized

    @property
    def wanted(self) -> slice:
        return slice(self.first, self.first + self.kept)


class FilterWeights(NamedTuple):
    """Pixel i is the sum over k of weights[i, k] * source[places[i, k]]. A row's places count up, to the edge."""

    places: Array
    weights: Array


def _bicubic(x: Array) -> Array:
    x = np.abs(x)
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (x < 2) * (((x - 5) * x + 8) * x - 4) * -0.5)


def _hamming(x: Array) -> Array:
    return np.where(np.abs(x) < 1, np.sinc(x) * (0.54 + 0.46 * np.cos(np.pi * x)), 0)


# Pillow's filters, and how far each reaches to either side.
_KERNELS: dict[str, tuple[Callable[[Array], Array], float]] = {
    "bilinear": (lambda x: np.maximum(1 - np.abs(x), 0), 1),
    "bicubic": (_bicubic, 2),
    "lanczos": (lambda x: (np.abs(x) < 3) * np.sinc(x) * np.sinc(x / 3), 3),
    "box": (lambda x: 1.0 * ((x > -0.5) & (x <= 0.5)), 0.5),
    "hamming": (_hamming, 1),
}
INTERPOLATIONS = ("nearest", *_KERNELS, "opencv")
OVERSHOOTING = ("bicubic", "lanczos")  # they have negative weights


def filter_weights(interpolation: str, axis: Axis) -> FilterWeights:
    if interpolation == "nearest":
        return _nearest(axis)
    kernel, reach = _KERNELS["bilinear" if interpolation == "opencv" else interpolation]
    widening = 1 if interpolation == "opencv" else max(axis.step, 1)  # OpenCV's INTER_LINEAR does not antialias
    centres = (np.arange(axis.first, axis.first + axis.kept)[:, None] + 0.5) * axis.step
    starts = np.maximum((centres - reach * widening + 0.5).astype(np.intp), 0)
    stops = np.minimum((centres + reach * widening + 0.5).astype(np.intp), axis.source)
    places = starts + np.arange((stops - starts).max())
    weights = kernel((places - centres + 0.5) * (1 / widening)) * (places < stops)
    return FilterWeights(np.minimum(places, stops - 1), weights / weights.sum(axis=1, keepdims=True))


def _nearest(axis: Axis) -> FilterWeights:
    """Pillow adds step to step, and where a centre falls between two pixels, its rounding errors decide."""
    steps = np.full(axis.first + axis.kept, axis.step)
    steps[0] /= 2
    return FilterWeights(np.cumsum(steps)[axis.first :, None].astype(np.intp), np.ones((axis.kept, 1)))
