"""The energy score (Liu et al., 2020)."""

from onnx_ir import Value

from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.nodes import negative_energy


class Energy(Score):
    """-log Σ exp(logits)."""

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        return negative_energy(op, op.take(self.logits))
