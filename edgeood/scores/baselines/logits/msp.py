"""Maximum softmax probability (Hendrycks and Gimpel, 2017)."""

from dataclasses import dataclass

from onnx_ir import Value

from edgeood.scores.core.base import NothingFitted, Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.parameters import Parameters


@dataclass(frozen=True)
class MspParameters(Parameters):
    temperature: float = 1.0


class Msp(Score):
    """-max softmax(logits / T). In float32 it cannot tell confident inputs apart."""

    Parameters = MspParameters

    def emit(self, op: ScoreBuilder, statistics: NothingFitted) -> Value:
        probabilities = op.Softmax(op.Div(op.take(self.logits), self.parameters.temperature), axis=1)
        return op.Neg(op.ReduceMax(probabilities, axes=[1]))
