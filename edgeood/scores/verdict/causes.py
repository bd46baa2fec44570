"""What is wrong with a flagged picture: a kernel ridge regression from its symptoms to the causes of made-up faults.

The symptoms are the picture's statistics, how evenly it has them and, for a fixed camera, how unlike its view it is.
"""

from dataclasses import dataclass

import numpy as np
from onnx_ir import Value
from scipy import linalg
from scipy.spatial.distance import cdist

from edgeood.arrays import Array
from edgeood.graph.preprocess.pixels import PixelLayout
from edgeood.names import CAUSES
from edgeood.scores.core.features import Feature, ScoreBuilder, picture_statistics
from edgeood.scores.core.fitting import TINY

_SHARPNESS, _RIDGE, _SHRINKAGE = 0.3, 0.1, 0.05
_VIEWS_SAY = 2.0  # beyond its share, since it alone shows a move


@dataclass(frozen=True)
class Causes:
    """The kernel is exp(-|x - example|²). Its factor exp(-|x|²) changes no choice, so what is left is linear in x."""

    directions: Array  # [symptoms, examples]
    offsets: Array
    weights: Array  # [examples, causes]

    def emit(self, op: ScoreBuilder, layout: PixelLayout, dissimilarity: Value | None) -> Value:
        """[N, 1]: places in `CAUSES`."""
        symptoms = op.join(
            [*map(op.take, symptom_features(layout)), *([] if dissimilarity is None else [dissimilarity])]
        )
        nearness = op.Softmax(op.Gemm(symptoms, self.directions, self.offsets), axis=1)
        return op.ArgMax(op.MatMul(nearness, self.weights), axis=1)


def symptom_features(layout: PixelLayout) -> list[Feature]:
    return [picture_statistics(layout), Feature(f"evenness {layout}", 2 * layout.statistics_width, layout.evenness)]


def fit_causes(symptoms: Array, causes: Array, *, with_view: bool) -> Causes:
    """Distances count in the spread within a cause. `with_view` says that the last symptom is the view's."""
    targets, centre, spread = np.eye(len(CAUSES))[causes], symptoms.mean(axis=0), symptoms.std(axis=0) + 1e-3
    standard = (symptoms - centre) / spread
    within = standard - (targets / np.maximum(targets.sum(axis=0), 1)) @ (targets.T @ standard)
    unit = np.eye(len(centre))
    matrix = linalg.inv(linalg.cholesky(within.T @ within / len(within) + _SHRINKAGE * unit))
    matrix = np.hstack([matrix, _VIEWS_SAY * with_view * unit[:, -1:]])
    matrix *= np.sqrt(_SHARPNESS / ((standard @ matrix).var(axis=0).sum() + TINY))
    points = standard @ matrix
    kernel = np.exp(-cdist(points, points, "sqeuclidean"))
    weights = linalg.solve(kernel + _RIDGE * np.eye(len(points)), targets, assume_a="pos")
    weights[:, ~targets.any(axis=0)] = weights.min() - 1  # so that a cause with no example is never chosen
    directions = 2 * (matrix / spread[:, None]) @ points.T
    offsets = -centre @ directions - np.square(points).sum(axis=1)
    return Causes(*(each.astype(np.float32) for each in (directions, offsets, weights)))
