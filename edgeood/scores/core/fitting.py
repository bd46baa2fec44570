"""Streaming estimates that several methods share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgeood.arrays import Array
from edgeood.scores.core.features import Feature
from edgeood.scores.core.rows import Rows

TINY = 1e-30  # stands in for zero under a division or a logarithm

Read = Callable[[Rows], Array]


def raw(feature: Feature) -> Read:
    return lambda block: block.read(feature)


def normalised(feature: Feature) -> Read:
    return lambda block: unit(block.read(feature))


def unit(vectors: Array) -> Array:
    """Each row scaled to length 1. A row of zeros stays as it is."""
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors, dtype=np.float64))[..., None]
    return np.asarray(vectors / np.maximum(lengths, TINY).astype(vectors.dtype))


def mean(rows: Rows, read: Read) -> Array:
    return np.asarray(sum(read(block).sum(axis=0, dtype=np.float64) for block in rows.blocks()) / len(rows))


@dataclass(frozen=True)
class ClassMeans:
    classes: Array  # those that have an image, in order
    counts: Array
    means: Array

    def of(self, labels: Array) -> Array:
        return self.means[np.searchsorted(self.classes, labels)]


def class_means(rows: Rows, read: Read) -> ClassMeans:
    classes, counts = np.unique(rows.labels, return_counts=True)
    sums = np.zeros((len(classes), read(rows[:1]).shape[1]))
    for block in rows.blocks():
        present, places = np.unique(block.labels, return_inverse=True)
        membership = (places == np.arange(len(present))[:, None]).astype(np.float32)
        sums[np.searchsorted(classes, present)] += membership @ read(block)
    return ClassMeans(classes, counts, (sums / counts[:, None]).astype(np.float32))


def second_moment(rows: Rows, read: Read) -> Array:
    """The mean of x xᵀ."""
    total = np.zeros((read(rows[:1]).shape[1],) * 2)
    for block in rows.blocks(512):
        values = read(block).astype(np.float64)
        total += values.T @ values
    return total / len(rows)


def percentile(rows: Rows, feature: Feature, share: float) -> Array:
    """Of all the feature's values together, on at most 1024 images."""
    return np.asarray(np.quantile(rows.sample(1024).read(feature), share, overwrite_input=True), np.float32)


def mean_and_spread(rows: Rows, read: Read) -> tuple[Array, Array]:
    centre = mean(rows, read)
    deviation = np.sqrt(mean(rows, lambda block: np.square(read(block) - centre)))
    # A share of the tap's average keeps a nearly constant channel from drowning the others.
    return centre, deviation + 0.1 * deviation.mean() + 1e-6 * np.abs(centre).mean() + TINY


def deviation(values: Array) -> float:
    """The standard deviation of a normal distribution with their quartiles."""
    return float(np.subtract(*np.quantile(values, [0.75, 0.25])) / 1.349)


def median_and_tail(values: Array) -> tuple[Array, Array]:
    """Each column's median, and the way from there to its 95th percentile."""
    median, high = np.nanquantile(values, [0.5, 0.95], axis=0)
    # A measure that barely varies, like a saturated softmax, must not turn rounding noise into evidence.
    return median, np.maximum(high - median, 1e-3 * np.abs(median) + 1e-6)
