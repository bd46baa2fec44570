"""The Mahalanobis distance on unit-length embeddings (Müller and Hein, "Mahalanobis++", 2025)."""

from onnx_ir import Value

from edgeood.scores.core.base import AS_A_DISTANCE, Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.fitting import normalised
from edgeood.scores.core.gaussians import Gaussians, fit_gaussians
from edgeood.scores.core.nodes import unit_length
from edgeood.scores.core.rows import Rows


class UnitMahalanobis(Score):
    """The distance of z / ‖z‖ to the nearest class mean. It cannot see an input that only scales the embedding."""

    Statistics = Gaussians
    needs_classes = False
    memorised = AS_A_DISTANCE

    def fit(self, rows: Rows) -> Gaussians:
        return fit_gaussians(rows, normalised(self.embedding))

    def emit(self, op: ScoreBuilder, statistics: Gaussians) -> Value:
        return op.Sqrt(statistics.nearest_squared(op, unit_length(op, op.take(self.embedding))))
