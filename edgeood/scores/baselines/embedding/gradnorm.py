"""GradNorm (Huang et al., 2021), in closed form."""

from onnx_ir import Value

from edgeood.scores.core.base import NothingFitted, Score
from edgeood.scores.core.features import ScoreBuilder


class GradNorm(Score):
    """-‖z‖₁ ‖C softmax - 1‖₁: the L1 norm of the gradient of Σ_y -log softmax_y by the last layer's weights."""

    needs_head = True

    def emit(self, op: ScoreBuilder, statistics: NothingFitted) -> Value:
        excess = op.Sub(op.Mul(op.Softmax(op.take(self.logits), axis=1), float(self.logits.width)), 1.0)
        return op.Neg(op.Mul(op.ReduceL1(op.take(self.embedding), axes=[1]), op.ReduceL1(excess, axes=[1])))
