"""Maximum softmax probability (Hendrycks and Gimpel, 2017)."""

from onnx_ir import Value

from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import ScoreBuilder


class Msp(Score):
    """-max softmax(logits / T). In float32 it cannot tell confident inputs apart."""

    temperature = 1.0

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        probabilities = op.Softmax(op.Div(op.take(self.logits), self.temperature), axis=1)
        return op.Neg(op.ReduceMax(probabilities, axes=[1]))
