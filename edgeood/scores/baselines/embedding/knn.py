"""Deep nearest neighbours (Sun et al., 2022)."""

from dataclasses import dataclass

from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.errors import EdgeoodError
from edgeood.scores.core.base import AS_A_DISTANCE, Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.fitting import unit
from edgeood.scores.core.nodes import unit_length
from edgeood.scores.core.parameters import Parameters, option
from edgeood.scores.core.rows import Rows

BANK_SHARE = 0.01  # of the images, as in the paper's reduced setting; the bank is part of the graph
SMALLEST_BANK = 1000


@dataclass(frozen=True)
class KnnParameters(Parameters):
    knn_k: int = option(10, "which neighbour's distance is the score.")

    def __post_init__(self) -> None:
        if not (isinstance(self.knn_k, int) and 1 <= self.knn_k <= SMALLEST_BANK):
            raise EdgeoodError(f"--knn-k must be a whole number from 1 to {SMALLEST_BANK}, not {self.knn_k}.")


@dataclass(frozen=True)
class KnnStatistics:
    bank: Array


class Knn(Score):
    """The distance from the unit-length embedding to its k-th neighbour among 1% of the images, or at least 1000."""

    Statistics = KnnStatistics
    needs_classes = False
    memorised = AS_A_DISTANCE
    Parameters = KnnParameters

    def fit(self, rows: Rows) -> KnnStatistics:
        bank = rows.sample(max(SMALLEST_BANK, round(BANK_SHARE * rows.total)))
        return KnnStatistics(unit(bank.read(self.embedding)))

    def emit(self, op: ScoreBuilder, statistics: KnnStatistics) -> Value:
        similarity = op.MatMul(unit_length(op, op.take(self.embedding)), statistics.bank.T)
        nearest, _ = op.top(similarity, min(self.parameters.knn_k, len(statistics.bank)))
        return op.Sqrt(op.Relu(op.Sub(2.0, op.Mul(op.ReduceMin(nearest, axes=[1]), 2.0))))
