"""M+Proj of Dadalto et al. (2023), their best on ViT."""

from onnx_ir import Value

from edgeood.scores.base import AS_A_DISTANCE, Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.fitting import raw
from edgeood.scores.gaussians import fit_gaussians, nearest_squared
from edgeood.scores.rows import Rows
from edgeood.scores.trajectory import TrajectoryScore


class MahalanobisProjection(TrajectoryScore):
    """u_l is the Mahalanobis distance to the nearest class at tap l. Far is unfamiliar, so the score is +s."""

    needs_classes = False
    memorised = AS_A_DISTANCE

    def fit(self, rows: Rows) -> Statistics:
        fits = (fit_gaussians(rows, raw(tap), str(index)) for index, tap in enumerate(self.taps))
        return self.with_reference(rows, {name: value for each in fits for name, value in each.items()})

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        return op.MatMul(self._distances(op, statistics), statistics["weights"][:, None])

    def trajectory(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        return op.Mul(self._distances(op, statistics), statistics["scales"])

    def _distances(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        squares = [nearest_squared(op, op.take(tap), statistics, str(index)) for index, tap in enumerate(self.taps)]
        return op.Sqrt(op.join(squares))
