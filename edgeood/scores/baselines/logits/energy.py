"""The energy score (Liu et al., 2020)."""

from onnx_ir import Value

from edgeood.scores.core.base import NothingFitted, Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.nodes import negative_energy


class Energy(Score):
    """-log Σ exp(logits)."""

    def emit(self, op: ScoreBuilder, statistics: NothingFitted) -> Value:
        return negative_energy(op, op.take(self.logits))
