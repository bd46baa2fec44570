"""Relative Mahalanobis (Ren et al., 2021) on normalised features (Müller and Hein, 2025)."""

from dataclasses import dataclass

from onnx_ir import Value

from edgeood.scores.core.base import Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.fitting import normalised
from edgeood.scores.core.gaussians import Gaussians, fit_gaussians
from edgeood.scores.core.nodes import unit_length
from edgeood.scores.core.rows import Rows


@dataclass(frozen=True)
class RelativeStatistics:
    classes: Gaussians
    background: Gaussians


class RelativeMahalanobis(Score):
    """The squared distance to the nearest class, less that to one Gaussian over all classes."""

    Statistics = RelativeStatistics

    def fit(self, rows: Rows) -> RelativeStatistics:
        read = normalised(self.embedding)
        return RelativeStatistics(fit_gaussians(rows, read), fit_gaussians(rows, read, by_class=False))

    def emit(self, op: ScoreBuilder, statistics: RelativeStatistics) -> Value:
        direction = unit_length(op, op.take(self.embedding))
        return op.Sub(*(each.nearest_squared(op, direction) for each in (statistics.classes, statistics.background)))
