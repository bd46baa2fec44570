"""KL matching (Hendrycks et al., 2022)."""

from dataclasses import dataclass

import numpy as np
from onnx_ir import Value
from scipy import special

from edgeood.arrays import Array
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.fitting import TINY, class_means
from edgeood.scores.core.rows import Rows


@dataclass(frozen=True)
class KlStatistics:
    log_typical: Array  # log d


class KlMatching(Score):
    """min_y KL(softmax ‖ d_y), with d_y the mean softmax of the images predicted as y."""

    Statistics = KlStatistics

    default_labels = "pred"

    def fit(self, rows: Rows) -> KlStatistics:
        typical = class_means(rows, lambda block: special.softmax(block.read(self.logits), axis=1)).means
        return KlStatistics(np.log(np.maximum(typical, TINY)))

    def emit(self, op: ScoreBuilder, statistics: KlStatistics) -> Value:
        probabilities = op.Softmax(op.take(self.logits), axis=1)
        own = op.ReduceSum(op.Mul(probabilities, op.Log(op.Max(probabilities, TINY))), axes=[1])
        return op.Sub(own, op.ReduceMax(op.MatMul(probabilities, statistics.log_typical.T), axes=[1]))
