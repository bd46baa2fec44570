"""IGEOOD on the logits (Gomes et al., 2022)."""

import numpy as np
from onnx_ir import Value
from scipy import special

from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.fitting import class_means, raw
from edgeood.scores.rows import Rows


class Igeood(Score):
    """Minus the mean Fisher-Rao distance, 2 arccos Σ √(p q), to the softmax of each class's mean logits."""

    def fit(self, rows: Rows) -> Statistics:
        return {"roots": np.sqrt(special.softmax(class_means(rows, raw(self.logits)).means, axis=1))}

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        overlap = op.MatMul(op.Sqrt(op.Softmax(op.take(self.logits), axis=1)), statistics["roots"].T)
        return op.Mul(op.ReduceMean(op.Acos(op.Min(overlap, 1.0)), axes=[1]), -2.0)
