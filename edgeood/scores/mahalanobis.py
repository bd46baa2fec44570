"""The Mahalanobis distance on the embedding (Lee et al., 2018)."""

from onnx_ir import Value

from edgeood.scores.base import AS_A_DISTANCE, Score, Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.fitting import raw
from edgeood.scores.gaussians import fit_gaussians, nearest_squared
from edgeood.scores.rows import Rows


class Mahalanobis(Score):
    """The distance to the nearest class mean, under the covariance within classes."""

    needs_classes = False
    memorised = AS_A_DISTANCE

    def fit(self, rows: Rows) -> Statistics:
        return fit_gaussians(rows, raw(self.embedding), "class")

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        return op.Sqrt(nearest_squared(op, op.take(self.embedding), statistics, "class"))
