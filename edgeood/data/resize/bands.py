"""A filter as small dense matrices. Neighbouring pixels read neighbouring sources, so the whole matrix is a band."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from edgeood.arrays import Array
from edgeood.data.resize.filters import OVERSHOOTING, Axis, FilterWeights, filter_weights

BLOCK = 8  # lines; larger blocks multiply more zeros, and smaller ones read more lines twice


class Band(NamedTuple):
    """Block b of the result is weights[b] @ source[span][lines[b]] / total. Zeros fill up the last, past `kept`."""

    span: slice
    lines: Array  # [count, reach], counting up
    weights: Array  # float32 [count, BLOCK, reach]
    total: int
    kept: int

    @property
    def length(self) -> int:
        return int(self.span.stop - self.span.start)


class Bands(NamedTuple):
    """A whole resize. Each of the two passes ends in rounding and clipping to levels."""

    down: Band
    across: Band
    is_down_first: bool


def pillows_bands(interpolation: str, rows: Axis, columns: Axis) -> Bands:
    return Bands(
        _band(filter_weights(interpolation, rows), 1),
        _band(filter_weights(interpolation, columns), 1),
        is_down_first=False,
    )


def byte_bands(interpolation: str, rows: Axis, columns: Axis) -> Bands:
    """Going down first is faster, since rows can be mixed as they lie in memory.

    It shows only where a filter overshoots black or white, which it seldom does once the picture is halved.
    """
    is_down_first = rows.step >= 2 or interpolation not in OVERSHOOTING
    return Bands(_byte_band(interpolation, rows), _byte_band(interpolation, columns), is_down_first)


@lru_cache(256)
def _byte_band(interpolation: str, axis: Axis) -> Band:
    """With whole weights that span at most 255.

    It is their running sum that is rounded, which keeps a flat area exact and an edge within half a level. An odd total
    leaves no result halfway between two levels, so that every processor and runtime rounds alike.
    """
    places, weights = filter_weights(interpolation, axis)
    total = (int(253 / (weights.max() - min(weights.min(), 0))) - 1) | 1  # rounding may add one at either end
    return _band(FilterWeights(places, np.diff(np.rint(weights.cumsum(axis=1) * total), axis=1, prepend=0)), total)


def _band(filtered: FilterWeights, total: int) -> Band:
    places, weights = filtered
    if places[-1, -1] - places[0, 0] < places.size:
        used, ranks = np.arange(places[0, 0], places[-1, -1] + 1), places - places[0, 0]
    else:  # without antialiasing, most lines are skipped
        ranks = np.searchsorted(used := np.unique(places), places)
    firsts = np.arange(0, len(places), BLOCK)
    starts = ranks[firsts, 0]
    reach = (np.maximum.reduceat(ranks[:, -1], firsts) - starts).max() + 1
    starts = np.minimum(starts, len(used) - reach)  # so that none reads past the edge
    made = np.arange(len(places))[:, None]
    cells = made * reach + ranks - starts[made // BLOCK]
    blocks = np.bincount(cells.ravel(), weights.ravel(), len(starts) * BLOCK * reach).astype(np.float32)
    span, lines = slice(int(used[0]), int(used[-1]) + 1), used[starts[:, None] + np.arange(reach)] - used[0]
    return Band(span, lines, blocks.reshape(-1, BLOCK, reach), total, len(places))
