"""The Mahalanobis distance on unit-length embeddings (Müller and Hein, "Mahalanobis++", 2025)."""

from onnx_ir import Value

from edgeood.scores.base import AS_A_DISTANCE, Score, Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.fitting import normalised
from edgeood.scores.gaussians import fit_gaussians, nearest_squared
from edgeood.scores.nodes import unit_length
from edgeood.scores.rows import Rows


class UnitMahalanobis(Score):
    """The distance of z / ‖z‖ to the nearest class mean. It cannot see an input that only scales the embedding."""

    needs_classes = False
    memorised = AS_A_DISTANCE

    def fit(self, rows: Rows) -> Statistics:
        return fit_gaussians(rows, normalised(self.embedding), "class")

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        return op.Sqrt(nearest_squared(op, unit_length(op, op.take(self.embedding)), statistics, "class"))
