"""M+Proj of Dadalto et al. (2023), their best on ViT."""

from dataclasses import dataclass, replace

from onnx_ir import Value

from edgeood.scores.core.base import AS_A_DISTANCE
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.fitting import raw
from edgeood.scores.core.gaussians import Gaussians, fit_gaussians
from edgeood.scores.core.rows import Rows
from edgeood.scores.trajectories.trajectory import Reference, TrajectoryScore


@dataclass(frozen=True)
class DistanceStatistics:
    gaussians: tuple[Gaussians, ...]  # of each tap
    reference: Reference


class MahalanobisProjection(TrajectoryScore):
    """u_l is the Mahalanobis distance to the nearest class at tap l. Far is unfamiliar, so the score is +s."""

    Statistics = DistanceStatistics
    needs_classes = False
    memorised = AS_A_DISTANCE

    def fit(self, rows: Rows) -> DistanceStatistics:
        statistics = DistanceStatistics(tuple(fit_gaussians(rows, raw(tap)) for tap in self.taps), self.unscaled)
        return replace(statistics, reference=self.fit_reference(rows, statistics))

    def emit(self, op: ScoreBuilder, statistics: DistanceStatistics) -> Value:
        return op.MatMul(self._distances(op, statistics), statistics.reference.weights[:, None])

    def trajectory(self, op: ScoreBuilder, statistics: DistanceStatistics) -> Value:
        return op.Mul(self._distances(op, statistics), statistics.reference.scales)

    def _distances(self, op: ScoreBuilder, statistics: DistanceStatistics) -> Value:
        squares = [
            each.nearest_squared(op, op.take(tap)) for each, tap in zip(statistics.gaussians, self.taps, strict=True)
        ]
        return op.Sqrt(op.join(squares))
