"""fDBD (Liu and Qin, "Fast Decision Boundary based Out-of-Distribution Detector", 2024)."""

from dataclasses import dataclass

import numpy as np
from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.fitting import mean, raw
from edgeood.scores.core.nodes import length
from edgeood.scores.core.rows import Rows


@dataclass(frozen=True)
class FdbdStatistics:
    centre: Array


class Fdbd(Score):
    """-mean_{c ≠ y} (logit_y - logit_c) / ‖w_y - w_c‖, over ‖z - mean z‖, for the predicted class y.

    That is the mean distance to the decision boundaries, as a share of the distance from the data's centre.
    """

    Statistics = FdbdStatistics
    needs_head = True

    def fit(self, rows: Rows) -> FdbdStatistics:
        return FdbdStatistics(mean(rows, raw(self.embedding)))

    def emit(self, op: ScoreBuilder, statistics: FdbdStatistics) -> Value:
        logits, weights = op.take(self.logits), self.head.weights - self.head.weights.mean(axis=1, keepdims=True)
        largest, predicted = op.top(logits, 1)
        # From the expanded square, since a table of all pairs would not fit a head of many thousand classes.
        squares = np.square(weights).sum(axis=0)
        against_all = op.Gemm(op.Flatten(op.Gather(weights.T, predicted)), -2 * weights, squares)
        least = max(1e-6 * float(squares.mean()), 1e-30)  # for the predicted class itself, whose logits cancel
        apart = op.Sqrt(op.Max(op.Add(against_all, op.Gather(squares, predicted)), least))
        total = op.ReduceSum(op.Div(op.Sub(logits, largest), apart), axes=[1])
        from_centre = length(op, op.Sub(op.take(self.embedding), statistics.centre))
        return op.Div(total, op.Mul(from_centre, float(self.logits.width - 1)))
