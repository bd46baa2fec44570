"""Relative Mahalanobis (Ren et al., 2021) on normalised features (Müller and Hein, 2025)."""

from onnx_ir import Value

from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.fitting import normalised
from edgeood.scores.gaussians import fit_gaussians, nearest_squared
from edgeood.scores.nodes import unit_length
from edgeood.scores.rows import Rows


class RelativeMahalanobis(Score):
    """The squared distance to the nearest class, less that to one Gaussian over all classes."""

    def fit(self, rows: Rows) -> Statistics:
        read = normalised(self.embedding)
        return fit_gaussians(rows, read, "class") | fit_gaussians(rows, read, "background", by_class=False)

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        direction = unit_length(op, op.take(self.embedding))
        return op.Sub(*(nearest_squared(op, direction, statistics, name) for name in ("class", "background")))
