"""A combined score, run on stored features."""

import numpy as np

from edgeood.arrays import Array
from edgeood.names import WORST_SCORE
from edgeood.scores.core.base import Score
from edgeood.scores.core.rows import Rows, StoredGraph
from edgeood.scores.verdict.combined import Fitted, emit_combined, emit_largest


class StoredScore(StoredGraph):
    def __init__(self, score: Score, fitted: Fitted) -> None:
        super().__init__(lambda op: emit_largest(op, emit_combined(op, score, fitted)))
        self._block = score.block

    def of_rows(self, rows: Rows) -> Array:
        return worst_unless_finite(self.of_all(rows, self._block)[:, 0])

    def of_joined(self, features: Array) -> Array:
        """Each row of `features` holds all that the score reads, side by side."""
        parts = np.split(features, np.cumsum([each.width for each in self.features[:-1]], dtype=int), axis=1)
        (scores,) = self.probe(*map(np.ascontiguousarray, parts)).values()
        return worst_unless_finite(scores[:, 0])


def nearest_conditions(score: Score, fitted: Fitted, rows: Rows) -> Array:
    if len(fitted.conditions) < 2:
        return np.zeros(len(rows), np.int64)
    return StoredGraph(lambda op: emit_combined(op, score, fitted).nearest or op.constant(0)).of_all(rows, score.block)[
        :, 0
    ]


def worst_unless_finite(scores: Array) -> Array:
    return np.where(np.abs(scores) < WORST_SCORE, scores, np.float32(WORST_SCORE))
