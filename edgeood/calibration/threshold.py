"""A threshold whose false-alarm rate holds on images that calibration never saw.

Images that built the statistics score too well, so each is scored by statistics fitted without it. Of n such scores, a
fresh one exceeds the m-th largest with probability m / (n + 1).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from edgeood.arrays import Array
from edgeood.calibration.memorisation import Warped
from edgeood.errors import EdgeoodError
from edgeood.graph.probe import run_nodes
from edgeood.names import WORST_SCORE
from edgeood.scores.base import Score, Statistics
from edgeood.scores.parts import Part, largest_part
from edgeood.scores.rows import Rows, StoredGraph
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
    """The threshold is the held-out score of this rank, counting the largest as 1.

    Near copies and strangers may leave fewer scores than the rate takes. The largest is then the best there is.
    """
    return min(max(math.floor(rate * (count + 1) + 1e-9), 1), count)


@dataclass(frozen=True)
class Fit:
    statistics: Statistics  # of all the rows
    places: Array  # of the rows that were scored held out: one a scene, of the unseen ones
    parts: Array
    scores: Array

    @property
    def held_out(self) -> Array:
        return largest_first(self.scores)


def largest_first(scores: Array) -> Array:
    return np.sort(scores)[::-1]


def cross_fit(
    score: Score, rows: Rows, scenes: Array, rate: float, is_unseen: Array | None = None, warped: Warped | None = None
) -> Fit:
    one_each, folds = one_a_scene(scenes), assign_folds(rows.labels, scenes)
    one_each = one_each if is_unseen is None else one_each[is_unseen[one_each]]
    is_judged = np.zeros(len(rows), bool)
    is_judged[one_each[_representative(rows.labels[one_each], score.anatomy.classes, images_needed(rate))]] = True

    places: list[Array] = []
    measures: list[Array] = []
    originals: list[Array] = []
    copies: list[Array] = []
    for fold in np.unique(folds[is_judged]):
        statistics = score.fit(rows[folds != fold])
        graph = StoredGraph(partial(score.emit, statistics=statistics))
        places.append(np.flatnonzero(is_judged & (folds == fold)))
        measures += map(graph, rows[places[-1]].blocks(score.block))
        if warped is not None:
            is_here = folds[warped.places] == fold
            originals += map(graph, rows[warped.places[is_here]].blocks(score.block))
            copies += map(graph, warped.rows[is_here].blocks(score.block))
        del statistics, graph
        if sum(map(len, measures)) >= max(ENOUGH, 100 / rate):
            break
    held_out = np.concatenate(measures)
    if warped is not None and copies:
        held_out = warped.as_if_unseen(held_out, np.concatenate(originals), np.concatenate(copies), score.memorised)
    statistics = score.fit(rows) | score.fit_combination(held_out)

    parts = run_nodes(lambda op, values: score.emit_parts(op, values, statistics), held_out)
    return Fit(statistics, np.concatenate(places), parts, scores_from_parts(parts, score.parts))


def scores_from_parts(values: Array, parts: Sequence[Part]) -> Array:
    return worst_unless_finite(run_nodes(lambda op, each: largest_part(op, each, parts), values)[:, 0])


@dataclass(frozen=True)
class Threshold:
    value: float
    expected_rate: float
    rate_range: tuple[float, float]  # where the real rate lies for 95 of 100 calibration sets of this size


def threshold_for(held_out: Array, rate: float) -> Threshold:
    value = float(held_out[alarm_rank(len(held_out), rate) - 1])
    if value >= np.float32(WORST_SCORE):
        raise EdgeoodError("The scores of many calibration images overflow. Check the preprocessing and the weights.")
    return threshold_at(held_out, value)


def threshold_at(held_out: Array, value: float) -> Threshold:
    # The share of fresh scores above the m-th largest of n follows Beta(m, n + 1 - m).
    rank, count = min(int(np.sum(held_out > value)) + 1, len(held_out)), len(held_out)
    low, high = special.betaincinv(rank, count + 1 - rank, [0.025, 0.975]).tolist()
    return Threshold(value, rank / (count + 1), (low, high))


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
