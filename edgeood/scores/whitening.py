"""One Gaussian over several features, folded into a single matrix of bounded size."""

from collections.abc import Sequence

import numpy as np
from onnx_ir import Value
from scipy import linalg

from edgeood.arrays import Array
from edgeood.scores.base import Statistics
from edgeood.scores.features import Feature, ScoreBuilder
from edgeood.scores.fitting import TINY, mean_and_spread, raw, second_moment
from edgeood.scores.rows import Rows
from edgeood.threads import one_blas_thread

MOST_DIMENSIONS = 128  # at batch 1 a product is bound by the memory that its matrix takes
_MOST_IMAGES = 8192  # plenty for so few dimensions


@one_blas_thread()
def fit_whitening(
    rows: Rows, features: Sequence[Feature], name: str, shrinkage: float, least_spread: float = 0.0
) -> Statistics:
    """Standardise, project at random if there are too many dimensions, and whiten with a shrunk covariance.

    Every direction is taken to vary by at least `least_spread`, in the features' own units. Where no such
    figure can be given, as for a network's activations, what a retake of the same scene changes is allowed for.
    """
    rows = rows.sample(_MOST_IMAGES)
    centre, spread = map(np.hstack, zip(*(mean_and_spread(rows, raw(each)) for each in features), strict=True))
    projection = _projection(len(centre)) / spread[:, None]

    def read(block: Rows) -> Array:
        return np.asarray((np.hstack(list(map(block.read, features))) - centre) @ projection)

    covariance = second_moment(rows, read)
    size = len(covariance)
    covariance = (1 - shrinkage) * covariance + shrinkage * max(np.trace(covariance) / size, TINY) * np.eye(size)
    covariance += least_spread**2 * projection.T @ projection
    if rows.retakes is not None and not least_spread:
        moves = np.subtract(*map(read, rows.retakes))
        covariance += moves.T @ moves / len(moves)
    matrix = linalg.solve_triangular(linalg.cholesky(covariance, lower=True), projection.T, lower=True).T
    return {f"{name} centre": centre, f"{name} whitening": (matrix / np.sqrt(size)).astype(np.float32)}


def whitened_length(op: ScoreBuilder, features: Sequence[Feature], statistics: Statistics, name: str) -> Value:
    """The Mahalanobis distance, over the root of the dimensions."""
    matrix = statistics[f"{name} whitening"]
    return op.ReduceL2(op.Gemm(op.take_joined(features), matrix, -statistics[f"{name} centre"] @ matrix), axes=[1])


def _projection(width: int) -> Array:
    if width <= MOST_DIMENSIONS:
        return np.eye(width)
    # Each channel goes to one dimension with a random sign, which needs no factorisation and loses as little.
    random, projection = np.random.RandomState(0), np.zeros((width, MOST_DIMENSIONS))
    projection[random.permutation(width), np.arange(width) % MOST_DIMENSIONS] = random.choice([-1, 1], width)
    return projection
