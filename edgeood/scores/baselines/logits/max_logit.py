"""MaxLogit (Hendrycks et al., 2022)."""

from onnx_ir import Value

from edgeood.scores.core.base import NothingFitted, Score
from edgeood.scores.core.features import ScoreBuilder


class MaxLogit(Score):
    """-max logits."""

    def emit(self, op: ScoreBuilder, statistics: NothingFitted) -> Value:
        return op.Neg(op.ReduceMax(op.take(self.logits), axes=[1]))
