"""Fitting the regression that flags whatever is like the rejected examples."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from edgeood.arrays import Array
from edgeood.calibration.cleaning.scenes import leaders
from edgeood.calibration.held_out.conformal import assign_folds
from edgeood.calibration.held_out.samples import Sample, Samples
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import reject_features
from edgeood.scores.core.kernel import Embedding, KernelSum, fit_sharpness, kernel, nearest_gap
from edgeood.scores.core.rows import StoredGraph
from edgeood.scores.verdict.combined import Rejects
from edgeood.scores.verdict.guards import Guard

MOST_EXAMPLES = 4096  # each is a row of a matrix in the graph, and the fit's time grows with the cube
AT_AN_EXAMPLE = Guard(usual=0.0, limit=0.9)
# The examples have next to no ridge, so the regression passes through each of them, and the guard flags them all.
_RIDGE, _EXAMPLES_RIDGE = 0.3, 1e-3
_SAME_SCENE = 0.5  # of the distance between a normal scene and its nearest


@dataclass(frozen=True)
class Rejection:
    rejects: Rejects
    held_out: list[Array]  # the regression at each condition's sample
    by_fold: list[tuple[Rejects, Sample]]  # fits, and the examples that each has not seen


def fit_rejection(score: Score, samples: Samples) -> Rejection:
    normal, features = [each.sample for each in samples.conditions], reject_features(score.anatomy)
    everything = sum([*normal, samples.rejected], Sample()).rows
    embedding = Embedding.fit(everything, features)
    vectors = StoredGraph(lambda op: embedding.emit(op, features)).of_all(everything)
    is_example = np.arange(len(vectors)) >= len(vectors) - len(samples.rejected)
    sharpness, examples = fit_sharpness(vectors[~is_example]), vectors[is_example]
    similarity = kernel(vectors, vectors, sharpness)

    def fitted_on(is_used: Array) -> Rejects:
        ridged = similarity[np.ix_(is_used, is_used)] + np.diag(np.where(is_example, _EXAMPLES_RIDGE, _RIDGE)[is_used])
        weights = np.zeros((len(vectors), 1), np.float32)
        weights[is_used, 0] = linalg.solve(ridged, is_example[is_used].astype(float), assume_a="pos")
        return Rejects(embedding, KernelSum(vectors, sharpness, weights))

    # A video's frames of one thing must be left out together, or they would vouch for each other.
    scenes = leaders(examples, _SAME_SCENE * np.sqrt(2 * nearest_gap(vectors[~is_example])))
    example_folds = assign_folds(np.zeros(len(scenes), np.int64), scenes)
    folds = [assign_folds(each.rows.labels, np.arange(len(each))) for each in normal]
    all_folds = np.concatenate([*folds, example_folds if example_folds.any() else np.full(len(scenes), -1)])
    held_out, by_fold = np.zeros(len(vectors), np.float32), []
    for fold in np.unique(all_folds[all_folds >= 0]):
        rejects = fitted_on(all_folds != fold)
        held_out[all_folds == fold] = similarity[all_folds == fold] @ rejects.regression.weights[:, 0]
        if (is_left_out := all_folds[is_example] == fold).any():
            by_fold.append((rejects, samples.rejected[is_left_out]))
    by_condition = np.split(held_out, np.cumsum([len(each) for each in normal]))[:-1]
    return Rejection(fitted_on(np.ones(len(vectors), bool)), by_condition, by_fold)
