"""DICE (Sun and Li, 2022)."""

from dataclasses import dataclass

import numpy as np
from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.graph.analyse.head import Head
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.fitting import mean, raw
from edgeood.scores.core.nodes import apply_head, negative_energy
from edgeood.scores.core.rows import Rows

SPARSITY = 0.7  # the paper's, for ImageNet


@dataclass(frozen=True)
class DiceStatistics:
    kept: Array  # whether each of the head's weights is


class Dice(Score):
    """The energy of a head that keeps only the 30% of weights that contribute most on average."""

    Statistics = DiceStatistics
    needs_head = True

    def fit(self, rows: Rows) -> DiceStatistics:
        contribution = mean(rows, raw(self.embedding))[:, None] * self.head.weights
        return DiceStatistics(contribution > np.quantile(contribution, SPARSITY))

    def emit(self, op: ScoreBuilder, statistics: DiceStatistics) -> Value:
        sparse = Head(self.head.weights * statistics.kept, self.head.bias)
        return negative_energy(op, apply_head(op, op.take(self.embedding), sparse))
