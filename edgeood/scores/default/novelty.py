"""How little support a second opinion's features find among the normal images: the default's measure of new things.

It is minus two similarities: to the nearest normal image, and to the best class by a kernel ridge regression.
"""

from dataclasses import dataclass

import numpy as np
from onnx_ir import Value
from scipy import linalg

from edgeood.arrays import Array
from edgeood.graph.analyse.taps import Tap
from edgeood.scores.core.features import ScoreBuilder, pooled
from edgeood.scores.core.fitting import mean_and_spread, raw, unit
from edgeood.scores.core.kernel import kernel
from edgeood.scores.core.nodes import unit_length
from edgeood.scores.core.rows import Rows

_MOST_IMAGES = 1024
_SHARPNESS, _RIDGE = 2.0, 0.1


@dataclass(frozen=True)
class Novelty:
    centre: Array
    spread: Array
    bank: Array  # unit vectors of normal images
    weights: Array  # [images, classes]
    sharpness: float

    def emit(self, op: ScoreBuilder, opinion: Tap) -> Value:
        vectors = unit_length(op, op.Div(op.Sub(op.take(pooled(opinion)), self.centre), self.spread))
        similarity = op.MatMul(vectors, self.bank.T)
        by_class = op.MatMul(op.Exp(op.Mul(op.Sub(similarity, 1.0), self.sharpness)), self.weights)
        return op.Neg(op.Add(op.ReduceMax(by_class, axes=[1]), op.ReduceMax(similarity, axes=[1])))


def fit_novelty(rows: Rows, opinion: Tap) -> Novelty:
    rows, feature = rows.sample(_MOST_IMAGES), pooled(opinion)
    centre, spread = mean_and_spread(rows, raw(feature))
    bank = unit((rows.read(feature) - centre) / spread).astype(np.float32)
    targets = rows.labels[:, None] == np.unique(rows.labels)
    weights = linalg.solve(kernel(bank, bank, _SHARPNESS) + _RIDGE * np.eye(len(bank)), targets, assume_a="pos")
    return Novelty(centre, spread, bank, weights.astype(np.float32), _SHARPNESS)
