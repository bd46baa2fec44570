"""MaxLogit (Hendrycks et al., 2022)."""

from onnx_ir import Value

from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import ScoreBuilder


class MaxLogit(Score):
    """-max logits."""

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        return op.Neg(op.ReduceMax(op.take(self.logits), axes=[1]))
