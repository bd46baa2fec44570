"""Deep nearest neighbours (Sun et al., 2022)."""

from onnx_ir import Value

from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.fitting import unit
from edgeood.scores.nodes import unit_length
from edgeood.scores.rows import Rows

NEIGHBOUR = 10
BANK_SHARE = 0.01
SMALLEST_BANK = 1000


class Knn(Score):
    """The distance from the unit-length embedding to its 10th neighbour among 1% of the images, or at least 1000."""

    def fit(self, rows: Rows) -> Statistics:
        bank = rows.sample(max(SMALLEST_BANK, round(BANK_SHARE * rows.total)))
        return {"bank": unit(bank.read(self.embedding))}

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        similarity = op.MatMul(unit_length(op, op.take(self.embedding)), statistics["bank"].T)
        nearest, _ = op.top(similarity, min(NEIGHBOUR, len(statistics["bank"])))
        return op.Sqrt(op.Relu(op.Sub(2.0, op.Mul(op.ReduceMin(nearest, axes=[1]), 2.0))))
