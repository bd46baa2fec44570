"""Allowing for calibration images that the network was trained on.

It is surer of those than of any fresh image, so a threshold set on them flags far too many. Warped copies score much
as fresh images do, so each quantile of a memorised measure moves as the warp moved it.
"""

from dataclasses import dataclass

import numpy as np

from edgeood.arrays import Array
from edgeood.scores.core.features import Feature
from edgeood.scores.core.rows import Rows

# Training shows in the gap between the two largest logits. These were chosen on benchmarks/cases.
# Of unseen images, over a tenth lie close to a decision boundary unless the task is easy. Training empties that band.
_CLOSE = 0.25  # of the median gap
_CLOSE_SHARES = (0.09, 0.14)  # from surely trained on to surely not
# A warp that costs the network nothing has undone nothing.
_FALLEN_SHARES = (0.1, 0.15)  # of warped copies among the lowest tenth of the gaps: from no effect to a clear one
# One that costs it more than this share of its gaps has spoiled the pictures, unless even the least gap was that wide.
_MOST_LOST = 0.22
_STRETCH = 1.15  # since the warp undoes only part of the memorisation


@dataclass(frozen=True)
class Warped:
    places: Array  # of the originals, among the calibration rows
    rows: Rows
    weight: float  # from 0 for images that look unseen, to 1 for those that look trained on

    @classmethod
    def of(cls, originals: Rows, places: Array, rows: Rows, logits: Feature) -> "Warped":
        before, after = (_gaps(each, logits) for each in (originals[places], rows))
        close = np.mean(before < _CLOSE * np.median(before))
        doubt = np.sqrt(close * (1 - close) / len(before))  # with few images, assume the worse
        fallen = np.mean(after < np.quantile(before, _FALLEN_SHARES[0]))
        weight = np.interp(close - doubt, _CLOSE_SHARES, (1, 0)) * np.interp(fallen, _FALLEN_SHARES, (0, 1))
        lost, most = before.mean() - after.mean(), max(_MOST_LOST * before.mean(), before.min())
        return cls(places, rows, float(weight * (most / lost if lost > most else 1)))

    def as_if_unseen(self, measures: Array, originals: Array, copies: Array, shares: tuple[float, ...]) -> Array:
        """`originals` and `copies` are the measures of a sample, and `shares` is the score's `memorised`."""
        raised = measures.copy()
        for column, share in enumerate(shares):
            sign = np.sign(share)
            is_finite = np.isfinite(originals[:, column]) & np.isfinite(copies[:, column])
            if sign and is_finite.any():
                before, after = (sign * each[is_finite, column] for each in (originals, copies))
                raised[:, column] += share * self.weight * moved_like(sign * measures[:, column], before, after)
        return raised


def moved_like(values: Array, originals: Array, copies: Array) -> Array:
    """How far each value rises, if each quantile does as it did from the originals to their warped copies."""
    if not (len(originals) and len(copies)):
        return np.zeros(len(values))
    shares = _quantiles(len(values))[np.argsort(np.argsort(values))]
    before, after = (np.interp(shares, _quantiles(len(each)), np.sort(each)) for each in (originals, copies))
    return np.asarray(_STRETCH * np.maximum(after - before, 0))


def _gaps(rows: Rows, logits: Feature) -> Array:
    two_largest = np.concatenate([np.partition(block.read(logits), -2)[:, -2:] for block in rows.blocks()])
    return np.asarray(two_largest[:, 1] - two_largest[:, 0])


def _quantiles(count: int) -> Array:
    return np.arange(1, count + 1) / (count + 1)
