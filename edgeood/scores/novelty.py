"""How little support a second opinion's features find among the normal images: the default's measure of new things.

It is minus the sum of two likenesses: to the nearest normal image, and to the best class by a kernel ridge regression.
"""

import numpy as np
from onnx_ir import Value
from scipy import linalg

from edgeood.graph.taps import Tap
from edgeood.scores.base import Statistics
from edgeood.scores.features import ScoreBuilder, pooled
from edgeood.scores.fitting import mean_and_spread, raw, unit
from edgeood.scores.kernel import kernel
from edgeood.scores.nodes import unit_length
from edgeood.scores.rows import Rows

_MOST_IMAGES = 1024
_SHARPNESS, _RIDGE = 2.0, 0.1


def fit_novelty(rows: Rows, opinion: Tap) -> Statistics:
    rows, feature = rows.sample(_MOST_IMAGES), pooled(opinion)
    centre, spread = mean_and_spread(rows, raw(feature))
    bank = unit((rows.read(feature) - centre) / spread).astype(np.float32)
    targets = rows.labels[:, None] == np.unique(rows.labels)
    weights = linalg.solve(kernel(bank, bank, _SHARPNESS) + _RIDGE * np.eye(len(bank)), targets, assume_a="pos")
    found = {"centre": centre, "spread": spread, "bank": bank, "weights": weights.astype(np.float32)}
    return {f"novelty {name}": each for name, each in found.items()}


def emit_novelty(op: ScoreBuilder, statistics: Statistics, opinion: Tap) -> Value:
    standard = op.Div(op.Sub(op.take(pooled(opinion)), statistics["novelty centre"]), statistics["novelty spread"])
    likeness = op.MatMul(unit_length(op, standard), statistics["novelty bank"].T)
    by_class = op.MatMul(op.Exp(op.Mul(op.Sub(likeness, 1.0), _SHARPNESS)), statistics["novelty weights"])
    return op.Neg(op.Add(op.ReduceMax(by_class, axes=[1]), op.ReduceMax(likeness, axes=[1])))
