"""SCALE (Xu et al., 2024)."""

from dataclasses import dataclass

from onnx_ir import Value

from edgeood.scores.core.base import NothingFitted, Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.fitting import TINY
from edgeood.scores.core.nodes import apply_head, negative_energy
from edgeood.scores.core.parameters import Parameters


@dataclass(frozen=True)
class ScaleParameters(Parameters):
    percentile: float = 0.85  # the paper's


class Scale(Score):
    """The energy after scaling the embedding by exp(its sum / the sum of its top 15%).

    It was designed for non-negative embeddings, and can fall to chance on others.
    """

    Parameters = ScaleParameters
    needs_head = True

    def emit(self, op: ScoreBuilder, statistics: NothingFitted) -> Value:
        embedding = op.take(self.embedding)
        weaker = round(self.embedding.width * self.parameters.percentile)
        strongest, _ = op.top(embedding, max(1, self.embedding.width - weaker))
        ratio = op.Div(op.ReduceSum(embedding, axes=[1]), op.Max(op.ReduceSum(strongest, axes=[1]), TINY))
        return negative_energy(op, apply_head(op, op.Mul(embedding, op.Exp(ratio)), self.head))
