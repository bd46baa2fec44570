"""How rare a value is among normal images: its surprise, which is minus the logarithm of its tail probability.

The tail is piecewise exponential, with a knot wherever the probability halves. The gap between the i-th largest
value and the next is on average the tail's scale over i (Rényi, 1953). Each piece's scale comes from its own gaps,
shrunk toward the piece before it. So the tail follows the data where there is plenty, and goes on smoothly beyond.
"""

import numpy as np

from edgeood.arrays import Array

HALVING = np.log(2)  # the surprise from one knot to the next
_PRIOR_GAPS = 4  # how many the piece before counts for


def fit_tail(values: Array, least_scale: float) -> Array:
    """The knots: values that a share of 1, 1/2, 1/4 and so on of normal images exceed."""
    ordered = np.sort(values.astype(np.float64))[::-1]
    ranks, median = np.arange(1, len(ordered)), np.median(ordered)
    gaps, pieces = -np.diff(ordered), np.log2(len(ordered) / (ranks + 0.5)).astype(int)
    scale = 2 * np.maximum(ordered - median, 0).mean()
    knots = [min(ordered[-1], median - least_scale), median]
    for piece in range(1, max(pieces.max(initial=0), 1) + 1):
        if count := np.sum(is_own := pieces == piece):
            scale += count / (count + _PRIOR_GAPS) * (gaps[is_own].sum() / np.sum(1 / ranks[is_own]) - scale)
        scale = max(scale, least_scale)
        knots.append(knots[-1] + HALVING * scale)
    return np.array(knots)


def ramps(knots: Array) -> tuple[Array, Array]:
    """Starts and slopes, with which the surprise of x is Σ slope * max(x - start, 0). It has no ceiling."""
    return knots[:-1], np.diff(HALVING / np.diff(knots), prepend=0)
