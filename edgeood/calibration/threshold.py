"""A threshold whose false-alarm rate holds on images that calibration never saw.

Images that built the statistics score too well, so each is scored by statistics fitted without it. Of n such scores, a
fresh one exceeds the m-th largest with probability m / (n + 1).
"""

import math

import numpy as np

from edgeood.arrays import Array
from edgeood.errors import EdgeoodError
from edgeood.graph.builder import Builder
from edgeood.graph.probe import Probe
from edgeood.names import WORST_SCORE
from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.rows import Rows
from edgeood.scores.stored import worst_unless_finite

FOLDS = 5
LONGEST_RUN = 64  # of consecutive images in one fold
ENOUGH = 50_000  # held-out scores, after which further folds would change little


def images_needed(rate: float) -> int:
    return max(math.ceil(1 / rate - 1 - 1e-9), 2)


def require_enough(count: int, rate: float, kind: str = "calibration") -> None:
    if count < images_needed(rate):
        raise EdgeoodError(
            f"{count} {kind} image{'' if count == 1 else 's'} cannot support a false-alarm rate of {100 * rate:g}%: "
            f"that takes at least {images_needed(rate)}.\nAdd images, or raise --false-alarm-rate."
        )


def alarm_rank(count: int, rate: float) -> int:
    """The threshold is the held-out score of this rank, counting the largest as 1."""
    require_enough(count, rate)
    return min(math.floor(rate * (count + 1) + 1e-9), count)


def cross_fit(score: Score, rows: Rows, digests: Array, rate: float) -> tuple[Statistics, Array]:
    """The statistics of all the rows, and held-out scores from the largest down."""
    _, first, copy_of = np.unique(digests, return_index=True, return_inverse=True)
    require_enough(len(first), rate, "different")
    distinct = np.sort(first)
    folds = np.empty(len(rows), np.int8)
    folds[distinct] = _assign_folds(rows.labels[distinct])
    folds = folds[first[copy_of]]  # a copy of an image must not stay behind when the image is held out
    is_judged = np.zeros(len(rows), bool)
    is_judged[distinct[_representative(rows.labels[distinct], score.anatomy.classes, images_needed(rate))]] = True

    parts: list[Array] = []
    for fold in np.unique(folds[is_judged]):
        statistics = score.fit(rows[folds != fold])
        held_out = rows[is_judged & (folds == fold)]
        parts += held_out.run(lambda op, fitted=statistics: score.emit(op, fitted), score.block)  # type: ignore[misc]
        del statistics
        if sum(map(len, parts)) >= max(ENOUGH, 100 / rate):
            break
    measures = np.concatenate(parts)
    statistics = score.fit(rows) | score.fit_combination(measures)

    op = ScoreBuilder(Builder.empty().model)
    op.output("score", score.combine(op, op.input("measures", measures.shape[1:]), statistics), 1)
    scores = worst_unless_finite(Probe(op.model)(measures)["score"][:, 0])
    return statistics, np.sort(scores)[::-1]


def threshold_for(held_out: Array, rate: float) -> tuple[float, float]:
    """The threshold, and the false-alarm rate to expect of it."""
    threshold = float(held_out[alarm_rank(len(held_out), rate) - 1])
    if threshold >= np.float32(WORST_SCORE):
        raise EdgeoodError("The scores of many calibration images overflow. Check the preprocessing and the weights.")
    return threshold, (int(np.sum(held_out > threshold)) + 1) / (len(held_out) + 1)


def _assign_folds(labels: Array) -> Array:
    """Spread each class evenly over the folds, in runs: neighbouring files are often frames of one scene."""
    order = np.argsort(labels, kind="stable")
    _, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    start, count = np.repeat(starts, counts), np.repeat(counts, counts)
    runs = np.minimum(count, FOLDS * -(-count // (FOLDS * LONGEST_RUN)))
    folds = np.empty(len(labels), np.int8)
    folds[order] = ((np.arange(len(labels)) - start) * runs // count + start) % FOLDS
    return folds


def _representative(labels: Array, classes: int, needed: int) -> Array:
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
