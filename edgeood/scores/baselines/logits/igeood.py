"""IGEOOD on the logits (Gomes et al., 2022)."""

from dataclasses import dataclass

import numpy as np
from onnx_ir import Value
from scipy import special

from edgeood.arrays import Array
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.fitting import class_means, raw
from edgeood.scores.core.rows import Rows

_STRAY = 0.1  # of the largest class; a smaller one may be no more than the model's mistakes


@dataclass(frozen=True)
class IgeoodStatistics:
    roots: Array  # of the centroids
    takes_nearest: bool = False
    missing: Array | None = None  # the classes that have a stand-in
    stand_in_roots: Array | None = None  # of the probability on itself, and on each other class


class Igeood(Score):
    """Minus the mean Fisher-Rao distance, 2 arccos Σ √(p q), to the softmax of each class's mean logits.

    The score rests on a sure prediction being far from all the other classes, so it would invert if most were missing.
    Where the data shows at most half of the classes, it is the paper's other form: the distance to the nearest of
    those. Otherwise a class with no image gets a stand-in: the usual probability on itself, and the rest spread evenly.
    """

    Statistics = IgeoodStatistics

    def fit(self, rows: Rows) -> IgeoodStatistics:
        found, count = class_means(rows, raw(self.logits)), self.logits.width
        centroids = special.softmax(found.means, axis=1)
        is_shown = found.counts >= _STRAY * found.counts.max()
        if 2 * is_shown.sum() <= count:
            return IgeoodStatistics(np.sqrt(centroids[is_shown]), takes_nearest=True)
        if len(found.classes) == count:
            return IgeoodStatistics(np.sqrt(centroids))
        own = float(centroids[np.arange(len(centroids)), found.classes].mean())
        missing = np.setdiff1d(np.arange(count), found.classes)
        return IgeoodStatistics(np.sqrt(centroids), False, missing, np.sqrt([own, (1 - own) / (count - 1)]))

    def emit(self, op: ScoreBuilder, statistics: IgeoodStatistics) -> Value:
        roots = op.Sqrt(op.Softmax(op.take(self.logits), axis=1))
        overlaps = [op.MatMul(roots, statistics.roots.T)]
        if statistics.stand_in_roots is not None:
            own, other = statistics.stand_in_roots.tolist()
            on_itself = op.Mul(op.Gather(roots, statistics.missing, axis=1), own - other)
            overlaps.append(op.Add(on_itself, op.Mul(op.ReduceSum(roots, axes=[1]), other)))
        distances = op.Mul(op.Acos(op.Min(op.join(overlaps), 1.0)), 2.0)
        if statistics.takes_nearest:
            return op.ReduceMin(distances, axes=[1])
        return op.Neg(op.ReduceMean(distances, axes=[1]))
