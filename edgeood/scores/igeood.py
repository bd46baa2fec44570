"""IGEOOD on the logits (Gomes et al., 2022)."""

import numpy as np
from onnx_ir import Value
from scipy import special

from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.fitting import class_means, raw
from edgeood.scores.rows import Rows

_STRAY = 0.1  # of the largest class; a smaller one may be no more than the model's mistakes


class Igeood(Score):
    """Minus the mean Fisher-Rao distance, 2 arccos Σ √(p q), to the softmax of each class's mean logits.

    The score rests on a sure prediction being far from all the other classes, so it would invert if most were missing.
    Where the data shows at most half of the classes, it is the paper's other form: the distance to the nearest of
    those. Otherwise a class with no image gets a stand-in: the usual probability on itself, and the rest spread evenly.
    """

    def fit(self, rows: Rows) -> Statistics:
        found, count = class_means(rows, raw(self.logits)), self.logits.width
        centroids = special.softmax(found.means, axis=1)
        is_shown = found.counts >= _STRAY * found.counts.max()
        if 2 * is_shown.sum() <= count:
            return {"nearest roots": np.sqrt(centroids[is_shown])}
        statistics = {"roots": np.sqrt(centroids)}
        if len(found.classes) < count:
            own = float(centroids[np.arange(len(centroids)), found.classes].mean())
            statistics["missing"] = np.setdiff1d(np.arange(count), found.classes)
            statistics["stand-in roots"] = np.sqrt([own, (1 - own) / (count - 1)])
        return statistics

    def emit(self, op: ScoreBuilder, statistics: Statistics) -> Value:
        roots = op.Sqrt(op.Softmax(op.take(self.logits), axis=1))
        if "nearest roots" in statistics:
            return op.Mul(
                op.Acos(op.Min(op.ReduceMax(op.MatMul(roots, statistics["nearest roots"].T), axes=[1]), 1.0)), 2.0
            )
        overlaps = [op.MatMul(roots, statistics["roots"].T)]
        if "missing" in statistics:
            own, other = statistics["stand-in roots"].tolist()
            on_itself = op.Mul(op.Gather(roots, statistics["missing"], axis=1), own - other)
            overlaps.append(op.Add(on_itself, op.Mul(op.ReduceSum(roots, axes=[1]), other)))
        return op.Mul(op.ReduceMean(op.Acos(op.Min(op.join(overlaps), 1.0)), axes=[1]), -2.0)
