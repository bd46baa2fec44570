"""The Mahalanobis distance on the embedding (Lee et al., 2018)."""

from onnx_ir import Value

from edgeood.scores.core.base import AS_A_DISTANCE, Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.fitting import raw
from edgeood.scores.core.gaussians import Gaussians, fit_gaussians
from edgeood.scores.core.rows import Rows


class Mahalanobis(Score):
    """The distance to the nearest class mean, under the covariance within classes."""

    Statistics = Gaussians
    needs_classes = False
    memorised = AS_A_DISTANCE

    def fit(self, rows: Rows) -> Gaussians:
        return fit_gaussians(rows, raw(self.embedding))

    def emit(self, op: ScoreBuilder, statistics: Gaussians) -> Value:
        return op.Sqrt(statistics.nearest_squared(op, op.take(self.embedding)))
