"""A threshold whose false-alarm rate holds on images that calibration never saw.

Images that built the statistics score too well, so each is scored by statistics fitted without it. Of n such scores, a
fresh one exceeds the m-th largest with probability m / (n + 1).
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from edgeood.arrays import Array
from edgeood.errors import EdgeoodError
from edgeood.names import WORST_SCORE

FOLDS = 5
LONGEST_RUN = 64  # of consecutive images in one fold


def images_needed(rate: float) -> int:
    return max(math.ceil(1 / rate - 1 - 1e-9), 2)


def require_enough(count: int, rate: float, kind: str = "calibration") -> None:
    if count < images_needed(rate):
        raise EdgeoodError(
            f"{count} {kind} image{'' if count == 1 else 's'} cannot support a false-alarm rate of {100 * rate:g}%: "
            f"that takes at least {images_needed(rate)}.\nAdd images, or raise --false-alarm-rate."
        )


def alarm_rank(count: int, rate: float) -> int:
    """The threshold is the held-out score of this rank, counting the largest as 1.

    Near copies and outliers may leave fewer scores than the rate takes. The largest is then the best there is.
    """
    return min(max(math.floor(rate * (count + 1) + 1e-9), 1), count)


def largest_first(scores: Array) -> Array:
    return np.sort(scores)[::-1]


def threshold_for(held_out: Array, rate: float, *, is_surprise: bool = False) -> float:
    """A surprise of s is passed by a share exp(-s) of normal images at most, so it can outrun the held-out scores."""
    value = float(held_out[alarm_rank(len(held_out), rate) - 1])
    if is_surprise:  # the checks keep half of the rate, however many images the guards flag
        least = -math.log(rate) if len(held_out) < images_needed(rate) else -math.inf
        return float(np.float32(np.clip(value, least, -math.log(rate / 2))))
    if value >= np.float32(WORST_SCORE):
        raise EdgeoodError("The scores of many calibration images overflow. Check the preprocessing and the weights.")
    return value


@dataclass(frozen=True)
class FalseAlarms:
    expected: float
    range: tuple[float, float]  # where the real rate lies for 95 of 100 calibration sets of this size


def false_alarms(held_out: Array, threshold: float, outliers: int = 0) -> FalseAlarms:
    """Images like the `outliers` that were set aside will be flagged, if they come. The range allows for both."""
    # The share of fresh scores above the m-th largest of n follows Beta(m, n + 1 - m).
    rank = min(int(np.sum(held_out > threshold)) + 1, len(held_out))
    low, high = special.betaincinv([rank, rank + outliers], len(held_out) + 1 - rank, [0.025, 0.975]).tolist()
    return FalseAlarms((rank + outliers) / (len(held_out) + outliers + 1), (low, high))


def one_a_scene(scenes: Array) -> Array:
    """The place of each scene's first image, in order."""
    return np.sort(np.unique(scenes, return_index=True)[1])


def assign_folds(labels: Array, scenes: Array) -> Array:
    """A near copy of an image must not stay behind when the image is held out."""
    _, first, scene_of = np.unique(scenes, return_index=True, return_inverse=True)
    folds = np.empty(len(labels), np.int8)
    folds[np.sort(first)] = _deal(labels[np.sort(first)])
    return np.asarray(folds[first[scene_of]])


def _deal(labels: Array) -> Array:
    """Spread each class evenly over the folds, in runs: neighbouring files are often frames of one scene."""
    order = np.argsort(labels, kind="stable")
    _, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    start, count = np.repeat(starts, counts), np.repeat(counts, counts)
    runs = np.minimum(count, FOLDS * -(-count // (FOLDS * LONGEST_RUN)))
    folds = np.empty(len(labels), np.int8)
    folds[order] = ((np.arange(len(labels)) - start) * runs // count + start) % FOLDS
    return folds


def representative(labels: Array, classes: int, needed: int) -> Array:
    """Which images may stand for fresh ones.

    A class's only image, held out, plays a fresh image of a class that has none. That is fair only as often as there
    are such classes, since each is hardly commoner than one that was seen once.
    """
    counts = np.bincount(labels, minlength=classes)
    alone = np.flatnonzero(counts[labels] == 1)
    surplus = alone[int(np.sum(counts == 0)) :]
    keep = np.ones(len(labels), bool)
    # If most images are alone in their class, the rest are no fair sample; a cautious threshold is the lesser evil.
    keep[surplus] = len(labels) - len(surplus) < max(needed, len(labels) / 2)
    return keep
