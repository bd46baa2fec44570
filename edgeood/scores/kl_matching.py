"""KL matching (Hendrycks et al., 2022)."""

import numpy as np
from onnx_ir import Value
from scipy import special

from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.fitting import TINY, class_means
from edgeood.scores.rows import Rows


class KlMatching(Score):
    """min_y KL(softmax ‖ d_y), with d_y the mean softmax of the images predicted as y."""

    default_labels = "pred"

    def fit(self, rows: Rows) -> Statistics:
        typical = class_means(rows, lambda block: special.softmax(block.read(self.logits), axis=1)).means
        return {"log typical": np.log(np.maximum(typical, TINY))}

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        probabilities = op.Softmax(op.take(self.logits), axis=1)
        own = op.ReduceSum(op.Mul(probabilities, op.Log(op.Max(probabilities, TINY))), axes=[1])
        return op.Sub(own, op.ReduceMax(op.MatMul(probabilities, statistics["log typical"].T), axes=[1]))
