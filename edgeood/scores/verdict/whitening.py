"""One Gaussian over several features, folded into a single matrix of bounded size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx_ir import Value
from scipy import linalg

from edgeood.arrays import Array
from edgeood.scores.core.features import Feature, ScoreBuilder
from edgeood.scores.core.fitting import TINY, mean_and_spread, raw, second_moment
from edgeood.scores.core.rows import Rows
from edgeood.threads import one_blas_thread

MOST_DIMENSIONS = 128  # at batch 1 a product is bound by the memory that its matrix takes
_MOST_IMAGES = 8192  # plenty for so few dimensions


@dataclass(frozen=True)
class Whitening:
    """|(x - centre) matrix| is the Mahalanobis distance, over the root of the dimensions."""

    centre: Array
    matrix: Array
    log_size: float  # the mean logarithm of its deviations, in those of the whitening that it was fitted `like`
    retake: float  # the distance by which a retake moves an image


@one_blas_thread()
def fit_whitening(
    rows: Rows, features: Sequence[Feature], retakes: Array, least_spread: float, like: Whitening | None
) -> Whitening:
    """The covariance is shrunk toward that of `like`, or else toward independent features, as far as images are few.

    It allows for what a retake of the same scene changes, of which `retakes` has a row each. Every direction also
    varies by at least `least_spread`, in the features' own units.
    """
    rows = rows.sample(_MOST_IMAGES)
    centre, spread = map(np.hstack, zip(*(mean_and_spread(rows, raw(each)) for each in features), strict=True))
    basis = _projection(len(centre)) / spread[:, None] if like is None else like.matrix * np.sqrt(like.matrix.shape[1])
    covariance = second_moment(rows, lambda block: (block.read_joined(features) - centre) @ basis)
    size, moves = len(covariance), retakes @ basis
    shrinkage = np.clip(size / (size + rows.total), 0.0 if least_spread else 0.3, 0.8)
    covariance = (1 - shrinkage) * covariance + shrinkage * max(np.trace(covariance) / size, TINY) * np.eye(size)
    covariance += least_spread**2 * basis.T @ basis + moves.T @ moves / max(len(moves), 1)
    root = linalg.cholesky(covariance, lower=True)
    matrix = linalg.solve_triangular(root, basis.T, lower=True).T / np.sqrt(size)
    retake = np.sqrt(np.square(retakes @ matrix).sum() / max(len(retakes), 1))
    log_size = 0.0 if like is None else float(np.log(root.diagonal()).mean())
    return Whitening(centre, matrix.astype(np.float32), log_size, float(retake))


def distances(op: ScoreBuilder, features: Sequence[Feature], whitenings: Sequence[Whitening]) -> Value:
    """[N, whitenings]."""
    matrix = np.hstack([each.matrix for each in whitenings])
    white = op.Gemm(op.take_joined(features), matrix, np.hstack([-each.centre @ each.matrix for each in whitenings]))
    if len(whitenings) == 1:
        return op.ReduceL2(white, axes=[1])
    return op.ReduceL2(op.Reshape(white, [-1, len(whitenings), whitenings[0].matrix.shape[1]]), axes=[2], keepdims=0)


def _projection(width: int) -> Array:
    if width <= MOST_DIMENSIONS:
        return np.eye(width)
    # Each channel goes to one dimension with a random sign, which needs no factorisation and loses as little.
    random, projection = np.random.RandomState(0), np.zeros((width, MOST_DIMENSIONS))
    projection[random.permutation(width), np.arange(width) % MOST_DIMENSIONS] = random.choice([-1, 1], width)
    return projection
