"""Fitting the part of the score that flags whatever is like the rejected examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from edgeood.arrays import Array
from edgeood.calibration.samples import Sample, Samples
from edgeood.calibration.threshold import FOLDS
from edgeood.graph.probe import run_nodes
from edgeood.scores import likeness
from edgeood.scores.base import Score, Statistics
from edgeood.scores.fitting import median_and_tail
from edgeood.scores.rows import StoredGraph
from edgeood.scores.whole import with_likeness

# The new part takes over most of the job of the method's first part, which looks for new classes, and so most of its
# false alarms. The other parts keep theirs, and with them their detection. Chosen on benchmarks/own_models.
FIRST_PART_KEPT, FIRST_PART_SHARED, WEIGHT = 0.7, 0.5, 0.85
_BALL_HEIGHT = 3  # in ways from the scores' median to their 95th percentile
_SMALLEST_RADIUS = 0.02  # rounding would decide within it


@dataclass(frozen=True)
class Rejection:
    statistics: Statistics
    held_out_parts: list[Array]  # each site's, with the new one
    by_fold: list[tuple[Statistics, Sample]]  # discriminants, and the examples that each was fitted without
    normal: Array  # scaled vectors
    examples: Array

    def balls(self, is_missed: Array, threshold: float, held_out: Array) -> Statistics:
        """Each reaches halfway to the nearest normal image. An example that is one gets none."""
        radii = cdist(self.examples[is_missed], self.normal).min(axis=1, initial=np.inf) / 2
        if not (is_apart := radii > _SMALLEST_RADIUS).any():
            return {}
        height = _BALL_HEIGHT * float(median_and_tail(held_out)[1])
        return likeness.fit_balls(self.examples[is_missed][is_apart], radii[is_apart], threshold, height)


def fit_rejection(score: Score, samples: Samples, held_out_parts: Sequence[Array]) -> Rejection:
    """`held_out_parts` are the method's own, for each site's images."""
    statistics = likeness.fit_scaling(samples.sites[0].images.rows, score.anatomy)
    scaled = StoredGraph(lambda op: likeness.scaled(op, score.anatomy, statistics))
    normal, examples = np.vstack([scaled(each.images.rows) for each in samples.sites]), scaled(samples.rejected.rows)

    folds = np.concatenate([each.images.folds for each in samples.sites])
    example_folds = np.arange(len(examples)) % FOLDS if len(examples) >= FOLDS else np.full(len(examples), -1)
    alike, by_fold = np.zeros((len(normal), 1)), []
    for fold in np.unique(folds):
        fitted = likeness.fit_discriminant(normal[folds != fold], examples[example_folds != fold])
        alike[folds == fold] = run_nodes(partial(likeness.discriminant, statistics=fitted), normal[folds == fold])
        if (example_folds == fold).any():
            by_fold.append((fitted, samples.rejected[example_folds == fold]))
    by_site = np.split(alike, np.cumsum([len(each) for each in held_out_parts[:-1]], dtype=int))

    statistics |= likeness.fit_discriminant(normal, examples) | _fit_mixing(held_out_parts[0], by_site[0])
    parts = [
        run_nodes(lambda op, own, added: with_likeness(op, own, added, statistics), *each)
        for each in zip(held_out_parts, by_site, strict=True)
    ]
    return Rejection(statistics, parts, by_fold, normal, examples)


def _fit_mixing(parts: Array, alike: Array) -> Statistics:
    """From the method's parts and the discriminant, to those parts and a new one on the scale of the first."""
    both = np.hstack([parts[:, :1], alike])
    (median, _), tails = median_and_tail(both)
    weights = np.array([FIRST_PART_SHARED, 1]) / tails
    middle, tail = median_and_tail(both @ weights)
    mixing, offset = np.eye(parts.shape[1] + 1), np.zeros(parts.shape[1] + 1)
    scale = WEIGHT * tails[0] / tail
    mixing[[0, -1], -1], offset[-1] = scale * weights, median - scale * middle
    if parts.shape[1] > 1:
        mixing[0, 0], offset[0] = FIRST_PART_KEPT, (1 - FIRST_PART_KEPT) * median
    return {"likeness mixing": mixing, "likeness offset": offset}
