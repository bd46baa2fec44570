"""DICE (Sun and Li, 2022)."""

import numpy as np
from onnx_ir import Value

from edgeood.graph.head import Head
from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.fitting import mean, raw
from edgeood.scores.nodes import apply_head, negative_energy
from edgeood.scores.rows import Rows

SPARSITY = 0.7  # the paper's, for ImageNet


class Dice(Score):
    """The energy of a head that keeps only the 30% of weights that contribute most on average."""

    needs_head = True

    def fit(self, rows: Rows) -> Statistics:
        contribution = mean(rows, raw(self.embedding))[:, None] * self.head.weights
        return {"kept": contribution > np.quantile(contribution, SPARSITY)}

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        sparse = Head(self.head.weights * statistics["kept"], self.head.bias)
        return negative_energy(op, apply_head(op, op.take(self.embedding), sparse))
