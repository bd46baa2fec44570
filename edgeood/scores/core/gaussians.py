"""Gaussians with one mean a class and a shared covariance, for the Mahalanobis methods."""

from dataclasses import dataclass, replace

import numpy as np
from onnx_ir import Value
from scipy import linalg

from edgeood.arrays import Array
from edgeood.graph.core.builder import Builder
from edgeood.scores.core.fitting import TINY, Read, class_means, second_moment
from edgeood.scores.core.rows import Rows


@dataclass(frozen=True)
class Gaussians:
    centre: Array
    whitening: Array
    means: Array  # centred and whitened

    def nearest_squared(self, op: Builder, vectors: Value) -> Value:
        """min_y (z - m_y)ᵀ Σ⁻¹ (z - m_y)."""
        white = op.MatMul(op.Sub(vectors, self.centre), self.whitening)
        # The expanded square finds the nearest mean; measuring to it directly avoids that form's cancellation.
        nearest = op.ArgMin(op.Gemm(white, -2 * self.means.T, np.square(self.means).sum(axis=1)), axis=1)
        return op.ReduceSumSquare(op.Sub(white, op.Flatten(op.Gather(self.means, nearest))), axes=[1])


def fit_gaussians(rows: Rows, read: Read, *, by_class: bool = True, least_shrinkage: float = 1e-6) -> Gaussians:
    """The covariance is shrunk toward a multiple of the identity, by as much as images are scarce: (D / 2n)².

    That keeps a singular covariance invertible, and vanishes with enough data.
    """
    rows = rows if by_class else replace(rows, labels=np.zeros_like(rows.labels))
    found = class_means(rows, read)
    covariance = second_moment(rows, lambda block: read(block) - found.of(block.labels))
    size = len(covariance)
    centre = found.counts @ found.means / len(rows)
    # With one image a class nothing varies within classes, and the spread of the means has to set the scale.
    variance = max(np.trace(covariance) / size, 1e-4 * float(found.means.var(axis=0).mean()), TINY)
    shrinkage = np.clip((size / (2 * rows.total)) ** 2, least_shrinkage, 0.5)
    covariance *= 1 - shrinkage
    covariance.flat[:: size + 1] += shrinkage * variance
    inverse, _ = linalg.lapack.dtrtri(linalg.cholesky(covariance, lower=True, overwrite_a=True), lower=True)
    whitening = inverse.T.astype(np.float32)
    means = (found.means - centre).astype(np.float32) @ whitening
    return Gaussians(centre, whitening, means)
