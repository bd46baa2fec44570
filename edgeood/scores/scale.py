"""SCALE (Xu et al., 2024)."""

from onnx_ir import Value

from edgeood.graph.anatomy import Anatomy
from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.fitting import TINY
from edgeood.scores.nodes import apply_head, negative_energy

PERCENTILE = 0.85


class Scale(Score):
    """The energy after scaling the embedding by exp(its sum / the sum of its top 15%).

    It was designed for non-negative embeddings, and can fall to chance on others.
    """

    def __init__(self, anatomy: Anatomy) -> None:
        super().__init__(anatomy)
        self.head = anatomy.require_head("scale")

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        embedding = op.take(self.embedding)
        strongest, _ = op.top(embedding, max(1, self.embedding.width - round(self.embedding.width * PERCENTILE)))
        ratio = op.Div(op.ReduceSum(embedding, axes=[1]), op.Max(op.ReduceSum(strongest, axes=[1]), TINY))
        return negative_energy(op, apply_head(op, op.Mul(embedding, op.Exp(ratio)), self.head))
